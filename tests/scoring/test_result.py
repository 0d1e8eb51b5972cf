import inspect
import math
import os
import pickle
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scoring.cases import refusal, report, simulate
from sklearn import metrics

from crossent import score
from crossent.scoring import Calibration, Columns, Comparison, Score, Slice, WorstRow

CASE, AGAINST = simulate(), simulate(seed=1)
AGAINST.y = CASE.y
WEIGHTS = np.random.default_rng(0).random(200) * 3


@pytest.fixture
def predictions():
    if "CROSSENT_DATA" not in os.environ:
        pytest.skip("CROSSENT_DATA is not set")
    return Path(os.environ["CROSSENT_DATA"], "predictions")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("hpc_cv", {}, 0.8021881671805489),
        ("two_class", {}, 0.328309649885314),
        ("segment_logistic", {}, 0.43844073698999825),
        ("segment_naive_bayes", {}, 2.582373139850965),
        ("nfl_games", {}, 0.6140118869423381),
        ("world_cup_matches", {}, 0.899168917528278),
    ],
)
def test_real_files(predictions, name, options, expected):
    result = score(predictions / f"{name}.csv", **options)
    assert result.cross_entropy == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "options", "expected", "rows"),
    [
        ("pycaret_confidence.csv", {}, 0.522432, 69),
        ("mlnet_ranked.txt", {}, 0.089525, 150),
        ("mlnet_gaps.txt", {"skip_missing": True}, 0.088882, 683),
        ("midterms_2018.csv", {"label": "Democrat_Won", "prob": "Democrat_Win*"}, 0.109907, 1518),
    ],
)
def test_real_exports(predictions, name, options, expected, rows):
    result = score(predictions / name, **options)
    assert (result.cross_entropy, result.rows) == (pytest.approx(expected, abs=5e-7), rows)


def test_real_files_that_ask(predictions):
    assert "skip_missing=True" in refusal(predictions / "mlnet_gaps.txt")
    offer = "label='Democrat_Won', prob='Democrat_WinProbability'"
    assert offer in refusal(predictions / "midterms_2018.csv")
    model, truth = predictions / "ecg_model.npy", predictions / "ecg_truth.csv"
    assert "multilabel=True" in refusal(model, truth=truth)
    result = score(model, truth=truth, multilabel=True)
    assert (result.cross_entropy, result.rows) == (pytest.approx(0.027057, abs=5e-7), 827)


def test_real_details(predictions):
    folds = score(predictions / "hpc_cv.csv", by="Resample")
    assert (folds.rows, folds.worst_rows[0].row) == (3467, 2448)
    assert folds.baseline == pytest.approx(1.128466989)
    assert folds.groups[0].cross_entropy == pytest.approx(0.733842, abs=1e-6)
    logistic, bayes = (predictions / f"segment_{name}.csv" for name in ("logistic", "naive_bayes"))
    against = score(logistic, against=bayes).against
    assert against.difference == pytest.approx(-2.14393, abs=1e-5)
    assert against.standard_error == pytest.approx(0.2044, abs=1e-4)
    scores, targets = (predictions / f"agnews_{name}.npy" for name in ("gpt2_scores", "targets"))
    news = score(scores, truth=targets, logits=True)
    assert (news.cross_entropy, round(1 - news.skill, 3)) == (pytest.approx(1.1281897), 0.814)


@pytest.mark.parametrize("classes", [2, 5, 40])
@pytest.mark.parametrize("weight", [None, "w"])
def test_the_figures_agree_with_scikit_learn(classes, weight):
    case = simulate(classes=classes)
    result = score({"label": case.y, "probs": case.p, "w": WEIGHTS}, weight=weight)
    w = WEIGHTS if weight else None
    known = {"sample_weight": w, "labels": range(classes)}
    base_rates = np.bincount(case.y, w, classes) / np.bincount(case.y, w).sum()
    assert result.cross_entropy == pytest.approx(metrics.log_loss(case.y, case.p, **known))
    assert result.brier == pytest.approx(metrics.brier_score_loss(case.y, case.p, **known))
    assert result.accuracy == pytest.approx(np.average(case.p.argmax(1) == case.y, weights=w))
    assert result.baseline == pytest.approx(np.average(-np.log(base_rates[case.y]), weights=w))
    assert result.skill == pytest.approx(1 - result.cross_entropy / result.baseline)
    assert result.perplexity == pytest.approx(math.exp(result.cross_entropy))


def test_classes_groups_and_worst_rows_agree_with_pandas():
    frame = CASE.frame().assign(site=np.array(["x", "y", None])[AGAINST.p.argmax(1)])
    result = score(frame, by="site")
    losses = pd.Series(CASE.losses)
    for slices, keys in (
        (result.per_class, frame["label"]),
        (result.groups, frame["site"].fillna("")),
    ):
        assert {s.name: s.cross_entropy for s in slices} == pytest.approx(
            losses.groupby(keys).mean().to_dict()
        )
        assert sum(s.share for s in slices) == pytest.approx(1)
    assert [w.row - 1 for w in result.worst_rows] == list(losses.nlargest(20).index)
    assert result.worst_rows[0].share == pytest.approx(losses.max() / losses.sum())


def test_bits_convert_every_amount():
    nats, bits = (score(CASE.frame(), against=AGAINST.frame(), base=base) for base in (math.e, 2))
    for amount in (
        lambda s: s.cross_entropy,
        lambda s: s.interval[0],
        lambda s: s.baseline,
        lambda s: s.calibration.after,
        lambda s: s.per_class[0].difference,
        lambda s: s.worst_rows[0].surprise,
        lambda s: s.against.interval[1],
    ):
        assert amount(bits) == pytest.approx(amount(nats) / math.log(2))
    assert (bits.unit, bits.perplexity) == ("bits", nats.perplexity)


