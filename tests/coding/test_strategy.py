import math
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from sklearn.tree import DecisionTreeClassifier

from crossent import CrossentError
from crossent.coding import questions, search
from crossent.coding.search import greedy, solver

THINGS = Path(__file__).parents[2] / "examples" / "things.csv"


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
    monkeypatch.setattr(search, "tabulated", lambda *_: None)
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
    monkeypatch.setattr(search, "_revised", lambda plan, *_: plan)
    monkeypatch.setattr(solver, "LARGEST_BOARD", 0)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        cells, weights = rng.integers(20, size=(20, 6)), rng.random(20) ** 3
        peer = DecisionTreeClassifier(criterion="entropy").fit(cells, range(20), weights)
        depths = peer.decision_path(cells).toarray().sum(axis=1) - 1
        table = {"w": weights, **{f"c{n}": column for n, column in enumerate(cells.T)}}
        ours = questions(table, weight="w").expected_questions
        assert ours <= np.average(depths, weights=weights) + 1e-9, seed


@pytest.mark.skipif("CROSSENT_DATA" not in os.environ, reason="CROSSENT_DATA is not set")
def test_the_zoo():
    strategy = questions(Path(os.environ["CROSSENT_DATA"], "items/zoo.csv"), ignore="type")
    assert (strategy.items, strategy.optimal) == (101, True)
    assert strategy.expected_questions == approx(585 / 101)
    assert strategy.entropy_bits == approx(5.516051)
    assert sum(step.question is None for step in strategy.tree) == 59
    assert ("dolphin", "porpoise") in strategy.inseparable


@pytest.mark.parametrize("read", [str, pd.read_csv, pl.read_csv])
def test_twenty_things_start_with_what_moves_and_beat_greedy(read):
    strategy = questions(read(THINGS))
    first, second = strategy.tree[:2]
    assert (first.question, second.count, strategy.tree[2].count) == ("moves on its own?", 7, 4)
    assert (first.gain_bits, first.bits_left) == approx((0.934068, math.log2(20)))
    assert (strategy.expected_questions, strategy.greedy_questions) == approx((4.5, 4.55))


def test_a_small_table_does_not_load_the_compiler():
    code = f"import sys, crossent; crossent.coding.questions({str(THINGS)!r}); print(*sys.modules)"
    assert b"numba" not in subprocess.check_output([sys.executable, "-c", code]).split()


def test_the_first_bags_questions_waste_a_quarter_on_the_second_bag():
    bags = {"name": list("brgo"), "shade": [1, 2, 3, 4], "first": [1] * 4, "second": [4, 2, 1, 1]}
    strategy = questions(bags, weight="second", believed="first")
    assert (strategy.expected_questions, strategy.entropy_bits) == approx((2, 1.75))
    assert (strategy.wasted_questions, strategy.kl_bits) == approx((0.25, 0.25))
    assert "asks 2 questions on average, and wastes 0.25" in str(strategy)


def test_an_item_believed_impossible_is_still_found():
    table = {"name": list("abc"), "size": [1, 2, 3], "belief": [1, 0, 0]}
    strategy = questions(table, believed="belief")
    assert (strategy.expected_questions, strategy.kl_bits) == approx((5 / 3, math.inf))


@pytest.mark.parametrize("looks", [0, 10, 40, 100, 200])
def test_a_search_that_is_cut_off_brackets_the_optimum(looks, monkeypatch):
    table = binary_table(60, 12, share=0.25)
    best = questions(table, weight="w", time_limit=math.inf).expected_questions
    monkeypatch.setattr(solver, "INTERPRETED_STEPS", -1)
    monkeypatch.setattr(solver, "SLICE_STEPS", 3000)
    monkeypatch.setattr("time.monotonic", iter(range(10**9)).__next__)
    cut = questions(table, weight="w", time_limit=looks)
    assert cut.entropy_bits <= cut.lower_bound <= best <= cut.expected_questions
    assert cut.expected_questions == approx(played(cut, table))
    assert cut.expected_questions <= cut.greedy_questions
    assert (
        cut.optimal == (cut.lower_bound == cut.expected_questions) == ("not" not in str(cut)[:200])
    )
    assert looks or not cut.optimal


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


