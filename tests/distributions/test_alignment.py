"""Outcomes, rows and weights are matched by label wherever they have labels."""

from math import inf, log

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import crossent
from crossent import Counts, Logits, entropy, kl_divergence, log_loss, nll


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_outcomes_are_matched_by_label(container):
    p = container({"a": 0.9, "b": 0.1})
    assert kl_divergence(p, container({"b": 0.1, "a": 0.9})) == 0
    assert kl_divergence(p, container({"a": 1.0})) == inf
    assert kl_divergence(p, Counts(container({"c": 10, "b": 1, "a": 9})), base=2) == pytest.approx(
        1
    )
    assert kl_divergence(Logits(container({"b": 3.0})), p) == pytest.approx(log(10))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_the_columns_of_a_frame_are_matched_by_name(frame):
    q = frame({"3": [0.5, 0.125], "2": [0.25, 0.125], "1": [0.25, 0.75]})
    assert np.asarray(nll([3, 2], q, base=2)) == pytest.approx([1, 3])
    assert log_loss(frame({"1": [0, 0], "2": [0, 1], "3": [1, 0]}), q, base=2) == pytest.approx(2)


def test_integer_labels_are_names_where_columns_have_names(repeat):
    q = pd.DataFrame(repeat([[0.5, 0.25, 0.25], [0.125, 0.125, 0.75]]), columns=[3, 2, 1])
    assert log_loss(repeat([1, 2]), q, base=2) == pytest.approx(2.5)
    assert log_loss(repeat([1.0, 2.0]), q.to_numpy(), classes=[3, 2, 1], base=2) == pytest.approx(
        2.5
    )


def test_rows_are_matched_by_index_and_results_keep_it():
    p = pd.DataFrame({"x": [0.5, 1.0], "y": [0.5, 0.0]}, index=["coin", "trick"])
    assert entropy(p, base=2).to_dict() == {"coin": 1, "trick": 0}
    assert entropy(p.T, axis=0, base=2).to_dict() == {"coin": 1, "trick": 0}
    assert kl_divergence(p, p.iloc[::-1, ::-1]).to_dict() == {"coin": 0, "trick": 0}
    assert kl_divergence({"y": 0.5, "x": 0.5}, p).to_dict() == {"coin": 0, "trick": inf}
    y = pd.Series({"trick": "x", "coin": "y"})
    assert nll(y, p, base=2).to_dict() == {"trick": 0, "coin": 1}
    assert log_loss(y, p, sample_weight=pd.Series({"coin": 3, "trick": 1}), base=2) == 0.75
    assert crossent.surprise(p, base=2).loc["trick"].to_dict() == {"x": 0, "y": inf}
    assert crossent.surprise(Counts({"a": 1, "b": 1}), base=2) == {"a": 1, "b": 1}


def test_a_test_split_meets_fresh_predictions_by_position():
    y = pd.Series([1, 0], index=[17, 4])
    assert log_loss(y, pd.Series([0.5, 0.75]), base=2) == 1.5


def test_weights_follow_the_labels_of_the_predictions_too():
    q, weights = pd.Series({"a": 0.5, "b": 0.75}), pd.Series({"b": 0, "a": 1})
    assert log_loss([1, 0], q, sample_weight=weights, base=2) == 1


def test_missing_values_and_dates_are_labels():
    p = pd.Series([0.9, 0.1], [np.nan, 1.0])
    assert kl_divergence(p, p[::-1]) == 0
    days = pd.date_range("2020-01-01", periods=2, unit="ns")
    assert log_loss(days[1:], pd.DataFrame([[0.75, 0.25]], columns=days), base=2) == 2
