"""The search against brute force and scikit-learn, with and without a time limit."""

import math
import os
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from sklearn.tree import DecisionTreeClassifier

from crossent.coding import questions
from crossent.coding.codebook import huffman_merge
from crossent.coding.questions import greedy, search, solver
from crossent.internals import numba


def random_table(seed, most_rows=13):
    """Columns of every kind, with empty cells, and weights with ties, zeros or a wide range."""
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(1, most_rows))
    kinds = [["yes", "no"], ["x", "", "", ""], list("abcdefgh"), [1, 2, 2.5, 7, None]]
    cells = [kinds[kind] for kind in rng.integers(4, size=rng.integers(1, 6))]
    weights = [[1], [1, 1, 2], [0, 1, 5], [0.01, 0.3, 1, 7.7, 60]][seed % 4]
    table = {f"c{n}": rng.choice(values, rows).tolist() for n, values in enumerate(cells)}
    return {"name": list(map(str, range(rows))), "w": [1, *rng.choice(weights, rows - 1)], **table}


def every_question(table):
    """Each question's words, and the rows that answer yes."""
    asked = {}
    for name, cells in list(table.items())[2:]:
        rows = list(enumerate(cells))
        asked[f"{name}?"] = {row for row, cell in rows if cell in ("yes", "x")}
        for value in set(cells):
            asked[f"{name}: is it {value or 'empty'}?"] = {r for r, cell in rows if cell == value}
            if isinstance(value, int | float):
                asked[f"{name}: at least {value}?"] = {r for r, c in rows if c and c >= value}
        if set(cells) == {1, None}:
            asked[f"{name}?"] = asked[f"{name}: is it 1?"]
    return asked


def brute_force(table):
    sets = every_question(table).values()

    @cache
    def cost(rows):
        costs = [cost(rows & yes) + cost(rows - yes) for yes in sets if rows & yes and rows - yes]
        return min(costs) + sum(table["w"][row] for row in rows) if costs else 0

    return cost(frozenset(range(len(table["w"])))) / sum(table["w"])


def played(strategy, table):
    """The average number of questions when every item answers from the table."""
    asked, total = every_question(table), 0
    for row, weight in enumerate(table["w"]):
        step = strategy.tree[0]
        while step.question:
            step = strategy.tree[step.yes if row in asked[step.question] else step.no]
            total += weight
        assert str(row) in step.items
    return total / sum(table["w"])


def binary_table(rows, columns, share=0.5):
    rng = np.random.default_rng(0)
    cells = {f"c{n}": np.where(rng.random(rows) < share, "yes", "no") for n in range(columns)}
    return {"name": list(map(str, range(rows))), "w": rng.integers(1, 100, rows).tolist(), **cells}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"FIRST_SLOTS": 2},
        {"INTERPRETED_STEPS": 150, "SLICE_STEPS": 3000},
    ],
    ids=["interpreted", "with a full memo", "compiled, in slices"],
)
def test_random_tables_equal_brute_force(settings, monkeypatch):
    monkeypatch.setattr(solver, "is_compiled", lambda: False)
    monkeypatch.setattr(search, "solve_by_table", lambda *_: None)
    for name, value in settings.items():
        monkeypatch.setattr(solver, name, value)
    for seed in range(int(os.environ.get("CROSSENT_TABLES", "120"))):
        table = random_table(seed, 20 if seed % 10 == 0 else 13)
        strategy = questions(table, weight="w", time_limit=math.inf)
        assert strategy.optimal
        assert strategy.expected_questions == approx(brute_force(table)), seed
        assert strategy.expected_questions == approx(played(strategy, table)), seed
        assert strategy.lower_bound == strategy.expected_questions


def test_tall_narrow_tables_equal_brute_force_without_branch_and_bound(monkeypatch):
    monkeypatch.setattr(search, "Solver", None)
    kinds = [["yes", "no"], ["x", "", ""], list("abc"), [1, 2.5, 7, None]]
    for seed in range(24):
        rng = np.random.default_rng(seed)
        cells = {f"c{n}": rng.choice(kinds[(seed + n) % 4], 70).tolist() for n in range(4)}
        weights = rng.choice([[1], [0, 1, 5], [0.01, 0.3, 7.7, 60]][seed % 3], 70).tolist()
        table = {"name": list(map(str, range(70))), "w": weights, **cells}
        strategy = questions(table, weight="w", time_limit=math.inf)
        assert strategy.optimal
        assert strategy.expected_questions == approx(brute_force(table)), seed
        assert strategy.expected_questions == approx(played(strategy, table)), seed