def test_looking_ahead_beats_greedy_however_it_breaks_ties(monkeypatch):
    monkeypatch.setattr(solver, "LARGEST_BOARD", 0)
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


def test_a_tree_deeper_than_pythons_recursion_can_be_shown():
    strategy = questions(
        {"name": range(1500), "word": [f"w{n}" for n in range(1500)]}, time_limit=0
    )
    assert len(strategy.to_dict()["tree"]) == 2999
    assert "more" in str(strategy)
    assert "too large to draw" in strategy.to_html()


@pytest.mark.parametrize(
    ("cells", "kind", "asked"),
    [
        (["x", "", "X"], "yes/no", {"c?"}),
        ([True, False, True], "yes/no", {"c?"}),
        (["y", "n", "y"], "yes/no", {"c?"}),
        (["T", "F", "F"], "yes/no", {"c?"}),
        (["✓", "✗"], "yes/no", {"c?"}),
        (["-0.0", "0", "3"], "number", {"c: is it 0?"}),
        ([2**53 + 1, 2**53 + 1, 2**53 + 2], "number", {"c: is it 9007199254740993?"}),
        ([str(2**70), str(2**70 + 1)], "number", {f"c: is it {2**70}?"}),
        (["no", "Yes ", "Y"], "yes/no", {"c?"}),
        (["red", "Red", ""], "text", {"c: is it empty?"}),
        (["yes", "no", ""], "text", {"c: is it empty?", "c: is it no?"}),
        (["1,5", "", "1.5"], "number", {"c: is it empty?"}),
        ([1, 2, 3, 10], "number", {"c: at least 3?", "c: is it 3?", "c: is it 1?"}),
    ],
)
def test_kinds_of_column(cells, kind, asked):
    strategy = questions({"name": range(len(cells)), "c": cells})
    assert strategy.columns == {"name": "name", "c": kind}
    assert {step.question for step in strategy.tree} - {None} == asked


def test_weights_may_be_fractions():
    bag = {"name": list("brgo"), "shade": [1, 2, 3, 4], "p": ["1/2", "0.25", "1/8", "1/8"]}
    assert questions(bag, weight="p").expected_questions == 1.75


def test_a_stray_word_among_numbers_is_pointed_out():
    (warning,) = questions({"name": list("abc"), "legs": [2, 4, "many"]}).warnings
    assert "row 3 of the data has 'many'" in warning


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("legs,Animal Name\n2,hen\n4,cat\n", {"hen", "cat"}),
        ("pet,legs\nhen,2\ncat,4\n", {"hen", "cat"}),
        (",pet,legs\n0,hen,2\n1,cat,4\n", {"hen", "cat"}),
        (",legs\nhen,2\ncat,4\n", {"hen", "cat"}),
        ("id,legs\n7,2\n8,4\n", {"7", "8"}),
        ("id,legs,name\n7,2,hen\n8,4,cat\n", {"hen", "cat"}),
        ("legs\n2\n4\n", {"row 1", "row 2"}),
    ],
)
def test_the_name_column_is_found_and_not_asked_about(tmp_path, text, names):
    (tmp_path / "pets.csv").write_text(text)
    strategy = questions(tmp_path / "pets.csv")
    assert {name for step in strategy.tree for name in step.items} == names
    assert [column for column, role in strategy.columns.items() if role != "name"] == ["legs"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "negative"}, "row 2 of the data: 'negative' is -1"),
        ({"believed": "gap"}, "row 2 of the data: 'gap' is missing"),
        ({"weight": "zero"}, "every weight in 'zero'"),
        ({"weight": "name"}, "'a' in 'name' is not a number"),
        ({"ignore": "colour"}, "no column 'colour'"),
        ({"ignore": ["negative", "gap", "zero"]}, "no column left"),
        ({"time_limit": -1}, "time limit"),
    ],
)
def test_bad_input_is_named(options, message):
    table = {"name": ["a", "b"], "negative": [1, -1], "gap": [1, None], "zero": [0, 0]}
    with pytest.raises(CrossentError, match=message):
        questions(table, **options)
