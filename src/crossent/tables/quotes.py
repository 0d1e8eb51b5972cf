"""Split lines into cells, and catch the stray quote that would fold many rows into one cell."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from crossent.errors import TableError
from crossent.literals import is_missing, parse_number
from crossent.tables import lines as limits

_QUOTED_TEXT = re.compile(r'[^"]*(?:""[^"]*)*')
_LINE_END = re.compile(r"[\r\n]+")


class StrayQuoteError(ValueError):
    """A quote that runs over the end of its line, and is not closed at the end of a cell."""


def stray_quote(where: str, problem: object) -> TableError:
    """The error for the row at `where`, whose quote has some `problem`."""
    return TableError(
        f"{where} opens a quote that {problem}, so the rows below it would be lost. Delete that "
        'quote, or write the cell as """Like this". Parquet and JSON Lines need no quoting'
    )


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """As `csv.reader`, but for cells as long as a line may be. `strict` raises `StrayQuoteError`.

    `csv.field_size_limit` belongs to the whole process, so it is never raised. A row that exceeds
    it, or is badly quoted, is split again in Python.
    """
    unread, row_lines = iter(lines), list[str]()

    def recorded() -> Iterator[str]:
        for line in unread:
            row_lines.append(line)
            yield line

    while True:
        try:
            for row in csv.reader(recorded(), delimiter=separator, strict=strict):
                row_lines.clear()
                yield row
            return
        except csv.Error:
            yield _split_row(chain(row_lines, unread), separator, strict)
            row_lines.clear()


def _split_row(lines: Iterator[str], separator: str, strict: bool) -> list[str]:
    """Split one row by the rules of `csv.reader`, taking only as many lines as it spans."""
    line, start, row = next(lines), 0, list[str]()
    while True:
        cell, spanned = io.StringIO(), 0
        if line.startswith('"', start):
            start += 1
            while line:
                end = _QUOTED_TEXT.match(line, start).end()  # type: ignore[union-attr]
                cell.write(line[start:end].replace('""', '"'))
                if cell.tell() > limits.MAX_LINE_BYTES:
                    raise StrayQuoteError(f"is still open after {cell.tell():,} characters")
                if end < len(line):
                    start = end + 1
                    break
                line, start = next(lines, ""), 0
                spanned += bool(line.strip())
        # Whatever follows the closing quote is part of the cell, as it stands.
        end = line.find(separator, start)
        rest = line[start:].rstrip("\r\n") if end < 0 else line[start:end]
        if strict and spanned and (rest.strip() or not line):
            problem = f"is not closed until the middle of a cell, {spanned:,} lines on"
            raise StrayQuoteError(problem if line else "is never closed")
        row.append(cell.getvalue() + rest)
        if end < 0:
            return row
        start = end + 1


def holds_rows(row: Sequence[str], separator: str) -> bool:
    """Whether a row with line ends in it reads as several rows, if its quotes are plain text.

    Nearly every line must have as many cells as the row, and numbers where the row has them. With
    no numbers to go by, two lines of prose could match by chance, unless tabs separate them.
    """
    lines = [line.split(separator) for line in _LINE_END.split(separator.join(row)) if line.strip()]
    numeric = [index for index, cell in enumerate(row) if parse_number(cell) is not None]

    def fits(line: list[str]) -> bool:
        cells = (line[index].strip() for index in numeric)
        return len(line) == len(row) and all(
            is_missing(cell) or parse_number(cell) is not None for cell in cells
        )

    fewest = 2 if numeric or separator == "\t" else 3
    return len(row) > 1 and sum(map(fits, lines)) >= max(fewest, 0.8 * len(lines))
