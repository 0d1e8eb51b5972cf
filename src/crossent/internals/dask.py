"""The parts of Dask and distributed that have no public interface.

Each function imports Dask when it is called, since Dask is an optional dependency.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Graph: TypeAlias = dict[Any, Any]
"""A task graph: tasks by their keys."""


def default_client() -> Any:
    """The client on which a collection's own `compute` would run, or None if it runs locally."""
    from dask.base import get_scheduler

    # A client's scheduler function is its bound method `get`. The local ones are plain functions.
    return getattr(get_scheduler(), "__self__", None)


def local_scheduler(collection: Any) -> Callable[[Graph, list[Any]], Sequence[Any]]:
    """The function with which a collection's own `compute` would evaluate keys of a graph."""
    from dask.base import get_scheduler

    scheduler: Any = get_scheduler(collections=[collection])
    return scheduler  # type: ignore[no-any-return]


def dependencies(graph: Graph, key: Any) -> set[Any]:
    """The keys of the graph's tasks that one task takes as input."""
    from dask.core import get_dependencies

    return {each for each in get_dependencies(graph, key) if each in graph}


def optimize_for(client: Any, frame: Any) -> Any:
    """Optimize a data frame as if `client` were the default, so that it shuffles peer to peer.

    `Client.as_current` and `dask.config.set` would change the configuration of every thread.
    """
    from distributed.client import _current_client

    token = _current_client.set(client)
    try:
        return frame.optimize()
    finally:
        _current_client.reset(token)


def shuffles_on_disk(optimized: Any) -> bool:
    """Whether an optimized data frame shuffles through each worker's local disk."""
    from dask.dataframe.dask_expr._shuffle import DiskShuffle

    return any(isinstance(step, DiskShuffle) for step in optimized.expr.walk())


def is_task_cancelled(worker: Any) -> bool:
    """Whether every client has released the task that is running in this thread."""
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def thread_count(worker: Any) -> int:
    """The worker's `nthreads`."""
    return int(worker.state.nthreads)


async def handshake(address: str, timeout: float) -> None:
    """Open and close a connection in Dask's protocol, without starting a client."""
    from distributed import Security
    from distributed.comm.core import connect

    comm = await connect(address, timeout, **Security().get_connection_args("client"))
    await comm.close()
