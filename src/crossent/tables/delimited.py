"""CSV and its relatives. Every cell is read as text, so that no type is ever guessed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from operator import length_hint
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.tables.buffers import from_numpy, from_texts, text_bytes, to_numpy
from crossent.tables.header import (
    PADDING,
    bare_cells,
    can_repeat,
    check_no_totals,
    count_filled,
    find_header,
    repeats_header,
)
from crossent.tables.lines import text_lines
from crossent.tables.quotes import StrayQuoteError, holds_rows, split_rows, stray_quote
from crossent.tables.table import Table, batch_rows, fold, from_arrow
from crossent.units import counted

# The comma comes last: where it fits as well as another separator, it marks decimals.
SEPARATORS = "\t;|,"
# ASCII's unit separator, which no text holds, leaves each line of a lone column whole.
_NO_SEPARATOR = "\x1f"
# Spaces separate only numbers and quoted texts, as NumPy's savetxt and R's write.table write them.
_SPACE_SEPARATED = re.compile(r'(("[^"]*"|NA|[-+.e\d]+)( |$)){2,}')
_BATCH_CHARACTERS = 1 << 23
_DECIMAL_COMMA = re.compile(r"0,\d+|[01]")

Parsed: TypeAlias = pa.RecordBatch | list[str]
"""Some rows that fit the header, or the fields of one that does not."""


@dataclass(frozen=True)
class Dialect:
    """How a file's rows are laid out. `start` is the byte at which its data begins.

    `head` is the first rows of data.
    """

    separator: str
    header: list[str]
    start: int
    block_size: int
    head: list[list[str]]


def read_delimited(
    name: str, open_stream: Callable[[], pa.NativeFile], known_column: str | None
) -> Table:
    """The table in a stream of UTF-8 text, which `open_stream` opens afresh for each pass."""
    dialect = _sniff_dialect(name, _first_lines(open_stream()), known_column)

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        for records in _records(name, open_stream, dialect):
            yield [records.column(position) for position in positions]

    def blank_rows() -> int:
        return _count_blank_rows(open_stream(), dialect) if len(dialect.header) == 1 else 0

    table = from_arrow(name, dialect.header, read)
    return replace(table, separator=dialect.separator, blank_rows=blank_rows)


def _count_blank_rows(stream: pa.NativeFile, dialect: Dialect) -> int:
    """Two blank lines at the end of a file, or one after a doubled CR, are not taken for rows."""
    lines = pairwise(chain([stream.read(dialect.start).decode()], text_lines(stream)))
    single = (line for last, line in lines if line != "\r\n" or not last.endswith("\r"))
    blank = trailing = 0
    for row in split_rows(single, dialect.separator):
        blank += not row or not row[0].strip()
        trailing = 0 if row else trailing + 1
    return 0 if blank == trailing <= 2 else blank


def _first_lines(stream: pa.NativeFile) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in text_lines(stream):
        lines.append(line)
        size += len(line)
        if len(lines) == 200 or (len(lines) >= 30 and size > 1 << 16):
            break
    return lines


def _sniff_dialect(name: str, lines: list[str], known_column: str | None) -> Dialect:
    without_bom = [line.removeprefix("\ufeff") for line in lines]
    separator = _sniff_separator(without_bom)
    if known_column and _is_lone_column(known_column, without_bom, separator):
        first = next(index for index, line in enumerate(without_bom, 1) if line.strip())
        head = [*split_rows(lines[first:], _NO_SEPARATOR)]
        return _dialect(
            _NO_SEPARATOR, bare_cells([without_bom[first - 1].strip()]), lines, first, head
        )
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
    try:
        [*split_rows(without_bom[: ends[first]], separator, strict=True)]
    except StrayQuoteError as error:
        raise stray_quote(f"the header of {name}, or a title above it,", error) from None
    return _dialect(separator, header, lines, ends[first], data)


def _dialect(
    separator: str, header: list[str], lines: list[str], skipped: int, head: list[list[str]]
) -> Dialect:
    start = len("".join(lines[:skipped]).encode())
    block_size = max(1 << 21, min(len(header) << 13, 1 << 23), 8 * max(map(len, lines)))
    return Dialect(separator, header, start, block_size, head)


def _is_lone_column(column: str, lines: list[str], separator: str) -> bool:
    """Whether the first line is a column's name, and not a title above a header that has it."""
    rows = (
        [*map(fold, bare_cells(row))] for row in split_rows(lines, separator) if count_filled(row)
    )
    first, second = next(rows, []), next(rows, [])
    is_header = len(second) > 1 and fold(column) in second
    return (
        first == [fold(column)]
        and separator not in next(filter(str.strip, lines))
        and not is_header
    )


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
    """Batches of the data rows, without blank ones and repeats of the header.

    Two stray quotes can pair up as if they were meant. They are told from real quoting by the whole
    file: every cell that spans lines then holds what look like rows.
    """
    count, first_cells = 0, list[str]()
    folded_row, has_real_line_ends = 0, False
    # The last batch waits for the checks at the end, whose errors name the cause of any in it.
    held: list[pa.RecordBatch] = []
    try:
        for records in _parse(open_stream, dialect):
            if isinstance(records, list):
                where = f"row {count + 1} of {name}"
                if repeats_header(where, dialect.header, records, dialect.head):
                    continue
                raise _wrong_width(where, records, dialect)
            records = _without_headers(_without_blank_rows(records), name, count, dialect)
            for index in () if has_real_line_ends else _rows_with_line_ends(records):
                if has_real_line_ends := not holds_rows(_row(records, index), dialect.separator):
                    break
                folded_row = folded_row or count + index + 1
            if len(records):
                count += len(records)
                above = records.column(0)[: min(len(records) - 1, 200)]
                first_cells = first_cells or above.to_pylist()
                yield from held
                held = [records]
    except (StrayQuoteError, TableError) as error:
        yield from held
        if isinstance(error, TableError):
            raise
        raise stray_quote(f"row {count + 1} of {name}", error) from None
    if folded_row and not has_real_line_ends:
        raise stray_quote(f"row {folded_row} of {name}", "takes in lines that look like rows")
    for last in held:
        check_no_totals(f"row {count} of {name}", dialect.header, _row(last, -1), first_cells)
        yield last


