"""CSV and its relatives. Every cell is read as text, so that no type is ever guessed."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import TableError
from crossent.report import counted
from crossent.tables.buffers import from_numpy, text_bytes, to_numpy
from crossent.tables.header import filled, find_header
from crossent.tables.table import Table, from_arrow

# The comma comes last: where it fits as well as another separator, it marks decimals.
SEPARATORS = "\t;|,"
LONGEST_CELL = 1 << 28


@dataclass(frozen=True)
class Dialect:
    """How a file's rows are laid out. `start` is the byte at which its data begins."""

    separator: str
    header: list[str]
    start: int
    block_size: int


def read_delimited(name: str, open_stream: Callable[[], pa.NativeFile]) -> Table:
    """The table in a stream of UTF-8 text, which `open_stream` opens afresh for each pass."""
    dialect = _find_dialect(name, _first_lines(open_stream()))

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        for records in _records(name, open_stream(), dialect):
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


def _find_dialect(name: str, lines: list[str]) -> Dialect:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    unmarked = [line.removeprefix("\ufeff") for line in lines]
    separator = max(SEPARATORS, key=lambda candidate: _agreement(unmarked, candidate))
    reader = csv.reader(unmarked, delimiter=separator)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    if not any(map(filled, rows)):
        raise TableError(f"{name} is empty")
    header, first = find_header(rows)
    data = [row for row in rows[first:] if filled(row)]
    # A separator at the end of each line may be on the header alone, or on the data alone.
    if data and not filled(data[0][len(header) :]) and not filled(header[len(data[0]) :]):
        header = (header + [""] * len(data[0]))[: len(data[0])]
    start = len("".join(lines[: ends[first]]).encode())
    block_size = max(1 << 21, min(len(header) << 13, 1 << 23), 8 * max(map(len, lines)))
    return Dialect(separator, header, start, block_size)


def _agreement(lines: list[str], separator: str) -> tuple[int, bool]:
    """How many rows a separator cuts into the usual number of cells, if that is more than one."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if row)
    width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return (rows, False) if width > 1 else (0, separator == ",")


@dataclass
class RaggedRows:
    """Arrow's handler for rows with the wrong number of fields: blank ones, or faults."""

    separator: str
    blank: int = 0
    faults: int = 0
    first: pa.csv.InvalidRow | None = None

    def __call__(self, row: pa.csv.InvalidRow) -> str:
        if self.first or row.text.strip(self.separator + ' \t"`\x1a'):
            self.first = self.first or row
            self.faults += 1
        else:
            self.blank += 1
        # Reading goes on a little, since a fault's row number depends on the rows before it.
        return "skip" if self.faults < 10_000 else "error"

    def rows_before(self) -> int:
        """How many well-formed rows come before the first fault."""
        return int(self.first.number) - 1 - self.blank if self.first else sys.maxsize


def _records(name: str, stream: pa.NativeFile, dialect: Dialect) -> Iterator[pa.RecordBatch]:
    """Batches of the data rows, blank ones left out."""
    ragged = RaggedRows(dialect.separator)
    parsed = kept = 0
    last_cell = ""
    for records in _parse(stream, dialect, ragged):
        records = records[: min(len(records), ragged.rows_before() - parsed)]
        parsed += len(records)
        if len(records := _without_blank_rows(records)):
            kept += len(records)
            last_cell = records.column(records.num_columns - 1)[-1].as_py()
            yield records
        if parsed == ragged.rows_before():
            break
    if ragged.first:
        raise TableError(
            f"row {ragged.rows_before() - parsed + kept + 1} of {name} has "
            f"{counted(ragged.first.actual_columns, 'field')}, but the header has "
            f"{len(dialect.header)}: {ragged.first.text[:80]!r}"
        )
    if _swallows_rows(last_cell, dialect):
        raise TableError(f"row {kept} of {name} opens a quote that is never closed")


def _parse(stream: pa.NativeFile, dialect: Dialect, ragged: RaggedRows) -> Iterator[pa.RecordBatch]:
    names = [str(position) for position in range(len(dialect.header))]
    stream.read(dialect.start)
    try:
        yield from pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(
                column_names=names, block_size=dialect.block_size, use_threads=False
            ),
            pa.csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=ragged
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError from error
        if not ragged.first and "Empty CSV" not in str(error):
            raise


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


def _swallows_rows(cell: str, dialect: Dialect) -> bool:
    """Whether the last cell of a file ends in a line that looks like a row of its own."""
    lines = re.split(r"[\r\n]+", cell.strip())
    separators = len(dialect.header) - 1
    return len(lines) > 1 and 0 < separators == lines[-1].count(dialect.separator)
