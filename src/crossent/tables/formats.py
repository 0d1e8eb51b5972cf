"""File formats: readers of Parquet, JSON and spreadsheets, and the writer of Parquet and CSV."""

import io
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crossent.errors import CrossentError, TableError, import_extra
from crossent.files import PathLike, atomic_write
from crossent.tables.buffers import from_texts
from crossent.tables.database import connect
from crossent.tables.frames import flatten, read_arrow, read_frame
from crossent.tables.header import check_no_totals, count_filled, find_header
from crossent.tables.table import Table, batch_rows, from_arrow, listing

PARQUET_MAGIC = b"PAR1"


def row_group_lengths(path: str) -> list[int] | None:
    """The length of each row group, if the file is Parquet."""
    import pyarrow.parquet

    with open(path, "rb") as file:
        is_parquet = file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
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
    long = _long_text_widths(metadata, texts)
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


def _long_text_widths(metadata: Any, texts: list[str]) -> dict[str, int]:
    """The columns of long texts, each with the mean size of a cell, counted in 8-byte numbers."""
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
    if frame := _read_column_oriented(path, compression):
        return read_frame(name, frame)
    from duckdb import NotImplementedException

    # DuckDB takes every path for a glob, so its special characters are bracketed.
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.absolute()))
    common: dict[str, Any] = {
        "compression": compression or "uncompressed",
        "hive_partitioning": False,
    }
    full_scan: dict[str, Any] = {
        "sample_size": -1,
        "map_inference_threshold": -1,
        "field_appearance_threshold": 0.0,
    }
    with connect(name) as database:
        try:
            found = database.read_json(literal, **full_scan, **common)
        except NotImplementedException:
            # A struct cannot hold both "Yes" and "yes", as top tokens do. Keep objects as text.
            found = database.read_json(literal, maximum_depth=1, **full_scan, **common)
        columns = dict(zip(found.columns, map(_as_text, found.types), strict=True))
        mixed = {
            key for key, dtype in zip(columns, found.types, strict=True) if str(dtype) == "JSON"
        }
        first = database.read_json(literal, columns=columns, **common).limit(1).to_arrow_table()

    def stream() -> Iterator[pa.RecordBatch]:
        with connect(name) as database:
            lines = database.read_json(literal, columns=columns, **common)
            yield from lines.to_arrow_reader(batch_rows(first.nbytes // 4))

    return replace(read_arrow(name, first.schema, stream), mixed=frozenset(mixed))


def _read_column_oriented(path: Path, compression: str | None) -> dict[str, list[Any]] | None:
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
    same_index = all(isinstance(c, dict) and c.keys() == index.keys() for c in columns.values())
    if not (same_index and (len(columns) > 1 or all(map(str.isdigit, index)))):
        return None
    return {"": [*index]} | {key: [*map(cells.get, index)] for key, cells in columns.items()}


def _as_text(dtype: Any) -> str:
    """A DuckDB type with text for every single value, so that 0.5 is never read as an integer."""
    if dtype.id == "struct":
        fields = (
            f'"{key.replace(chr(34), 2 * chr(34))}" {_as_text(v)}' for key, v in dtype.children
        )
        return f"STRUCT({', '.join(fields)})"
    return "VARCHAR[]" if dtype.id == "list" else "VARCHAR"


def read_workbook(name: str, path: Path) -> Table:
    """The one sheet of a workbook that holds a table."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            sheet: workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python()
            for sheet in workbook.sheet_names
        }
    except calamine.CalamineError as error:
        raise TableError(f"cannot read {name} as a spreadsheet: {error}") from error
    rows = [[str(cell) for cell in row] for row in _data_sheet(name, sheets)]
    header, first = find_header(rows[:200])
    data = [row for row in rows[first:] if count_filled(row)]
    if data:
        check_no_totals(
            f"row {len(data)} of {name}", header, data[-1], (row[0] for row in data[:-1])
        )
    columns = [from_texts([row[position] for row in data]) for position in range(len(header))]
    header = [cell.removesuffix(".0") if cell[:-2].isdigit() else cell for cell in header]
    return from_arrow(name, header, lambda positions: [[columns[p] for p in positions]])


def _data_sheet(name: str, sheets: dict[str, list[list[Any]]]) -> list[list[Any]]:
    """The one sheet with data. If some sheet holds numbers, those with only text are ignored."""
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


@contextmanager
def row_file(
    path: PathLike, inputs: Iterable[PathLike]
) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Give a function that appends rows to a file, which is written atomically.

    The format is Parquet or TSV if the name says so, and otherwise CSV. None of `inputs` is
    overwritten.
    """
    suffixes = [suffix.lower() for suffix in Path(path).suffixes]
    if str(path) == "-" or {".xlsx", ".json", ".jsonl", ".npy", ".npz"} & {*suffixes[-1:]}:
        raise CrossentError(f"cannot write rows to {path}. Name a .csv, .tsv or .parquet file")
    parquet = suffixes[-1:] == [".parquet"]
    with atomic_write(path, inputs) as temporary, ExitStack() as closing:
        writer = None

        def write(records: pa.RecordBatch) -> None:
            nonlocal writer
            if writer is None:
                writer = closing.enter_context(open_writer(records.schema))
            writer.write_batch(records if parquet else _escape_formulas(records))

        def open_writer(schema: pa.Schema) -> pa.csv.CSVWriter:
            if parquet:
                from pyarrow.parquet import ParquetWriter

                texts = [
                    each.name for each in schema if each.type == pa.string() and each.name != "id"
                ]
                return ParquetWriter(temporary, schema, use_dictionary=texts)
            options = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in suffixes else ",")
            stream = closing.enter_context(pa.output_stream(temporary))
            return pa.csv.CSVWriter(stream, schema, write_options=options)

        yield write


def _escape_formulas(records: pa.RecordBatch) -> pa.RecordBatch:
    """Prevent CSV injection: put an apostrophe before text that a spreadsheet would run."""
    arrays = []
    for cells in records.columns:
        if cells.type == pa.string():
            encoded = cells.dictionary_encode()
            texts = encoded.dictionary
            escaped = pc.replace_substring_regex(texts, r"^([=+@\t\r-])", r"'\1")
            numbers = pc.match_substring_regex(texts, r"^[-+]?\d+(\.\d+)?$")
            cells = pc.if_else(numbers, texts, escaped).take(encoded.indices)
        arrays.append(cells)
    return pa.RecordBatch.from_arrays(arrays, schema=records.schema)
