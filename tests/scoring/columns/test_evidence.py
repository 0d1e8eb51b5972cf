"""Rule 4: readings that the rows refuse."""

import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, Case, command_refusal, draw, refusal, simulate

from crossent import score

CASE, COIN = simulate(), simulate(classes=2)
YES, NOISE = COIN.p[:, 1], np.random.default_rng(5).random(200)
FLAG = (NOISE > 0.6) * 1
WEATHER = {"temperature": 30 * NOISE, "rained": COIN.y}


@pytest.mark.parametrize(
    ("data", "label", "prob", "cause"),
    [
        ({"label": COIN.y, "age": 60 * NOISE, "internet": NOISE}, "label", "internet", "a model"),
        ({"is_member": FLAG, "prob": YES}, "is_member", "prob", "looks like the truth"),
        ({"special": [False] * 200, "prob": YES}, "special", "prob", "looks like the truth"),
        (
            {"label": COIN.y, "zeal": 0.2 * YES},
            "label",
            "zeal",
            "base rates",
        ),
        ({"label": YES > 0.3, "probability": YES}, "label", "probability", "threshold of 0.3"),
        (
            {"label": 1 - COIN.y * FLAG, "p": NOISE / 100 + 0.99},
            "label",
            "p",
            "confidence",
        ),
        ({"label": COIN.y, "prob": COIN.p.max(1)}, "label", "prob", "confidence in a pick"),
        ({"label": COIN.y, "prob": np.exp(-COIN.losses)}, "label", "prob", "the true class"),
        ({"label": CASE.y, "probs": -np.sort(-CASE.p)}, "label", "probs", "ranked within each row"),
        ({"label": CASE.p.argmax(1), "probs": CASE.p}, "label", "probs", "own pick"),
    ],
)
def test_a_guess_is_refused_with_its_cause_and_scored_when_typed(data, label, prob, cause):
    assert cause in refusal(data)
    assert score(data, label=label, prob=prob).rows == 200


def test_one_row_anywhere_shows_that_the_truth_is_no_pick():
    yes = simulate(140_000, 2).p[:, 1]
    assert "own pick" in refusal({"label": yes > 0.5, "prob": yes})
    for row in (yes[:100].argmax(), 139_000 + yes[139_000:].argmax()):
        label = (yes > 0.5) & (np.arange(len(yes)) != row)
        assert score({"label": label, "prob": yes}).rows == 140_000


def test_a_bad_model_under_usual_names_is_scored():
    assert score({"label": COIN.y, "prob": NOISE}).skill < 0
    assert score({"label": CASE.y, "probs": simulate(seed=3).p}).skill < 0


@pytest.mark.parametrize("name", ["xgboost", "elo", "RandomForest", "lgbm_v2", "gloom"])
def test_the_only_reading_is_taken_whatever_its_names(name):
    assert score(WEATHER | {name: YES}).cross_entropy == COIN.loss


def test_a_submission_is_named_as_its_solution_is():
    result = score({"age": NOISE, "rained": 1 - YES}, truth={"rained": COIN.y})
    assert result.cross_entropy == Case(COIN.y, 1 - COIN.p).loss


def test_the_only_numbers_in_a_table_are_the_model_whatever_their_name():
    keys = {"id": np.arange(200), "fold": np.arange(200) % 5, "year": 1900 + np.arange(200) // 2}
    assert score(keys | {"rained": COIN.y, "alice": YES}).cross_entropy == COIN.loss
    assert score({"rained": [0] * 20, "alice": [0.1] * 19 + [0.6]}).rows == 20
    assert score({"alice": NOISE}, truth={"rained": COIN.y}).skill < 0


def without_the_last_class(informative):
    p = np.c_[COIN.p * 0.99, np.full(200, 0.01)]
    return Case(COIN.y, p if informative else simulate(seed=3).p)


@pytest.mark.parametrize("informative", [True, False])
@pytest.mark.parametrize("logits", [True, False])
def test_labels_that_may_count_from_1_need_classes(informative, logits):
    case = without_the_last_class(informative)
    values = np.log(case.p) if logits else case.p
    for data, options in (
        ({"label": case.y + 1, "probs": list(values)}, {}),
        (values, {"truth": case.y + 1.0}),
        (pd.DataFrame(values).assign(label=case.y + 1), {"prob": [0, 1, 2]}),
    ):
        options["logits"] = logits
        assert "--classes 1,2,3" in command_refusal(data, **options)
        assert "count from 1" in refusal(data, classes=ANIMALS, **options)
        assert score(data, classes=[1, 2, 3], **options).cross_entropy == case.loss
        from_0 = Case(case.y + 1, case.p)
        assert score(data, classes=[0, 1, 2], **options).cross_entropy == from_0.loss


def test_three_rows_are_enough_to_doubt_where_labels_start():
    probs = [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.6, 0.3, 0.1]]
    assert "--classes" in command_refusal({"label": [1, 2, 1], "probs": probs})


def test_labels_from_0_need_no_0():
    some = Case(CASE.y[CASE.y > 0], CASE.p[CASE.y > 0])
    random = np.random.default_rng(0)
    untrained = Case(random.integers(1, 1000, 100), simulate(100, 1000).p)
    p = simulate(9000, seed=2).p
    late = Case(np.sort(draw(random, p))[::-1], p)
    for case in (some, untrained, late):
        assert score(case.p, truth=case.y).cross_entropy == case.loss


@pytest.mark.parametrize("role", ["by", "weight", "cluster", "id"])
def test_another_job_for_the_truth_does_not_hand_its_own_to_a_flag(role):
    data = {"rain": COIN.y, "weekend": FLAG, "prob": YES}
    assert "--label rain --prob prob" in command_refusal(data, **{role: "rain"})
    assert score(data, **{role: "weekend"}).columns.label == ("rain",)
    assert score(data, label="rain", **{role: "rain"}).columns.label == ("rain",)


def test_groups_by_the_truth():
    assert score({"rain": COIN.y, "prob": YES}, by="rain").cross_entropy == COIN.loss
    pets = {"pet": np.array(["cat", "dog"])[COIN.y], "weekend": FLAG, "prob": YES}
    assert "--label pet --prob prob --positive" in command_refusal(pets, by="pet")
    assert "--label rain" in command_refusal(
        {"p": YES}, truth={"rain": COIN.y, "hot": FLAG}, by="rain"
    )
    frame = CASE.frame(label="animal").assign(before=CASE.names[::-1])
    assert "--label animal" in command_refusal(frame, by="animal")
    assert score(frame, by="before").cross_entropy == CASE.loss


def test_a_column_that_only_starts_like_a_flag_is_no_second_truth():
    case = simulate(9000, 2)
    data = {"rain": case.y, "p": case.p[:, 1], "fold": np.arange(9000) // 3000, "w": [1] * 9000}
    assert score(data, by="fold", weight="w").cross_entropy == case.loss


def test_the_advice_for_many_classes_can_be_pasted():
    case = simulate(900, 25)
    kept = Case(case.y[case.y < 24], case.p[case.y < 24])
    assert "--classes 1,2,...,25 or" in command_refusal(kept.p, truth=kept.y + 1)
    assert score(kept.p, truth=kept.y + 1, classes="1,2,...,25").cross_entropy == kept.loss
