"""Parquet, JSON Lines and spreadsheets."""

import io
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from crossent.errors import TableError, import_extra
from crossent.tables.buffers import from_texts
from crossent.tables.database import connect
from crossent.tables.frames import flatten, read_arrow, read_frame
from crossent.tables.header import filled, find_header, refuse_totals
from crossent.tables.table import Table, batch_rows, from_arrow, listing

PARQUET = b"PAR1"


def row_groups(path: str) -> list[int] | None:
    """The length of each row group, if the file is Parquet."""
    import pyarrow.parquet

    with open(path, "rb") as file:
        is_parquet = file.read(len(PARQUET)) == PARQUET
    return _lengths(pyarrow.parquet.read_metadata(path)) if is_parquet else None


def _lengths(metadata: Any) -> list[int]:
    return [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]


def read_parquet(name: str, path: Path, wanted: range | None = None) -> Table:
    """A Parquet file. Only the columns asked for are decoded, in the groups with `wanted` rows."""
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    leaves = [(field.name, leaf) for field in schema for leaf in flatten(pa.schema([field])).names]
    texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
    long = _long_texts(metadata, texts)
    # A dictionary of whole documents would grow to the size of their row group.
    texts = [name for name in texts if name not in long]
    groups, skipped = None, 0
    if wanted is not None:
        starts = [*accumulate(_lengths(metadata), initial=0)]
        groups = range(bisect_right(starts, wanted.start) - 1, bisect_left(starts, wanted.stop))
        skipped = starts[groups.start]

    def read(positions: list[int]) -> Iterator[list[pa.Array]]:
        roots = list(dict.fromkeys(leaves[position][0] for position in positions))
        with pyarrow.parquet.ParquetFile(
            path, metadata=metadata, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 16
        ) as file:
            rows = batch_rows(_values_per_row(metadata, roots) + sum(long.get(r, 0) for r in roots))
            for records in file.iter_batches(rows, groups, columns=roots, use_threads=False):
                flat = flatten(records)
                yield [flat.column(leaves[position][1]) for position in positions]

    return from_arrow(name, [leaf for _, leaf in leaves], read, skipped)


def _long_texts(metadata: Any, texts: list[str]) -> dict[str, int]:
    """The columns of long texts, each with how many numbers would take the room of one cell."""
    if not metadata.num_rows:
        return {}
    group = metadata.row_group(0)
    widths = {
        column.path_in_schema: column.total_uncompressed_size // max(group.num_rows, 1) // 8
        for column in map(group.column, range(group.num_columns))
    }
    return {name: widths[name] for name in texts if widths.get(name, 0) > 8}


def _values_per_row(metadata: Any, columns: list[str]) -> int:
    """The width of a row, counting each item of a list."""
    if not metadata.num_rows:
        return len(columns)
    group = metadata.row_group(0)
    longest = max(group.column(index).num_values for index in range(group.num_columns))
    return len(columns) + int(longest) // max(int(group.num_rows), 1) - 1


def read_json(name: str, path: Path, compression: str | None) -> Table:
    """JSON Lines, or a JSON array of objects. A first pass finds every key, however late."""
    if frame := _by_column(path, compression):
        return read_frame(name, frame)
    from duckdb import NotImplementedException

    # DuckDB takes every path for a glob, so its special characters are bracketed.
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.absolute()))
    common: dict[str, Any] = {
        "compression": compression or "uncompressed",
        "hive_partitioning": False,
    }
    whole: dict[str, Any] = {
        "sample_size": -1,
        "map_inference_threshold": -1,
        "field_appearance_threshold": 0.0,
    }
    with connect(name) as database:
        try:
            found = database.read_json(literal, **whole, **common)
        except NotImplementedException:
            # A struct cannot hold both "Yes" and "yes", as top tokens do. Keep objects as text.
            found = database.read_json(literal, maximum_depth=1, **whole, **common)
        columns = dict(zip(found.columns, map(_as_text, found.types), strict=True))
        mixed = {key for key, kind in zip(columns, found.types, strict=True) if str(kind) == "JSON"}
        first = database.read_json(literal, columns=columns, **common).limit(1).to_arrow_table()

    def stream() -> Iterator[pa.RecordBatch]:
        with connect(name) as database:
            lines = database.read_json(literal, columns=columns, **common)
            yield from lines.to_arrow_reader(batch_rows(first.nbytes // 4))

    return replace(read_arrow(name, first.schema, stream), mixed=frozenset(mixed))


def _by_column(path: Path, compression: str | None) -> dict[str, list[Any]] | None:
    """The index and columns of {"label": {"0": …}, "p": {"0": …}}, as pandas writes by default."""
    with io.TextIOWrapper(pa.input_stream(path, compression), "utf-8") as text:
        start = text.read(1000)
        if not re.match(r'\s*\{\s*"[^"]*"\s*:\s*\{', start):
            return None
        start += text.readline()
        if re.search(r"\}\s*\n\s*\{", start + (more := text.read(1000))):  # JSON Lines
            return None
        try:
            columns = json.loads(start + more + text.read())
        except (json.JSONDecodeError, RecursionError):
            return None
    index = next(iter(columns.values()))
    alike = all(isinstance(c, dict) and c.keys() == index.keys() for c in columns.values())
    if not (alike and (len(columns) > 1 or all(map(str.isdigit, index)))):
        return None
    return {"": [*index]} | {key: [*map(cells.get, index)] for key, cells in columns.items()}


def _as_text(kind: Any) -> str:
    """A DuckDB type with text for every single value, so that 0.5 is never read as an integer."""
    if kind.id == "struct":
        fields = (
            f'"{key.replace(chr(34), 2 * chr(34))}" {_as_text(v)}' for key, v in kind.children
        )
        return f"STRUCT({', '.join(fields)})"
    return "VARCHAR[]" if kind.id == "list" else "VARCHAR"


def read_workbook(name: str, path: Path) -> Table:
    """The one sheet of a workbook that holds a table."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            sheet: workbook.get_sheet_by_name(sheet).to_python() for sheet in workbook.sheet_names
        }
    except calamine.CalamineError as error:
        raise TableError(f"cannot read {name} as a spreadsheet: {error}") from error
    rows = [[str(cell) for cell in row] for row in _only_table(name, sheets)]
    header, first = find_header(rows[:200])
    data = [row for row in rows[first:] if filled(row)]
    if data:
        refuse_totals(f"row {len(data)} of {name}", header, data[-1], (row[0] for row in data[:-1]))
    columns = [from_texts([row[position] for row in data]) for position in range(len(header))]
    header = [cell.removesuffix(".0") if cell[:-2].isdigit() else cell for cell in header]
    return from_arrow(name, header, lambda positions: [[columns[p] for p in positions]])


def _only_table(name: str, sheets: dict[str, list[list[Any]]]) -> list[list[Any]]:
    """The sheet with data. Beside one with numbers in it, sheets of notes do not count."""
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
    return next(iter(tables.values()))
