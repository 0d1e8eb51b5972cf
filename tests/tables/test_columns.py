import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from crossent import TableError
from crossent.literals import is_missing, parse_number, with_ascii_digits
from crossent.tables import open_table


def column(cells):
    return open_table({"x": cells}).head(10**6)["x"]


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_numbers_survive_text_exactly(values):
    assert list(column([repr(x) for x in values]).numbers()) == values
    assert (
        list(column([f" {x!r}".replace(".", ",") for x in [0.5, *values]]).numbers()[1:]) == values
    )


def test_numbers_as_people_write_them():
    cells = ["12.3%", "7,5 %", "−0.5", "1e-3", "NA", "", None, "-inf"]
    expected = [0.123, 0.075, -0.5, 0.001, np.nan, np.nan, np.nan, -np.inf]
    np.testing.assert_array_equal(column(cells).numbers(), expected)


# Near misses of numbers, as well as numbers: signs, digits, marks, exponents and units in any mix.
CELLS = st.tuples(
    st.sampled_from(["", "", "-", "+", "−", " ", "--"]),
    st.sampled_from(
        [
            *"07²①x",
            "",
            "12",
            "007",
            "1234",
            "\uff11\uff12",
            "\u0663",
            "inf",
            "Infinity",
            "nan",
            "NA",
        ]
    ),
    st.sampled_from(["", "", ".", ",", ".5", ",25", ".125", ",125", ".5.5", "_0", " 000"]),
    st.sampled_from(["", "", "", "e3", "E-2", "e+400", "e"]),
    st.sampled_from(["", "", "", "%", " %", "\u00a0%", "\uff05", " ", "%%", "  %"]),
).map("".join) | st.floats().map(repr)


def is_ambiguous(cell):
    """1,234 and 1.234 may be thousands: a column decides by its other cells."""
    return (
        re.fullmatch(r"[-+]?[1-9]\d{0,2}([,.]\d{3})+", with_ascii_digits(cell).strip()) is not None
    )


@seed(0)
@settings(max_examples=500)
@given(st.lists(CELLS.filter(lambda cell: not is_ambiguous(cell)), min_size=1, max_size=4))
def test_a_column_reads_each_number_as_parse_number_does(cells):
    values, unreadable = column(cells).try_numbers()
    expected = [parse_number(cell) for cell in cells]
    np.testing.assert_array_equal(values, np.array(expected, float))
    assert list([False] * len(cells) if unreadable is None else unreadable) == [
        number is None and not is_missing(cell.strip())
        for cell, number in zip(cells, expected, strict=True)
    ]


@given(
    st.lists(st.integers(-3, 200) | st.none(), min_size=1)
    | st.lists(st.sampled_from(["a", "b", " ", "", " a", "é", "ab", None]), min_size=1)
)
def test_labels_are_the_trimmed_texts(cells):
    for form in (
        pa.array(cells),
        pa.array(cells).dictionary_encode(),
        pa.array(cells[:1] + cells)[1:],
    ):
        labels = column(form).labels()
        assert len(set(labels.names)) == len(labels.names)
        assert [labels.names[code] for code in labels.codes] == [
            "" if cell is None else str(cell).strip() for cell in cells
        ]


def test_hashes_tell_texts_apart_and_do_not_depend_on_the_batch():
    hashes = column(np.arange(100_000) + 1000).labels().hashes()
    assert len(set(hashes)) == 100_000
    assert column(["x", "1007.0"]).labels().hashes()[1] == hashes[7]


def test_lists_of_another_length_name_their_row():
    with pytest.raises(TableError, match="row 3 of the data: 'x' lists 3 values, not 2"):
        column(["[0.1, 0.9]", "", "[0.1, 0.2, 0.7]"]).lists()
