"""Rule 2: picks, and lists that name or rank the classes, as common tools write them."""

import numpy as np
import pytest
from scoring.cases import ANIMALS, refusal, simulate

from crossent import score

CASE, COIN = simulate(), simulate(classes=2)
PICK, CONFIDENCE, RANKS = COIN.p.argmax(1), COIN.p.max(1), np.argsort(-CASE.p)
SORTED = np.take_along_axis(CASE.p, RANKS, 1)


@pytest.mark.parametrize("pick", ["predict", "prediction(churn)", "churn_PREDICTION"])
def test_a_pick_under_its_usual_name_is_not_the_truth(pick):
    data = {pick: PICK, "p0": COIN.p[:, 0], "p1": COIN.p[:, 1], "churn": COIN.y}
    assert score(data).cross_entropy == COIN.loss


@pytest.mark.parametrize(
    ("truths", "picks"), [(["neg", "pos"], ["NEG", "POS"]), ([0, 1], ["LABEL_0", "LABEL_1"])]
)
def test_a_pipelines_label_and_score_are_a_pick_and_its_confidence(truths, picks):
    data = {"gold": np.array(truths)[COIN.y], "label": np.array(picks)[PICK], "score": CONFIDENCE}
    assert score(data).cross_entropy == COIN.loss


def test_a_pick_without_a_truth_is_offered_no_other_column():
    data = {"text": [f"t{k}" for k in range(200)], "label": PICK, "score": CONFIDENCE}
    assert "\n" not in refusal(data)


def test_a_pick_of_three_classes_is_offered_no_reading_of_its_confidence():
    picks = np.array(ANIMALS)[CASE.p.argmax(1)]
    data = {"actual": CASE.names, "predicted": picks, "error": picks != CASE.names}
    assert refusal(data | {"prediction": CASE.p.max(1)}).endswith("probability of every class")


def test_unnamed_classes_of_a_pipeline_match_whole_numbers():
    output = [
        [{"label": f"LABEL_{k}", "score": row[k]} for k in ranks]
        for row, ranks in zip(CASE.p.tolist(), RANKS, strict=True)
    ]
    assert score({"label": CASE.y, "output": output}).cross_entropy == CASE.loss


def test_a_list_that_names_the_classes_is_not_the_truth():
    assert score({"label": CASE.y, "classes": RANKS, "probs": SORTED}).cross_entropy == CASE.loss


def test_a_ranking_beside_values_in_the_classes_order_does_not_name_them():
    assert score({"label": CASE.y, "top_labels": RANKS, "probs": CASE.p}).cross_entropy == CASE.loss
    ranking = {f"pred_label_{k}": np.array(ANIMALS)[RANKS[:, k]] for k in range(3)}
    assert score(CASE.frame("p_{}").assign(**ranking)).cross_entropy == CASE.loss


def test_a_usual_picks_confidence_is_no_model_of_a_feature():
    data = {"sex": np.array(["f", "m"])[np.arange(200) % 2], "survived": COIN.y}
    data |= {"prediction_label": PICK, "prediction_score": CONFIDENCE}
    assert score(data).cross_entropy == COIN.loss


def test_a_score_that_the_pick_was_cut_from_is_no_confidence():
    data = {"label": COIN.y, "prediction_label": PICK, "prediction_score": COIN.p[:, 1]}
    assert score(data).cross_entropy == COIN.loss


def test_a_pick_of_three_classes_is_named_as_the_cause_under_an_odd_truth():
    data = {"pet": CASE.names, "prediction_label": np.array(ANIMALS)[CASE.p.argmax(1)]}
    assert refusal(data | {"prediction_score": CASE.p.max(1)}).endswith("of every class")


def test_multilabel_pairs_sets_and_not_their_single_columns():
    y = (np.random.default_rng(0).random((200, 3)) < CASE.p) * 1
    data = dict(zip("abc", y.T, strict=True))
    data |= {f"{name}_prob": CASE.p[:, k] for k, name in enumerate("abc")}
    loss = -np.log(np.where(y, CASE.p, 1 - CASE.p)).mean()
    assert score(data, multilabel=True).cross_entropy == pytest.approx(loss)


def test_odds_beside_those_of_another_market():
    data = {"FTR": np.array([*"HDA"])[CASE.y]}
    data |= {f"B365{side}": 1 / CASE.p[:, k] for k, side in enumerate("HDA")}
    data |= {"B365>2.5": 1 / COIN.p[:, 0], "B365<2.5": 1 / COIN.p[:, 1]}
    assert score(data, odds=True).cross_entropy == CASE.loss
