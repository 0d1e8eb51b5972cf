import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sample_tables import COLUMNS, contents

from crossent import CrossentError, TableError, score
from crossent.tables import open_table


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        lambda c: pd.DataFrame(c).astype({"label": "category", "p": "float16"}),
        lambda c: pd.DataFrame(c).convert_dtypes().set_index("label"),
        lambda c: pd.DataFrame(c).to_dict("records"),
        pl.DataFrame,
        pl.LazyFrame,
        lambda c: pl.DataFrame(c).cast({"label": pl.Categorical, "p": pl.Decimal(5, 2)}),
        lambda c: dict(zip(c, pa.table(pl.DataFrame(c)).columns, strict=True)),
        pa.table,
        pa.record_batch,
    ],
)
def test_every_kind_of_frame_gives_the_same_table(make):
    assert contents(make(COLUMNS)) == COLUMNS


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "t.npz", p=np.array([{}, {}]))
    np.save(tmp_path / "t.npy", np.array([{}, {}]))
    for path in tmp_path.iterdir():
        with pytest.raises(TableError, match="cannot read"):
            open_table(path)


@pytest.mark.parametrize("dtype", [int, float, bool, str, object])
def test_masked_outcomes_are_unscored(dtype):
    label = np.ma.array([1, 0, 0], mask=[0, 0, 1]).astype(dtype)
    result = score({"label": label, "prob": [0.5, 0.5, 0.99]}, base=2)
    assert (result.rows, result.cross_entropy) == (2, pytest.approx(1))


@pytest.mark.parametrize("prob", [[0.5, 0.9], [[0.5, 0.5], [0.1, 0.9]]])
def test_a_masked_forecast_is_missing(prob):
    with pytest.raises(CrossentError, match="row 2"):
        score({"label": [1, 0], "prob": np.ma.masked_greater(prob, 0.8)})


def test_columns_whose_indexes_are_in_another_order_are_refused():
    frame = pd.DataFrame(COLUMNS)
    with pytest.raises(TableError, match="same rows in another order"):
        open_table({"label": frame["label"], "p": frame["p"][::-1]})
