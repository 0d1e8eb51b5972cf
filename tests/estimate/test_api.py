"""Estimates from samples, against sources whose true values are known."""

import subprocess
import sys
from math import inf, log

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from crossent import LabelError, ShapeError, estimate

ZIPF = 1 / np.arange(1, 1001) / np.sum(1 / np.arange(1, 1001))
PAIRED = [estimate.mutual_information, estimate.js_divergence, estimate.kl_divergence]


def generators(count):
    return map(np.random.default_rng, range(count))


def normals(rng, rows):
    x, noise = rng.normal(size=(2, rows))
    return x, 0.6 * x + 0.8 * noise


def coverage(results, truth):
    return np.mean([each.interval[0] <= truth <= each.interval[1] for each in results])


def test_entropy_allows_for_unseen_outcomes():
    results = [estimate.entropy(rng.choice(1000, 500, p=ZIPF)) for rng in generators(200)]
    errors = np.array([each.value for each in results]) - stats.entropy(ZIPF)
    assert np.sqrt(np.mean(errors**2)) < 0.16
    assert coverage(results, stats.entropy(ZIPF)) > 0.88


def test_independent_categories_share_next_to_nothing():
    pairs = (rng.integers(10, size=(2, 50)) for rng in generators(200))
    assert np.mean([estimate.mutual_information(*pair).value for pair in pairs]) < 0.02


def test_correlated_normals():
    results = [estimate.mutual_information(*normals(rng, 10_000)) for rng in generators(40)]
    assert np.mean([each.value for each in results]) == pytest.approx(0.2231, abs=0.003)
    assert coverage(results, 0.2231) >= 0.85


def test_a_monotone_change_makes_no_difference():
    x, y = normals(np.random.default_rng(0), 2000)
    changed = estimate.mutual_information(np.exp(x), -(y**3))
    assert changed.value == pytest.approx(estimate.mutual_information(x, y).value, rel=1e-12)
    assert "bins by rank" in changed.method


def test_a_copy_has_the_whole_entropy_even_if_its_codes_have_no_order():
    rng = np.random.default_rng(0)
    x = rng.integers(100, size=300)
    result = estimate.mutual_information(x, rng.permutation(100)[x])
    assert result.value == pytest.approx(estimate.entropy(x).value)


def test_a_rare_event_is_not_explained_by_a_near_id():
    pairs = ((rng.integers(6000, size=300), rng.random(300) < 0.05) for rng in generators(100))
    assert sum(estimate.mutual_information(x.astype(str), y).value > 0 for x, y in pairs) <= 3


@pytest.mark.parametrize(
    ("function", "shift", "truth", "tolerance"),
    [
        (estimate.js_divergence, 0, 0, 0.003),
        (estimate.kl_divergence, 0, 0, 0.01),
        (estimate.js_divergence, 1, 0.11142, 0.015),
        (estimate.kl_divergence, 1, 0.5, 0.07),
    ],
)
@pytest.mark.parametrize("rows", [5000, 50_000])
def test_divergences_of_normals(function, shift, truth, tolerance, rows):
    rng = np.random.default_rng(1)
    result = function(rng.normal(size=5000).round(3), rng.normal(shift, size=rows).round(3))
    assert result.value == pytest.approx(truth, abs=tolerance)
    assert result.interval[0] <= truth <= result.interval[1]


def test_an_outcome_that_one_sample_lacks_leaves_kl_finite_but_unbounded():
    result = estimate.kl_divergence("abc" * 50, "ab" * 75)
    assert 0.5 < result.value < result.interval[1] == inf


def test_the_entropy_of_measurements_is_that_of_their_bins():
    assert "the entropy of 16 bins" in estimate.entropy(np.linspace(0, 1, 500)).method
    assert "bins" not in estimate.entropy([0.5, 1.5, 2.5] * 50).method


def test_without_repeats_entropy_has_only_a_lower_bound():
    assert estimate.entropy(range(50)).interval == (log(50), inf)


