"""The caller's side of a run: connect, check the workers, submit tasks and gather results in order.

A task is sent as pickled bytes, inside a function that needs only Python and Dask. So the scheduler
does not need crossent, and a worker that lacks it can report that.
"""

import pickle
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from crossent.errors import CrossentError, first_line, import_extra, parameter
from crossent.internals.dask import handshake, optimize_for

Future: TypeAlias = Any
Item = TypeVar("Item")

# Timeouts in seconds. A cluster that loses all its workers in a run gets time to start others.
CONNECT_TIMEOUT, FIRST_WORKER_TIMEOUT, NEXT_WORKER_TIMEOUT = 5.0, 5.0, 60.0
_ADDRESS = re.compile(r"(\w+://)?([\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})/?")


class Cluster:
    """A Dask client, and the futures that one run has started on it.

    Attributes:
        client: The `distributed.Client`.
        workers: Each worker's number of threads, by its address.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self._futures: WeakValueDictionary[int, Future] = WeakValueDictionary()
        self._installation, self._run_task = _pickled_by_value()
        self.workers = self._wait_for_workers(FIRST_WORKER_TIMEOUT)
        self._check_installations()

    @property
    def threads(self) -> int:
        """The number of threads in all the workers."""
        return sum(self.workers.values())

    def submit(self, function: Callable[..., Any], *args: Any, dependency: Future = None) -> Future:
        """Start a task for `result` to fetch. The value of `dependency` is its last argument."""
        dependencies = [] if dependency is None else [dependency]
        return self._submit(function, args, dependencies, persist=False)

    def persist(self, function: Callable[..., Any], *args: Any) -> Future:
        """Start a task whose value stays on the cluster, as a `dependency` of other tasks."""
        return self._submit(function, args, [], persist=True)

    def _submit(
        self, function: Any, args: Any, dependencies: list[Future], persist: bool
    ) -> Future:
        key = (f"crossent-{function.__name__.strip('_')}", uuid4().hex)
        call = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        # A dependency takes up memory until it has been used, so its consumers go first.
        future = self.client.submit(
            self._run_task, call, persist, *dependencies, key=key, priority=len(dependencies)
        )
        return self.track(future)

    def track(self, future: Future) -> Future:
        """Register a future, so that it is released however the run ends."""
        self._futures[id(future)] = future
        return future

    def release(self) -> None:
        """Release the run's futures. Cancelling them could hit tasks that the caller shares."""
        for future in list(self._futures.values()):
            future.release()

    def result(self, future: Future) -> Any:
        """The value of a submitted task. A `CrossentError` of the worker is raised again here."""
        try:
            worker, pickled = self.fetch(future)
        except ImportError:
            self._check_installations()
            raise
        if worker not in self.workers:
            self._check_installations()
        value = pickle.loads(pickled)
        if isinstance(value, CrossentError):
            raise value
        return value

    def fetch(self, future: Future) -> Any:
        """Wait for the value of any future, for as long as there are workers to compute it."""
        while True:
            try:
                error = future.exception(timeout=1)
            except TimeoutError:
                self._wait_for_workers(NEXT_WORKER_TIMEOUT)
                continue
            if isinstance(error, FileNotFoundError):  # As from a Dask frame's own reader.
                raise _missing_on_worker(error) from error
            return future.result()

    def optimize(self, frame: Any) -> Any:
        """Optimize a Dask frame for this cluster. To plan a sort, Dask computes quantiles there."""
        try:
            return optimize_for(self.client, frame)
        except FileNotFoundError as error:
            raise _missing_on_worker(error) from error

    def results(self, futures: Iterable[Future], per_worker: bool = False) -> Iterator[Any]:
        """The values of lazily submitted futures, in order.

        Three tasks are kept in flight for each thread or, with `per_worker`, for each worker.
        """

        def depth() -> int:
            return 3 * (len(self.workers) if per_worker else self.threads)

        return map(self.result, prefetch(futures, depth))

    def on_each_worker(self, function: Callable[..., None], *args: Any) -> None:
        """Run a quick check on every worker, without waiting for a free thread."""
        call = pickle.dumps((function, args))
        for _, pickled in self._broadcast(self._run_task, call, False).values():
            if isinstance(error := pickle.loads(pickled), CrossentError):
                raise error

    def _broadcast(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        # A worker that has just died gives no answer, and gets no task either.
        answers: dict[str, Any] = self.client.run(function, *args, on_error="ignore")
        return answers

    def _wait_for_workers(self, seconds: float) -> dict[str, int]:
        deadline = time.monotonic() + seconds
        while not (workers := self.client.nthreads()):
            if time.monotonic() > deadline:
                address = self.client.scheduler.address
                raise CrossentError(
                    f"the scheduler at {address} has no workers. Start some: dask worker {address}"
                )
            time.sleep(0.1)
        return dict(workers)

    def _check_installations(self) -> None:
        self.workers = self.client.nthreads() or self.workers
        ours = self._installation()
        for worker, theirs in self._broadcast(self._installation).items():
            if theirs != ours:
                raise CrossentError(
                    f"the worker at {worker} has {theirs}, but this is {ours}. "
                    "Install the same one on every worker, and restart them"
                )


def _missing_on_worker(error: FileNotFoundError) -> CrossentError:
    return CrossentError(
        f"a worker cannot see a file that the caller can: {error}. Put the files "
        "where every worker finds them at the same path"
    )


def prefetch(items: Iterable[Item], depth: Callable[[], int]) -> Iterator[Item]:
    """Yield the items in order, keeping `depth()` of them drawn, and so their tasks started."""
    items, pending = iter(items), deque[Item]()
    while True:
        pending += islice(items, max(depth() - len(pending), 0))
        if not pending:
            return
        yield pending.popleft()


def _pickled_by_value() -> tuple[Callable[[], str], Callable[..., Any]]:
    """The two functions that a process must be able to unpickle without crossent.

    Cloudpickle sends them as code because they are nested. They must use no global of this module.
    """

    def installation() -> str:
        import zlib
        from importlib import metadata, resources

        def digest(entry: Any) -> int:
            if entry.is_dir():
                return sum(map(digest, entry.iterdir())) % 2**32
            return zlib.crc32(entry.read_text("utf-8").encode()) if entry.name[-3:] == ".py" else 0

        try:
            source = digest(resources.files("crossent"))
        except ImportError:
            return "no crossent"
        versions = [each.version for each in metadata.distributions(name="crossent")]
        return " ".join(["crossent", *versions[:1], f"(source {source:08x})"])

    def import_and_run(call: bytes, persist: bool, *dependencies: Any) -> Any:
        from crossent.cluster.worker import run_task

        return run_task(call, persist, *dependencies)

    return installation, import_and_run


@contextmanager
def connected(client: Any) -> Iterator[Cluster]:
    """The cluster behind a scheduler's address, or behind a client, which is left as it was."""
    distributed = import_extra("distributed", "dask")
    with ExitStack() as cleanup:
        if isinstance(client, str):
            client = cleanup.enter_context(closing(_new_client(distributed, client)))
        elif not isinstance(client, distributed.Client):
            raise CrossentError(
                parameter("client")
                + f" must be a Dask Client or its address, not {type(client).__name__}"
            )
        if client.asynchronous or client.status != "running":
            state = "asynchronous" if client.asynchronous else client.status
            raise CrossentError(f"the Dask client is {state}. Pass a running, blocking one")
        address = client.scheduler.address
        try:
            cluster = Cluster(client)
            cleanup.callback(cluster.release)
            yield cluster
        except distributed.KilledWorker as error:
            raise CrossentError(
                f"{error.allowed_failures + 1} workers died on one task, the last at "
                f"{error.last_worker.address}. Their logs say why; often it is too little memory"
            ) from None
        except (CancelledError, OSError, RuntimeError) as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise CrossentError(
                f"the scheduler at {address} went away, or cancelled the run"
            ) from None


def _new_client(distributed: Any, address: str) -> Any:
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts["port"]) < 2**16:
        raise CrossentError(f"{address!r} is not a scheduler's address, such as tcp://host:8786")
    try:
        _check_answers(address)
        return distributed.Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except Exception as error:  # Each service that is not a scheduler fails in its own way.
        raise CrossentError(
            f"cannot reach a Dask scheduler at {address}: {_reason(error)}"
        ) from None


def _check_answers(address: str) -> None:
    """A client would wait for ever at a port that accepts the connection and never replies."""
    import asyncio

    attempt = asyncio.wait_for(handshake(address, CONNECT_TIMEOUT), CONNECT_TIMEOUT + 0.5)
    # In a notebook, this thread already has an event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, attempt).result()


def _reason(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | RuntimeError):  # Such as an unknown protocol.
        return first_line(error)
    return "none answers there. Check the host and the port, which is not the dashboard's"
