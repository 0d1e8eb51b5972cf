import numpy as np
import pytest
from scipy import stats

from crossent.stats.intervals import Moments, from_clusters, from_rows


def forecasts(random, shape):
    """The surprise of a calibrated yes-or-no model, and of a noisier one."""
    logits = random.normal(0, 1.5, shape)
    sign = np.where(random.random(shape) < 1 / (1 + np.exp(-logits)), 1, -1)
    noisy = logits + random.normal(0, 0.5, shape)
    return np.logaddexp(0, -sign * logits), np.logaddexp(0, -sign * noisy)


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


@pytest.mark.parametrize("rows", [100, 1000])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("paired", [False, True])
def test_intervals_of_independent_rows_cover_95_percent(rows, weighted, paired):
    random = np.random.default_rng(0)
    ours, theirs = forecasts(random, (2000, rows))
    values = ours - theirs if paired else ours
    truth, hits = values.mean(), []
    for x in values:
        w = random.exponential(size=rows) if weighted else np.ones(rows)
        estimate = from_rows(np.average(x, weights=w), w.sum(), Moments.of(w, w * x), rows)
        hits.append(covers(estimate, truth))
    assert 0.935 < np.mean(hits) < 0.975


@pytest.mark.parametrize("clusters", [30, 300])
def test_intervals_of_uneven_clusters_cover_95_percent(clusters):
    random = np.random.default_rng(0)
    values, _ = forecasts(random, (2000, clusters))
    truth, hits = values.mean(), []
    for x in values:
        sizes = random.integers(1, 30, clusters).astype(float)
        hits.append(covers(from_clusters(np.average(x, weights=sizes), sizes, sizes * x), truth))
    assert 0.935 < np.mean(hits) < 0.975


def of_rows(x):
    return from_rows(x.mean(), len(x), Moments.of(None, x), len(x))


def of_clusters(x):
    return from_clusters(x.mean(), np.ones(len(x)), x)


def losses(random, logits, sharpness=1):
    happened = random.random(logits.shape) < 1 / (1 + np.exp(-logits))
    return np.logaddexp(0, np.where(happened, -sharpness, sharpness) * logits)


SKEWED = {
    "1% positives": lambda random: losses(random, random.normal(-5.1, 1, (2000, 1000))),
    "overconfident": lambda random: losses(random, random.normal(0, 8, (4000, 100)), 3),
    "log-normal": lambda random: random.lognormal(0, 1.5, (4000, 100)),
    "skewed to the left": lambda random: -random.lognormal(0, 1.5, (4000, 100)),
}


@pytest.mark.parametrize("estimate", [of_rows, of_clusters])
@pytest.mark.parametrize("case", SKEWED)
def test_skewed_losses_are_covered_where_students_interval_fails(case, estimate):
    values = SKEWED[case](np.random.default_rng(0))
    truth, found = values.mean(), [estimate(x) for x in values]
    low, high = stats.ttest_1samp(values, 0, axis=1).confidence_interval()
    assert np.mean((low <= truth) & (truth <= high)) < 0.935
    assert np.mean([covers(each, truth) for each in found]) >= 0.93
    assert np.median([np.ptp(each.interval) for each in found] / (high - low)) < 1.7


def test_without_skew_the_interval_is_students():
    x = np.array([1.0, 2.0, 4.0, 6.0, 7.0])
    assert of_rows(x).interval == pytest.approx(stats.ttest_1samp(x, 0).confidence_interval())


def test_moments_merge_and_give_the_skew_of_the_weighted_residuals():
    w, x = np.random.default_rng(0).exponential(size=(2, 500))
    moments = Moments() + Moments.of(w[:99], (w * x)[:99]) + Moments.of(w[99:], (w * x)[99:])
    mean = np.average(x, weights=w)
    expected = stats.skew(w * (x - mean)) / np.sqrt(500)
    assert from_rows(mean, w.sum(), moments, 500).skew == pytest.approx(expected)


def test_one_more_row_in_one_of_three_clusters_hardly_moves_the_interval():
    def width(sizes):
        totals = sizes * np.array([0.4, 0.5, 0.6])
        return np.ptp(from_clusters(totals.sum() / sizes.sum(), sizes, totals).interval)

    assert width(np.array([100, 100, 101])) == pytest.approx(width(np.full(3, 100)), rel=0.02)


def test_with_one_positive_in_a_thousand_there_is_no_interval_or_one_that_covers():
    values = losses(np.random.default_rng(0), np.full((2000, 1000), -6.9))
    counts = (values > 1).sum(axis=1)
    found = [of_rows(x).given_outcomes(1000, 1000 - k) for x, k in zip(values, counts, strict=True)]
    given = [each for each in found if each.interval]
    assert 0 < len(given) < 200
    assert np.mean([covers(each, values.mean()) for each in given]) > 0.93
    assert found[counts.argmin()].reason.endswith("all 1,000 rows have the same outcome.")


@pytest.mark.parametrize(
    ("estimate", "cause"),
    [
        (of_rows(np.ones(1)), "at least two rows"),
        (of_clusters(np.ones(1)), "at least two clusters"),
        (
            from_clusters(1.0, np.array([98.0, 1, 1]), np.array([97.0, 1, 2])),
            "one cluster has most",
        ),
        (from_rows(np.nan, 5, Moments(), 5), "both losses are infinite"),
    ],
)
def test_a_missing_interval_has_a_reason(estimate, cause):
    assert estimate.interval is None
    assert cause in estimate.reason
