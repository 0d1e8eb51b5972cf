import numpy as np
import pytest
from scipy.special import expit

from crossent import score
from crossent.units import NATS


def judged(rows, distort, centre=0.0, **extra):
    random = np.random.default_rng(1)
    t = random.normal(centre, 1.5 if centre == 0 else 1, rows)
    y, q = random.random(rows) < expit(t), distort(t)
    found = score({"label": y * 1, "prob": q} | extra, **{key: key for key in extra}).calibration
    return found, q.sum(), y.sum()


@pytest.mark.parametrize(("factor", "how"), [(2, "often"), (0.5, "seldom")])
def test_a_wrong_rate_of_a_rare_event_is_named_with_its_counts(factor, how):
    found, expected, seen = judged(20_000, lambda t: factor * expit(t), centre=-5.1)
    assert found.verdict == "biased"
    assert found.sentence(NATS.amount).startswith(
        f"The model predicts class 1 too {how}: it expects {expected:.0f}, saw {seen}. "
    )


def test_counts_are_of_all_the_rows_and_not_of_the_sample():
    found, expected, seen = judged(300_000, lambda t: 2 * expit(t - 1), centre=-4)
    assert (found.miscount.expected, found.miscount.seen) == pytest.approx((expected, seen))
    assert f"expects {expected:,.0f}, saw {seen:,}" in found.sentence(NATS.amount)


@pytest.mark.parametrize(
    ("rows", "distort", "centre", "verdict", "words"),
    [
        (5000, expit, 0, "calibrated", "well calibrated"),
        (5000, lambda t: expit(2 * t), 0, "overconfident", "overconfident (temperature "),
        (5000, lambda t: expit(t / 2), 0, "underconfident", "underconfident (temperature 0."),
        (20_000, lambda t: expit(2 * t), -4, "overconfident", "for class 1 expects"),
        (5000, lambda t: expit(t**3 / 6), 0, "distorted", "no temperature corrects"),
        (5000, lambda t: expit(3 * t).round(1), 0, "overconfident", "never gives 0"),
        (20, lambda t: expit(9 * t), 0, "unknown", "too few rows"),
        (60, expit, 0, "unknown", "too few rows"),
        (1000, expit, -7, "unknown", "too few rows"),
    ],
)
def test_each_fault_has_its_words(rows, distort, centre, verdict, words):
    found, *_ = judged(rows, distort, centre)
    assert found.verdict == verdict
    assert words in found.sentence(NATS.amount)


def test_too_few_clusters_cannot_be_judged():
    assert judged(900, expit, cluster=np.arange(900) % 3)[0].verdict == "unknown"


def test_one_impossible_row_does_not_make_the_others_overconfident():
    found, _, _ = judged(5000, lambda t: np.where(t == t.max(), 0, expit(t / 3)))
    assert "overconfident where it gives probability 0" in found.sentence(NATS.amount)


def test_many_rows_in_a_few_clusters_are_not_called_too_few_rows():
    found, _, _ = judged(5000, expit, cluster=np.arange(5000) % 3)
    assert "too few rows, events or clusters" in found.sentence(NATS.amount)
