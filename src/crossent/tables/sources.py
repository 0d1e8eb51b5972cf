"""Open a file or a data frame as a table. A file's format is detected from its magic bytes."""

import codecs
import glob
import lzma
import os
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa

from crossent.errors import CrossentError, TableError, parameter
from crossent.files import input_name, scratch_copy, scratch_file
from crossent.tables.delimited import read_delimited
from crossent.tables.formats import PARQUET_MAGIC, read_json, read_parquet, read_workbook
from crossent.tables.frames import is_dask_frame, read_dask_frame, read_frame, read_npy, read_npz
from crossent.tables.table import Batch, Table, concatenate

Source: TypeAlias = Any
"""A path, a glob, `-` for standard input, a list of those, a data frame, a dict or an array."""

# Arrow and DuckDB decompress these as they read. Any other is decompressed to a file first.
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def open_table(source: Source, *, encoding: str | None = None, name: str = "the data") -> Table:
    """Open the table in a file, in several files with the same columns, or in a data frame.

    Args:
        source: A path, a glob, `-` for standard input, or a list of those; or a pandas, Polars,
            Arrow or Dask frame, a dict of columns, a list of records or an array. Files may be CSV,
            TSV or JSON Lines (all three also compressed), Parquet, spreadsheets, `.npy` or `.npz`.
        encoding: The encoding of text files. The default is UTF-8.
        name: What errors call a source that is not a file.

    Returns:
        A table, whose rows are read each time that they are asked for.

    Raises:
        TableError: If a file is missing or unreadable, or the files' columns differ.

    Examples:
        >>> open_table({"rain": [1, 0], "prob": [0.8, 0.3]}).columns
        ('rain', 'prob')
    """
    paths = find_files(source)
    if paths is None:
        return read_dask_frame(name, source) if is_dask_frame(source) else read_frame(name, source)
    tables = [open_file(path, encoding) for path in paths]
    return tables[0] if len(tables) == 1 else concatenate(table_name(paths), tables)


def find_files(source: Source) -> list[str] | None:
    """The files that a source names, in order, or None if it is data."""
    patterns = [source] if isinstance(source, str | os.PathLike) else source
    if not _are_paths(patterns):
        return None
    paths = [path for pattern in patterns for path in _expand(os.fspath(pattern))]
    # Spark leaves empty parts and markers among its files.
    return [p for p in paths if not os.path.isfile(p) or os.path.getsize(p)] or paths


def table_name(paths: Sequence[str]) -> str:
    """What errors call the table in some files."""
    return paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"


def _are_paths(items: Any) -> bool:
    return (
        isinstance(items, list | tuple)
        and len(items) > 0
        and all(isinstance(item, str | os.PathLike) for item in items)
    )


def _expand(pattern: str) -> list[str]:
    """The files that a pattern names, with part-2 before part-10."""
    pattern = os.path.expanduser(pattern)
    if glob.glob(parts := os.path.join(glob.escape(pattern), "part[-.]*")):
        return _expand(parts)  # A table as Spark or Dask saves it.
    if os.path.isdir(pattern):
        raise TableError(f"{pattern} is a folder. Name its files, as in {Path(pattern, '*.csv')}")
    if pattern == "-" or os.path.exists(pattern):
        return [pattern]
    names = [name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]
    if not names:
        raise TableError(f"there is no file {pattern}")
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def open_file(
    name: str, encoding: str | None, location: str | None = None, rows: range | None = None
) -> Table:
    """Open one file, which errors call `name`, at `location` if that differs.

    `rows` selects some rows, by position from 0. In Parquet, the other row groups are not decoded.
    """
    shown, location = input_name(name), location or name

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        with table_errors(shown):
            batches = table.read(columns)
            yield from batches if rows is None else _select_rows(batches, rows)

    def copy(stream: IO[bytes]) -> Path:
        """Copy a decompressed or transcoded stream to a file, which Arrow and DuckDB can read."""
        path = scratch_file(owner=read)
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        return path

    with table_errors(shown):
        if name != "-" and os.path.isfile(location):
            path = Path(location)
        else:
            path = scratch_copy("-" if name == "-" else location, owner=read)
        table = _read_file(shown, path, encoding, copy, rows)
    return replace(table, read=read, files=() if name == "-" else (Path(name),))


def _select_rows(batches: Iterator[Batch], rows: range) -> Iterator[Batch]:
    for batch in filter(len, batches):
        offset = int(batch.rows[0]) - 1
        if offset + len(batch) > rows.start:
            yield batch.slice(max(rows.start - offset, 0), rows.stop - offset)
        if offset + len(batch) >= rows.stop:
            return


def _read_file(
    name: str,
    path: Path,
    encoding: str | None,
    copy: Callable[[IO[bytes]], Path],
    rows: range | None = None,
) -> Table:
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(PARQUET_MAGIC):
        return read_parquet(name, path, rows)
    if magic.startswith(b"\x93NUMPY"):
        return read_npy(name, path)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):  # The OLE container of .xls.
        return read_workbook(name, path)
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.namelist() if not m.startswith("__MACOSX")]
            if all(member.endswith(".npy") for member in members):
                return read_npz(name, path)
            if len(members) > 1:
                return read_workbook(name, path)
            return _read_file(name, copy(archive.open(members[0])), encoding, copy)
    if magic.startswith(b"\xfd7zXZ"):
        with lzma.open(path) as stream:
            return _read_file(name, copy(stream), encoding, copy)
    if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
        with pa.input_stream(path, "bz2") as stream:
            return _read_file(name, copy(stream), encoding, copy)
    compression = next((c for prefix, c in _CODECS.items() if magic.startswith(prefix)), None)
    if encoding and codecs.lookup(encoding).name != "utf-8":
        with pa.input_stream(path, compression) as stream:
            path, compression = copy(pa.transcoding_input_stream(stream, encoding, "utf-8")), None
    with pa.input_stream(path, compression) as stream:
        json = _JSON.match(stream.read(200))
    if not json:
        return read_delimited(name, lambda: pa.input_stream(path, compression))
    if json[1]:  # DuckDB cannot read past a byte order mark.
        return _read_file(name, path, "utf-8-sig", copy)
    return read_json(name, path, compression)


@contextmanager
def table_errors(name: str) -> Iterator[None]:
    """Turn the exceptions of the libraries that read a file into a `TableError` that names it."""
    try:
        yield
    except CrossentError:
        raise
    except UnicodeError as error:
        raise TableError(
            f"{name} is not UTF-8 text, or not in the encoding given. "
            "Name its encoding, as in "
            + parameter("encoding", "cp1252")
            + " or "
            + parameter("encoding", "utf-16")
        ) from error
    except (
        OSError,
        EOFError,
        LookupError,
        ValueError,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        reason = getattr(error, "strerror", None) or error
        raise TableError(f"cannot read {name}: {reason}") from error
