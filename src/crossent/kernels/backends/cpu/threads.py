"""A thread pool that survives `fork`.

Numba's own `parallel=True` does not, and its OpenMP clashes with PyTorch's.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numba


def thread_count() -> int:
    """One thread for each core that the process may use, unless the environment asks for fewer."""
    cores: int = numba.config.NUMBA_NUM_THREADS
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(asked))) if asked.isdigit() else cores


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="crossent")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_out(work: Callable[[int], None], tasks: int, threads: int) -> None:
    """Call `work` for each task number. The calling thread works too, so it never just waits."""

    def drain(queue: Iterator[int]) -> None:
        for task in queue:
            work(task)

    queue = iter(range(tasks))
    helpers = [_pool().submit(drain, queue) for _ in range(min(threads, tasks) - 1)]
    try:
        drain(queue)
    finally:
        # The tasks hold bare addresses: even after Ctrl-C, none may outlive the caller's arrays.
        for _ in queue:
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()
