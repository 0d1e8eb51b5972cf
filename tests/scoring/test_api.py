"""Errors name keywords in Python and options in the command, and their advice can be pasted."""

import shlex

import numpy as np
import pandas as pd
import pytest
from command import as_json
from scoring.cases import command_refusal, refusal, simulate

from crossent import score

CASE, COIN = simulate(), simulate(classes=2)
PLAIN = {"label": COIN.y, "prob": COIN.p[:, 1]}
PETS = {"pet": np.array(["cat", "dog"])[COIN.y], "flag": COIN.y[::-1], "prob": COIN.p[:, 1]}
FROM_1 = {"label": [1, 2, 1], "probs": [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.6, 0.3, 0.1]]}
WIDE = {f"{m}_{k}": simulate(200, 13, ord(m)).p[:, k] for m in "ab" for k in range(13)}


@pytest.mark.parametrize(
    ("data", "options", "python", "command"),
    [
        (PLAIN, {"clip": 0.7}, "clip= must lie", "--clip must lie"),
        (
            PLAIN,
            {"clip": 0.1, "true_probabilities": True},
            "true_probabilities= cannot be used with clip=",
            "--true-probabilities cannot be used with --clip",
        ),
        (PLAIN, {"class_column": "label"}, "class_column= needs id=", "--class needs --id"),
        (PLAIN, {"positive": "x"}, "positive= is 'x'", "--positive is 'x'"),
        (PLAIN | {"prob": COIN.p[:, 1] - 0.4}, {}, "add logits=True", "add --logits"),
        (
            {"label": COIN.y, "my ratio": COIN.p[:, 1], "x": CASE.p[:, 0]},
            {},
            "prob='my ratio'",
            "--prob 'my ratio'",
        ),
        (FROM_1, {}, "classes=[1, 2, 3] or classes=[0, 1, 2]", "--classes 1,2,3 or --classes 0"),
        (
            PETS,
            {},
            "label='pet', prob='prob', positive='dog'",
            "--label pet --prob prob --positive dog",
        ),
        (WIDE | {"label": CASE.y}, {}, "prob='a_*'", "--prob 'a_*'"),
    ],
)
def test_each_front_end_spells_parameters_its_own_way(data, options, python, command):
    message = refusal(data, **options)
    assert python in message
    assert "--" not in message
    assert command in command_refusal(data, **options)


def test_suggested_readings_can_be_pasted(tmp_path):
    other, path = simulate(seed=1), tmp_path / "two models.csv"
    frame = pd.concat([CASE.frame("it's {}"), other.frame("b_{}").iloc[:, 1:]], axis=1)
    frame.to_csv(path, index=False)
    other.y = CASE.y
    keywords, options = (spell(path).splitlines()[1:] for spell in (refusal, command_refusal))
    for case, python, command in zip((CASE, other), keywords, options, strict=True):
        assert score(path, **eval(f"dict({python})")).cross_entropy == case.loss
        assert as_json("score", path, *shlex.split(command))["cross_entropy"] == case.loss
