"""Find the header of a CSV file or a sheet, among titles and units, and detect a row of totals."""

import re
from collections.abc import Sequence
from itertools import pairwise
from math import isfinite
from statistics import median_high

from crossent.errors import TableError
from crossent.literals import is_missing, parse_number

Row = Sequence[str]

PADDING = ' \t\ufeff"'
"""What may surround a name in a second file's header, whose byte order mark hides its quotes."""

_TOTALS = re.compile(r"(?i)((grand )?totals?|sum|averages?|avg|mean|overall):?")
_SYMBOL = (
    r"[kcmµμ]?(m|g|s|l|Hz|W|Wh|V|J|Pa|mol|cal|bar)|[kMGT]B|nm|hPa|mmHg|°[CFK]?|deg ?[CF]?|K|%"
    r"|[$€£¥]|USD|EUR|GBP|t|h|d|min|sec|in|ft|yd|mi|oz|mph|rpm|bpm|ppm|dB|ha|count"
    r"|(lb|hr|yr|second|minute|hour|day|week|month|year|gram|metre|meter|mile)s?"
)
_POWER = rf"({_SYMBOL})(\^?[23²³])?"
_NO_UNIT = re.compile(r"(?i)[-–—]+|\(-\)|\[-\]|\(?units?\)?:?")
_UNIT = re.compile(rf"(?i){_POWER}(/{_POWER})*|\(.+\)|\[.+\]|[-–—]+")
_INTEGER = re.compile(r"\s*[-−]?\d+(\.0)?\s*")


def find_header(rows: Sequence[Row]) -> tuple[list[str], int]:
    """The column names, and the position of the first row of data.

    The header is the first row that is as full as a typical row. Columns of bare numbers with no
    header are named 0, 1, 2… A row of units below the header is skipped.

    >>> find_header([["Forecasts"], [], ["rain", "p"], ["1", "0.8"], ["0", "0.3"]])
    (['rain', 'p'], 3)
    """
    typical = median_high(count for row in rows if (count := count_filled(row)))
    # Data frames write their index under an empty name.
    full = [
        index
        for index, row in enumerate(rows)
        if count_filled(row) and count_filled(row) + (not row[0].strip()) >= typical
    ]
    index = next((i for i in full[1:20] if _follows_notes(rows, i, full[0])), full[0])
    row, above = rows[index], rows[index - 1] if index else []
    if (
        _count_numbers(row)
        and not _count_numbers(above)
        and count_filled(above) > max(typical / 2, 1)
    ):
        index -= 1  # A header that is too short: the reader will say so.
    elif (
        _is_data(row)
        and _count_numbers(row) + _count_missing(row) == count_filled(row)
        and not _is_series_header(rows, index)
    ):
        return [str(position) for position in range(len(row))], index
    below = [position for position in range(index + 1, len(rows)) if count_filled(rows[position])]
    has_units = below and _is_units_row(rows[below[0]], [rows[position] for position in below[1:]])
    return list(rows[index]), (below[0] if has_units else index) + 1


def can_repeat(header: Row, head: Sequence[Row]) -> bool:
    """Whether a row like the header could be anything but data. `head` is the first rows of data.

    Names that are all numbers are data too. So is the name of a lone column, as in spam and ham
    under `spam`, if it comes first or twice running.
    """
    names = bare_cells(header)
    if len(names) != 1:
        return _count_numbers(names) < len(names)
    is_name = [True, *(bare_cells(row) == names for row in head if count_filled(row))]
    return not _is_number(names[0]) and not any(map(all, pairwise(is_name)))


def repeats_header(where: str, header: Row, row: Row, head: Sequence[Row]) -> bool:
    """Whether a row is the header again, as `cat` leaves it. If that is unclear, raise."""
    names, cells = bare_cells(header), bare_cells(row)
    if sorted(names) != sorted(cells) or not can_repeat(header, head):
        return False
    if names != cells:
        raise TableError(
            f"{where} is the header again, with the columns in another order. "
            "Give the files one by one instead of joining them"
        )
    if len(names) > 1 or 2 * sum(map(_count_numbers, head)) >= sum(map(count_filled, head)):
        return True
    raise TableError(
        f"{where} is {names[0]!r}, which is also the name of the only column. If it is the header "
        "again, delete it. If it is a value, rename the column"
    )


def bare_cells(row: Row) -> list[str]:
    """The cells that hold something, without their `PADDING`."""
    return [bare for cell in row if (bare := cell.strip(PADDING))]


def check_no_totals(where: str, header: Row, last: Row, above: Row) -> None:
    """Raise if a table's last row sums up the others, and so would be scored as one of them.

    A word that also names a column, or stands `above` in the first one, is a label. So is any
    word in a lone column of text, which has nothing to sum.
    """
    word = last[0].strip()
    if len(header) == 1 and 2 * _count_numbers(above) <= len(above):
        return
    if _TOTALS.fullmatch(word) and not any(
        word.lower() in text.lower() for text in (*header, *above)
    ):
        raise TableError(
            f"{where} starts with {word!r}, and looks like a summary of the rows above it. "
            "Delete it or, if it is data, move it up"
        )


def count_filled(row: Row) -> int:
    """How many cells of a row hold something."""
    return sum(1 for cell in row if cell.strip())


def _is_number(cell: str) -> bool:
    """Whether a cell is a finite number. In a header, Inf is a name."""
    number = parse_number(cell)
    return number is not None and isfinite(number)


def _count_numbers(row: Row) -> int:
    return sum(1 for cell in row if _is_number(cell))


def _count_missing(row: Row) -> int:
    """How many cells say NA or the like. A dash or a question mark may name a column."""
    return sum(len(cell) > 1 and is_missing(cell) for cell in map(str.strip, row))


def _is_data(row: Row) -> bool:
    """Whether a row holds numbers that could not be the names of classes."""
    numbers = [cell for cell in row if _is_number(cell)]
    if not all(_INTEGER.fullmatch(cell) for cell in numbers):
        return True
    return 0 < len(numbers) == count_filled(row) and len(set(numbers)) < max(len(numbers), 2)


def _is_units_row(row: Row, data: Sequence[Row]) -> bool:
    """Whether a row has a unit above a column of numbers, no number, and no text above texts."""
    if _count_numbers(row):
        return False
    found = False
    for position, cell in enumerate(map(str.strip, row)):
        cells = [text.strip() for each in data for text in each[position : position + 1]]
        is_numeric = 2 * _count_numbers(cells) > count_filled(cells)
        if cell and (cell in cells or not (is_numeric or _NO_UNIT.fullmatch(cell))):
            return False
        found |= is_numeric and _UNIT.fullmatch(cell) is not None
    return found


def _is_series_header(rows: Sequence[Row], index: int) -> bool:
    """Whether a row is the 0 that pandas writes above an unnamed column."""
    names, below = list(rows[index]), (cell for row in rows[index + 1 :] for cell in row)
    return names == ["", "0"] or (names == ["0"] and not all(map(_INTEGER.fullmatch, below)))


def _follows_notes(rows: Sequence[Row], index: int, first: int) -> bool:
    """Whether a row is the header although notes above it, from `first` on, are just as wide."""
    above, below = rows[first:index], rows[index + 1 : index + 2]
    return (
        not count_filled(rows[index - 1])
        and not _count_numbers(rows[index])
        and sorted(bare_cells(rows[index])) != sorted(bare_cells(rows[first]))
        and any(_count_numbers(row) for row in below)
        and not any(_is_data(row) for row in above)
        and not _count_missing(rows[index])
    )
