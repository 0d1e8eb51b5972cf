import openpyxl
import pytest
from command import refusal
from sample_tables import COLUMNS, contents

from crossent.tables import open_table

pytest.importorskip("python_calamine")
pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


def workbook(tmp_path, rows):
    """The rows from cell Z3 on."""
    book = openpyxl.Workbook()
    for number, row in enumerate(rows, 3):
        for column, cell in enumerate(row, 26):
            book.active.cell(number, column, cell)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("command", ["score", "explain", "code", "questions"])
@pytest.mark.parametrize(
    ("row", "message"),
    [(["#REF!", "#REF!"], "Z5 of {} holds the error #REF!"), ([1, "#DIV/0!"], "AA5 of {} holds")],
)
def test_an_error_cell_is_named(tmp_path, command, row, message):
    path = workbook(tmp_path, [["label", "prob"], [1, 0.5], row, [0, 0.25]])
    assert "cell " + message.format(path) in refusal(command, path)


def test_a_row_that_is_not_available_is_missing_and_not_gone(tmp_path):
    path = workbook(tmp_path, [["label", "p"], [1, 0.5], ["#N/A", "#N/A"], [0, 0.25]])
    assert open_table(path).texts("label") == ["1", "", "0"]


def test_a_repeated_header_is_not_data(tmp_path):
    rows = [["label", "p"], ["cat", 0.25], ["label", "p"], ["dog", 0.5], ["café", 1]]
    assert contents(workbook(tmp_path, rows)) == COLUMNS
