"""What people really have, besides a label and a probability for each class."""

import numpy as np
import pandas as pd
import pytest
from command import as_json
from scipy import stats
from scoring.cases import ANIMALS, command_refusal, refusal, report, simulate
from sklearn.metrics import log_loss

from crossent import compare, score

CASE, COIN = simulate(), simulate(classes=2)
YES, RANDOM, IDS = COIN.p[:, 1], np.random.default_rng(3), np.arange(200)


def saved(tmp_path, data, name="p.csv"):
    pd.DataFrame(data).to_csv(tmp_path / name, index=False)
    return tmp_path / name


def counts(result):
    parts = result.rows, result.unscored_rows, result.excluded_rows, result.missing_rows
    assert sum(parts) == result.rows_read
    return parts


def test_a_pick_and_its_confidence(tmp_path):
    pets = np.array(["cat", "dog"])
    data = {"pet": pets[COIN.y], "call": pets[COIN.p.argmax(1)], "sure": COIN.p.max(1)}
    result = as_json("score", saved(tmp_path, data), "--pick", "call", "--confidence", "sure")
    assert result["cross_entropy"] == COIN.loss
    three = {
        "label": CASE.y,
        "prediction_label": CASE.p.argmax(1),
        "prediction_score": CASE.p.max(1),
    }
    for options in ({}, {"pick": "prediction_label", "confidence": "prediction_score"}):
        assert "how the rest of the probability was shared" in refusal(three, **options)
    assert "go together" in refusal(data, pick="call")


def test_decimal_odds_lose_their_margin(tmp_path):
    odds = {f"B365{side}": 1 / (1.05 * CASE.p[:, k]) for k, side in enumerate("HDA")}
    rows = CASE.p.max(1) < 0.95
    frame = pd.DataFrame({"FTR": np.array([*"HDA"])[CASE.y]} | odds)[rows]
    result = as_json("score", saved(tmp_path, frame), "--label", "FTR", "--prob", "B365*", "--odds")
    assert (result["cross_entropy"], result["margin"]) == pytest.approx(
        (CASE.losses[rows].mean(), 0.05)
    )
    assert "Margin 5%" in report(score(frame, odds=True))
    advice = command_refusal(frame, label="FTR", prob="B365*")
    assert advice.endswith("add --odds")
    assert "chances sum to" in refusal(frame[frame.FTR != "D"], prob=["B365H", "B365A"], odds=True)
    both = frame.assign(**{f"p_{side}": CASE.p[rows, k] for k, side in enumerate("HDA")})
    versus = score(both, prob="p_*", against_prob="B365*", odds=True)
    assert versus.against.difference == pytest.approx(0, abs=1e-12)


def test_multi_label_rows_give_the_mean_over_labels(tmp_path):
    q, weights = RANDOM.random((200, 3)), RANDOM.random(200)
    y = (RANDOM.random(q.shape) < q) * 1
    each = [log_loss(y[:, k], q[:, k], sample_weight=weights) for k in range(3)]
    result = score(y, q, multilabel=True, weight=weights)
    assert result.cross_entropy == pytest.approx(np.mean(each))
    assert [label.cross_entropy for label in result.per_class] == pytest.approx(each)
    rates = np.average(y, 0, weights)
    assert result.baseline == pytest.approx(stats.entropy([rates, 1 - rates]).mean())
    assert "Loss by label" in report(result)
    assert result.to_html()
    named = {f"y_{name}": y[:, k] for k, name in enumerate(ANIMALS)}
    named |= {f"p_{ANIMALS[k]}": q[:, k] for k in (2, 0, 1)}
    plain = pytest.approx(log_loss(y.ravel(), q.ravel()))
    assert as_json("score", saved(tmp_path, named), "--multilabel")["cross_entropy"] == plain
    assert score(y, np.log(q / (1 - q)), multilabel=True, logits=True).cross_entropy == plain
    assert "--multilabel" in command_refusal(q, truth=y)
    assert "--multilabel" in command_refusal(named)