@pytest.mark.parametrize("values", [12, 40, 400])
def test_shortlists_leave_the_greedy_tree_as_it_is(values, monkeypatch):
    rng = np.random.default_rng(values)
    cells = {f"c{n}": [f"v{v}" for v in rng.integers(values, size=300)] for n in range(20)}
    table = {"name": range(300), "w": rng.random(300), **cells}
    monkeypatch.setattr(greedy, "FEWEST_CELLS", 0)
    quick = questions(table, weight="w", time_limit=0)
    monkeypatch.setattr(greedy, "FEWEST_CELLS", math.inf)
    assert quick.greedy_questions == approx(
        questions(table, weight="w", time_limit=0).greedy_questions, rel=1e-12
    )


def test_scikit_learns_tree_is_tried_on_numbers(monkeypatch):
    monkeypatch.setattr(search, "_revise_subtrees", lambda tree, *_: tree)
    monkeypatch.setattr(solver, "LARGEST_SEARCHED", 0)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        cells, weights = rng.integers(20, size=(20, 6)), rng.random(20) ** 3
        peer = DecisionTreeClassifier(criterion="entropy").fit(cells, range(20), weights)
        depths = peer.decision_path(cells).toarray().sum(axis=1) - 1
        table = {"w": weights, **{f"c{n}": column for n, column in enumerate(cells.T)}}
        ours = questions(table, weight="w").expected_questions
        assert ours <= np.average(depths, weights=weights) + 1e-9, seed


@pytest.mark.parametrize("ticks", [0, 10, 40, 100, 200])
def test_a_search_that_is_cut_off_brackets_the_optimum(ticks, monkeypatch):
    table = binary_table(60, 12, share=0.25)
    best = questions(table, weight="w", time_limit=math.inf).expected_questions
    monkeypatch.setattr(solver, "INTERPRETED_STEPS", -1)
    monkeypatch.setattr(solver, "SLICE_STEPS", 3000)
    monkeypatch.setattr("time.monotonic", iter(range(10**9)).__next__)
    cut = questions(table, weight="w", time_limit=ticks)
    assert cut.entropy_bits <= cut.lower_bound <= best <= cut.expected_questions
    assert cut.expected_questions == approx(played(cut, table))
    assert cut.expected_questions <= cut.greedy_questions
    assert (
        cut.optimal == (cut.lower_bound == cut.expected_questions) == ("not" not in str(cut)[:200])
    )
    assert ticks or not cut.optimal


def test_a_table_too_large_to_prove_beats_scikit_learn():
    table = binary_table(600, 60, share=0.2)
    answers = pd.DataFrame(table).iloc[:, 2:] == "yes"
    peer = DecisionTreeClassifier(criterion="entropy", random_state=0)
    with pytest.warns(UserWarning, match="number of unique classes"):
        paths = peer.fit(answers, table["name"], sample_weight=table["w"]).decision_path(answers)
    depth = np.average(paths.toarray().sum(axis=1) - 1, weights=table["w"])
    strategy = questions(table, weight="w", time_limit=1)
    assert not strategy.optimal
    assert strategy.lower_bound < strategy.expected_questions <= depth + 1e-9


def test_lookahead_beats_greedy_however_it_breaks_ties(monkeypatch):
    monkeypatch.setattr(solver, "LARGEST_SEARCHED", 0)
    rng = np.random.default_rng(0)
    cells = pd.DataFrame({f"c{n}": rng.choice(list("abcdef"), 800) for n in range(40)})
    shuffles = [cells.sample(frac=1, axis=1, random_state=seed) for seed in range(5)]
    luckiest = min(questions(table, time_limit=0).greedy_questions for table in shuffles)
    assert questions(cells, time_limit=math.inf).expected_questions < luckiest - 0.01


def test_guessing_among_many_values_is_proven_at_once():
    table = {"name": range(60), "w": range(1, 61), "word": [f"w{n}" for n in range(60)]}
    strategy = questions(table, weight="w")
    assert strategy.optimal
    assert strategy.expected_questions == approx(
        (np.arange(1, 61) @ np.arange(60, 0, -1) - 1) / 1830
    )


def test_the_compiled_search_is_keyed_by_the_source_of_huffmans_algorithm(monkeypatch):
    """Numba's own cache would miss an edit to it, since it is in another file."""
    keys = []
    monkeypatch.setattr(numba, "jit", lambda function, calls, **_: keys.append(calls) or function)
    solver._compile()
    assert keys
    assert all(huffman_merge in calls for calls in keys)
