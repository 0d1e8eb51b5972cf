"""Spreadsheets: xlsx, xls and ods."""

from pathlib import Path
from string import ascii_uppercase
from typing import Any

from crossent.errors import TableError, import_extra
from crossent.tables.buffers import from_texts
from crossent.tables.header import check_no_totals, count_filled, find_header, repeats_header
from crossent.tables.table import Table, from_arrow, listing


def read_workbook(name: str, path: Path) -> Table:
    """The one sheet of a workbook that holds a table. A cell with an error but #N/A is refused."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            title: workbook.get_sheet_by_name(title, load_merged_cells=False)
            for title in workbook.sheet_names
        }
        values = {title: sheet.to_python(preserve_errors=True) for title, sheet in sheets.items()}
    except calamine.CalamineError as error:
        raise TableError(f"cannot read {name} as a spreadsheet: {error}") from error
    title = _data_sheet(name, values)
    top, left = sheets[title].start

    def text(cell: Any, row: int, column: int) -> str:
        if isinstance(cell, float):
            # A sheet stores every number as a float, and shows a whole one without its point.
            return str(cell).removesuffix(".0")
        if not isinstance(cell, calamine.CellError):
            return str(cell)
        if cell.type == calamine.CellErrorType.NA:
            return ""
        raise TableError(
            f"cell {_letters(column)}{row} of {name} holds the error {cell.value}. "
            "Mend its formula, or clear the cell"
        )

    rows = [
        [text(cell, number, column) for column, cell in enumerate(row, left)]
        for number, row in enumerate(values[title], top + 1)
    ]
    if not any(map(count_filled, rows[:200])):
        raise TableError(f"{name} is empty")
    header, first = find_header(rows[:200])
    head, data = rows[first : first + 200], list[list[str]]()
    for row, cells in zip(rows[first:], values[title][first:], strict=True):
        # A row of nothing but #N/A is a row of missing values, and not a blank one.
        filled = count_filled(row) or any(isinstance(cell, calamine.CellError) for cell in cells)
        if filled and not repeats_header(f"row {len(data) + 1} of {name}", header, row, head):
            data.append(row)
    if data:
        check_no_totals(
            f"row {len(data)} of {name}", header, data[-1], [row[0] for row in data[:-1]]
        )
    columns = [from_texts([row[position] for row in data]) for position in range(len(header))]
    return from_arrow(name, header, lambda positions: [[columns[p] for p in positions]])


def _letters(column: int) -> str:
    """The name of a sheet's column, counted from 0: A to Z, then AA."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + ascii_uppercase[column % 26]


def _data_sheet(name: str, sheets: dict[str, list[list[Any]]]) -> str:
    """The title of the one sheet with data. If one holds numbers, those with none are ignored."""
    used = {sheet: rows for sheet, rows in sheets.items() if rows}
    numeric = {
        sheet: rows
        for sheet, rows in used.items()
        if sum(any(isinstance(cell, float) for cell in row) for row in rows[:200]) > 1
    }
    tables = numeric or used
    if not tables:
        raise TableError(f"{name} is empty")
    if len(tables) > 1:
        raise TableError(
            f"{name} has tables on several sheets ({listing(tables)}). "
            "Save the one you want as a file of its own"
        )
    return next(iter(tables))
