"""Turn the arguments that `score` and `compare` share into options, tables and a finished run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from glob import glob
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError
from crossent.internals.dask import default_client
from crossent.scoring.indexes import check_same_order
from crossent.tables import Source, Table, open_table
from crossent.tables.distributed import open_distributed
from crossent.tables.frames import is_dask_frame

Names = str | int | Iterable[Any] | None
Progress = Callable[[int], None] | None


def is_several(names: object) -> bool:
    """Whether an argument holds many values, and not one name."""
    return isinstance(names, Iterable) and not isinstance(names, str)


def as_name(name: object) -> str | None:
    """One name, as text."""
    if is_several(name):
        raise CrossentError(f"expected one name, not {type(name).__name__}. Put values in a column")
    return None if name is None else str(name).strip()


def as_names(names: Names) -> tuple[str, ...]:
    """None, one or several names, as texts."""
    if names is None:
        return ()
    return tuple(str(name).strip() for name in (names if is_several(names) else [names]))  # type: ignore[union-attr]


def as_classes(classes: Names) -> tuple[str, ...]:
    """The names of classes, which one text may list with commas."""
    return as_names(classes.split(",") if isinstance(classes, str) else classes)


def client_for(data: Source, client: Any) -> Any:
    """The client that was given or, for a Dask frame, any default one."""
    return default_client() if client is None and is_dask_frame(data) else client


@contextmanager
def opened(
    data: Source, encoding: str | None, client: Any, name: str = "the data"
) -> Iterator[Table]:
    """The table, which the workers of any `client` read."""
    if client is None:
        yield open_table(data, encoding=encoding, name=name)
        return
    with connected(client) as workers:
        yield open_distributed(data, workers, encoding)


def open_beside(
    data: Source, table: Table, source: Source, name: str, encoding: str | None, by_id: bool
) -> Table:
    """A further table, whose rows go with those of `table` by an id or else by position."""
    other = open_table(source, encoding=encoding, name=name)
    if not by_id:
        check_same_order(data, table, source, other)
    return other


def open_truth(
    data: Source, table: Table, truth: Source, encoding: str | None, by_id: bool
) -> Table | None:
    """The outcomes, if they are given apart. Strings are labels, unless the first names a file."""
    if truth is None:
        return None
    is_texts = isinstance(truth, list | tuple) and truth and isinstance(truth[0], str)
    source = {"label": truth} if is_texts and not glob(truth[0]) else truth
    return open_beside(data, table, source, "the truth", encoding, by_id)
