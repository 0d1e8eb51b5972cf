"""The estimators' parts, against SciPy, mpmath, and every permutation of a small sample."""

from itertools import combinations, permutations

import mpmath
import numpy as np
import pytest
from scipy import special, stats

from crossent.estimate import estimators
from crossent.estimate.contingency import Contingency, chance
from crossent.estimate.special import digamma, hypergeometric


def statistic(x, y):
    table = Contingency.of(np.array(x), np.array(y))
    return table.counts @ table.pointwise()


def test_digamma():
    counts = np.array([1, 2, 3, 1022, 1023, 1024, 1025, 10**12])
    np.testing.assert_allclose(digamma(counts), special.digamma(counts), rtol=1e-13)


@pytest.mark.parametrize(("total", "marked", "drawn"), [(9, 7, 5), (10**9, 19, 10**9 - 5)])
def test_hypergeometric(total, marked, drawn):
    (counts,), (probabilities,) = hypergeometric(total, np.array([marked]), drawn)
    ways = mpmath.binomial
    for k, probability in zip(counts[probabilities > 0], probabilities, strict=False):
        exact = ways(drawn, int(k)) * ways(total - drawn, marked - int(k)) / ways(total, marked)
        assert probability == pytest.approx(float(exact), rel=1e-9)


@pytest.mark.parametrize("counts", [[1, 1, 1, 2, 2, 5], [1, 1, 1, 4], [3, 9], [1] * 90 + [2, 30]])
def test_entropy_is_the_published_formula(counts):
    n, f1, f2 = sum(counts), counts.count(1), counts.count(2)
    with mpmath.workdps(60):
        seen = sum(c * (mpmath.harmonic(n - 1) - mpmath.harmonic(c - 1)) / n for c in counts)
        a = mpmath.mpf(2 * f2) / ((n - 1) * f1 + 2 * f2) if f2 else 2 / ((n - 1) * (f1 - 1) + 2)
        series = -mpmath.log(a) - sum(mpmath.mpf(1 - a) ** r / r for r in range(1, n)) if f1 else 0
        expected = seen + f1 / n * mpmath.mpf(1 - a) ** (1 - n) * series
    assert estimators.entropy(np.array(counts))[0] == pytest.approx(float(expected), rel=1e-9)


def test_the_mean_by_chance_is_that_of_every_permutation():
    x, y = [0, 0, 0, 1, 1, 2, 3], [0, 0, 0, 0, 1, 1, 2]
    mean = np.mean([statistic(x, each) for each in set(permutations(y))])
    assert chance(Contingency.of(np.array(x), np.array(y))).mean == pytest.approx(mean)


@pytest.mark.parametrize(("rows", "columns"), [(3, 4), (30, 10), (400, 2)])
def test_the_deviation_by_chance_is_near_that_of_shuffles(rows, columns):
    rng = np.random.default_rng(0)
    x, y = rng.integers(rows, size=600), rng.integers(columns, size=600)
    shuffled = [statistic(x, rng.permutation(y)) for _ in range(2000)]
    assert chance(Contingency.of(x, y)).deviation == pytest.approx(np.std(shuffled), rel=0.1)


def test_the_p_value_of_a_full_table_is_that_of_the_g_test():
    counts = np.array([[500, 480, 530], [470, 540, 490]])
    table = Contingency.of(*np.indices(counts.shape).reshape(2, -1), counts.ravel())
    expected = stats.chi2_contingency(counts, lambda_="log-likelihood").pvalue
    assert chance(table).p_value == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("estimator", [estimators.js_divergence, estimators.kl_divergence])
@pytest.mark.parametrize("size", [3, 6])
def test_a_divergence_averages_0_over_every_way_to_deal_the_samples(estimator, size):
    values = np.array([0, 0, 0, 0, 1, 1, 1, 2, 3])
    sides = (np.isin(range(9), chosen).astype(int) for chosen in combinations(range(9), size))
    tables = [Contingency.of(values, each) for each in sides]
    estimates = [estimator(table, chance(table)).value for table in tables]
    assert np.std(estimates) > 0.05
    assert np.mean(estimates) == pytest.approx(0, abs=1e-12)
