"""The worker's side of a task: running it, stopping it early, and memory for its arrays."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from crossent.errors import CrossentError, import_extra
from crossent.internals.dask import is_task_cancelled, thread_count

# Below glibc's mmap threshold of 128 KiB, so that each block comes from the heap.
_BLOCK_BYTES = 120 << 10


def run_task(call: bytes, persist: bool, *dependencies: Any) -> Any:
    """Run a pickled `(function, args)`, and return the worker's address and the pickled value.

    A `CrossentError` is returned as the value, since Dask would log a raised one with a traceback.
    With `persist`, the value is for other tasks, and is returned as it is.
    """
    function, args = pickle.loads(call)
    if persist:
        return function(*args, *dependencies)
    try:
        value = function(*args, *dependencies)
    except CrossentError as error:
        value = error
    worker = this_worker()
    return worker and worker.address, pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def this_worker() -> Any:
    """The worker whose task is running, or None outside a task."""
    try:
        return import_extra("distributed", "dask").get_worker()
    except ValueError:
        return None


def worker_threads() -> int:
    """How many threads the running task's worker has."""
    return thread_count(this_worker())


def stop_if_cancelled() -> None:
    """End the running task if it was cancelled. Dask itself cannot interrupt a thread."""
    if is_task_cancelled(this_worker()):
        raise import_extra("distributed", "dask").Reschedule


@contextmanager
def gap_in_heap(size: int) -> Iterator[None]:
    """Within the block, short-lived arrays of up to `size` bytes in all reuse the same pages.

    Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. glibc then maps and unmaps every array
    over 128 KiB, and page faults can take most of a task's time. But it first looks for free space
    in its heap, and cannot trim free space that lies below a live allocation. Leaving such a gap,
    unlike calling mallopt, changes no setting of the process.
    """
    # The blocks lie end to end, untouched. All but the last are freed at once.
    last = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(size // _BLOCK_BYTES)][-1]
    yield
    del last
