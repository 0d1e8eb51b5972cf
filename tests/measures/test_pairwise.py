"""All pairs of rows go through a matrix product, which must give what each pair gives alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import crossent
from crossent import Counts, DistributionError, Logits
from crossent.measures import pairwise

MEASURES = [crossent.cross_entropy, crossent.kl_divergence]


def rows(seed, count, outcomes=6):
    return np.random.default_rng(seed).dirichlet(np.ones(outcomes), count)


def pair_by_pair(measure, p, q, form=np.asarray):
    return measure(*(form(np.array(each)) for each in np.broadcast_arrays(p, q)))


def test_it_agrees_with_scipy():
    p, q = rows(0, 20)[:, None], rows(1, 30)[None]
    assert_allclose(crossent.kl_divergence(p, q), special.rel_entr(p, q).sum(-1), rtol=1e-12)
    assert_allclose(crossent.cross_entropy(p, q, base=2), -(p * np.log2(q)).sum(-1), rtol=1e-12)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", [np.asarray, Counts, Logits])
def test_equal_close_certain_and_impossible_pairs_keep_their_digits(
    measure, dtype, form, monkeypatch
):
    monkeypatch.setattr(pairwise, "_COPIED_ELEMENTS", 20)
    p = rows(0, 20)
    p[1], p[2], p[3] = np.eye(6)[0], [0.5, 0.5, 0, 0, 0, 0], [1 - 5e-13, *[1e-13] * 5]
    q = np.concatenate([p, p * (1 + 1e-6 * rows(1, 20))])
    with np.errstate(divide="ignore"):
        p, q = ((np.log(x) if form is Logits else x).astype(dtype) for x in (p[:, None], q))
    found, expected = measure(form(p), form(q)), pair_by_pair(measure, p, q, form)
    assert found.dtype == dtype
    assert np.isinf(expected).any()
    assert (expected == 0).any()
    assert_allclose(found, expected, rtol=1e-12 if dtype is np.float64 else 1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_an_outcome_that_underflows_is_still_possible(measure):
    p, q = np.log(rows(0, 20)), np.log(rows(1, 20))
    p[3, 0], q[5, 0] = -2000, -np.inf
    assert measure(Logits(p[:, None]), Logits(q))[3, 5] == np.inf


@pytest.mark.parametrize(
    ("p_shape", "q_shape"), [((1, 20), (24, 1)), ((4, 1, 5, 1), (1, 6, 1, 4)), ((20,), (4, 6, 1))]
)
def test_batch_axes_may_come_in_any_order(p_shape, q_shape):
    p, q = rows(0, 20).reshape(*p_shape, 6), rows(1, 24).reshape(*q_shape, 6)
    assert_allclose(crossent.kl_divergence(p, q), special.rel_entr(p, q).sum(-1), rtol=1e-12)


def test_rows_that_are_all_close_keep_their_digits():
    p = 1 + 1e-7 * rows(0, 20)
    found = crossent.kl_divergence(Counts(p[:, None]), Counts(p))
    assert_allclose(found, pair_by_pair(crossent.kl_divergence, p[:, None], p, Counts), rtol=1e-12)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("bad", [0, 1])
def test_a_bad_row_is_named_even_beside_an_impossible_outcome(measure, bad):
    sides = [rows(0, 20), np.eye(6)[np.arange(20) % 6]]
    sides[bad][7] *= 2
    with pytest.raises(DistributionError, match=[r"\(7, 0\) of p", "7 of q"][bad]):
        measure(sides[0][:, None], sides[1])
