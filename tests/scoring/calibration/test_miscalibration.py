import numpy as np
import pandas as pd
import pytest
from scoring.cases import Case, draw, simulate, softmax

from crossent import score


def calibration(y, q, **options):
    return score({"label": y, "probs": q}, **options).calibration


def excess(p, q):
    return np.mean(np.sum(p * np.log(p / q), axis=1))


def sharpened(p, factor):
    return softmax(factor * np.log(p))


@pytest.mark.parametrize("classes", [2, 10])
def test_a_calibrated_model_is_not_blamed(classes):
    cases = (simulate(1000, classes, seed) for seed in range(20))
    found = [calibration(case.y, case.p) for case in cases]
    assert np.mean([each.miscalibration for each in found]) < 0.002
    assert sum(each.verdict != "calibrated" for each in found) <= 3


@pytest.mark.parametrize(("rows", "classes"), [(200_000, 2), (20_000, 5), (20_000, 50)])
@pytest.mark.parametrize(("factor", "verdict"), [(2, "overconfident"), (0.5, "underconfident")])
def test_scaled_logits_are_recovered(rows, classes, factor, verdict):
    case = simulate(rows, classes)
    q = sharpened(case.p, factor)
    found = calibration(case.y, q)
    assert found.miscalibration == pytest.approx(excess(case.p, q), rel=0.1)
    assert found.recalibration.temperature == pytest.approx(factor, rel=0.05)
    assert found.verdict == verdict


@pytest.mark.parametrize("least", [0.1, 0.05, 0.01, 0])
def test_forecasts_in_steps_of_ten_percent(least):
    case = simulate(200_000, 2)
    steps = sharpened(case.p, 2)[:, 1].round(1).clip(least, 1 - least)
    best = pd.Series(case.y).groupby(steps).transform("mean").to_numpy()
    floor = Case(case.y, np.column_stack([1 - best, best])).losses.mean()
    result = score({"label": case.y, "prob": steps})
    assert result.calibration.after == pytest.approx(floor, abs=0.002)
    assert result.calibration.miscalibration == pytest.approx(result.cross_entropy - floor, rel=0.1)
    assert np.all(np.diff(result.recalibration(np.unique(steps))) > 0)


@pytest.mark.parametrize("classes", [3, 30])
def test_class_biases_are_recovered(classes):
    case = simulate(30_000, classes)
    q = softmax(np.log(case.p) + np.linspace(-1, 1, classes))
    found = calibration(case.y, q)
    assert found.miscalibration == pytest.approx(excess(case.p, q), rel=0.1)
    assert found.verdict == "biased"
    assert excess(case.p, found.recalibration(q)) < 0.003


@pytest.mark.parametrize("order", ["sorted", "repeated"])
def test_the_sample_is_fair_to_a_sorted_file_and_to_repeated_rows(order):
    case = simulate(400_000 if order == "sorted" else 64, 2)
    q = sharpened(case.p, 2)
    if order == "sorted":
        rows = np.lexsort([q[:, 0], case.y])
        expected = excess(case.p, q)
    else:
        rows = np.tile(np.arange(64), 6000)
        expected = calibration(case.y[rows[:32_000]], q[rows[:32_000]]).miscalibration
    found = calibration(case.y[rows], q[rows])
    assert found.sampled_rows == 50_000
    assert found.miscalibration == pytest.approx(expected, rel=0.05)
    assert found == calibration(case.y[rows], q[rows])


def test_a_rare_class_is_well_represented():
    random = np.random.default_rng(0)
    logits = np.column_stack([np.zeros(1_000_000), random.normal(-7, 1, 1_000_000)])
    p, q = softmax(logits), softmax(logits + np.array([0, 1.5]))
    assert calibration(draw(random, p), q).miscalibration == pytest.approx(excess(p, q), rel=0.1)


def test_weights_decide_what_is_calibrated():
    case = simulate(20_000, 2)
    data = {"label": case.y, "prob": case.p[:, 1], "w": 1 + 4 * case.y}
    assert np.diff(score(data, weight="w").recalibration.biases) == pytest.approx(
        np.log(5), abs=0.1
    )
