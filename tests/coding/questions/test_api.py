"""`questions` as users call it, and its result."""

import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

from crossent.coding import huffman, questions

THINGS = Path(__file__).parents[3] / "examples" / "things.csv"


@pytest.mark.parametrize(
    "first",
    [
        "import crossent",
        "import crossent.coding.questions",
        "import crossent.coding.questions.items",
        "import crossent.coding; from crossent.coding.questions import items",
    ],
)
def test_the_name_is_the_function_and_not_its_package_whatever_was_imported_first(first):
    code = f"""
{first}
for _ in range(2):  # The first call imports more of the package.
    assert crossent.coding.questions({{"legs": [2, 4]}}).expected_questions == 1
from crossent.coding import questions
assert questions is crossent.coding.questions
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_results_and_the_function_unpickle_in_a_new_process():
    results = [questions(THINGS), huffman([0.9, 0.1], block=2)]
    code = """
import pickle, sys
results, function = pickle.load(sys.stdin.buffer)
from crossent.coding import questions
assert function is questions
print(ascii([result.to_dict() for result in results]))
"""
    pickled = pickle.dumps((results, questions))
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickled)
    assert printed.decode().strip() == ascii([result.to_dict() for result in results])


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


def test_a_tree_deeper_than_pythons_recursion_can_be_shown():
    strategy = questions(
        {"name": range(1500), "word": [f"w{n}" for n in range(1500)]}, time_limit=0
    )
    assert len(strategy.to_dict()["tree"]) == 2999
    assert "more" in str(strategy)
    assert "too large to draw" in strategy.to_html()
