"""Tables as other tools write them, with columns that could be mistaken for others."""

import json

import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, Case, command_refusal, refusal, simulate

from crossent import score

CASE = simulate()
SECOND = Case(CASE.y, simulate(seed=1).p)
COIN = simulate(classes=2)
YES, OTHER = COIN.p[:, 1], simulate(classes=2, seed=1)
IDS = np.arange(200)


def columns(pattern, values, names=ANIMALS):
    return {pattern.format(name): values[:, i] for i, name in enumerate(names)}


def backwards(named):
    return dict(reversed(named.items()))


def test_series_saved_with_their_index(tmp_path):
    pd.Series(YES).to_csv(tmp_path / "p.csv")
    pd.Series(COIN.y, index=IDS[::-1] * 7).to_csv(tmp_path / "y.csv")
    assert score(tmp_path / "p.csv", truth=tmp_path / "y.csv").cross_entropy == COIN.loss
    pd.Series(COIN.y)[::-1].to_csv(tmp_path / "y.csv")
    assert "--id 'column 1'" in command_refusal(tmp_path / "p.csv", truth=tmp_path / "y.csv")


@pytest.mark.parametrize(("values", "case"), [(CASE.p, CASE), (YES, COIN)])
def test_arrays_saved_as_text(tmp_path, values, case):
    np.savetxt(tmp_path / "p.txt", values)
    np.savetxt(tmp_path / "y.txt", case.y)
    assert score(tmp_path / "p.txt", truth=tmp_path / "y.txt").cross_entropy == case.loss


@pytest.mark.parametrize("other", ["truth", "against"])
def test_a_key_in_another_order_is_refused_whatever_its_name(other):
    days = pd.date_range("2020", periods=200)
    ours = {"day": days, "prob": YES} | ({} if other == "truth" else {"label": COIN.y})
    values = COIN.y if other == "truth" else YES
    theirs = {other: {"day": days.strftime("%Y-%m-%d")[::-1], "rain": values[::-1]}}
    assert "--id day" in command_refusal(ours, **theirs)
    assert score(ours, id="day", **theirs).cross_entropy == COIN.loss


def test_long_ids_match_between_floats_and_integers():
    truth = {"id": IDS[::-1] * 1e10, "label": COIN.y[::-1]}
    assert score({"id": IDS * 10**10, "p": YES}, truth=truth, id="id").cross_entropy == COIN.loss


def test_a_pick_that_is_called_label():
    frame = CASE.frame("p_{}").assign(label=np.array(ANIMALS)[CASE.p.argmax(1)])
    assert "own pick" in refusal(frame)
    assert "--label animal" in command_refusal(frame.assign(animal=CASE.names))
    assert "--prob" in command_refusal({"label": COIN.p.argmax(1), "score": COIN.p.max(1)})


@pytest.mark.parametrize(
    "features",
    [
        {"sex_m": OTHER.y, "sex_f": 1 - OTHER.y},
        {"group_0": OTHER.y, "group_1": 1 - OTHER.y},
        {"embedding": list(np.log(CASE.p))},
    ],
)
def test_features_are_not_taken_for_the_model(features):
    assert score(features | {"label": COIN.y, "prob": YES}).cross_entropy == COIN.loss


@pytest.mark.parametrize(
    "data",
    [
        {"churn": COIN.y, "is_senior": OTHER.y, "churn_prob": YES},
        {"churn": COIN.y, "mixture": [0.5] * 200, "p_0": 1 - YES, "p_1": YES},
        {"rain": COIN.y, "p_no_rain": 1 - YES},
        {"correct": COIN.y == 1, "confidence": YES},
        {"class": np.array(["<=50K", ">50K"])[COIN.y], "prob_<=50K": 1 - YES},
        {"label": COIN.y, "probs": [repr(list(row)) for row in COIN.p]},
    ],
)
def test_one_sensible_reading_needs_no_options(data):
    assert score(data).cross_entropy == COIN.loss


