"""Running tasks on a real cluster. tests/scoring and tests/text cover whole runs."""

import logging
import subprocess
import sys

import pytest
from clusters import cluster

from crossent.cli.options import as_option
from crossent.cluster.tasks import connected, prefetch
from crossent.cluster.worker import worker_threads
from crossent.errors import CrossentError, check_count


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers")) as client:
        yield client


def test_prefetch_draws_only_a_few_items_ahead():
    source = iter(range(10))
    items = prefetch(source, lambda: 3)
    assert (next(items), next(items), next(source)) == (0, 1, 4)


def test_results_come_in_order(client):
    with connected(client) as workers:
        futures = (workers.submit(abs, -number) for number in range(20))
        assert list(workers.results(futures)) == list(range(20))
        assert workers.result(workers.submit(worker_threads)) == 1


def test_an_error_from_a_worker_keeps_both_spellings_of_a_parameter(client):
    with connected(client) as workers, pytest.raises(CrossentError) as caught:
        workers.result(workers.submit(check_count, "batch_size", 0))
    assert str(caught.value).startswith("batch_size= must")
    assert caught.value.message.spelled(as_option).startswith("--batch-size must")


def test_a_scheduler_can_unpickle_a_task_without_crossent(client):
    import cloudpickle

    with connected(client) as workers:
        functions = cloudpickle.dumps((workers._installation, workers._run_task))
    program = """if True:
        import pickle, sys
        sys.modules["crossent"] = None
        print(pickle.load(sys.stdin.buffer)[0]())
    """
    done = subprocess.run([sys.executable, "-c", program], input=functions, capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"no crossent", b"")


def test_connecting_leaves_the_logging_of_dask_alone(client):
    log = logging.getLogger("distributed.client")
    before = log.level
    with connected(client.scheduler.address):
        assert log.level == before
