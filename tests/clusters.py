"""Real Dask clusters on loopback, and a comparison of results that allows for rounding."""

import os
import socket
import sys
import time
from contextlib import contextmanager

import pytest

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

# Under this path the workers, whose working folder is another, see other files.
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/cwd")


@contextmanager
def cluster(folder, threads=1):
    """A client of two worker processes, which work in `folder` and are never the default."""
    with (
        dask.config.set({"distributed.scheduler.http.routes": [], "temporary-directory": folder}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        client.run(os.chdir, folder)
        yield client


@contextmanager
def dead_address(listening=False):
    """An address of our own that refuses connections, or takes them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        yield f"tcp://127.0.0.1:{port.getsockname()[1]}"


def tasks(client):
    """The state and the workers of each task that the scheduler knows."""

    def states(dask_scheduler):
        return {
            key: (task.state, [w.address for w in task.who_has or [task.processing_on] if w])
            for key, task in dask_scheduler.tasks.items()
        }

    return client.run_on_scheduler(states)


def eventually(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def to_rounding(value, rel):
    """A value that equals any other with the same structure, and floats as near as `rel`."""
    if isinstance(value, dict):
        return {key: to_rounding(each, rel) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(to_rounding(each, rel) for each in value)
    return pytest.approx(value, rel=rel, abs=rel) if isinstance(value, float) else value
