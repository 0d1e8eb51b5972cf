import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from crossent.scoring.calibration.miscalibration import Sample
from crossent.scoring.calibration.reliability import reliability_diagram


def diagram(p, seed=0, copies=1):
    y = (np.random.default_rng(seed).random(len(p)) < p).repeat(copies)
    q, ones = np.column_stack([1 - p, p]).repeat(copies, axis=0), np.ones(len(y))
    cluster = np.arange(len(p), dtype=np.uint64).repeat(copies)
    sample = Sample(np.eye(2)[y * 1], q, ones, ones / len(y), ones, cluster)
    return reliability_diagram({"model": (sample, q, 1)}, "yes"), y


@pytest.mark.parametrize("chance", [0.35, 1e-9])
@pytest.mark.parametrize("copies", [1, 5])
def test_the_band_is_wilsons_whatever_the_copies_in_a_cluster(chance, copies):
    chart, y = diagram(np.full(1000, chance), copies=copies)
    wilson = binomtest(int(y.sum()) // copies, 1000).proportion_ci(method="wilson")
    assert chart.lines[0].intervals == [pytest.approx(tuple(wilson), abs=1e-4)]


@pytest.mark.parametrize("centre", [0, -5, 5])
def test_rare_events_are_spread_by_log_odds_and_the_bands_cover(centre):
    p, hits = expit(np.random.default_rng(99).normal(centre, 1.5, 5000)), []
    for seed in range(30):
        chart, _ = diagram(p, seed)
        (line,) = chart.lines
        hits += [low <= x <= high for x, (low, high) in zip(line.x, line.intervals, strict=True)]
    assert (chart.log_odds, len(line.x)) == (centre != 0, 10)
    assert 0.92 < np.mean(hits) < 0.99
