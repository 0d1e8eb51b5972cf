"""DuckDB, for the work that needs a database: JSON, and grouping more rows than fit in memory."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from crossent.errors import TableError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_LIMIT = 400_000_000
# Each thread needs buffers of its own, within the same limit.
_THREADS = ContextVar("database_threads", default=2)


@contextmanager
def one_thread() -> Iterator[None]:
    """Within the block, a database uses no thread but the caller's."""
    token = _THREADS.set(1)
    try:
        yield
    finally:
        _THREADS.reset(token)


def thread_count() -> int:
    """How many threads may work for the caller."""
    return _THREADS.get()


@contextmanager
def connect(name: str, extra_memory: int = 0) -> Iterator["DuckDBPyConnection"]:
    """An in-memory database that spills to a temporary folder and never fetches an extension.

    DuckDB's errors are raised as a `TableError` about the table called `name`.
    `extra_memory` is in bytes.
    """
    with (
        tempfile.TemporaryDirectory(prefix="crossent-") as folder,
        _open(thread_count(), f"{MEMORY_LIMIT + extra_memory}B", folder) as database,
        _session(name, database) as session,
    ):
        yield session


def connect_shared(name: str) -> AbstractContextManager["DuckDBPyConnection"]:
    """As `connect`, for a small file, which takes less time to read than a database to start."""
    return _session(name, _shared(os.getpid()))


@cache
def _shared(process: int) -> "DuckDBPyConnection":
    """A database with no threads or files of its own. A forked `process` starts another."""
    return _open(1, "1TB", "")


def _open(threads: int, memory: str, folder: str) -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "memory_limit": memory,
            "temp_directory": folder,
            "threads": threads,
        }
    )


@contextmanager
def _session(name: str, database: "DuckDBPyConnection") -> Iterator["DuckDBPyConnection"]:
    import duckdb

    with database.cursor() as session:
        session.execute("SET enable_progress_bar = false")
        try:
            yield session
        except (duckdb.Error, OSError) as error:
            # An error that DuckDB meets while it streams comes as an OSError without a number.
            if getattr(error, "errno", None):
                raise
            reason = re.sub(r'^[\w ]+ Error: | in file ".*?"', "", str(error).splitlines()[0])
            raise TableError(f"cannot read {name}: {reason.strip()}") from error
