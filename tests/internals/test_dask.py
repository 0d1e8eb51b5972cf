"""Each test fails if Dask changes a private part that `internals/dask.py` relies on."""

import asyncio
import time

import pytest
from clusters import cluster, dead_address, eventually

from crossent.internals import dask as internals

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers"), threads=2) as client:
        yield client


def frame(rows):
    """Dask caches its plans by the data, so each test takes another length."""
    return dd.from_dict({"key": [row % 3 for row in range(rows)]}, npartitions=2)


def test_the_default_client_is_the_one_that_compute_would_use(client):
    assert internals.default_client() is None
    with distributed.Client(client.scheduler.address) as default:
        assert internals.default_client() is default
        with dask.config.set(scheduler="threads"):
            assert internals.default_client() is None


def test_a_graph_can_be_walked_and_computed_in_part():
    optimized = (frame(6) + 1).optimize(fuse=False)
    graph, last = dict(optimized.__dask_graph__()), optimized.__dask_keys__()[-1]
    (source,) = internals.dependencies(graph, last)
    assert internals.dependencies(graph, source) == set()
    tasks = {key: graph[key] for key in (source, last)}
    (partition,) = internals.local_scheduler(optimized)(tasks, [last])
    assert partition["key"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_a_shuffle_on_disk_is_recognised(method):
    optimized = frame(7).shuffle("key", shuffle_method=method).optimize()
    assert internals.shuffles_on_disk(optimized) == (method == "disk")


def test_a_frame_optimized_for_a_client_shuffles_peer_to_peer(client):
    assert internals.shuffles_on_disk(frame(8).shuffle("key").optimize())
    optimized = internals.optimize_for(client, frame(9).shuffle("key"))
    assert any("P2P" in type(step).__name__ for step in optimized.expr.walk())
    assert internals.default_client() is None


def test_optimizing_for_a_client_leaves_the_configuration_alone(client):
    class Frame:
        def optimize(self):
            return repr(dask.config.config)

    assert internals.optimize_for(client, Frame()) == repr(dask.config.config)


def test_a_running_task_sees_that_it_was_released(client, tmp_path):
    def wait_for_release():
        worker, deadline = distributed.get_worker(), time.monotonic() + 60
        while not internals.is_task_cancelled(worker) and time.monotonic() < deadline:
            (tmp_path / "running").touch()
            time.sleep(0.01)
        if internals.is_task_cancelled(worker):
            (tmp_path / "cancelled").touch()

    future = client.submit(wait_for_release)
    eventually((tmp_path / "running").exists)
    assert not (tmp_path / "cancelled").exists()
    future.release()
    eventually((tmp_path / "cancelled").exists)


def test_a_worker_knows_its_threads(client):
    assert client.submit(lambda: internals.thread_count(distributed.get_worker())).result() == 2


def test_the_handshake_succeeds_only_with_dask(client):
    asyncio.run(internals.handshake(client.scheduler.address, 5))
    with dead_address() as address, pytest.raises(OSError, match="Timed out"):
        asyncio.run(internals.handshake(address, 0.2))


def test_a_killed_worker_error_has_the_fields_that_its_message_quotes():
    error = distributed.KilledWorker("task", "worker", 3)
    assert (error.last_worker, error.allowed_failures) == ("worker", 3)
