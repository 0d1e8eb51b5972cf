"""Rules 1 to 3: a table is read rightly, or the error offers the right reading."""

import os
from contextlib import suppress
from math import isclose

import numpy as np
import pandas as pd
import pytest
from scoring.cases import command_refusal, refusal, simulate
from scoring.columns.generator import generate

from crossent import CrossentError, score

COIN, FOUR = simulate(classes=2), simulate(classes=4)
YES, RANDOM = COIN.p[:, 1], np.random.default_rng(7)
TABLES = 2000 if "CROSSENT_THOROUGH" in os.environ else 100


def offered(message):
    return [eval(f"dict({line})") for line in message.splitlines() if line.startswith("  ")]


def outcome(table):
    """`right`, `asks` if pasting an offered reading is right, or else what went wrong."""
    try:
        result = score(table.frame)
    except CrossentError as error:
        for options in offered(str(error)):
            with suppress(CrossentError):
                if isclose(score(table.frame, **options).cross_entropy, table.loss, rel_tol=1e-9):
                    return "asks"
        return f"no right offer: {error}"
    return (
        "right"
        if isclose(result.cross_entropy, table.loss, rel_tol=1e-9)
        else f"wrong: {result.columns}"
    )


def test_generated_tables_are_read_rightly_or_the_right_reading_is_offered():
    faults, conventional = {}, []
    for seed in range(TABLES):
        table = generate(seed)
        if (found := outcome(table)) not in ("right", "asks"):
            faults[seed] = found
        conventional += [found == "right"] * table.is_conventional
    assert faults == {}
    assert np.mean(conventional) >= 0.95


def test_row_order_does_not_change_the_reading():
    def reading(frame):
        try:
            return score(frame).columns
        except CrossentError as error:
            return str(error)[:30]

    large = [frame for frame in (generate(seed).frame for seed in range(60)) if len(frame) > 2000]
    assert len(large) >= 4
    for frame in large:
        columns = [column for column in frame if np.ndim(frame[column].iloc[0]) == 0]
        assert len({reading(frame.sort_values(column)) for column in columns[:4]}) == 1


@pytest.mark.parametrize(
    "data",
    [
        {"label": COIN.y, "prob": YES, "f0": RANDOM.random(200), "f1": RANDOM.random(200)},
        {"label": COIN.y, "prob": YES} | {f"topic_{k}": FOUR.p[:, k] for k in range(4)},
        {"special": [False] * 200, "probwin": YES, "probwin_outcome": COIN.y},
    ],
)
def test_conventional_names_settle_it(data):
    assert score(data).cross_entropy == COIN.loss


def test_a_word_inside_a_name_is_no_convention():
    message = refusal({"label": COIN.y, "credit_score": RANDOM.random(200), "xgboost": YES})
    assert [options["prob"] for options in offered(message)] == ["xgboost", "credit_score"]


@pytest.mark.parametrize("start", ["ham", None])
def test_a_truth_that_is_constant_or_empty_at_first_is_still_a_candidate(start):
    case = simulate(9000, 2)
    order = case.y.argsort()
    category = np.array(["ham", "spam"], object)[case.y[order]]
    category[:2500] = start
    data = {"has_link": np.arange(9000) % 2, "category": [*category], "prob_spam": case.p[order, 1]}
    assert offered(refusal(data))[0] == {"label": "category", "prob": "prob_spam"}
    losses = case.losses[order][0 if start else 2500 :]
    assert score(data, positive="spam").cross_entropy == pytest.approx(losses.mean())


def test_a_second_model_that_starts_late_is_another_reading():
    case = simulate(9000, 2)
    late = np.where(np.arange(9000) < 5000, np.nan, case.p[:, 1])
    assert "more than one way" in refusal({"label": case.y, "p": case.p[:, 1], "prob": late})


def test_a_fold_is_not_the_truth_for_fitting_numbered_classes():
    trees = np.array(["oak", "ash", "fir", "elm"])
    data = {"fold": np.arange(200) % 4, "species": trees[FOUR.y]} | {
        f"prob_{k}": FOUR.p[:, k] for k in range(4)
    }
    assert score(data, **offered(refusal(data))[0]).cross_entropy == FOUR.loss
    assert score(data, label="species", classes=trees).cross_entropy == FOUR.loss


def test_among_a_thousand_flags_the_likeliest_comes_first_and_the_list_is_cut():
    flags = {f"f{k}": RANDOM.integers(0, 2, 200) for k in range(1000)}
    message = command_refusal(flags | {"churned": COIN.y, "prob": YES})
    assert message.splitlines()[1] == "  --label churned --prob prob"
    assert message.endswith("there are 989 more.")


def test_empty_columns_beside_logits_cost_one_pass(tmp_path, monkeypatch):
    from crossent.tables import Table

    data = {"label": FOUR.y} | {f"logit_{k}": np.log(FOUR.p[:, k]) for k in range(4)}
    pd.DataFrame(data | {f"e{k}": None for k in range(200)}).to_csv(tmp_path / "p.csv", index=False)
    passes, batches = [], Table.batches
    monkeypatch.setattr(Table, "batches", lambda *args: passes.append(1) or batches(*args))
    assert score(tmp_path / "p.csv", logits=True).cross_entropy == FOUR.loss
    assert len(passes) == 3  # The first rows, the survey of all, and the scoring.


def test_features_with_many_values_cost_no_pass_but_a_late_flag_does(monkeypatch):
    from crossent.tables import Table

    case = simulate(9000, 2)
    data = {"age": np.arange(9000) % 70, "churned": case.y, "prob": case.p[:, 1]}
    assert "more than one way" in refusal(data | {"late": np.arange(9000) > 5000})
    passes, batches = [], Table.batches
    monkeypatch.setattr(Table, "batches", lambda *args: passes.append(1) or batches(*args))
    assert score(data).cross_entropy == case.loss
    assert len(passes) == 2  # The first rows, and the scoring.


def test_hundreds_of_columns_named_after_sorted_classes_cost_no_pass(monkeypatch):
    from crossent.tables import Table

    names, y = np.array([f"c{k:03}" for k in range(200)]), np.arange(4000) // 20
    p = 0.02 * np.eye(200)[y] + 0.98 * np.random.default_rng(0).dirichlet(np.ones(200), 4000)
    passes, batches = [], Table.batches
    monkeypatch.setattr(Table, "batches", lambda *args: passes.append(1) or batches(*args))
    found = score({"label": names[y], **dict(zip(names.tolist(), p.T, strict=True))})
    assert isclose(found.cross_entropy, -np.log(p[np.arange(4000), y]).mean())
    assert len(passes) == 2
