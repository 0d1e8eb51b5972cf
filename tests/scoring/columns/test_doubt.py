"""A feature that bears a convention's name does not hide the real column."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, command_refusal, refusal, simulate
from scoring.columns.test_finding import offered

from crossent import score

COIN, CASE, RANDOM = simulate(600, 2), simulate(600), np.random.default_rng(11)
YES, NOISE = COIN.p[:, 1], RANDOM.random(600)
FLAG = (NOISE > 0.6) * 1
RELATED_FLAG = np.where(NOISE < 0.85, COIN.y, 1 - COIN.y)
RELATED_SHARE = 0.5 * YES + 0.5 * NOISE


@pytest.mark.parametrize("name", ["class", "result", "answer", "outcome", "target", "y"])
@pytest.mark.parametrize("feature", [FLAG, RELATED_FLAG])
def test_a_feature_named_as_a_truth(name, feature):
    message = refusal({name: feature, "survived": COIN.y, "prob": YES})
    assert offered(message)[0] == {"label": "survived", "prob": "prob"}


@pytest.mark.parametrize("name", ["p", "score", "chance", "output"])
@pytest.mark.parametrize("feature", [NOISE, RELATED_SHARE])
def test_a_feature_named_as_a_model(name, feature):
    message = refusal({"label": COIN.y, name: feature, "xgb": YES})
    assert offered(message)[0] == {"label": "label", "prob": "xgb"}


def test_an_everyday_word_gives_way_to_a_truth_that_fits_less_well_but_a_short_term_does_not():
    data = {"survived": RELATED_FLAG, "prob": YES}
    assert {"label": "survived", "prob": "prob"} in offered(refusal(data | {"class": COIN.y}))
    assert score(data | {"target": COIN.y}).cross_entropy == COIN.loss


def test_an_everyday_word_is_taken_beside_unrelated_columns_and_copies():
    data = {"result": COIN.y, "won": COIN.y == 1, "home": FLAG, "share": NOISE, "chance": YES}
    assert score(data).cross_entropy == COIN.loss


def test_void_outcomes_do_not_hand_the_truths_role_to_a_feature():
    status = np.where(NOISE < 0.05, "CANCEL", np.array(["NO", "YES"])[COIN.y])
    data = {"class": RELATED_FLAG, "status": status, "prob": YES}
    assert offered(refusal(data))[0] == {"label": "status", "prob": "prob"}


def test_an_everyday_word_alone_is_refused_if_the_model_says_nothing_about_it():
    assert "no column looks like the truth" in refusal({"class": FLAG, "prob": YES})


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=3)])
def test_a_rare_truth_is_seen_wherever_its_rows_lie(wrap):
    random = np.random.default_rng(2)
    q = random.beta(0.05, 8, 20_000).clip(1e-6)
    frame = pd.DataFrame({"fraud": random.random(len(q)) < q, "prob": q})
    frame["class"] = (random.random(len(q)) < 0.3 + 2 * q) * 1
    assert "label='fraud'" in refusal(wrap(frame.sort_values("fraud", ignore_index=True)))


@pytest.mark.parametrize("names", [np.arange(3), np.array(ANIMALS)])
@pytest.mark.parametrize("order", [RANDOM.random((600, 3)).argsort(), np.tile([2, 0, 1], (600, 1))])
def test_a_list_under_an_odd_name_may_give_the_classes(names, order):
    values = np.take_along_axis(CASE.p, order, 1)
    data = {"label": names[CASE.y], "options": names[order].tolist(), "probs": values}
    assert "--prob probs --class options" in command_refusal(data)
    assert score(data, **offered(refusal(data))[0]).cross_entropy == CASE.loss


def test_columns_under_odd_names_may_give_the_classes():
    order = RANDOM.random((600, 3)).argsort()
    values = np.take_along_axis(CASE.p, order, 1)
    data = {"label": CASE.y} | {f"p_{k}": values[:, k] for k in range(3)}
    data |= {f"option_{k}": order[:, k] for k in range(3)}
    assert "--class 'option_*'" in command_refusal(data)
    assert score(data, **offered(refusal(data))[0]).cross_entropy == CASE.loss


def test_a_coordinate_that_the_model_uses_is_not_taken_for_soft_labels():
    data = {"y": 0.9 * YES + 0.1 * NOISE, "hit": COIN.y, "prob": YES}
    assert {"label": "hit", "prob": "prob"} in offered(refusal(data))


@pytest.mark.parametrize("order", [CASE.p.argsort(), np.tile([0, 1, 2], (600, 1))])
def test_a_list_that_gives_no_better_classes_is_passed_over(order):
    assert score({"label": CASE.y, "order": order, "probs": CASE.p}).cross_entropy == CASE.loss


def test_the_confidence_in_a_pick_at_another_threshold():
    data = {"label": COIN.y, "pred": (YES > 0.2) * 1, "prob": np.where(YES > 0.2, YES, 1 - YES)}
    assert score(data, **offered(refusal(data))[0]).cross_entropy == COIN.loss
