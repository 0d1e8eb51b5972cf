"""How a table's columns are read as names, weights and attributes."""

import pytest

from crossent import CrossentError
from crossent.coding import questions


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
        ({"time_limit": -1}, "time_limit= must be at least 0"),
    ],
)
def test_bad_input_is_named(options, message):
    table = {"name": ["a", "b"], "negative": [1, -1], "gap": [1, None], "zero": [0, 0]}
    with pytest.raises(CrossentError, match=message):
        questions(table, **options)
