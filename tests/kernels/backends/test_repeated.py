"""A loop of small calls ends up compiled, with the same answers, types and errors."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import crossent
from crossent import Counts, DistributionError
from crossent.kernels.backends import reference, repeated

P, Q = np.random.default_rng(0).dirichlet(np.ones(50), (2, 7))


@pytest.fixture
def in_a_loop(monkeypatch):
    monkeypatch.setattr(repeated, "CALLS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(reference, "run", None)


@pytest.mark.parametrize(
    ("p", "q"),
    [(P[0], Q[0]), (P, Q), (P, Q[0]), (P[::2, ::-1], Q[::-2]), (P.astype(">f8"), Q[:, None])],
)
def test_any_layout_gives_scipys_answer(in_a_loop, p, q):
    assert_allclose(crossent.kl_divergence(p, q), stats.entropy(p, q, axis=-1), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("rows", [0, slice(None)])
def test_the_type_and_value_stay_as_the_loop_goes_on(dtype, rows, monkeypatch):
    monkeypatch.setattr(repeated, "_calls", Counter())
    monkeypatch.setattr(repeated, "CALLS_BEFORE_COMPILING", 1)
    counts = Counts((1000 * P[rows]).astype(dtype))
    first = crossent.entropy(counts)
    monkeypatch.setattr(reference, "run", None)
    later = crossent.entropy(counts)
    assert (type(later), np.result_type(later)) == (type(first), np.result_type(first))
    assert_allclose(later, first, rtol=1e-14)


def test_a_bad_row_is_still_named(in_a_loop):
    with pytest.raises(DistributionError, match="row 0 of q sums to 2"):
        crossent.kl_divergence(P, 2 * Q)


def test_only_a_long_loop_loads_the_compiler():
    script = """if True:
        import sys, crossent
        for calls in (100, 1000):
            for _ in range(calls):
                crossent.entropy([0.02] * 50)
            print("numba" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]