def test_a_constant_has_no_entropy_and_a_fair_coin_one_bit():
    assert estimate.entropy("aaaa").value == 0
    assert estimate.entropy("ab" * 10, base=2).value == 1


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pa.array, iter])
@pytest.mark.parametrize("values", [["a", "b", None], [1.5, 2.0, None], [1.0, 2.0, float("nan")]])
def test_a_missing_value_is_a_category(container, values):
    result = estimate.entropy(container(values * 40))
    assert result.value == pytest.approx(estimate.entropy("abc" * 40).value)


def test_missing_numbers_carry_information():
    x = np.random.default_rng(0).normal(size=1000)
    gaps = np.where(np.arange(1000) % 2, x, np.nan)
    assert estimate.mutual_information(gaps, np.isnan(gaps), base=2).value == pytest.approx(1, 0.01)
    assert estimate.js_divergence(x, gaps).value == pytest.approx(0.2158, abs=0.01)


@pytest.mark.parametrize("function", PAIRED)
def test_the_order_of_the_rows_makes_no_difference(function):
    rng = np.random.default_rng(0)
    x = rng.integers(30, size=500)
    x, y, order = x.astype(str), (x // 2).astype(str), rng.permutation(500)
    result, shuffled = function(x, y), function(x[order], y[order])
    assert result.value > 0
    assert (shuffled.value, *shuffled.interval) == pytest.approx((result.value, *result.interval))


@pytest.mark.parametrize("function", PAIRED)
@pytest.mark.parametrize("rows", [1, 2, 3, 8, 40])
def test_any_small_sample_has_a_value_within_its_interval(function, rows):
    for rng in generators(30):
        pool = [0.5, -inf, inf, np.nan, 0.0, -0.0, *rng.normal(size=rng.integers(20))]
        result = function(*rng.choice(rng.permutation(pool)[: rng.integers(1, 20)], (2, rows)))
        assert 0 <= result.interval[0] <= result.value <= result.interval[1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: estimate.entropy([]), ShapeError, "samples is empty"),
        (lambda: estimate.entropy(np.ones((3, 2))), ShapeError, "flat sequence"),
        (lambda: estimate.entropy(5), ShapeError, "cannot count samples"),
        (lambda: estimate.mutual_information("ab", "abc"), ShapeError, "2 observations and y"),
        (lambda: estimate.js_divergence([1, 2], "12"), LabelError, "a holds numbers"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_estimates_need_no_scipy_arrow_or_compiler():
    code = (
        "import sys, crossent; crossent.estimate.js_divergence(range(99), range(50, 99));"
        "assert not {'scipy', 'pyarrow', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("correlation", [0.9, 0.99, 0.999])
def test_the_interval_covers_a_tight_relation(correlation):
    covered = 0
    for seed in range(20):
        x, noise = np.random.default_rng(seed).normal(size=(2, 10_000))
        y = correlation * x + np.sqrt(1 - correlation**2) * noise
        low, high = estimate.mutual_information(x, y).interval
        covered += low <= -np.log(1 - correlation**2) / 2 <= high
    assert covered >= 16


def test_a_number_has_no_bounded_information_about_itself():
    x = np.random.default_rng(0).normal(size=2000)
    assert estimate.mutual_information(x, np.exp(x)).interval[1] == np.inf


def test_dates_and_durations_are_ordered():
    x = np.random.default_rng(0).normal(size=500)
    spans, expected = pd.Series(pd.to_timedelta(x, "D")), estimate.mutual_information(x, x > 0)
    times = spans + pd.Timestamp("2024-01-01")
    for samples in (spans, times, times.dt.tz_localize("UTC"), [*times.dt.to_pydatetime()]):
        assert estimate.mutual_information(samples, x > 0) == expected


def test_a_spike_at_zero_does_not_make_categories_of_measurements():
    amounts = np.maximum(np.random.default_rng(0).normal(size=2000) - 0.5, 0)
    assert "bins by rank" in estimate.entropy(amounts).method


def test_the_width_of_a_number_makes_no_difference():
    assert estimate.js_divergence(np.float32([0.1, 0.2] * 50), np.array([0.1, 0.2] * 50)).value == 0
    assert estimate.entropy([10**400, 1] * 50, base=2).value == pytest.approx(1)


def test_series_that_share_some_labels_in_other_places_are_refused():
    x = pd.Series(np.arange(100) % 7)
    with pytest.raises(LabelError, match="align"):
        estimate.mutual_information(x[:80], x[20:])