def test_probability_zero_costs_infinity_and_the_rows_are_named():
    data = {"label": [1, 0, 1, 1], "prob": [0.5, 1, 0.25, 0], "w": [1, 0, 1, 0]}
    result = score(data, label="label", prob="prob")
    assert (result.cross_entropy, result.impossible_rows) == (math.inf, 2)
    assert result.cross_entropy_of_possible_rows == pytest.approx(math.log(8) / 2)
    assert "rows 2 and 4. Over the others it is 1.0397 nats" in report(result)
    assert math.isfinite(result.calibration.after)
    assert score(data, weight="w").cross_entropy == pytest.approx(math.log(8) / 2)
    clipped = score(data, clip=0.01).cross_entropy
    assert clipped == pytest.approx((math.log(8) + 2 * math.log(100)) / 4)


def test_certainty_keeps_its_digits():
    assert score({"label": [0], "prob": [1e-20]}).cross_entropy == pytest.approx(
        1e-20, rel=1e-12, abs=0
    )
    perfect = score({"label": [1, 1, 0], "prob": [1, 1, 0]})
    assert (str(perfect.cross_entropy), perfect.skill) == ("0.0", 1)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 1, 0.5, 1e-300]) | st.floats(0, 1)
        ),
        min_size=1,
        max_size=40,
    )
)
@settings(max_examples=60)
def test_any_valid_rows_give_a_whole_report(rows):
    y, p = np.array(rows).T
    data = {"label": y, "prob": p, "other": p[::-1], "group": np.arange(len(y)) % 3}
    result = score(data, prob="prob", against_prob="other", by="group", cluster="group")
    calibration = result.calibration
    assert calibration.miscalibration >= 0
    assert calibration.miscalibration + calibration.after == pytest.approx(result.cross_entropy)
    assert 0 < result.recalibration(p).min() <= result.recalibration(p).max() < 1
    assert "nan" not in (report(result) + repr(result.to_dict())).lower()


def test_the_score_has_students_interval_and_says_what_it_assumes():
    case = simulate()
    result = score(case.frame())
    low, high = stats.ttest_1samp(case.losses, 0).confidence_interval()
    assert result.interval == (pytest.approx(low), pytest.approx(high + 0.01, abs=0.01))
    assert "take rows as independent" in report(result)


@pytest.mark.parametrize(("events", "tolerance"), [(200, 1e-6), (100_000, 0.02)])
def test_copies_of_a_forecast_in_one_cluster_add_no_certainty(events, tolerance):
    case = simulate(events, 2)
    data = {
        "label": case.y,
        "prob": case.p[:, 1],
        "other": case.p[::-1, 1],
        "event": np.arange(events),
    }
    copies = {name: np.tile(values, 3) for name, values in data.items()}
    once = score(data, against_prob="other")
    clustered = score(copies, against_prob="other", cluster="event")
    assert clustered.standard_error == pytest.approx(once.standard_error, rel=tolerance)
    assert clustered.against.interval == pytest.approx(once.against.interval, rel=tolerance)
    assert "clusters in event" in report(clustered)


def test_one_cluster_gives_no_interval_and_none_is_an_error():
    data = {"label": [0, 1], "prob": [0.2, 0.7], "event": ["a", "a"]}
    assert score(data, cluster="event").interval is None
    assert "row 2 of the data has no cluster" in refusal(
        data | {"event": ["a", ""]}, cluster="event"
    )


def test_a_result_survives_pickling_with_its_report():
    result = score(CASE.frame())
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, str(copy)) == (result, str(result))


@pytest.mark.parametrize("kind", [Score, Slice, WorstRow, Comparison, Columns, Calibration])
def test_every_attribute_is_documented(kind):
    documented = re.findall(r"^    (\w+): ", inspect.getdoc(kind), re.MULTILINE)
    assert documented == [field.name for field in fields(kind) if not field.name.startswith("_")]


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("rows", [500, 300_000])
def test_auc_and_average_precision_agree_with_scikit_learn(rows, logits):
    case, w = simulate(rows, 2), np.arange(rows) % 3
    p = case.p[:, 1]
    values = np.log(case.p) if logits else case.p
    data = {"label": case.y, "p_1": values[:, 1], "p_0": values[:, 0], "w": w}
    result = score(data, prob="p_*", weight="w", logits=logits)
    known = {"y_true": case.y, "y_score": p, "sample_weight": w}
    assert result.auc == pytest.approx(metrics.roc_auc_score(**known), abs=1e-5)
    assert result.average_precision == pytest.approx(
        metrics.average_precision_score(**known), abs=1e-5
    )
    gaps = np.bincount((p * 10).astype(int), w * (case.y - p))
    assert result.ece == pytest.approx(abs(gaps).sum() / w.sum())


def test_with_more_classes_the_ece_is_of_the_pick_and_there_is_no_auc():
    result, top = score(CASE.frame()), CASE.p.max(axis=1)
    gaps = np.bincount((top * 10).astype(int), (CASE.p.argmax(axis=1) == CASE.y) - top)
    assert (result.ece, result.auc) == (pytest.approx(abs(gaps).sum() / 200), None)
    assert "10 equal-width bins of the probability of the pick" in report(result)
