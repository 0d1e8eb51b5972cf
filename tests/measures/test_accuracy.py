"""Every back end against mpmath, on inputs chosen to make formulas cancel or underflow."""

import functools
import itertools
import os

import exact
import numpy as np
import pytest

import crossent
from crossent import Counts, Logits
from crossent.kernels import compile_from

# CROSSENT_THOROUGH=1 tries every pair of forms, on ten times the rows.
THOROUGH = bool(os.environ.get("CROSSENT_THOROUGH"))
FORMS = {"probabilities": np.asarray, "counts": Counts, "logits": Logits}
PAIRS = [(form, form) for form in FORMS] + [("probabilities", "logits")]
PAIRS = list(itertools.product(FORMS, FORMS)) if THOROUGH else PAIRS
DTYPES = [np.float64, np.float32]


def hard_pairs(dtype, outcomes=4):
    """Pairs of rows of log-weights: ordinary, near-equal, near-certain, subnormal and sparse."""
    random = np.random.default_rng(7)
    floor = -np.log(float(np.finfo(dtype).smallest_subnormal))
    gaps = [3, 0.4, 0.02, 1e-3, 1e-5] + [1e-9, 1e-13] * (dtype is np.float64)
    for gap, lead in itertools.product(gaps * (10 if THOROUGH else 1), [0, 3, 12, 40, floor - 8]):
        z = random.standard_normal(outcomes) * random.choice([1e-6, 0.3, 2])
        z[: random.integers(1, 3)] += lead
        w = z + gap * random.standard_normal(outcomes)
        if random.random() < 0.2:
            z[-1], w[-1] = random.permutation([-np.inf, random.choice([w[-1], -np.inf])])
        yield z, w


def in_form(logits, form, dtype):
    if form == "logits":
        return logits.astype(dtype)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return (weights * 37 if form == "counts" else weights / weights.sum(-1, keepdims=True)).astype(
        dtype
    )


def inputs(dtype, *forms):
    sides = np.array(list(hard_pairs(dtype))).swapaxes(0, 1)
    return [in_form(side, form, dtype) for side, form in zip(sides, forms, strict=False)]


def on_every_backend(measure, forms, arrays):
    """For each row, the results of every back end."""

    def run(*arrays):
        return measure(*(FORMS[form](array) for form, array in zip(forms, arrays, strict=True)))

    padded = [
        np.pad(array, [(0, 0), (0, 41)], constant_values=-np.inf if form == "logits" else 0)
        for form, array in zip(forms, arrays, strict=True)
    ]
    results = [[run(*rows) for rows in zip(*arrays, strict=True)], run(*arrays)]
    with compile_from(0):
        results += [run(*arrays), run(*padded)]
    return np.transpose(results)


def check(measure, formula, dtype, *forms):
    @functools.cache
    def of_tuples(*rows):
        return formula(*map(exact.normalised, rows, forms))

    arrays = inputs(dtype, *forms)
    for results, *rows in zip(on_every_backend(measure, forms, arrays), *arrays, strict=True):
        for found in set(results):
            exact.assert_accurate(found, lambda *rows: of_tuples(*map(tuple, rows)), *rows)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", FORMS)
def test_entropy(form, dtype):
    check(crossent.entropy, lambda p: exact.cross_entropy(p, p), dtype, form)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("forms", PAIRS, ids="-".join)
@pytest.mark.parametrize("name", ["cross_entropy", "kl_divergence", "js_divergence"])
def test_measures_of_two_distributions(name, forms, dtype):
    check(getattr(crossent, name), getattr(exact, name), dtype, *forms)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("label", [0, 3])
def test_nll(label, form, dtype):
    def nll(q):
        return crossent.nll(np.full(np.shape(getattr(q, "values", q))[:-1], label), q)

    check(nll, lambda q: -q[label][1], dtype, form)


@pytest.mark.parametrize("threshold", [0, np.inf])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("log_odds", [False, True])
@pytest.mark.parametrize("label", [0, 1, 0.25])
def test_binary_cross_entropy(label, log_odds, dtype, threshold):
    kind, mp = np.finfo(dtype), exact.mp
    small = np.geomspace(float(kind.smallest_subnormal), 0.5, 30)
    q = np.concatenate([np.log(small), -np.log(small), small] if log_odds else [small, 1 - small])
    q = q.astype(dtype)[q.astype(dtype) != 1]

    def formula(row):
        yes = 1 / (1 + mp.exp(-float(row[0]))) if log_odds else mp.mpf(float(row[0]))
        return -label * mp.log(yes) - (1 - label) * mp.log(1 - yes)

    with compile_from(threshold):
        found = crossent.binary_cross_entropy(np.full_like(q, label), Logits(q) if log_odds else q)
    for value, row in zip(found, q[:, None], strict=True):
        exact.assert_accurate(value, formula, row)


@pytest.mark.parametrize(("dtype", "rel"), [(np.float64, 1e-15), (np.float32, 3e-7)])
def test_long_sums_lose_nothing(dtype, rel):
    count = 30_000_001
    assert crossent.entropy(Counts(np.broadcast_to(dtype(0.1), count))) == pytest.approx(
        np.log(count), rel=rel
    )
    y, q = np.broadcast_to(1, count), np.broadcast_to(dtype(0.3), count)
    assert crossent.log_loss(y, q) == pytest.approx(-np.log(float(dtype(0.3))), rel=rel)
