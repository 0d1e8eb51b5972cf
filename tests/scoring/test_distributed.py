"""On a real cluster, `score` gives what it gives on one machine, errors included."""

import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import cluster, dead_address, eventually, needs_proc, tasks, to_rounding
from command import as_json, refusal
from distributed import Client, LocalCluster, wait
from scoring.cases import simulate

import crossent.cluster.tasks
from crossent import CrossentError, compare, score
from crossent.tables import distributed

ROWS = 72_000  # More than the calibration's sample holds.
OPTIONS = {"prob": "p_*", "against_prob": "old_*", "by": "site", "cluster": "day", "weight": "w"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers")) as client:
        yield client


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def frame():
    rows = np.arange(ROWS)
    against = simulate(ROWS, seed=1).frame("old_{}").drop(columns="label") * 0.7 + 0.1
    frame = pd.concat([simulate(ROWS).frame("p_{}"), against.round(3)], axis=1)
    frame.loc[::97, "label"] = None
    return frame.assign(site=rows**2 // 10**8, day=rows // 7, w=rows % 5, id=rows + 500)


def write(frame, suffix, parts=3):
    """Files of uneven lengths, and the glob for them."""
    ends = (np.linspace(0, 1, parts + 1) ** 2 * len(frame)).astype(int)
    for index in range(parts):
        part, name = frame[ends[index] : ends[index + 1]], f"rows-{index}.{suffix}"
        if suffix == "parquet":
            part.to_parquet(name, index=False, row_group_size=len(frame) // 30)
        elif suffix == "jsonl":
            part.to_json(name, orient="records", lines=True)
        else:
            part.to_csv(name, index=False)
    return f"rows-*.{suffix}"


def fault(data, **options):
    with pytest.raises(CrossentError) as caught:
        score(data, **options)
    return type(caught.value), str(caught.value)


def same(result):
    return to_rounding(result.to_dict(), 1e-8)


def is_left_clean(client):
    return eventually(lambda: not tasks(client)) and client.status == "running"


@pytest.mark.parametrize(("suffix", "parts"), [("parquet", 1), ("parquet", 4), ("csv", 4)])
def test_every_figure_equals_that_of_one_machine(client, frame, suffix, parts):
    files, steps = write(frame, suffix, parts), []
    alone = score(files, id="id", **OPTIONS)
    assert alone.calibration.sampled_rows < alone.rows
    assert score(files, id="id", client=client, progress=steps.append, **OPTIONS).to_dict() == same(
        alone
    )
    assert len(steps) >= 4
    assert steps[-1] == ROWS
    assert is_left_clean(client)


def test_rankings_areas_and_crossed_bins_equal_those_of_one_machine(client, frame):
    files = write(frame.assign(hit=frame["label"] == "cat"), "parquet")
    for function, options in (
        (compare, {"label": "label", "prob": ["old_*", "p_*"], "cluster": "day"}),
        (score, {"label": "hit", "prob": "p_cat", "by": ["site", "p_dog:3"]}),
    ):
        alone = function(files, **options)
        assert function(files, client=client, **options).to_dict() == same(alone)
    assert alone.auc > 0.8
    with pytest.raises(CrossentError, match="must be joined"):
        compare(files, model_column="site", id="id", client=client)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.xz", "jsonl"])
def test_the_command_takes_an_address(client, frame, suffix):
    command = ["score", write(frame[:600], suffix), "--prob", "p_*", "--by", "w", "--bits"]
    there = as_json(*command, "--scheduler", client.scheduler.address)
    assert there == to_rounding(as_json(*command), 1e-8)


def test_a_part_too_large_to_hold_is_read_again(client, frame):
    files = write(frame[:600], "csv")
    limit = "import crossent.tables.distributed as module; module.MAX_CACHED_BYTES = {}".format
    client.run(exec, limit(10), {})
    try:
        assert score(files, prob="p_*", client=client).to_dict() == same(score(files, prob="p_*"))
    finally:
        client.run(exec, limit(distributed.MAX_CACHED_BYTES), {})


def test_workers_find_refuse_and_leave_out_what_one_machine_does(client):
    case, rows = simulate(9000, 2), np.arange(9000)
    yes, order = case.p[:, 1], np.argsort(-case.p)
    ranked = {"labels": order.tolist(), "scores": np.take_along_axis(case.p, order, 1).tolist()}
    tables = [
        (
            {"rain": case.y, "chance (%)": np.where(rows % 9, 100 * yes, np.nan), "part": rows % 3},
            {"skip_missing": True, "where": "part=1"},
        ),
        ({"label": case.y, "pred": case.p.argmax(1), "confidence": case.p.max(1)}, {}),
        ({"label": case.y} | ranked, {}),
        ({"ll": -case.losses, "part": rows % 3}, {"log_likelihood": "ll", "by": "part"}),
        ({"y_a": case.y, "y_b": rows % 2, "p_a": yes, "p_b": yes / 2}, {"multilabel": True}),
        ({"won": case.y, "odds_0": 1 / case.p[:, 0], "odds_1": 1 / yes}, {"odds": True}),
    ]
    for table, options in tables:
        files = write(pd.DataFrame(table), "parquet")
        assert score(files, client=client, **options).to_dict() == same(score(files, **options))
    for table in (
        {"label": yes > 0.3, "prob": yes},
        {"rain": case.y, "late": rows // 8000, "p": yes},
    ):
        files = write(pd.DataFrame(table), "parquet")
        assert fault(files, client=client) == fault(files)
    assert "Make it a column" in fault(files, client=client, weight=rows)[1]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_class_first_seen_late(client, suffix):
    table = pd.DataFrame({"label": ["ham"] * 5000 + ["spam"] * 9, "p_spam": 0.25})
    files = write(table, suffix)
    assert score(files, client=client).classes == ("ham", "spam")
    assert score(files, client=client).to_dict() == same(score(files))


def test_rescaled_rows_do_not_depend_on_the_parts(client):
    truth = [[0.33, 0.33, 0.33]] * 300 + [[0.5, 0.25, 0.25]] * 300
    table = pd.DataFrame(np.hstack([truth, truth[::-1]]), columns=[*"abcxyz"])
    files, options = write(table, "parquet", 1), {"label": [*"abc"], "prob": [*"xyz"]}
    assert score(files, **options).rescaled_rows == 600
    assert score(files, client=client, **options).rescaled_rows == 600


@pytest.mark.parametrize("form", ["parquet", "csv", "frame"])
def test_the_first_bad_row_gives_the_same_error(client, frame, form, capfd):
    table = frame[:9000].copy()
    table.loc[6500, "p_cat"], table.loc[7000, "label"], table.loc[8999, "w"] = 7.0, "fish", -1
    data = dd.from_pandas(table, 9) if form == "frame" else write(table, form, 2)
    expected = fault(table if form == "frame" else data, **OPTIONS)
    assert ("row 6501 of the data" if form == "frame" else "row 4251 of rows-1") in expected[1]
    assert fault(data, client=client, **OPTIONS) == expected
    assert is_left_clean(client)
    assert capfd.readouterr().err == ""


def test_a_bad_value_comes_before_a_ragged_row_below_it(client):
    for name, rows in {"a": "", "b": "1,0.5\n1,0.5,9\n", "c": "1,3\n1,0.5,9\n"}.items():
        Path(f"{name}.csv").write_text("label,prob\n" + "1,0.8\n0,0.3\n" * 200 + rows)
    for name, words in {"b.csv": "row 402 of b.csv has 3", "c.csv": "row 401 of c.csv"}.items():
        assert fault(["a.csv", name], client=client) == fault(["a.csv", name])
        assert words in fault(["a.csv", name])[1]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_files_with_other_columns(client, frame, suffix):
    write(frame[:600].drop(columns="w"), suffix, 3)
    files = write(frame[:600], suffix, 2)
    assert "different columns" in fault(files, prob="p_*")[1]
    assert fault(files, prob="p_*", client=client) == fault(files, prob="p_*")


def test_a_dask_frame_equals_the_pandas_one(client, frame):
    expected = same(score(frame, **OPTIONS))
    # The first partitions are short or empty, and the layout is found from several.
    parts = [frame[:3], frame[3:3], frame[3:50], frame[50:40_000], frame[40_000:]]
    table = dd.from_delayed([dask.delayed(part) for part in parts], frame[:0])
    assert score(table, client=client, **OPTIONS).to_dict() == expected
    assert score(table, **OPTIONS).to_dict() == expected


@pytest.mark.parametrize("on_cluster", [True, False])
def test_what_partitions_share_is_computed_once(client, frame, tmp_path, on_cluster):
    def noted(part):
        with (tmp_path / "calls").open("a") as file:
            file.write("x")
        return part

    table = dd.from_pandas(frame[:6000], 6).map_partitions(noted, meta=frame[:0])
    with dask.config.set({"dataframe.shuffle.method": "p2p" if on_cluster else "tasks"}):
        result = score(table.shuffle("day"), prob="p_*", client=client if on_cluster else None)
    assert result.cross_entropy == pytest.approx(score(frame[:6000], prob="p_*").cross_entropy)
    assert len((tmp_path / "calls").read_text()) <= 12  # For the first rows, and for all.


def test_a_persisted_frame_goes_to_the_default_client_and_stays(client, frame):
    with Client(client.scheduler.address) as default:
        table = dd.from_pandas(frame[:900].set_index("id"), 3).persist()
        wait(table)
        expected = score(frame[:900].set_index("id"), prob="p_*", id="id")
        assert score(table, prob="p_*", id="id").to_dict() == same(expected)
        assert "on a cluster" in fault(table, rows="rows.csv")[1]
        assert len(table.compute()) == 900
        assert default.status == "running"


def test_without_a_client_nothing_listens_and_dask_is_not_loaded():
    program = """if True:
        import sys, crossent
        from crossent.cli import main
        sys.addaudithook(lambda name, _: name in ("socket.bind", "socket.connect") and print(name))
        data = {"rain": [1, 1, 0], "prob": [0.8, 0.9, 0.3]}
        crossent.score(data)
        assert not {"dask", "distributed"} & sys.modules.keys()
        import dask.dataframe as dd
        print("scoring")
        frame = dd.from_dict(data, 2)
        print(crossent.score(frame[["prob"]], truth=frame.rain, rows="rows.csv").cross_entropy)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == ""
    assert float(done.stdout.partition("scoring")[2]) == pytest.approx(0.228393003636923)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_worker_killed_in_the_middle_loses_no_row(client, frame, suffix, tmp_path_factory):
    files, lost, steps = write(frame, suffix, 16), [], []
    processes = client.run(os.getpid)

    def owners_of_results():
        waiting = [each for key, each in tasks(client).items() if key[0] == "crossent-apply"]
        return all(state == "memory" for state, _ in waiting) and [each[0] for _, each in waiting]

    def kill(rows):
        """While the caller is in here nothing is merged, so results pile up on the workers."""
        steps.append(rows)
        if len(steps) == 3:
            owners = eventually(owners_of_results)
            victim = max(owners, key=owners.count)
            lost.extend(owner for owner in owners if owner == victim)
            os.kill(processes[victim], signal.SIGKILL)

    result = score(files, client=client, progress=kill, **OPTIONS)
    # One of those may have been merged already.
    assert len(lost) >= 2
    assert steps[2] < ROWS / 2
    assert lost[0] not in client.nthreads()
    assert result.to_dict() == same(score(files, **OPTIONS))
    client.wait_for_workers(2)
    client.run(os.chdir, tmp_path_factory.mktemp("workers"))


def test_an_interrupt_drops_the_tasks(client, frame):
    def interrupt(rows):
        assert tasks(client)
        raise KeyboardInterrupt

    # The traceback keeps the run's variables alive, as it does in a notebook.
    with pytest.raises(KeyboardInterrupt) as caught:
        score(write(frame[:3000], "csv", 12), prob="p_*", client=client, progress=interrupt)
    assert is_left_clean(client)
    assert caught.traceback


@needs_proc
@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (None, "cannot see"),
        ("y,p\n1,0.25\n", "11 bytes, not 10"),
        ("y,p\n1,0.6\n", "other content"),
    ],
)
def test_a_file_that_the_workers_see_differently(client, tmp_path, theirs, words):
    name = f"{tmp_path.name}.csv"
    Path(name).write_text("y,p\n1,0.5\n")
    if theirs:
        client.run(Path(name).write_text, theirs)
    assert words in fault(f"/proc/self/cwd/{name}", client=client)[1]
    assert words in fault([name, f"/proc/self/cwd/{name}"], client=client)[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--truth", "wide.csv"], "--truth needs a join"),
        (["--against", "wide.csv"], "use --against-prob"),
        (["--rows", "out.csv"], "only summaries"),
        (["-"], "standard input can be read only here"),
    ],
)
def test_what_workers_cannot_do_is_refused(client, options, words):
    Path("wide.csv").write_text("y,p\n1,0.5\n")
    assert words in refusal("score", "wide.csv", *options, "--scheduler", client.scheduler.address)


def test_an_error_from_a_worker_is_spelled_for_python_and_for_the_command(client):
    Path("late.csv").write_text("y,p\n" + "1,0.75\n0,0.25\n" * 2000 + "1,\n")
    assert fault("late.csv", client=client)[1].endswith("add skip_missing=True")
    message = refusal("score", "late.csv", "--scheduler", client.scheduler.address)
    assert message.endswith("add --skip-missing\n")


def test_the_long_form_and_data_in_memory_are_refused(client):
    Path("long.csv").write_text("id,class,prob,label\n1,a,.3,a\n1,b,.7,a\n2,a,.6,b\n2,b,.4,b\n")
    assert "long form" in fault("long.csv", client=client)[1]
    assert "in this process" in fault({"y": [1], "p": [0.5]}, client=client)[1]
    assert "not int" in fault("long.csv", client=8786)[1]


@pytest.mark.parametrize("address", ["", "8786", "127.0.0.1", "127.0.0.1:99999", "a b:1"])
def test_a_malformed_address(address):
    assert "is not a scheduler's address" in refusal("score", "any.csv", "--scheduler", address)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler(monkeypatch, capfd, listening):
    monkeypatch.setattr(crossent.cluster.tasks, "CONNECT_TIMEOUT", 0.3)
    with dead_address(listening) as address:
        message = refusal("score", "any.csv", "--scheduler", address)
    assert message.startswith(f"cannot reach a Dask scheduler at {address}")
    assert message.count("\n") == 1
    assert capfd.readouterr().err == ""


def test_a_scheduler_without_workers(monkeypatch):
    monkeypatch.setattr(crossent.cluster.tasks, "FIRST_WORKER_TIMEOUT", 0.2)
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
    ) as empty:
        assert "has no workers" in fault("any.csv", client=empty.scheduler_address)[1]


def test_workers_with_another_crossent_or_none(client, tmp_path):
    (tmp_path / "crossent-9.9.dist-info").mkdir()
    (tmp_path / "crossent-9.9.dist-info" / "METADATA").write_text("Name: crossent\nVersion: 9.9\n")
    hide = "import sys, crossent; sys.kept, sys.modules['crossent'] = crossent, None"
    changes = {
        "crossent 9.9": (f"import sys; sys.path.insert(0, {str(tmp_path)!r})", "sys.path.pop(0)"),
        "no crossent": (hide, "sys.modules['crossent'] = vars(sys).pop('kept')"),
    }
    worker = [min(client.nthreads())]
    for words, (change, undo) in changes.items():
        client.run(exec, change, {}, workers=worker)
        try:
            message = fault("any.csv", client=client)[1]
        finally:
            client.run(exec, f"import sys; {undo}", {}, workers=worker)
        assert f"{worker[0]} has {words}" in message
        assert f"this is crossent {metadata.version('crossent')}" in message


@needs_proc
def test_a_shuffle_keeps_every_row_where_workers_share_no_disk(client, frame, tmp_path):
    table = frame[["label", "id", *frame.filter(like="p_")]][:3000]
    shuffled = dd.from_pandas(table, 4).shuffle("id")
    homes = client.run(os.getcwd)
    try:
        for number, worker in enumerate(homes):
            (tmp_path / str(number)).mkdir()
            client.run(os.chdir, tmp_path / str(number), workers=[worker])
        with dask.config.set(temporary_directory="/proc/self/cwd"):
            found = score(shuffled, client=client)
    finally:
        client.run(os.chdir, *{*homes.values()})
    expected = score(table)
    assert found.rows == expected.rows
    assert found.cross_entropy == pytest.approx(expected.cross_entropy)
    on_disk = dd.from_pandas(table, 4).shuffle("id", shuffle_method="disk")
    assert "loses rows on a cluster" in fault(on_disk, client=client)[1]


@needs_proc
def test_a_frame_over_files_that_the_workers_cannot_see(client, frame):
    frame[:50].to_csv("mine.csv", index=False)
    message = fault(dd.read_csv("/proc/self/cwd/mine.csv"), client=client)[1]
    assert "a worker cannot see a file" in message
