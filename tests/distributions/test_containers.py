"""Containers, axes, memory layouts and number types."""

from fractions import Fraction
from math import log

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


@pytest.mark.parametrize("weight", [5e-324, 1e308])
def test_the_scale_of_the_weights_does_not_matter(weight):
    assert log_loss([1, 0], [0.5, 0.75], sample_weight=[weight] * 2, base=2) == 1.5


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


def test_a_frame_of_value_counts_gives_the_counts_by_value():
    samples = [10, 10, 10, 70]
    frames = pl.Series("x", samples).value_counts(), pd.Series(samples).value_counts().reset_index()
    for frame in frames:
        assert crossent.kl_divergence(Counts(frame), {70: 0.25, 10: 0.75}) == pytest.approx(0)
    shares = pl.Series("x", samples).value_counts(normalize=True)
    assert crossent.surprise(shares, base=2)[70] == pytest.approx(2)
    pairs = pl.DataFrame({"x": [1, 1, 2, 2], "y": [5, 5, 6, 6]}).group_by("x", "y").len()
    assert crossent.mutual_information(Counts(pairs), base=2) == pytest.approx(1)
