"""Time `score` and `text` on a Dask cluster on loopback, whose workers each have one core.

    python benchmarks/cluster.py FOLDER CASE ...

    peer      Parquet on two workers, beside a Dask expression for the log loss
    score2    a job of over a minute on one worker, and on two, with two classes
    score4    the same, with four
    text      the same, for GPT-2
    bytes     what each part sends back
    parts     the cost of 10,000 tiny parts to the caller

The files are generated in FOLDER once (0.9 GB). A long job lists the same file many times, so the
disk is not what is measured. Workers are pinned to their cores, which takes Linux.
"""

import json
import os
import pickle
import random
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from distributed import Client, LocalCluster
from timing import compare_times, duration, print_header, print_row, timed

import crossent
from crossent.cluster.tasks import Cluster

ROWS, ROW_GROUP = 20_000_000, 1_000_000
NAMES = ["ant", "bee", "cat", "dog"]


def predictions(folder, classes):
    path = folder / f"{classes}-classes.parquet"
    if path.exists():
        return str(path)
    rng, writer = np.random.default_rng(0), None
    for _ in range(ROWS // ROW_GROUP):
        p = np.exp(rng.normal(0, 1.5, (ROW_GROUP, classes)))
        p /= p.sum(axis=1, keepdims=True)
        label = (p.cumsum(axis=1)[:, :-1] < rng.random((ROW_GROUP, 1))).sum(axis=1)
        columns = {"label": label, "prob": p[:, 1]}
        if classes > 2:
            columns = {"label": np.array(NAMES)[label], **dict(zip(NAMES, p.T.copy(), strict=True))}
        table = pa.table(columns | {"site": rng.integers(0, 1000, ROW_GROUP) + 1000})
        writer = writer or pa.parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()
    return str(path)


def pin_to_core(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [core])


@contextmanager
def local_client():
    """A client of two pinned workers, with Dask's defaults and no dashboard."""
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs=no_dashboard,
            dashboard_address=None,
        ) as local,
        Client(local) as client,
    ):
        for worker, core in zip(client.nthreads(), sorted(os.sched_getaffinity(0)), strict=False):
            client.run(pin_to_core, core, workers=[worker])
        yield client


def dask_log_loss(files, classes):
    frame = dd.read_parquet(files)
    if classes == 2:
        p_true = frame.prob.where(frame.label == 1, 1 - frame.prob)
    else:
        p_true = frame[NAMES[0]]
        for name in NAMES[1:]:
            p_true = p_true.mask(frame.label == name, frame[name])
    return -np.log(p_true).mean().compute()


def peer(folder):
    print_header("200,000,000 rows", "crossent", "Dask expression", "ratio")
    with local_client() as client:
        for classes in (2, 4):
            files = [predictions(folder, classes)] * 10
            ours, peers = compare_times(
                lambda files=files: crossent.score(files, client=client).cross_entropy,
                {"Dask": lambda files=files, classes=classes: dask_log_loss(files, classes)},
                rtol=1e-9,
            )
            theirs = peers["Dask"]
            print_row(
                f"{classes} classes", duration(ours), duration(theirs), f"{theirs / ours:.2f}×"
            )


def scaling(name, warm_up, job):
    """Time `job` on two workers and on one, and check that its result is the same."""
    with local_client() as client:
        warm_up(client)
        two, fast = timed(lambda: job(client))
        client.retire_workers([max(client.nthreads())], close_workers=True)
        assert len(client.nthreads()) == 1
        one, slow = timed(lambda: job(client))
    np.testing.assert_allclose(one, two, rtol=1e-6)
    print_header("job", "one worker", "two workers", "ratio")
    print_row(name, duration(slow), duration(fast), f"{slow / fast:.2f}×")


def score(folder, classes, copies):
    path = predictions(folder, classes)
    scaling(
        f"{copies * ROWS:,} rows, {classes} classes",
        lambda client: crossent.score(path, client=client),
        lambda client: crossent.score([path] * copies, client=client).cross_entropy,
    )


def text(folder, documents=90):
    rng, path = random.Random(0), folder / "documents.jsonl"
    words = [
        word
        for word in Path(__file__).parents[1].joinpath("docs/text.md").read_text().split()
        if word.isalpha()
    ]
    texts = [" ".join(rng.choices(words, k=rng.randint(50, 500))) for _ in range(documents)]
    path.write_text("".join(json.dumps({"text": each}) + "\n" for each in texts))
    model = "openai-community/gpt2"
    scaling(
        f"GPT-2 on {path.stat().st_size:,} bytes of JSON Lines",
        lambda client: crossent.text.score(model, [each[:120] for each in texts], client=client),
        lambda client: crossent.text.score(model, path, field="text", client=client).total,
    )


@contextmanager
def recorded_sizes():
    """Collect the pickled size of each summary that a worker returns."""
    sizes, fetch = [], Cluster.fetch

    def recording_fetch(cluster, future):
        value = fetch(cluster, future)
        if future.key[0] == "crossent-apply":
            sizes.append(len(pickle.dumps(value)))
        return value

    with mock.patch.object(Cluster, "fetch", recording_fetch):
        yield sizes


def bytes_sent(folder):
    print_header("rows", "options", "parts", "largest", "median", "last", "in all")
    with local_client() as client:
        for copies in (1, 10):
            for classes, options in ((2, {}), (2, {"by": "site"}), (4, {})):
                with recorded_sizes() as sizes:
                    crossent.score(
                        [predictions(folder, classes)] * copies, client=client, **options
                    )
                figures = max(sizes), np.median(sizes), sizes[-1], sum(sizes)
                case = f"{classes} classes" + (", `--by` 1,000 groups" if options else "")
                print_row(
                    f"{copies * ROWS:,}", case, len(sizes), *(f"{n / 1e3:,.0f} kB" for n in figures)
                )


def parts(folder):
    path = folder / "tiny.parquet"
    pa.parquet.write_table(
        pa.parquet.ParquetFile(predictions(folder, 2)).read_row_group(0)[:1000], path
    )
    print_header("parts", "time", "caller's and scheduler's CPU for each", "their peak memory")
    with local_client() as client, mock.patch("crossent.tables.distributed.MAX_PARTITION_BYTES", 1):
        for count in (1000, 10_000):
            before = time.process_time()
            _, seconds = timed(lambda count=count: crossent.score([path] * count, client=client))
            each, peak = (time.process_time() - before) / count, resource.getrusage(0).ru_maxrss
            print_row(f"{count:,}", duration(seconds), duration(each), f"{peak / 1024:.0f} MB")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    cases = {"peer": peer, "text": text, "bytes": bytes_sent, "parts": parts}
    cases |= {"score2": lambda at: score(at, 2, 120), "score4": lambda at: score(at, 4, 90)}
    for case in sys.argv[2:]:
        cases[case](folder)