def _wrong_width(where: str, row: list[str], dialect: Dialect) -> TableError:
    text = dialect.separator.join(row)
    return TableError(
        f"{where} has {counted(len(row), 'field')}, but the header has {len(dialect.header)}: "
        f"{text[:80]!r}" + (". A quote in it runs on to a later line" if "\n" in text else "")
    )


def _row(records: pa.RecordBatch, index: int) -> list[str]:
    return [column[index].as_py() for column in records.columns]


def _parse(open_stream: Callable[[], pa.NativeFile], dialect: Dialect) -> Iterator[Parsed]:
    """Arrow reads as far as the rows are regular and it can be trusted, and Python reads the rest.

    Arrow must be handed no Python object, such as an `invalid_row_handler`. One of its own threads
    may drop the last reference to it, which aborts the process if Python is exiting just then.
    """
    names = [str(position) for position in range(len(dialect.header))]
    done = 0
    with suppress(pa.ArrowInvalid):
        for records in pa.csv.open_csv(
            _skip_header(open_stream(), dialect),
            pa.csv.ReadOptions(
                column_names=names, block_size=dialect.block_size, use_threads=False
            ),
            pa.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            if _needs_strict_parser(records, dialect.separator):
                break
            done += len(records)
            yield records
        else:
            return
    lines = text_lines(_skip_header(open_stream(), dialect))
    rows = filter(None, split_rows(lines, dialect.separator, strict=True))
    yield from _batch_irregular_rows(islice(rows, done, None), names)


def _needs_strict_parser(records: pa.RecordBatch, separator: str) -> bool:
    """Whether a cell that spans lines may be misread.

    Arrow drops the LF of a quoted CRLF at the end of a block, and lets a quote close anywhere. A
    stray quote that leaves the row its width has closed in its own column, so a line of the cell
    has a separator for each column before that.
    """
    mark = rf"\x{ord(separator):02x}"
    for position, cells in _columns_with_line_ends(records):
        pattern = rf"\r($|[^\n])|\n([^\n{mark}]*{mark}){{{min(position, 8)}}}"
        if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
            return True
    return False


def _columns_with_line_ends(records: pa.RecordBatch) -> Iterator[tuple[int, pa.Array]]:
    """The columns, by position, that hold a control character such as a line end."""
    for position, cells in enumerate(records.columns):
        if _bytes(cells).min(initial=255) <= ord("\r"):
            yield position, cells


def _bytes(cells: pa.Array) -> NDArray[np.uint8]:
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _rows_with_line_ends(records: pa.RecordBatch) -> list[int]:
    found = [
        to_numpy(pc.match_substring_regex(cells, r"[\r\n]"), bool)
        for _, cells in _columns_with_line_ends(records)
    ]
    return np.flatnonzero(np.any(found, axis=0)).tolist()


def _skip_header(stream: pa.NativeFile, dialect: Dialect) -> pa.NativeFile:
    stream.read(dialect.start)
    return stream


def _batch_irregular_rows(rows: Iterator[list[str]], names: list[str]) -> Iterator[Parsed]:
    """Batches of the rows that fit the header. A row that does not, unless blank, comes alone."""
    chunk: list[list[str]] = []
    size = batch_rows(4 * len(names))

    def flush() -> Iterator[pa.RecordBatch]:
        if chunk:
            yield pa.record_batch([*map(from_texts, zip(*chunk, strict=True))], names)
            chunk.clear()

    characters = 0
    try:
        for row in rows:
            if len(row) == len(names):
                chunk.append(row)
                characters += sum(map(len, row))
                if len(chunk) == size or characters > _BATCH_CHARACTERS:
                    characters = 0
                    yield from flush()
            elif "".join(row).strip(' \t"`\x1a'):
                yield from flush()
                yield row
    except StrayQuoteError:
        yield from flush()  # The rows before it are counted, so that the error names the right one.
        raise
    yield from flush()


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


def _without_headers(
    records: pa.RecordBatch, name: str, before: int, dialect: Dialect
) -> pa.RecordBatch:
    """The rows that do not repeat the header. `before` counts the rows of earlier batches."""
    names = bare_cells(dialect.header)
    named = [
        cells for cells, key in zip(records.columns, dialect.header, strict=True) if key.strip()
    ]
    # A column of numbers has no byte as high as a letter, which is far quicker to see than a name.
    lowest = min((max(key.encode()) for key in names), default=256)
    if any(_bytes(cells).max(initial=0) < lowest for cells in named):
        return records
    if not can_repeat(dialect.header, dialect.head):
        return records
    found = np.ones(len(records), bool)
    for cells in sorted(named, key=lambda cells: len(_bytes(cells))):
        found &= to_numpy(pc.is_in(pc.utf8_trim(cells, PADDING), from_texts(names)), bool)
        if not found.any():
            return records
    repeats: list[int] = []
    for index in np.flatnonzero(found).tolist():
        where = f"row {before + index + 1 - len(repeats)} of {name}"
        if repeats_header(where, dialect.header, _row(records, index), dialect.head):
            repeats.append(index)
    return (
        records.take(from_numpy(np.delete(np.arange(len(records)), repeats)))
        if repeats
        else records
    )
