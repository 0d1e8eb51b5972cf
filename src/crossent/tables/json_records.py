"""JSON Lines, a JSON array of objects, and the object of columns that pandas writes."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa

from crossent.tables import lines
from crossent.tables.database import connect, connect_shared
from crossent.tables.frames import read_arrow, read_frame
from crossent.tables.json_patterns import all_lines_fit
from crossent.tables.table import HEAD_ROWS, Table, batch_rows

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_ARRAY = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"')
_NUMBERED_COLUMNS = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"')
MAX_KEYS = 2048
"""An object with more keys than this, over all rows, stays as text and gives no columns."""
# DuckDB's memory, as measured: for each byte of the longest object, and for each column.
_MEMORY_PER_BYTE, _MEMORY_PER_COLUMN = 32, 1 << 18
_SMALL_BYTES = 1 << 20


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
    longest = min(longest, lines.MAX_LINE_BYTES)
    return _read_objects(_File(name, path, compression, limited.size, longest))


@dataclass(frozen=True)
class _File:
    """A file of `size` bytes, once decompressed, in which no object is longer than `longest`."""

    name: str
    path: Path
    compression: str | None
    size: int
    longest: int

    @property
    def is_small(self) -> bool:
        return self.size <= _SMALL_BYTES

    @contextmanager
    def reader(self, width: int = 0) -> Iterator[Callable[..., "DuckDBPyRelation"]]:
        """DuckDB's `read_json` for this file, with memory enough for `width` columns."""
        memory = _MEMORY_PER_BYTE * self.longest + _MEMORY_PER_COLUMN * width
        # DuckDB takes every path for a glob, so its special characters are bracketed.
        literal = re.sub(r"[*?[]", r"[\g<0>]", str(self.path.absolute()))
        with connect_shared(self.name) if self.is_small else connect(self.name, memory) as database:
            yield partial(
                database.read_json,
                literal,
                compression=cast(Any, self.compression or "uncompressed"),
                hive_partitioning=False,
                maximum_object_size=max(self.longest + lines.CHUNK_BYTES, 1 << 24),
            )


def _read_objects(file: _File) -> Table:
    types, is_regular = {}, False
    if not file.is_small:
        types = _find_types(file, HEAD_ROWS)
        with pa.input_stream(file.path, file.compression) as source:
            is_regular = all_lines_fit(source, types)
    if not is_regular:
        types = _find_types(file, -1)
    keys = {key: _count_keys(dtype) for key, dtype in types.items()}
    mixed = {key for key in types if keys[key] > MAX_KEYS or str(types[key]) == "JSON"}
    schema = pa.schema(
        (key, pa.string() if key in mixed else _read_as(types[key], is_regular)) for key in types
    )
    columns = {field.name: _in_sql(field.type) for field in schema}
    width = row_size = sum(1 if key in mixed else keys[key] for key in types)
    if not file.is_small:
        with file.reader(width) as read:
            row_size = read(columns=columns).limit(1).to_arrow_table().nbytes // 4

    def stream() -> Iterator[pa.RecordBatch]:
        with file.reader(width) as read:
            yield from read(columns=columns).to_arrow_reader(batch_rows(row_size))

    return replace(read_arrow(file.name, schema, stream), mixed=frozenset(mixed))


def _find_types(file: _File, objects: int) -> dict[str, Any]:
    """The DuckDB type of each key of the first `objects`, or of all for -1."""
    from duckdb import InvalidInputException, NotImplementedException

    with file.reader() as read:
        scan = partial(
            read, sample_size=objects, map_inference_threshold=-1, field_appearance_threshold=0.0
        )
        try:
            found = scan()
        except NotImplementedException:
            # A struct cannot hold both "Yes" and "yes", as top tokens do. Keep objects as text.
            found = scan(maximum_depth=1)
        except InvalidInputException as error:
            if "maximum_object_size" in str(error):
                raise lines.too_long("a JSON object") from error
            raise
        return dict(zip(found.columns, found.types, strict=True))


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


def _read_as(dtype: Any, is_regular: bool) -> pa.DataType:
    """A type with text for every single value, so that 0.5 is never read as an integer.

    In a regular file, fractions are known to lose nothing as doubles, which are quicker to read.
    """
    if dtype.id == "struct":
        return pa.struct((key, _read_as(child, is_regular)) for key, child in dtype.children)
    value = pa.float64() if is_regular and str(dtype) in ("DOUBLE", "DOUBLE[]") else pa.string()
    return pa.list_(value) if dtype.id == "list" else value


def _in_sql(dtype: pa.DataType) -> str:
    if pa.types.is_struct(dtype):
        fields = (
            f'"{each.name.replace(chr(34), 2 * chr(34))}" {_in_sql(each.type)}' for each in dtype
        )
        return f"STRUCT({', '.join(fields)})"
    if pa.types.is_list(dtype):
        return _in_sql(dtype.value_type) + "[]"
    return "DOUBLE" if dtype == pa.float64() else "VARCHAR"
