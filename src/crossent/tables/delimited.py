"""CSV and its relatives. Every cell is read as text, so that no type is ever guessed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import length_hint
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import TableError
from crossent.tables.buffers import from_numpy, from_texts, text_bytes, to_numpy
from crossent.tables.header import check_no_totals, count_filled, find_header
from crossent.tables.table import Table, batch_rows, from_arrow
from crossent.units import counted

# The comma comes last: where it fits as well as another separator, it marks decimals.
SEPARATORS = "\t;|,"
# In characters. Without a limit, an unclosed quote would bring the rest of a file into memory.
MAX_CELL_LENGTH = 1 << 28
# Spaces separate only numbers and quoted texts, as NumPy's savetxt and R's write.table write them.
_SPACE_SEPARATED = re.compile(r'(("[^"]*"|NA|[-+.e\d]+)( |$)){2,}')
_DECIMAL_COMMA = re.compile(r"0,\d+|[01]")
_QUOTED_TEXT = re.compile(r'[^"]*(?:""[^"]*)*')

Parsed: TypeAlias = pa.RecordBatch | list[str]
"""Some rows that fit the header, or the fields of one that does not."""


@dataclass(frozen=True)
class Dialect:
    """How a file's rows are laid out. `start` is the byte at which its data begins."""

    separator: str
    header: list[str]
    start: int
    block_size: int


def read_delimited(name: str, open_stream: Callable[[], pa.NativeFile]) -> Table:
    """The table in a stream of UTF-8 text, which `open_stream` opens afresh for each pass."""
    dialect = _sniff_dialect(name, _first_lines(open_stream()))

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        for records in _records(name, open_stream, dialect):
            yield [records.column(position) for position in positions]

    return from_arrow(name, dialect.header, read)


def _first_lines(stream: pa.NativeFile) -> list[str]:
    lines: list[str] = []
    size = 0
    with io.TextIOWrapper(stream, encoding="utf-8", newline="") as text:
        for line in text:
            lines.append(line)
            size += len(line)
            if len(lines) == 200 or (len(lines) >= 30 and size > 1 << 16):
                break
    return lines


def _sniff_dialect(name: str, lines: list[str]) -> Dialect:
    without_bom = [line.removeprefix("\ufeff") for line in lines]
    separator = _sniff_separator(without_bom)
    unread = iter(without_bom)
    rows, ends = [], [0]
    for row in split_rows(unread, separator):
        rows.append(row)
        ends.append(len(lines) - length_hint(unread))
    if not any(map(count_filled, rows)):
        raise TableError(f"{name} is empty")
    header, first = find_header(rows)
    data = [row for row in rows[first:] if count_filled(row)]
    # A separator at the end of each line may be on the header alone, or on the data alone.
    if (
        data
        and not count_filled(data[0][len(header) :])
        and not count_filled(header[len(data[0]) :])
    ):
        header = (header + [""] * len(data[0]))[: len(data[0])]
    # R leaves its row names out of the header.
    elif data and all(len(row) == len(header) + 1 for row in data) and separator != ",":
        header = ["", *header]
    start = len("".join(lines[: ends[first]]).encode())
    block_size = max(1 << 21, min(len(header) << 13, 1 << 23), 8 * max(map(len, lines)))
    return Dialect(separator, header, start, block_size)


def _sniff_separator(lines: list[str]) -> str:
    below = [line.rstrip("\r\n") for line in lines[1:] if line.strip()]
    if below and all(map(_SPACE_SEPARATED.fullmatch, below)) and re.search(r" -?\d\.\d", below[0]):
        return " "
    if below and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, below)):
        return "\t"  # One column, with decimal commas.
    return max(SEPARATORS, key=lambda candidate: _consistency(lines, candidate))


def _consistency(lines: list[str], separator: str) -> tuple[int, bool]:
    """Score a separator: how many rows have the commonest number of cells, if that is above 1."""
    widths = Counter(len(row) for row in split_rows(lines, separator) if row)
    width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return (rows, False) if width > 1 else (0, separator == ",")


def _records(
    name: str, open_stream: Callable[[], pa.NativeFile], dialect: Dialect
) -> Iterator[pa.RecordBatch]:
    """Batches of the data rows, blank ones left out."""
    count, first_cells = 0, list[str]()
    for records in _parse(open_stream, dialect):
        if isinstance(records, list):
            raise TableError(
                f"row {count + 1} of {name} has {counted(len(records), 'field')}, but the header "
                f"has {len(dialect.header)}: {dialect.separator.join(records)[:80]!r}"
            )
        if len(records := _without_blank_rows(records)):
            count += len(records)
            first_cells = first_cells or records.column(0)[: min(len(records) - 1, 200)].to_pylist()
            latest = records
            yield records
    if not count:
        return
    last = [column[-1].as_py() for column in latest.columns]
    check_no_totals(f"row {count} of {name}", dialect.header, last, first_cells)
    if _has_unclosed_quote(last[-1], dialect):
        raise TableError(f"row {count} of {name} opens a quote that is never closed")


