"""Open a file or a data frame as a table. A file's format is detected from its magic bytes."""

import codecs
import errno
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias

import pyarrow as pa

from crossent.errors import CrossentError, TableError, parameter
from crossent.files import input_name, open_input, scratch_file
from crossent.tables.delimited import read_delimited
from crossent.tables.formats import ARROW_STREAM_MAGIC, PARQUET_MAGIC, read_feather, read_parquet
from crossent.tables.frames import is_dask_frame, read_dask_frame, read_frame, read_npy, read_npz
from crossent.tables.json_records import JSON_START, line_ends, read_json
from crossent.tables.lines import CHUNK_BYTES, LimitedLines
from crossent.tables.paths import find_files, table_name
from crossent.tables.sheets import read_workbook
from crossent.tables.table import Batch, Table, concatenate, with_constants

Source: TypeAlias = Any
"""A path, a glob, `-` for standard input, a list of those, a data frame, a dict or an array."""

# Arrow and DuckDB decompress these as they read. Any other is decompressed to a file first.
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_READERS = {
    b"\x93NUMPY": read_npy,
    b"ARROW1\0\0": read_feather,
    ARROW_STREAM_MAGIC: read_feather,
    b"\xd0\xcf\x11\xe0": read_workbook,  # The OLE container of .xls.
}
_ZIP_MAGIC = b"PK\x03\x04"
_UNSUPPORTED = {
    b"FEA1": "Feather version 1",
    b"Obj\x01": "Avro",
    b"SQLite format": "a SQLite database",
    b"\x89HDF": "HDF5",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"7z\xbc\xaf": "a 7-Zip archive",
}


def open_table(
    source: Source,
    *,
    encoding: str | None = None,
    name: str = "the data",
    known_column: str | None = None,
) -> Table:
    """Open the table in a file, in several files with the same columns, or in a data frame.

    Args:
        source: A path, a glob, `-` for standard input, or a list of those; or a pandas, Polars,
            Arrow or Dask frame, a dict of columns, a list of records or an array. Files may be CSV,
            TSV or JSON Lines (all three also compressed), Parquet, Feather, spreadsheets, `.npy` or
            `.npz`. A folder is its `part-*` files, and those in folders such as `day=…`, which
            give a column.
        encoding: The encoding of text files. The default is UTF-8.
        name: What errors call a source that is not a file.
        known_column: A column that the table must have. If the first line of a text file is this
            name alone, each further line is one cell, whatever punctuation it holds.

    Returns:
        A table, whose rows are read each time that they are asked for.

    Raises:
        TableError: If a file is missing or unreadable, or the files' columns differ.

    Examples:
        >>> open_table({"rain": [1, 0], "prob": [0.8, 0.3]}).columns
        ('rain', 'prob')
    """
    files = find_files(source)
    if files is None:
        return read_dask_frame(name, source) if is_dask_frame(source) else read_frame(name, source)
    tables = [
        with_constants(open_file(file.name, encoding, known_column=known_column), file.partition)
        for file in files
    ]
    return tables[0] if len(tables) == 1 else concatenate(table_name(files), tables)


def open_file(
    name: str,
    encoding: str | None,
    location: str | None = None,
    rows: range | None = None,
    known_column: str | None = None,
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
        """Copy a piped, unpacked or transcoded stream to a file, for Arrow and DuckDB to read."""
        path = scratch_file(owner=read)
        with path.open("wb") as file:
            file.write(start := stream.read(200))
            is_binary = start.startswith((PARQUET_MAGIC, _ZIP_MAGIC, *_READERS))
            rest = stream if is_binary else LimitedLines(stream, line_ends(start))
            while chunk := rest.read(CHUNK_BYTES):
                file.write(chunk)
        return path

    with table_errors(shown):
        if name != "-" and os.path.isfile(location):
            path = Path(location)
        else:
            with open_input("-" if name == "-" else location) as stream:
                path = copy(stream)
        table = _read_file(shown, path, encoding, copy, known_column, rows)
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
    known_column: str | None,
    rows: range | None = None,
) -> Table:
    def unpacked(stream: IO[bytes]) -> Table:
        with stream:
            return _read_file(name, copy(stream), encoding, copy, known_column)

    with path.open("rb") as file:
        magic = file.read(16)
    if magic.startswith(PARQUET_MAGIC):
        return read_parquet(name, path, rows)
    for prefix, reader in _READERS.items():
        if magic.startswith(prefix):
            return reader(name, path)
    for prefix, kind in _UNSUPPORTED.items():
        if magic.startswith(prefix):
            raise ValueError(f"it is {kind}. Save the table as Parquet or CSV")
    if magic.startswith(_ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.namelist() if not m.startswith("__MACOSX")]
            if all(member.endswith(".npy") for member in members):
                return read_npz(name, path)
            if len(members) > 1:
                return read_workbook(name, path)
            try:
                member = archive.open(members[0])
            except RuntimeError as error:  # It has a password, or a rare kind of compression.
                raise ValueError(f"{error}. Unpack it first") from error
            return unpacked(member)
    if magic.startswith(b"\xfd7zXZ"):
        return unpacked(lzma.open(path))
    if magic.startswith(b"BZh") and magic[4:10] == b"1AY&SY":
        return unpacked(pa.input_stream(path, "bz2"))
    compression = next((c for prefix, c in _CODECS.items() if magic.startswith(prefix)), None)
    if encoding and codecs.lookup(encoding).name != "utf-8":
        with pa.input_stream(path, compression) as stream:
            path, compression = copy(pa.transcoding_input_stream(stream, encoding, "utf-8")), None
    with pa.input_stream(path, compression) as stream:
        json = JSON_START.match(stream.read(200))
    if not json:
        return read_delimited(name, lambda: pa.input_stream(path, compression), known_column)
    if json[1]:  # DuckDB cannot read past a byte order mark.
        return _read_file(name, path, "utf-8-sig", copy, known_column)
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
        pa.ArrowException,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        reason = getattr(error, "strerror", None) or error
        if getattr(error, "errno", None) == errno.ENOSPC:
            reason = "the temporary folder, where it is copied, is full"
        raise TableError(f"cannot read {name}: {reason}") from error
