import csv
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_tables import CLEAN, COLUMNS, contents, saved

from crossent import TableError
from crossent.tables import lines, open_table
from crossent.tables.quotes import split_rows


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2).strip(),
        CLEAN.replace("\n", "\n\n  \n,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n", 1),
        "\ufeff" + CLEAN,
        "My results\n" + CLEAN,
        "My results,\n,\n" + CLEAN,
        "Model,v2\nExported,2024-01-31\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'label,p\n"cat","25%"\ndog,50 %\ncafé,100%\n',
        'label,note,p\ncat,"two,\nlines",0.25\ndog,5" nail,0.5\ncafé,,1\n',
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert contents(saved(tmp_path, text)) == COLUMNS


def test_arrow_is_handed_no_python_object(tmp_path, monkeypatch):
    """Its threads may release one while Python exits, which aborts the process."""
    calls, open_csv = [], pa.csv.open_csv
    monkeypatch.setattr(pa.csv, "open_csv", lambda *args: calls.append(args) or open_csv(*args))
    assert contents(saved(tmp_path, CLEAN + " \n")) == COLUMNS
    assert {(type(stream), parse.invalid_row_handler) for stream, _, parse, _ in calls} == {
        (pa.OSFile, None)
    }


def test_irregular_rows_deep_in_a_file_lose_and_repeat_nothing(tmp_path):
    rows = [f'"{i}\n{"x" * 100}",{i}\n\n,\n' for i in range(30_000)]
    text = "label,p\n" + "".join(rows[:25_000]) + " \n" + "".join(rows[25_000:])
    assert contents(saved(tmp_path, text))["p"] == [*range(30_000)]
    with pytest.raises(TableError, match=r"row 30001 of .* has 3 fields"):
        contents(saved(tmp_path, text + "cat,0,5"))


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_a_table_from_r_has_row_names_without_a_header(tmp_path, separator):
    text = '"label" "p"\n"1" "cat" 0.25\n"2" "dog" 0.5\n"3" "café" 1\n'
    assert contents(saved(tmp_path, text.replace(" ", separator))) == COLUMNS


def test_one_column_with_decimal_commas(tmp_path):
    assert [*open_table(saved(tmp_path, "p\n0,25\n0,5\n1\n")).head()["p"].numbers()] == COLUMNS["p"]


@given(st.text('ab,;" \r\n', max_size=40), st.sampled_from(",; "), st.integers(0, 6))
def test_rows_are_split_as_by_the_csv_module_whatever_its_limit(text, separator, limit):
    parts = [*io.StringIO(text, newline="")]
    expected = [*csv.reader(parts, delimiter=separator)]
    original = csv.field_size_limit(limit)
    try:
        assert [*split_rows(parts, separator)] == expected
    finally:
        csv.field_size_limit(original)


@pytest.mark.parametrize("irregular", ["", " \n"])
@pytest.mark.parametrize("before", [0, 1000])
@pytest.mark.parametrize("cell", ["x" * 200_000, 'a, "b"\nc' * 300_000], ids=["plain", "quoted"])
def test_long_cells_are_read_without_raising_the_csv_limit(
    tmp_path, monkeypatch, cell, before, irregular
):
    assert len(cell) > csv.field_size_limit()
    monkeypatch.delattr(csv, "field_size_limit")
    rows = [*[["cat", 0]] * before, *[["dog", 1]] * 3, [cell, 0.5], ["cow", 1]]
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    found = contents(saved(tmp_path, "label,p\n" + irregular + text.getvalue()))
    assert [*map(list, zip(*found.values(), strict=True))] == rows


def test_an_unclosed_quote_does_not_read_the_whole_file_into_one_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 200_000)
    text = "label,p\n" + "cat,1\n" * 300 + '"dog,1\n' + "cat,1\n" * 50_000
    with pytest.raises(TableError, match=r"row 301 of .* still open after 200,0"):
        contents(saved(tmp_path, text))