def test_a_log_likelihood_gets_the_interval_groups_and_comparison(tmp_path):
    x = RANDOM.normal(0, 0.1, 200)
    ours, theirs = stats.norm.logpdf(x, 0, 0.1), stats.norm.logpdf(x, 0, 0.3)
    path = saved(tmp_path, {"ll": ours, "wide": theirs, "side": x > 0})
    result = score(path, log_likelihood="ll", against_prob="wide", by="side", rows=True)
    assert result.interval == pytest.approx(
        stats.ttest_1samp(-ours, 0).confidence_interval(), rel=0.05
    )
    assert result.against.difference == pytest.approx((theirs - ours).mean())
    assert result.groups[1].cross_entropy == pytest.approx(-ours[x > 0].mean())
    assert result.losses == pytest.approx(-ours)
    assert "ll is better than wide" in report(result)
    assert result.to_html()
    data = as_json("score", path, "--log-likelihood", "ll")
    assert data["cross_entropy"] == pytest.approx(-ours.mean())
    assert [data[key] for key in ("baseline", "accuracy", "brier", "calibration")] == [None] * 4
    assert score(path, log_likelihood="ll", against={"ll": theirs}).against.wins > 100


def test_void_outcomes_and_held_out_parts(tmp_path):
    resolution = np.where(IDS % 10 == 0, "CANCEL", np.array(["NO", "YES"])[COIN.y])
    path = saved(tmp_path, {"probability": YES, "resolution": resolution, "part": IDS % 2})
    assert command_refusal(path).endswith("--where 'resolution!=CANCEL'")
    result = as_json("score", path, "--where", "resolution!=CANCEL", "--where", "part=0")
    kept = (IDS % 10 > 0) & (IDS % 2 == 0)
    assert result["cross_entropy"] == pytest.approx(COIN.losses[kept].mean())
    assert (result["rows_read"], result["rows"], result["excluded_rows"]) == (200, 80, 120)
    assert "none of the 200 rows" in refusal(path, where="part=7")
    assert "no column 'prat'" in refusal(path, where="prat=0")
    assert "takes COL=VALUE" in refusal(path, where="part>=1")


def test_every_row_is_scored_or_left_out_with_its_reason():
    data = {
        "label": np.where(IDS < 10, np.nan, COIN.y),
        "prob": np.where((IDS >= 5) & (IDS < 30), np.nan, YES),
        "split": np.where(IDS < 150, "test", "train"),
    }
    assert "--skip-missing" in command_refusal(data)
    result = score(data, where="split=test", skip_missing=True, rows=True)
    assert counts(result) == (120, 10, 50, 20)
    np.testing.assert_allclose(
        result.losses, np.where((IDS >= 30) & (IDS < 150), COIN.losses, np.nan)
    )
    left_out = "10 unscored, with no outcome yet; 50 outside split=test; 20 with no forecast"
    assert f"Of 200 rows read, 120 scored. Left out: {left_out}." in report(result)[:250]


def test_a_truth_table_may_cover_only_some_ids():
    truth = {"id": IDS[:150][::-1], "label": COIN.y[:150][::-1]}
    result = score({"id": IDS, "prob": YES}, truth=truth, id="id")
    assert counts(result) == (150, 50, 0, 0)
    assert result.cross_entropy == pytest.approx(COIN.losses[:150].mean())
    late = {"id": IDS[20:], "prob": YES[20:]}
    assert "--skip-missing" in command_refusal(late, truth=truth, id="id")
    assert counts(score(late, truth=truth, id="id", skip_missing=True)) == (130, 50, 0, 20)


