"""Tables whose only reading may still be the wrong one."""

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
    ("data", "column"),
    [
        ({"rained": COIN.y, "humidity": YES}, "humidity"),
        ({"label": COIN.y, "market_share": YES}, "market_share"),
        ({"passed": COIN.y, "diligence": NOISE}, "diligence"),
        (WEATHER | {"gloom": YES}, "gloom"),
        ({"age": (60 * NOISE).round(), "target": COIN.y, "zeal": YES}, "zeal"),
    ],
)
def test_a_lone_feature_is_not_taken_for_the_model(data, column):
    assert f"--prob {column}" in command_refusal(data)
    assert score(data, prob=column).rows == 200


@pytest.mark.parametrize("name", ["xgboost", "elo", "RandomForest", "lgbm_v2", "model_b", "rained"])
def test_a_column_named_after_a_model_needs_no_options(name):
    if name == "rained":
        result = score({"age": 30 * NOISE, name: 1 - YES}, truth={name: COIN.y})
    else:
        result = score(WEATHER | {name: 1 - YES})
    assert result.cross_entropy == Case(COIN.y, 1 - COIN.p).loss


def test_the_only_numbers_in_a_table_are_the_model_whatever_their_name():
    keys = {"id": np.arange(200), "fold": np.arange(200) % 5, "year": 1900 + np.arange(200) // 2}
    assert score(keys | {"rained": COIN.y, "alice": YES}).cross_entropy == COIN.loss
    assert score({"rained": [0] * 20, "alice": [0.1] * 19 + [0.6]}).rows == 20
    assert score({"label": COIN.y, "alice": NOISE}).skill < 0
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
