"""Sparse matrices give the figures of their dense forms, without being made dense."""

from math import log

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score

import crossent
from crossent import Counts, DistributionError, Logits, ShapeError

PAIRED = [
    crossent.cross_entropy,
    crossent.kl_divergence,
    crossent.js_divergence,
    crossent.perplexity,
]
FORMATS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.dok_array]


def counts(seed):
    """Rows that run from nearly empty to full."""
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 9, (20, 30)) * (
        rng.random((20, 30)) < np.linspace(0, 1.2, 20)[:, None]
    )
    values[:, 0] += 1
    return values


def assert_close(ours, expected):
    assert np.shape(ours) == np.shape(expected)
    np.testing.assert_allclose(ours, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("convert", FORMATS)
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_entropy(convert, axis):
    values = counts(0)
    expected = stats.entropy(values, axis=axis, base=2)
    assert_close(crossent.entropy(Counts(convert(values)), axis=axis, base=2), expected)
    shares = values / values.sum(axis, keepdims=True)
    assert_close(crossent.entropy(convert(shares), axis=axis, base=2), expected)


@pytest.mark.parametrize("measure", PAIRED)
@pytest.mark.parametrize("rows", [slice(None), slice(3, 4), slice(19, 20), 3, 19], ids=str)
@pytest.mark.parametrize("form", ["sparse", "dense", "logits"])
def test_pairs_in_either_order(measure, rows, form):
    values, others = counts(0), counts(1)[rows]
    with np.errstate(divide="ignore"):
        other = {
            "sparse": Counts(sparse.coo_array(others)),
            "dense": others / others.sum(-1, keepdims=True),
            "logits": Logits(np.log(others) - 900),
        }[form]
    ours = Counts(sparse.csr_array(values))
    assert_close(measure(ours, other), measure(Counts(values), Counts(others)))
    assert_close(measure(other, ours), measure(Counts(others), Counts(values)))


def test_a_vector_gives_a_float():
    result = crossent.kl_divergence(sparse.coo_array([0.5, 0, 0.5]), [0.25, 0.5, 0.25])
    assert (type(result), result) == (float, pytest.approx(log(2)))


def test_a_tiny_chance_that_a_sparse_model_rules_out_costs_infinity():
    model = sparse.csr_array([[1.0, 0], [0.5, 0.5]])
    assert crossent.kl_divergence([1, 1e-300], model).tolist() == [np.inf, pytest.approx(log(2))]


def test_repeated_entries_add_up_and_the_input_is_left_as_it_was():
    matrix = sparse.csr_array(([1.0, 2, 1, 0], [2, 0, 2, 1], [0, 4]))
    assert crossent.entropy(Counts(matrix), base=2) == [1]
    assert matrix.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("measure", [crossent.conditional_entropy, crossent.mutual_information])
@pytest.mark.parametrize("convert", FORMATS)
def test_joint_tables(measure, convert):
    values = np.pad(counts(0), 1)
    assert_close(measure(Counts(convert(values))), measure(Counts(values)))
    assert_close(measure(convert(values / values.sum())), measure(Counts(values)))


def test_matrices_that_would_not_fit_in_memory():
    rows = np.repeat(np.arange(2000), 2)
    p, q = (
        Counts(sparse.coo_array((np.ones(4000), (rows, 10**8 * (np.arange(4000) + shift)))))
        for shift in (0, 1)
    )
    p.values.resize(q.values.shape)
    assert_close(crossent.entropy(p, base=2), np.ones(2000))
    assert_close(crossent.js_divergence(p, q, base=2), np.full(2000, 0.5))
    assert_close(crossent.mutual_information(p), log(2000))


def test_pairs_of_many_values_are_not_pivoted_into_a_dense_table():
    x, y = np.random.default_rng(0).integers(10**6, size=(2, 100_000))
    assert crossent.mutual_information(Counts.of(x, y)) == pytest.approx(mutual_info_score(x, y))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: crossent.entropy(m), DistributionError, "row 0 of p sums to 3.*Counts"),
        (lambda m: crossent.entropy(Counts(m)), DistributionError, "row 1 of p has only zeros"),
        (
            lambda m: crossent.kl_divergence(Counts([1, 1, 1]), Counts(-m)),
            DistributionError,
            "row 0 of q has a negative value, -3, for outcome 2",
        ),
        (lambda m: crossent.kl_divergence(m, [1, 1, 1]), DistributionError, "q sums to 3"),
        (lambda m: crossent.mutual_information(m), DistributionError, "joint sums to 3"),
        (lambda m: crossent.mutual_information(Counts(-m)), DistributionError, "-3, for outcome 2"),
        (lambda m: crossent.mutual_information(Counts(m[[1]])), DistributionError, "only zeros"),
        (lambda m: crossent.entropy(Logits(m)), DistributionError, "could mean 0 or -inf"),
        (lambda m: crossent.kl_divergence(m, m.T), ShapeError, r"\(2, 3\) and q has \(3, 2\)"),
        (lambda m: crossent.entropy(m, axis=2), ShapeError, "no axis 2"),
        (lambda m: crossent.surprise(m), ShapeError, r"Pass p\.toarray"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(sparse.csr_array([[0, 0, 3], [0, 0, 0]]))
