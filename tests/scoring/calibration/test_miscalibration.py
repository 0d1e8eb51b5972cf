import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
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


def yes_or_no(rows, centre=0.0, spread=1.5):
    random = np.random.default_rng(0)
    t = random.normal(centre, spread, rows)
    return t, (random.random(rows) < expit(t)).astype(int)


def log_loss(y, p):
    return -np.mean(np.log(np.where(y, p, 1 - p)))


DISTORTIONS = {
    "cube": lambda t: expit(t**3 / 6),
    "cube root": lambda t: expit(np.cbrt(t)),
    "wave": lambda t: expit(t + 0.95 * np.sin(t) ** 3),
    "kink": lambda t: expit(np.where(t > 0, 2 * t, t / 2)),
    "squared": lambda t: expit(t) ** 2,
    "narrow": lambda t: 0.5 + t / 1e4,
    "clipped lumps": lambda t: expit(2 * t).round(2).clip(1e-15, 1 - 1e-15),
}


@pytest.mark.parametrize("shape", DISTORTIONS)
def test_nine_tenths_of_a_smooth_distortion_is_found_and_the_order_is_kept(shape):
    t, y = yes_or_no(20_000)
    q = DISTORTIONS[shape](t)
    found = score({"label": y, "prob": q}).calibration
    assert 0.9 < found.miscalibration / (log_loss(y, q) - log_loss(y, expit(t))) < 1.05
    assert log_loss(y, found.recalibration(q)) == pytest.approx(found.after, abs=0.002)
    assert np.all(np.diff(found.recalibration(np.linspace(q.min(), q.max(), 999))) > 0)


@pytest.mark.parametrize("sign", [0, -1])
def test_the_order_is_kept_even_if_the_forecasts_are_noise_or_backwards(sign):
    t, y = yes_or_no(3000)
    found = score({"label": y, "prob": expit(sign * t if sign else t[::-1])}).calibration
    assert found.after == pytest.approx(np.log(2), abs=0.003)
    assert np.all(np.diff(found.recalibration(np.linspace(0, 1, 99))) > 0)
    assert found.verdict == ("backwards" if sign else "overconfident")


@pytest.mark.parametrize(
    ("rows", "classes"), [(20_000, 3), (10_000, 20), (5000, 100), (1000, 1000)]
)
def test_a_bend_is_found_among_many_classes(rows, classes):
    case = simulate(rows, classes)
    q = softmax(-(np.log(case.p) ** 2) / 3)
    found = calibration(case.y, q)
    assert found.miscalibration > 0.9 * (Case(case.y, q).losses.mean() - case.losses.mean())
    assert excess(case.p, found.recalibration(q)) < 0.1 * excess(case.p, q)


def test_terms_between_classes_undo_a_confusion():
    case = simulate(20_000, 4)
    q = softmax(np.log(case.p) + 0.6 * np.log(case.p[:, [1, 0, 3, 2]]))
    assert excess(case.p, calibration(case.y, q).recalibration(q)) < 0.1 * excess(case.p, q)


def test_soft_labels_are_fitted():
    t, _ = yes_or_no(5000)
    result = score({"label": expit(t), "prob": expit(t**3 / 6)}, label="label", prob="prob")
    assert np.mean(np.abs(result.recalibration(expit(t**3 / 6)) - expit(t))) < 0.01


def test_copies_in_one_cluster_are_no_evidence_of_miscalibration():
    t, y = yes_or_no(300)
    data = {"label": y.repeat(30), "prob": expit(t).repeat(30), "game": np.arange(300).repeat(30)}
    assert score(data).calibration.verdict == "distorted"
    assert score(data, cluster="game").calibration.verdict == "calibrated"


def test_the_order_of_rows_plays_no_part():
    t, y = yes_or_no(2000)
    q = expit(t**3).round(2)
    forwards, backwards = (score({"label": y[::way], "prob": q[::way]}) for way in (1, -1))
    assert forwards.calibration.after == pytest.approx(backwards.calibration.after, rel=1e-9)


@pytest.mark.skipif("CROSSENT_DATA" not in os.environ, reason="CROSSENT_DATA is not set")
def test_real_models_are_recalibrated_as_well_as_by_a_spline_model():
    folder = Path(os.environ["CROSSENT_DATA"], "predictions")
    topics = np.load(folder / "agnews_targets.npy").astype(int)
    assert calibration(topics, softmax(np.load(folder / "agnews_gpt2_scores.npy"))).after < 0.680
    assert score(folder / "hpc_cv.csv").calibration.after < 0.705
    assert score(folder / "segment_naive_bayes.csv").calibration.after < 0.452