def test_many_forecasts_of_one_outcome(tmp_path):
    users = {"a": CASE, "b": simulate(seed=1)}
    users["b"].y = CASE.y
    long = pd.concat(
        case.frame()
        .drop(columns="label")
        .assign(question=IDS, user=user)
        .melt(["question", "user"], var_name="option")
        for user, case in users.items()
    ).sample(frac=1, random_state=0)
    path, truth = (
        saved(tmp_path, long),
        saved(tmp_path, {"question": IDS, "outcome": CASE.names}, "t.csv"),
    )
    options = "--truth", truth, "--id", "question", "--id", "user", "--class", "option"
    result = as_json("score", path, *options, "--prob", "value", "--by", "user")
    assert [group["cross_entropy"] for group in result["groups"]] == [
        c.loss for c in users.values()
    ]
    assert result["rows"] == 400
    one = score(path, truth=truth, id="question", where="user=b")
    assert (one.cross_entropy, counts(one)) == (users["b"].loss, (200, 0, 600, 0))


def test_arrays_in_python():
    weights = RANDOM.random(200)
    result = score(CASE.y, CASE.p, weight=weights, by=CASE.names)
    assert result.cross_entropy == pytest.approx(log_loss(CASE.y, CASE.p, sample_weight=weights))
    assert [group.name for group in result.groups] == sorted(ANIMALS)
    assert score(list(CASE.names), CASE.p, classes=ANIMALS).cross_entropy == CASE.loss
    assert "199" in refusal(CASE.frame(), weight=weights[1:])
    frame = CASE.frame().set_axis(IDS[::-1] * 2)
    losses = score(frame, rows=True).losses
    pd.testing.assert_series_equal(losses, pd.Series(CASE.losses, frame.index, name="nats"))
    assert "another order" in refusal(frame, weight=losses.sort_index())


def test_masked_outcomes_are_unscored_and_masked_forecasts_are_missing():
    labels = np.ma.array(CASE.y, mask=IDS < 10)
    q = np.ma.array(CASE.p, mask=(IDS >= 195)[:, None] & [True, False, False])
    assert counts(score(labels, CASE.p)) == (190, 10, 0, 0)
    assert "row 196 of the data has an outcome but no probability" in refusal(q, truth=labels)
    result = score(labels, q, skip_missing=True)
    assert counts(result) == (185, 10, 0, 5)
    assert result.cross_entropy == pytest.approx(CASE.losses[10:195].mean())


def test_the_advice_for_a_second_table_of_two_models_leads_to_its_figure():
    ours = {"label": [1, 0, 1, 1], "prob": [0.6, 0.3, 0.5, 0.9]}
    theirs = {"old": [0.7, 0.2, 0.6, 0.8], "new": [0.5, 0.4, 0.9, 0.7]}
    assert "against_prob='new'" in refusal(ours, against=theirs)
    gap = log_loss(ours["label"], ours["prob"]) - log_loss(ours["label"], theirs["new"])
    found = score(ours, against=theirs, label="label", against_prob="new")
    assert found.against.difference == pytest.approx(gap)
    for tables in (
        [ours, theirs | {"label": ours["label"]}],
        [theirs | {"label": ours["label"]}, ours],
    ):
        ranking = compare(tables, label="label", prob="new")
        assert ranking.models[1].difference == pytest.approx(abs(gap))


def test_ids_beside_a_model_are_no_truth():
    assert "truth='FILE'" in refusal({"id": [1, 2, 3, 4], "prob": [0.6, 0.3, 0.5, 0.9]})


def test_lists_of_the_labels_that_apply_are_named_as_such():
    table = {"labels": [[0, 2], [1], []], "probs": [[0.8, 0.1, 0.6]] * 3}
    assert "a 0 or 1 for each of the 3 labels" in refusal(table, multilabel=True)


def test_an_offer_repeats_no_option_that_was_typed():
    table = {"won": [1, 0, 1, 1], "old": [0.7, 0.2, 0.6, 0.8], "new": [0.5, 0.4, 0.9, 0.7]}
    offers = command_refusal(table, label="won").splitlines()[1:]
    assert sorted(map(str.strip, offers)) == ["--prob new", "--prob old"]
