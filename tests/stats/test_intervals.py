import numpy as np
import pytest
from scipy import stats

from crossent.stats.intervals import Moments, from_clusters, from_rows, student_quantile


def forecasts(random, shape):
    """The surprise of a calibrated yes-or-no model, and of a noisier one."""
    logits = random.normal(0, 1.5, shape)
    sign = np.where(random.random(shape) < 1 / (1 + np.exp(-logits)), 1, -1)
    noisy = logits + random.normal(0, 0.5, shape)
    return np.logaddexp(0, -sign * logits), np.logaddexp(0, -sign * noisy)


def covers(estimate, truth):
    return estimate.interval[0] <= truth <= estimate.interval[1]


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 5, 7.5, 30, 10**6])
def test_the_quantile_is_students(degrees):
    assert student_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=2e-4)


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
    assert (0.91 if rows < 1000 else 0.935) < np.mean(hits) < 0.965


@pytest.mark.parametrize("clusters", [30, 300])
def test_intervals_of_uneven_clusters_cover_95_percent(clusters):
    random = np.random.default_rng(0)
    values, _ = forecasts(random, (2000, clusters))
    truth, hits = values.mean(), []
    for x in values:
        sizes = random.integers(1, 30, clusters).astype(float)
        hits.append(covers(from_clusters(np.average(x, weights=sizes), sizes, sizes * x), truth))
    assert (0.91 if clusters < 300 else 0.935) < np.mean(hits) < 0.965
