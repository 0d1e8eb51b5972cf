"""Tasks on a Dask cluster that somebody else runs. Nothing here starts one, or listens on a port.

A task travels as bytes, inside a function that needs only Python and Dask. So the scheduler can do
without crossent, and a worker that lacks it can say so.
"""

import logging
import pickle
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from crossent.errors import CrossentError, first_line, import_extra

Future: TypeAlias = Any
Item = TypeVar("Item")

# In seconds. A cluster that loses all its workers in a run is given time to start others.
CONNECT_WITHIN, FIRST_WORKER_WITHIN, NEXT_WORKER_WITHIN = 5.0, 5.0, 60.0
_ADDRESS = re.compile(r"(\w+://)?([\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})/?")


class Cluster:
    """One run's use of a client. `workers` has the threads of each, by its address."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._futures: WeakValueDictionary[int, Future] = WeakValueDictionary()
        self._installation, self._attempt = _portable()
        self.workers = self._wait_for_workers(FIRST_WORKER_WITHIN)
        self._check_installations()

    @property
    def threads(self) -> int:
        return sum(self.workers.values())

    def submit(self, function: Callable[..., Any], *args: Any, held: Future = None) -> Future:
        """Start a task for `result` to fetch. The value of `held` becomes its last argument."""
        return self._submit(function, args, [] if held is None else [held], kept=False)

    def keep(self, function: Callable[..., Any], *args: Any) -> Future:
        """Start a task whose value stays on the cluster, to be `held` for others."""
        return self._submit(function, args, [], kept=True)

    def _submit(self, function: Any, args: Any, held: list[Future], kept: bool) -> Future:
        key = (f"crossent-{function.__name__.strip('_')}", uuid4().hex)
        call = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        # What is held takes up memory until it has been used, so its users go first.
        future = self.client.submit(self._attempt, call, kept, *held, key=key, priority=len(held))
        return self.adopt(future)

    def adopt(self, future: Future) -> Future:
        """Let go of a future when the run ends, however it ends."""
        self._futures[id(future)] = future
        return future

    def release(self) -> None:
        """Dask drops the tasks that nobody wants. Cancelling could hit those of the caller too."""
        for future in list(self._futures.values()):
            future.release()

    def result(self, future: Future) -> Any:
        """A task's value. Bad input raises the same error here as it did there."""
        try:
            worker, answer = self.fetch(future)
        except ImportError:
            self._check_installations()
            raise
        if worker not in self.workers:
            self._check_installations()
        value = pickle.loads(answer)
        if isinstance(value, CrossentError):
            raise value
        return value

    def fetch(self, future: Future) -> Any:
        """The value of any future, for as long as there are workers to compute it."""
        while True:
            try:
                fault = future.exception(timeout=1)
            except TimeoutError:
                self._wait_for_workers(NEXT_WORKER_WITHIN)
                continue
            if isinstance(fault, FileNotFoundError):  # As from a Dask frame's own reader.
                raise CrossentError(
                    f"a worker cannot see a file that the caller can: {fault}. Put the files "
                    "where every worker finds them at the same path"
                ) from fault
            return future.result()

    def results(self, futures: Iterable[Future], per_worker: bool = False) -> Iterator[Any]:
        """The values of a generator of futures, in order. A task takes a thread, or a worker."""

        def ahead() -> int:
            return 3 * (len(self.workers) if per_worker else self.threads)

        return map(self.result, self.started(futures, ahead))

    def started(self, items: Iterable[Item], ahead: Callable[[], int]) -> Iterator[Item]:
        """The items of a generator that starts tasks, of which a few are taken `ahead` of need."""
        items, pending = iter(items), deque[Item]()
        while True:
            pending += islice(items, max(ahead() - len(pending), 0))
            if not pending:
                return
            yield pending.popleft()

    def on_each_worker(self, function: Callable[..., None], *args: Any) -> None:
        """Run a quick check everywhere, without waiting for a free thread."""
        call = pickle.dumps((function, args))
        for _, answer in self._run(self._attempt, call, False).values():
            if isinstance(fault := pickle.loads(answer), CrossentError):
                raise fault

    def _run(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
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
        for worker, theirs in self._run(self._installation).items():
            if theirs != ours:
                raise CrossentError(
                    f"the worker at {worker} has {theirs}, but this is {ours}. "
                    "Install the same one on every worker, and restart them"
                )


def _portable() -> tuple[Callable[[], str], Callable[..., Any]]:
    """Two functions that Dask sends as code, and not by name, because they are nested."""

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

    def attempt(call: bytes, kept: bool, *held: Any) -> Any:
        from importlib import import_module

        # Imported when it runs: a reference to the global would need crossent on the scheduler.
        return import_module("crossent.cluster.tasks").perform(call, kept, *held)

    return installation, attempt


def perform(call: bytes, kept: bool, *held: Any) -> Any:
    """Run a task. Bad input is given back as a value, or Dask would log it with a traceback."""
    function, args = pickle.loads(call)
    if kept:
        return function(*args, *held)
    try:
        value = function(*args, *held)
    except CrossentError as fault:
        value = fault
    worker = this_worker()
    return worker and worker.address, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def this_worker() -> Any:
    """The worker whose task is running, or None outside a task."""
    try:
        return import_extra("distributed", "dask").get_worker()
    except ValueError:
        return None


def stop_if_unwanted() -> None:
    """End the running task if its run has ended. Dask itself cannot interrupt a thread."""
    worker = this_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise import_extra("distributed", "dask").Reschedule


@contextmanager
def connected(client: Any) -> Iterator[Cluster]:
    """The cluster behind a scheduler's address, or behind a client, which is left as it was."""
    distributed = import_extra("distributed", "dask")
    with ExitStack() as undo:
        if isinstance(client, str):
            client = undo.enter_context(_own_client(distributed, client))
        elif not isinstance(client, distributed.Client):
            raise CrossentError(
                f"client must be a Dask Client or its address, not {type(client).__name__}"
            )
        if client.asynchronous or client.status != "running":
            state = "asynchronous" if client.asynchronous else client.status
            raise CrossentError(f"the Dask client is {state}. Pass a running, blocking one")
        address = client.scheduler.address
        try:
            cluster = Cluster(client)
            undo.callback(cluster.release)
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


@contextmanager
def _own_client(distributed: Any, address: str) -> Iterator[Any]:
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts["port"]) < 2**16:
        raise CrossentError(f"{address!r} is not a scheduler's address, such as tcp://host:8786")
    # The error that we raise says what went wrong, and Dask's log would add tracebacks to it.
    log = logging.getLogger("distributed.client")
    level = log.level
    with ExitStack() as undo:
        log.setLevel(logging.CRITICAL)
        undo.callback(log.setLevel, level)
        try:
            _shake_hands(distributed, address)
            client = distributed.Client(address, timeout=CONNECT_WITHIN, set_as_default=False)
        except Exception as error:  # Whatever is there instead of a scheduler fails in its own way.
            raise CrossentError(
                f"cannot reach a Dask scheduler at {address}: {_reason(error)}"
            ) from None
        undo.callback(client.close)
        yield client


def _shake_hands(distributed: Any, address: str) -> None:
    """A client would wait for ever at a port that takes its call and then says nothing."""
    import asyncio

    async def call() -> None:
        security = distributed.Security().get_connection_args("client")
        connecting = distributed.comm.connect(address, CONNECT_WITHIN, **security)
        await (await asyncio.wait_for(connecting, CONNECT_WITHIN + 0.5)).close()

    # In a notebook, this thread already has an event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, call()).result()


def _reason(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | RuntimeError):  # Such as an unknown protocol.
        return first_line(error)
    return "none answers there. Check the host and the port, which is not the dashboard's"
