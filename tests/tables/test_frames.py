import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sample_tables import COLUMNS, contents

from crossent import TableError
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
