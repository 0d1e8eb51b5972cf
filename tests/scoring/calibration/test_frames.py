from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from crossent import CrossentError, Logits, Recalibration

# It doubles the odds of churn, so 0.5 becomes 2/3 for churn and 1/3 for stay.
MAP = Recalibration(("churn", "stay"), 1, (np.log(2), 0))


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("name", "thirds"),
    [("p_churn", 2), ("Churn probability", 2), ("probChurn", 2), (".pred_stay", 1), ("prob", 1)],
)
def test_a_series_is_matched_to_the_class_that_it_names(series, name, thirds):
    found = MAP(series(name=name, **{"data" if series is pd.Series else "values": [0.5]}))
    assert (type(found), found.name, found[0]) == (series, name, pytest.approx(thirds / 3))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("names", [["p_stay", "p_churn"], ["p_churn"]])
def test_a_frame_gives_a_frame_with_its_other_columns(frame, names):
    given = frame({"id": ["a", "b"]} | {name: [0.5, 0.5] for name in names})
    found = MAP(given)
    assert type(found) is type(given)
    assert np.asarray(found["p_churn"]) == pytest.approx([2 / 3] * 2)
    assert np.asarray(found["id"]).tolist() == ["a", "b"]
    assert np.asarray(given["p_churn"]).tolist() == [0.5, 0.5]


def test_an_index_is_kept_and_a_row_is_read_by_its_labels():
    frame = pd.DataFrame({"stay": [0.5], "churn": [0.5]}, index=["x"])
    assert MAP(frame).loc["x", "churn"] == pytest.approx(2 / 3)
    assert MAP(Logits(frame)).loc["x", "churn"] == pytest.approx(2 / 3)
    assert MAP(frame.loc["x"]).to_dict() == pytest.approx({"stay": 1 / 3, "churn": 2 / 3})


def test_the_fitted_columns_are_remembered():
    fitted = replace(MAP, columns=("risk", None))
    assert fitted(pd.Series([0.5], name="risk"))[0] == pytest.approx(2 / 3)
    assert fitted({"risk": [0.5], "stay_length": [4]})["stay_length"] == [4]
    with pytest.raises(CrossentError, match="cannot tell which"):
        replace(MAP, columns=("a", "b"))(pd.Series([0.5], name="prob"))


def test_the_longest_name_wins():
    negated = replace(MAP, classes=("churn", "not churn"))
    assert negated(pd.Series([0.5], name="p_not_churn"))[0] == pytest.approx(1 / 3)


@pytest.mark.parametrize("names", [["p_no_churn"], ["a", "b"], ["p_churn", "old_churn"]])
def test_names_that_leave_a_doubt_are_refused(names):
    with pytest.raises(CrossentError, match="Name one column after each class"):
        MAP(pd.DataFrame({name: [0.5] for name in names}))


@pytest.mark.parametrize("values", [["high"], [1.5], [np.nan]])
def test_values_that_are_no_probabilities_are_refused(values):
    with pytest.raises(CrossentError):
        MAP(pd.DataFrame({"p_churn": values}))


def test_the_other_class_keeps_up_with_the_one_fitted_column():
    found = replace(MAP, columns=("p_churn", None))({"p_stay": 0.5, "p_churn": 0.5, "stay": 1})
    assert found == pytest.approx({"p_stay": 1 / 3, "p_churn": 2 / 3, "stay": 1})


@pytest.mark.parametrize("name", ["churn", "regional_churn_rate"])
def test_an_outcome_or_a_feature_is_not_taken_for_the_forecast(name):
    with pytest.raises(CrossentError, match="cannot tell which"):
        MAP(pd.DataFrame({"risk": [0.8, 0.3], name: [1, 0]}))


def test_a_lazy_frame_gives_a_lazy_frame():
    assert MAP(pl.LazyFrame({"p_churn": [0.5]})).collect().item() == pytest.approx(2 / 3)


def test_a_mask_is_not_dropped():
    with pytest.raises(CrossentError, match="masked"):
        MAP(np.ma.array([0.5, 0.5], mask=[False, True]))
