import pickle

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from crossent.kernels import compile_from
from crossent.stats.discrimination import Discrimination

SCORES = {
    "plain": expit,
    "steps": lambda x: expit(x).round(2),
    "the votes of ten trees": lambda x: expit(x - 2).round(1),
    "two values": lambda x: (x > 0) * 1.0,
    "near 0": lambda x: 1e-12 * expit(x),
    "near 1": lambda x: 1 - 1e-9 * expit(-x),
    "near a half": lambda x: 0.5 + 1e-10 * x,
    "lumps at the ends": lambda x: np.clip(0.5 + x / 4, 0, 1),
    "a lump inside": lambda x: np.where(abs(x) < 1, 0.5, expit(x)),
    "far outliers": lambda x: np.where(x < -5, 1e-300, expit(x / 4)),
    "saturated": lambda x: expit(40 * x),
}


def rows(count, centre=0.0):
    random = np.random.default_rng(0)
    x = random.normal(centre, 2, count)
    return x, random.random(count) < expit(x), random.exponential(size=count)


def summary(scores, truth, weights=None, batches=7, order=1):
    parts = np.array_split(np.arange(len(scores)), batches)[::order]
    each = (
        Discrimination.of(scores[i], truth[i], None if weights is None else weights[i])
        for i in parts
    )
    return sum(each, Discrimination())


def expected(scores, truth, weights=None):
    return tuple(
        f(truth, scores, sample_weight=weights) for f in (roc_auc_score, average_precision_score)
    )


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(("count", "tolerance"), [(50, 1e-12), (200_000, 1e-4)])
def test_both_areas_are_scikit_learns(kind, count, tolerance):
    x, truth, weights = rows(count)
    case = SCORES[kind](x), truth, weights if len(kind) % 2 else None
    areas = summary(*case).areas()
    assert areas == pytest.approx(expected(*case), abs=tolerance)
    with compile_from(np.inf):
        assert summary(*case).areas() == pytest.approx(areas, abs=1e-13)


def test_rare_events_and_log_odds_that_would_saturate():
    x, truth, _ = rows(300_000, centre=-10)
    areas = pytest.approx(expected(x, truth), abs=1e-5)
    assert summary(expit(x), truth).areas() == areas
    assert Discrimination.of(20 * x + 200, truth, log_odds=True).areas() == areas


def test_a_soft_label_counts_for_both_classes():
    x, _, _ = rows(100)
    p, soft = expit(x), expit(x / 2 + np.sin(9 * x))
    twice = expected(np.tile(p, 2), np.repeat([1, 0], 100), np.append(soft, 1 - soft))
    assert summary(p, soft).areas() == pytest.approx(twice)


def test_the_summary_is_bounded_and_the_same_in_any_order():
    x, truth, _ = rows(2_500_000)
    order = np.argsort(x)
    p, whole = expit(x[order]), Discrimination.of(expit(x), truth).areas()
    rising, falling = (summary(p, truth[order], batches=40, order=way) for way in (1, -1))
    halves = [summary(p[at], truth[order][at]).compacted() for at in np.split(np.arange(len(p)), 2)]
    for each in (rising, falling, halves[0] + halves[1]):
        assert each.areas() == pytest.approx(whole, abs=1e-13)
    assert len(pickle.dumps(rising.compacted())) < 4e6


def test_one_class_has_no_areas():
    assert Discrimination().areas() == (None, None)
    assert summary(np.array([0.1, 0.2]), np.array([0, 1]), np.array([1.0, 0])).areas() == (
        None,
        None,
    )
