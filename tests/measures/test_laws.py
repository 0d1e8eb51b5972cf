"""What holds for every distribution."""

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.stats
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import crossent
from crossent import Counts, Logits, cross_entropy, entropy, js_divergence, kl_divergence
from crossent.kernels import compile_from

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(scope="module", params=[np.inf, 0], ids=["reference", "kernel"])
def backend(request):
    with compile_from(request.param):
        yield


def tables(rows, elements):
    shapes = st.tuples(st.just(rows), st.integers(2, 40))
    return arrays(np.float64, shapes, elements=elements)


def distributions(rows):
    weights = tables(rows, st.floats(0, 1e3)).filter(lambda table: table.sum(-1).all())
    return weights.map(lambda table: table / table.sum(-1, keepdims=True))


@given(distributions(2))
def test_cross_entropy_is_entropy_plus_kl(rows):
    p, q = rows
    assert cross_entropy(p, q) == pytest.approx(
        entropy(p) + kl_divergence(p, q), rel=1e-12, abs=1e-300
    )


@given(distributions(2))
def test_bounds(rows):
    p, q = rows
    assert kl_divergence(p, q) >= 0
    assert 0 <= entropy(p) <= np.log(len(p)) + 1e-14
    assert 0 <= js_divergence(p, q) <= np.log(2)
    assert js_divergence(p, q) == pytest.approx(js_divergence(q, p), rel=1e-9, abs=1e-30)


@given(st.floats(1e-150, 1), st.floats(1e-150, 1))
def test_the_surprises_of_independent_events_add(a, b):
    both, first, second = crossent.surprise([a * b, a, b])
    assert both == pytest.approx(first + second, rel=1e-14, abs=1e-15)
    assert both >= max(first, second)


@given(tables(2, st.integers(-2000, 2000).map(lambda n: n / 64)), st.integers(-(10**9), 10**9))
def test_logits_may_be_shifted(rows, shift):
    z, w = rows
    assert entropy(Logits(z + shift)) == entropy(Logits(z))
    expected = kl_divergence(Logits(z), Logits(w))
    assert kl_divergence(Logits(z + shift), Logits(w)) == pytest.approx(expected, rel=1e-12, abs=0)
    assert kl_divergence(Logits(z + shift), Logits(z)) == 0


@given(distributions(3), st.data())
def test_one_hot_cross_entropy_is_nll(q, data):
    labels = data.draw(arrays(np.int64, 3, elements=st.integers(0, q.shape[1] - 1)))
    one_hot = np.eye(q.shape[1])[labels]
    assert cross_entropy(one_hot, q) == pytest.approx(crossent.nll(labels, q), rel=1e-12, abs=0)
    assert crossent.log_loss(one_hot, q) == pytest.approx(
        crossent.log_loss(labels, q), rel=1e-12, abs=0
    )


@given(st.floats(0, 1), st.floats(-700, 700))
def test_binary_cross_entropy_is_that_of_two_outcomes(y, z):
    expected = cross_entropy([y, 1 - y], Logits([z, 0]))
    assert crossent.binary_cross_entropy([y], Logits([z]))[0] == pytest.approx(
        expected, rel=1e-12, abs=0
    )


@given(tables(3, st.integers(0, 50).map(float)).filter(np.any))
def test_mutual_information_is_what_the_row_tells(table):
    information = crossent.mutual_information(Counts(table))
    left = crossent.conditional_entropy(Counts(table))
    assert information + left == pytest.approx(entropy(Counts(table.sum(0))), abs=1e-13)
    expected = sklearn.metrics.mutual_info_score(None, None, contingency=table)
    assert information == pytest.approx(expected, abs=1e-13)


@given(tables(2, st.floats(0.01, 100)))
def test_scipy_agrees_on_ordinary_input(rows):
    p, q = map(Counts, rows)
    assert entropy(p) == pytest.approx(scipy.stats.entropy(rows[0]), rel=1e-12)
    assert kl_divergence(p, q) == pytest.approx(scipy.stats.entropy(*rows), abs=1e-13)
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(scipy.spatial.distance.jensenshannon(*rows))
    assert js_divergence(p, q) == pytest.approx(distance**2, abs=1e-13)


@pytest.mark.parametrize("classes", [2, 5])
def test_scikit_learn_agrees_given_its_clipping(classes):
    random = np.random.default_rng(0)
    q = random.dirichlet(np.ones(classes), 101)
    q[:20] = np.eye(classes)[0]
    y, weights = random.integers(0, classes, 101), random.random(101)
    expected = sklearn.metrics.log_loss(y, q, sample_weight=weights)
    for labels, model in [(y, q), (np.eye(classes)[y], q)] + [(y, q[:, 1])] * (classes == 2):
        found = crossent.log_loss(labels, model, sample_weight=weights, clip=np.finfo(float).eps)
        assert found == pytest.approx(expected, rel=1e-13)
        assert crossent.log_loss(labels, model) == np.inf


def test_a_row_of_weight_zero_costs_nothing():
    assert crossent.log_loss([1, 1], [0.0, 0.5], sample_weight=[0.0, 3.0], base=2) == 1
