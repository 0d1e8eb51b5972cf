"""DuckDB, for the work that needs a database: JSON, and sorting more rows than fit in memory."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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


@contextmanager
def connect(name: str, extra_memory: int = 0) -> Iterator["DuckDBPyConnection"]:
    """An in-memory database that spills to a temporary folder and never fetches an extension.

    DuckDB's errors are raised as a `TableError` about the table called `name`.
    `extra_memory` is in bytes.
    """
    import duckdb

    with tempfile.TemporaryDirectory(prefix="crossent-") as folder:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{MEMORY_LIMIT + extra_memory}B",
            "temp_directory": folder,
            "threads": _THREADS.get(),
        }
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            try:
                yield database
            except duckdb.Error as error:
                reason = re.sub(r'^[\w ]+ Error: | in file ".*?"', "", str(error).splitlines()[0])
                raise TableError(f"cannot read {name}: {reason.strip()}") from error
