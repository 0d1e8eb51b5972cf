"""Tables that workers read. tests/scoring compares whole runs with those on one machine."""

import gzip
from pathlib import Path

import pytest
from clusters import cluster, needs_proc
from command import refusal

from crossent import CrossentError, TableError, score

dd = pytest.importorskip("dask.dataframe")

ROWS = "id,label,prob\n" + "".join(f"{row * 7 % 40},{row % 2},0.{row + 30}\n" for row in range(40))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers")) as client:
        yield client


@pytest.fixture(autouse=True)
def _beside_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(ROWS)


def test_an_error_deferred_on_a_worker_keeps_both_spellings_of_a_parameter(client):
    Path("latin.csv").write_bytes((ROWS + "é,1,0.5\n").encode("cp1252"))
    Path("long.csv").write_text(ROWS + ROWS.partition("\n")[2] * 60)
    files = ["long.csv", "rows.csv", "latin.csv"]
    with pytest.raises(TableError, match=r"latin\.csv is not UTF-8 .* encoding='cp1252'"):
        score(files, client=client)
    assert "--encoding cp1252" in refusal("score", *files, "--scheduler", client.scheduler.address)


def test_input_that_only_the_caller_has_names_the_parameter_to_drop(client):
    for source in ("-", {"label": [1], "prob": [0.5]}):
        with pytest.raises(TableError, match="or drop client="):
            score(source, client=client)
    assert "or drop --scheduler" in refusal("score", "-", "--scheduler", client.scheduler.address)


@pytest.mark.parametrize("step", ["sort", "merge"])
def test_a_frame_that_is_sorted_or_merged_keeps_every_row(client, step):
    frame = dd.read_csv(Path("rows.csv").absolute(), blocksize=100)
    if step == "sort":
        frame = frame.sort_values("id")
    else:
        frame = frame[["id", "label"]].merge(frame[["id", "prob"]], on="id", broadcast=False)
    result = score(frame, client=client)
    assert result.rows == 40
    assert result.cross_entropy == pytest.approx(score("rows.csv").cross_entropy)


@needs_proc
def test_sorting_a_frame_over_files_that_the_workers_cannot_see(client):
    frame = dd.read_csv("/proc/self/cwd/rows.csv", blocksize=100).sort_values("id")
    with pytest.raises(CrossentError, match="a worker cannot see a file"):
        score(frame, client=client)


def test_workers_read_partition_columns_and_skip_repeated_headers(client):
    for day in (1, 2):
        Path(f"days/day={day}").mkdir(parents=True)
        Path(f"days/day={day}/part-0.csv").write_text(ROWS * day)
    result = score("days", by="day", client=client)
    assert sorted(group.rows for group in result.groups) == [40, 80]
    assert result.cross_entropy == pytest.approx(score("rows.csv").cross_entropy)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            ROWS.replace("\n7,", '\n"7,').replace("\n21,", '\n2"1,').encode(),
            "row 2 of bad .* quote",
        ),
        (gzip.compress(b'{"id": 1, "label": 1, "prob": 0.5}\n', mtime=0)[:-1], "(?i)truncated"),
    ],
)
def test_workers_refuse_a_file_that_would_lose_rows(client, data, message):
    Path("bad").write_bytes(data)
    with pytest.raises(TableError, match=message):
        score(["rows.csv"] * 60 + ["bad"], client=client)
