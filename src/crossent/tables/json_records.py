"""JSON Lines, a JSON array of objects, and the object of columns that pandas writes."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from crossent.tables import lines
from crossent.tables.database import connect
from crossent.tables.frames import read_arrow, read_frame
from crossent.tables.table import Table, batch_rows

JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_ARRAY = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"')
_NUMBERED_COLUMNS = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"')
MAX_KEYS = 2048
"""An object with more keys than this, over all rows, stays as text and gives no columns."""
# DuckDB's memory, as measured: for each byte of the longest object, and for each column.
_MEMORY_PER_BYTE, _MEMORY_PER_COLUMN = 32, 1 << 18


def line_ends(start: bytes) -> bytes:
    """The bytes that end a line of a file. A whole JSON table may be one line, so commas count."""
    is_table = _ARRAY.match(start) or _NUMBERED_COLUMNS.match(start)
    return lines.LINE_ENDS + (b"," if is_table else b"")


def read_json(name: str, path: Path, compression: str | None) -> Table:
    """JSON Lines, or a JSON array of objects. A first pass finds every key, however late.

    DuckDB takes an array or a compressed stream that is cut short for a whole one, so Arrow reads
    the file too.
    """
    with pa.input_stream(path, compression) as file:
        start = file.read(200)
    with pa.input_stream(path, compression) as file:
        last = lines.read_to_end(limited := lines.LimitedLines(file, line_ends(start)))
    if _ARRAY.match(start) and last != b"]":
        raise EOFError("the JSON array is cut short")
    if frame := _read_column_oriented(path, compression):
        return read_frame(name, frame)
    # Where the objects of an array end is not known, so any may be as long as the file.
    longest = limited.longest if line_ends(start) == lines.LINE_ENDS else limited.size
    return _read_objects(name, path, compression, min(longest, lines.MAX_LINE_BYTES))


def _read_objects(name: str, path: Path, compression: str | None, longest: int) -> Table:
    from duckdb import InvalidInputException, NotImplementedException

    # DuckDB takes every path for a glob, so its special characters are bracketed.
    literal = "".join(f"[{char}]" if char in "*?[" else char for char in str(path.absolute()))
    common: dict[str, Any] = {
        "compression": compression or "uncompressed",
        "hive_partitioning": False,
        "maximum_object_size": max(longest + lines.CHUNK_BYTES, 1 << 24),
    }
    full_scan: dict[str, Any] = {
        "sample_size": -1,
        "map_inference_threshold": -1,
        "field_appearance_threshold": 0.0,
    }
    with connect(name, _MEMORY_PER_BYTE * longest) as database:
        try:
            found = database.read_json(literal, **full_scan, **common)
        except NotImplementedException:
            # A struct cannot hold both "Yes" and "yes", as top tokens do. Keep objects as text.
            found = database.read_json(literal, maximum_depth=1, **full_scan, **common)
        except InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise lines.too_long("a JSON object") from error
            raise
        types = dict(zip(found.columns, found.types, strict=True))
    keys = {key: _count_keys(dtype) for key, dtype in types.items()}
    mixed = {key for key in types if keys[key] > MAX_KEYS or str(types[key]) == "JSON"}
    columns = {key: "VARCHAR" if key in mixed else _as_text(types[key]) for key in types}
    width = sum(1 if key in mixed else keys[key] for key in types)
    memory = _MEMORY_PER_BYTE * longest + _MEMORY_PER_COLUMN * width
    with connect(name, memory) as database:
        first = database.read_json(literal, columns=columns, **common).limit(1).to_arrow_table()

    def stream() -> Iterator[pa.RecordBatch]:
        with connect(name, memory) as database:
            objects = database.read_json(literal, columns=columns, **common)
            yield from objects.to_arrow_reader(batch_rows(first.nbytes // 4))

    return replace(read_arrow(name, first.schema, stream), mixed=frozenset(mixed))


def _count_keys(dtype: Any) -> int:
    return sum(_count_keys(child) for _, child in dtype.children) if dtype.id == "struct" else 1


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