def _parse(open_stream: Callable[[], pa.NativeFile], dialect: Dialect) -> Iterator[Parsed]:
    """Arrow reads as far as the rows are regular, and Python reads the rest.

    Arrow must be handed no Python object, such as an `invalid_row_handler`. One of its own threads
    may drop the last reference to it, which aborts the process if Python is exiting just then.
    """
    names = [str(position) for position in range(len(dialect.header))]
    done = 0
    try:
        for records in pa.csv.open_csv(
            _skip_header(open_stream(), dialect),
            pa.csv.ReadOptions(
                column_names=names, block_size=dialect.block_size, use_threads=False
            ),
            pa.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            done += len(records)
            yield records
    except pa.ArrowInvalid:
        with io.TextIOWrapper(_skip_header(open_stream(), dialect), "utf-8", newline="") as text:
            rows = filter(None, split_rows(text, dialect.separator))
            yield from _batch_irregular_rows(islice(rows, done, None), names)


def split_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """As `csv.reader`, but for cells of any length up to `MAX_CELL_LENGTH`.

    `csv.field_size_limit` belongs to the whole process, so it is never raised. A row that exceeds
    it is split again in Python.
    """
    unread, row_lines = iter(lines), list[str]()

    def recorded() -> Iterator[str]:
        for line in unread:
            row_lines.append(line)
            yield line

    reader = csv.reader(recorded(), delimiter=separator)
    while True:
        try:
            for row in reader:
                row_lines.clear()
                yield row
            return
        except csv.Error:
            yield _split_long_row(chain(row_lines, unread), separator)
            row_lines.clear()


def _split_long_row(lines: Iterator[str], separator: str) -> list[str]:
    """Split one row by the rules of `csv.reader`, taking only as many lines as it spans."""
    line, start, row = next(lines), 0, list[str]()
    while True:
        cell = io.StringIO()
        if line.startswith('"', start):
            start += 1
            while line:
                end = _QUOTED_TEXT.match(line, start).end()  # type: ignore[union-attr]
                cell.write(line[start:end].replace('""', '"'))
                if cell.tell() > MAX_CELL_LENGTH:
                    raise ValueError(
                        f"a cell has over {MAX_CELL_LENGTH:,} characters. Is a quote never closed?"
                    )
                if end < len(line):
                    start = end + 1
                    break
                line, start = next(lines, ""), 0
        # Whatever follows the closing quote is part of the cell, as it stands.
        end = line.find(separator, start)
        if end < 0:
            return [*row, cell.getvalue() + line[start:].rstrip("\r\n")]
        row.append(cell.getvalue() + line[start:end])
        start = end + 1


def _skip_header(stream: pa.NativeFile, dialect: Dialect) -> pa.NativeFile:
    stream.read(dialect.start)
    return stream


def _batch_irregular_rows(rows: Iterator[list[str]], names: list[str]) -> Iterator[Parsed]:
    """Batches of the rows that fit the header. A row that does not, unless blank, comes alone."""
    rows = (row for row in rows if len(row) == len(names) or "".join(row).strip(' \t"`\x1a'))
    for width, run in groupby(rows, len):
        if width != len(names):
            yield from run
        while chunk := [*islice(run, batch_rows(4 * width))]:
            yield pa.record_batch([*map(from_texts, zip(*chunk, strict=True))], names)


def _without_blank_rows(records: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(records), bool)
    for position in range(records.num_columns):
        cells = records.column(position)
        data, bounds = text_bytes(cells)
        if len(data) and data.min() <= ord(" "):
            bounds = to_numpy(pc.binary_length(pc.ascii_trim_whitespace(cells)), np.int32)
            blank &= bounds == 0
        else:
            blank &= bounds[1:] == bounds[:-1]
        if not blank.any():
            return records
    return records.filter(from_numpy(~blank))


def _has_unclosed_quote(cell: str, dialect: Dialect) -> bool:
    """Whether the last cell of a file ends in a line that looks like a row of its own."""
    lines = re.split(r"[\r\n]+", cell.strip())
    separators = len(dialect.header) - 1
    return len(lines) > 1 and 0 < separators == lines[-1].count(dialect.separator)
