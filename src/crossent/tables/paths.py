"""The files that a path, a glob or a folder names, and the columns that their folders stand for."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from crossent.errors import TableError
from crossent.files import check_not_url

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep deleted and replaced rows on disk, and a log of which files are live.
_LOGS = {
    "_delta_log": "a Delta Lake",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
}


class File(NamedTuple):
    """A file of a table. `partition` has a column and its value for each `day=…` folder above."""

    name: str
    partition: tuple[tuple[str, str], ...] = ()


def find_files(source: Any) -> list[File] | None:
    """The files that a source names, in order, or None if it is data.

    Only the folders that tell the files apart, or lie within a folder named, give columns.
    """
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not _are_paths(given):
        return None
    patterns = [os.path.expanduser(os.fsdecode(pattern)) for pattern in given]
    names = [name for pattern in patterns for name in _expand(pattern)]
    names = [name for name in names if not _is_empty_part(name)] or names
    paths = [Path(os.path.abspath(name)) for name in names]
    for folder in {p.parent for p in paths if p.suffix == ".parquet" or p.parent.name in _LOGS}:
        _check_no_log(folder)
    folders = [os.path.abspath(pattern) for pattern in patterns if os.path.isdir(pattern)]
    root = os.path.commonpath([*folders, *(path.parent for path in paths)])
    partitions = (_partition(path.parent.relative_to(root)) for path in paths)
    return [*map(File, names, partitions)]


def table_name(files: Sequence[File]) -> str:
    """What errors call the table in some files."""
    return files[0].name + (f" and {len(files) - 1} more" if len(files) > 1 else "")


def _are_paths(items: Any) -> bool:
    return (
        isinstance(items, list | tuple)
        and len(items) > 0
        and all(isinstance(item, str | os.PathLike) for item in items)
    )


def _expand(pattern: str) -> list[str]:
    """The files that a pattern names, with part-2 before part-10."""
    if os.path.isdir(pattern):
        _check_no_log(Path(pattern))
        names = [*_parts(pattern, "part[-.]*")]
        problem = f"{pattern} is a folder. Name its files, as in {Path(pattern, '*.csv')}"
    elif pattern == "-" or os.path.exists(pattern):
        return [pattern]
    else:
        check_not_url(pattern)
        names = [name for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]
        problem = f"there is no file {pattern}"
    if not names:
        raise TableError(problem)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))


def _is_empty_part(name: str) -> bool:
    """Spark leaves empty parts and markers. A compressed file with no bytes was cut short."""
    is_empty = os.path.isfile(name) and not os.path.getsize(name)
    return is_empty and not name.endswith((".gz", ".zst", ".bz2", ".xz", ".zip"))


def _parts(folder: str, pattern: str) -> Iterator[str]:
    """The files of a table as Spark, Dask or Arrow saves it. Markers start with _ or a dot."""
    escaped = glob.escape(folder)
    yield from filter(os.path.isfile, glob.glob(os.path.join(escaped, pattern)))
    for partition in filter(os.path.isdir, glob.glob(os.path.join(escaped, "?*=*"))):
        yield from _parts(partition, "[!_]*")


def _partition(folder: Path) -> tuple[tuple[str, str], ...]:
    pairs = (match.groups() for match in map(_PARTITION.fullmatch, folder.parts) if match)
    return tuple(
        (unquote(key), "" if value == _NULL_PARTITION else unquote(value)) for key, value in pairs
    )


def _check_no_log(folder: Path) -> None:
    """Refuse a folder of a table whose files hold old rows as well as live ones."""
    for log, kind in _LOGS.items():
        if any(folder.glob(log)):
            raise TableError(
                f"{folder} is {kind} table (it has {log}), whose files also hold rows that were "
                "deleted or overwritten. Load it with a library that reads its log, and pass the "
                "data frame or save that as Parquet"
            )
    if _PARTITION.fullmatch(folder.name) or folder.name in ("data", *_LOGS):
        _check_no_log(folder.parent)