def test_a_bad_cell_does_not_settle_which_of_two_models_is_meant():
    assert "--prob p_a" in command_refusal({"label": COIN.y, "p_a": [1.5, *YES[1:]], "p_b": YES})


def test_labels_that_look_missing():
    signs = {"label": np.array(["-", "+"])[COIN.y], "p": YES}
    assert score(signs, positive="+").cross_entropy == COIN.loss
    ticks = {"label": np.array(["", "x"])[COIN.y], "p": YES}
    assert "one outcome only" in score(ticks, positive="x").warnings[0]


@pytest.mark.parametrize("logits", [False, True])
def test_logits_beside_their_probabilities(logits):
    z = np.log(CASE.p) + 1
    for data in (
        {"label": CASE.y, "rawPrediction": list(z), "probability": list(CASE.p)},
        {"label": CASE.names} | columns("logit_{}", z) | columns("prob_{}", CASE.p),
    ):
        assert score(data, logits=logits).cross_entropy == CASE.loss
    single = {"label": COIN.y, "logit": np.log(YES / (1 - YES)), "prob": YES}
    assert score(single, logits=logits).cross_entropy == COIN.loss


def test_a_lone_log_probability_is_not_read_as_log_odds():
    assert "log-odds" in refusal({"label": COIN.y, "logprob": np.log(YES)}, logits=True)


@pytest.mark.parametrize("prefix", ["", "logit_"])
def test_a_logit_that_first_appears_late_is_not_left_out(tmp_path, prefix):
    early = [{"label": label, f"{prefix}a": 1.5, f"{prefix}b": 0.25} for label in "ab"]
    lines = [*map(json.dumps, early)] * 11_000 + [json.dumps(early[0] | {f"{prefix}c": 9.5})]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert f"'{prefix}c'" in refusal(tmp_path / "log.jsonl", logits=True)


def test_another_models_probabilities_beside_this_ones_logits():
    model = {"label": CASE.y, "logits": list(np.log(CASE.p))}
    assert score(model, against=SECOND.p, logits=True).against.cross_entropy == SECOND.loss
    odds = {"label": COIN.y, "logit": np.log(YES / (1 - YES))}
    assert "both models" in refusal(odds, against={"prob": YES}, logits=True)


def test_another_model_may_name_its_forecast_after_the_truth():
    result = score({"target": COIN.y, "p": OTHER.p[:, 1]}, against={"target": YES})
    assert result.against.cross_entropy == COIN.loss


def test_names_beat_the_order_of_columns():
    model, one_hot = backwards(columns("p_{}", CASE.p)), np.eye(3)[CASE.y]
    for labels in (CASE.names, CASE.y):
        assert score(model | {"label": labels}, classes=ANIMALS).cross_entropy == CASE.loss
    assert (
        score(model | columns("y_{}", one_hot), label="y_*", prob="p_*").cross_entropy == CASE.loss
    )
    numbered = backwards(columns("p_{}", CASE.p, range(3)))
    assert score(numbered | {"label": list(one_hot)}).cross_entropy == CASE.loss
    result = score(SECOND.p, truth=CASE.names.tolist(), classes=",".join(ANIMALS), against=model)
    assert (result.cross_entropy, result.against.cross_entropy) == (SECOND.loss, CASE.loss)


def test_numbered_one_hot_columns_beside_the_long_form():
    wide = pd.DataFrame({"id": IDS} | columns("{}", CASE.p, [1, 2, 3]))
    truth = {"id": IDS} | backwards(columns("{}", np.eye(3)[CASE.y], [1, 2, 3]))
    long = wide.melt("id", var_name="class", value_name="p")
    assert score(long, truth=truth).cross_entropy == CASE.loss


def test_true_probabilities_beat_the_outcomes_beside_them():
    p = OTHER.p
    result = score({"label": COIN.y, "p_true": p[:, 1], "p_model": YES}, true_probabilities=True)
    assert result.kl == pytest.approx((p * np.log(p / COIN.p)).sum(axis=1).mean())
