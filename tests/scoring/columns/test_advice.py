"""An error advises only what leads to the right figure."""

import numpy as np
import pytest
from scoring.cases import Case, refusal, simulate

from crossent import score

CASE, COIN = simulate(), simulate(classes=2)
NOISE = np.random.default_rng(5).random(200)


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (np.log(CASE.p), "add logits=True"),
        (np.log10(CASE.p), "logarithms to base 10: raise 10 to each"),
        (np.log2(CASE.p), "logarithms to base 2: raise 2 to each"),
        (1 / (1.05 * CASE.p).clip(max=0.99), "add odds=True"),
        (100 * CASE.p, "a % sign, in the cells or the header"),
        (CASE.p**0.5, "divide each row by its sum"),
    ],
)
def test_values_on_another_scale(values, advice):
    assert refusal(Case(CASE.y, values).frame("p_{}")).endswith(advice)


def test_labels_that_count_from_0_beside_columns_from_1_are_not_called_void():
    data = {"label": CASE.y} | {f"prob_{k + 1}": CASE.p[:, k] for k in range(3)}
    assert refusal(data).endswith("classes=['0', '1', '2']")
    assert score(data, classes=range(3)).cross_entropy == CASE.loss


def test_a_continuous_outcome_is_pointed_to_the_log_likelihood():
    assert refusal({"y_true": 10 * NOISE, "y_pred": 9 * NOISE}).endswith("log_likelihood=")


def test_a_coordinate_called_y_is_not_taken_for_soft_labels():
    data = {"y": NOISE, "goal": COIN.y, "prob": COIN.p[:, 1]}
    assert refusal(data).splitlines()[1] == "  label='goal', prob='prob'"


def test_a_flag_for_each_value_is_pointed_to_multilabel():
    q = CASE.p**0.5
    flags = {name: (q[:, k] > NOISE) * 1 for k, name in enumerate("abc")}
    assert refusal(q, truth=flags).endswith("add multilabel=True")


def test_the_classes_offered_for_odds_are_those_with_the_shortest():
    odds = 1 / (1.01 * CASE.p).clip(max=0.999)
    data = {"result": np.array([*"HDA"])[CASE.y]}
    data |= {f"{side}_odds": odds[:, k] for k, side in enumerate(["home", "draw", "away"])}
    assert refusal(data, odds=True).splitlines()[1].endswith("classes=['H', 'D', 'A']")


def test_the_chance_of_the_other_outcome_is_pointed_to_positive():
    data = {"home_win": COIN.y, "p_away": COIN.p[:, 0]}
    assert "add positive='0'" in refusal(data)
    assert score(data, positive=0).cross_entropy == COIN.loss


def test_multilabel_on_one_label_is_refused():
    assert refusal({"a": COIN.y, "a_prob": COIN.p[:, 1]}, multilabel=True).endswith(
        "multilabel=True"
    )
