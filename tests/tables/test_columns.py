import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossent import TableError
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
