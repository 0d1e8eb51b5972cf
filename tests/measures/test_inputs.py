"""Containers, labels, axes, memory layouts and number types."""

from fractions import Fraction
from math import inf, log

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import crossent
from crossent import Counts, Logits, entropy, kl_divergence, log_loss, nll

random = np.random.default_rng(0)


@pytest.mark.parametrize(
    "p",
    [
        (0.5, 0.25, 0.25),
        [Fraction(1, 2), Fraction(1, 4), Fraction(1, 4)],
        {"a": 0.5, "b": 0.25, "c": 0.25},
        {"a": 0.5, "b": 0.25, "c": 0.25}.values(),
        pd.Series([0.5, 0.25, 0.25], dtype="Float64"),
        pl.Series([0.5, 0.25, 0.25]),
        pa.array([0.5, 0.25, 0.25]),
        np.array([0.5, 0.25, 0.25], ">f8"),
        np.array([0.5, 0.25, 0.25], np.longdouble),
        Counts.of("abac"),
        Counts.of(np.array([7, 7, 1, 2])),
        Counts.of(pl.Series(["x", "x", "y", "z"])),
        Counts(pd.Series(list("abac")).value_counts()),
        Logits({"a": log(2), "b": 0, "c": 0}),
    ],
    ids=lambda p: type(getattr(p, "values", p)).__name__,
)
def test_any_container(p):
    assert entropy(p, base=2) == pytest.approx(1.5)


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


@pytest.mark.parametrize("weight", [5e-324, 1e308])
def test_the_scale_of_the_weights_does_not_matter(weight):
    assert log_loss([1, 0], [0.5, 0.75], sample_weight=[weight] * 2, base=2) == 1.5


def test_missing_values_and_dates_are_labels():
    p = pd.Series([0.9, 0.1], [np.nan, 1.0])
    assert kl_divergence(p, p[::-1]) == 0
    days = pd.date_range("2020-01-01", periods=2, unit="ns")
    assert log_loss(days[1:], pd.DataFrame([[0.75, 0.25]], columns=days), base=2) == 2


def test_a_generator_is_read_once():
    assert crossent.surprise(Counts(n for n in (1, 1)), base=2).tolist() == [1, 1]


def test_a_joint_table_in_any_form():
    x, y = list("aaabbc"), list("uuvvvu")
    table = pd.crosstab(pd.Series(x), pd.Series(y))
    expected = 0.5 * scipy.stats.entropy([2, 1])
    with np.errstate(divide="ignore"):
        logits = np.log(np.vstack([table, [0, 0]]))
    for joint in (Counts(table), table / 6, Counts.of(zip(x, y, strict=True)), Logits(logits)):
        assert crossent.conditional_entropy(joint) == pytest.approx(expected)
        assert crossent.mutual_information(joint) == pytest.approx(log(2) - expected)
    assert crossent.conditional_entropy(Counts([table, 2 * table])) == pytest.approx([expected] * 2)


LAYOUTS = {
    "axis 0": lambda a: (a.reshape(70, -1), 0),
    "middle axis": lambda a: (a, 1),
    "Fortran order": lambda a: (np.asfortranarray(a), -1),
    "sliced rows": lambda a: (a[1:, :-1], -1),
    "every other column, backwards": lambda a: (a[..., ::-2], -1),
    "three columns of many": lambda a: (a.reshape(-1, 5)[:, 1:4], -1),
    "one long vector": lambda a: (a.ravel(), 0),
    "two long columns": lambda a: (a.reshape(-1, 2), 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_axis_and_strides(layout):
    (a, axis), (b, _) = (LAYOUTS[layout](random.random((70, 45, 75))) for _ in "ab")
    before = a.copy()
    found = kl_divergence(Counts(a), Counts(b), axis=axis)
    assert_allclose(found, scipy.stats.entropy(a, b, axis=axis), rtol=1e-12, atol=1e-15)
    expected = -scipy.special.log_softmax(a, axis)
    assert_allclose(crossent.surprise(Logits(a), axis=axis), expected, rtol=1e-12)
    labels = a.argmin(axis)
    assert_allclose(nll(labels, Logits(a), axis=axis), expected.max(axis), rtol=1e-12)
    assert (a == before).all()


@pytest.mark.parametrize("outcomes", [3, 300])
def test_batch_axes_broadcast(outcomes):
    p, q = (random.dirichlet(np.ones(outcomes), shape) for shape in [(90, 1), 80])
    expected = scipy.special.rel_entr(p, q).sum(-1)
    assert_allclose(kl_divergence(p, q), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("rows", [2, 500])
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "int32", "int64", "bool"])
def test_any_number_type(dtype, rows):
    counts = (random.random((rows, 99)) * 250).astype(dtype)
    found = entropy(Counts(counts))
    assert found.dtype == (np.float32 if "float" in dtype else np.float64)
    assert_allclose(found, scipy.stats.entropy(counts.astype(float), axis=-1), rtol=1e-6)


def test_float16_probabilities_may_sum_as_they_round():
    p = np.full(100_000, 1e-5, np.float16)
    assert abs(p.sum(dtype=float) - 1) > 1e-3
    assert entropy(p) == pytest.approx(log(100_000))


def test_a_read_only_unaligned_memory_map(tmp_path):
    p = random.dirichlet(np.ones(100), 400)
    (tmp_path / "p").write_bytes(b"#" + p.tobytes())
    mapped = np.memmap(tmp_path / "p", p.dtype, "r", offset=1, shape=p.shape)
    assert type(entropy(mapped)) is np.ndarray
    assert_allclose(entropy(mapped), scipy.stats.entropy(p, axis=-1), rtol=1e-13)


def test_a_decomposition_prints_and_converts():
    split = crossent.decompose({"rain": 0.5, "sun": 0.5}, {"sun": 0.1, "rain": 0.9}, base=2)
    assert "Cross-entropy 1.737 = entropy 1 + KL 0.737 bits." in str(split)
    assert "sun" in split._repr_html_()
    plain = split.to_dict()
    assert (plain["unit"], plain["outcomes"], plain["q"]) == ("bits", ["rain", "sun"], [0.9, 0.1])
    assert "over 2 distributions" in str(crossent.decompose(np.eye(2), [0.5, 0.5]))
