"""On a real cluster, `text` gives what it gives on one machine, with a model loaded once."""

import json
import os
import signal
from pathlib import Path

import pytest

pytest.importorskip("transformers")

import pandas as pd
import tiny_models
from clusters import cluster, eventually, needs_proc, tasks, to_rounding
from command import as_json, refusal
from tiny_models import prose

from crossent import CrossentError
from crossent.text import distributed, report, score, summary
from crossent.units import NATS

DOCUMENTS = [prose(40 * (number % 7), number) for number in range(60)]
# Imports what a run needs, and notes each model that the worker loads.
WATCH = """
from crossent.text import run
run.loads, load = [], run.load_model
run.load_model = lambda name, *others: run.loads.append(name) or load(name, *others)
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("workers"), threads=2) as client:
        client.run(exec, WATCH, {})
        yield client


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny_models.saved("model")


def same(result):
    return to_rounding(result.to_dict(), 1e-4)


def records(name):
    frame = pd.DataFrame({"question": "the cat ", "answer": DOCUMENTS})
    if name.endswith("parquet"):
        frame.to_parquet(name, row_group_size=25)
    else:
        frame.to_json(name, orient="records", lines=True)
    return name


def on_workers(client, expression):
    return client.run(eval, f"__import__('crossent').text.{expression}", {})


@pytest.fixture
def shards(monkeypatch):
    """The shards that runs give out."""
    seen, cut = [], distributed.shards
    monkeypatch.setattr(distributed, "shards", lambda *a: (seen.append(s) or s for s in cut(*a)))
    return seen


@pytest.mark.parametrize("name", ["all.jsonl", "all.parquet"])
def test_one_file_of_records_spreads_and_stays_on_disk(client, shards, name):
    command = ["text", records(name), "--model", "model", "--field", "answer"]
    command += ["--prompt-field", "question", "--stride", "20"]
    there = as_json(*command, "--scheduler", client.scheduler.address)
    assert there == to_rounding(as_json(*command), 1e-4)
    assert len(shards) > 4
    assert "cat" not in repr(shards)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_folder_against_another_model(client, kind):
    Path("docs").mkdir()
    for number, text in enumerate(DOCUMENTS[:30]):
        Path(f"docs/{number}.txt").write_bytes(text.encode())
    other = tiny_models.saved("other", kind=kind, seed=1)
    there = score("model", Path("docs"), against=other, client=client)
    assert (there.against.kl is None) == (kind == "pieces")
    assert there.to_dict() == same(score("model", Path("docs"), against=other))


def test_chats_and_choices_spread_and_give_the_same_lines(client, shards):
    tiny_models.chat_tokenizer().save_pretrained("model")
    turns = [
        [{"role": role, "content": each} for role in ("user", "assistant")] for each in DOCUMENTS
    ]
    frame = pd.DataFrame(
        {"chat": turns, "q": DOCUMENTS, "options": [["a", "so"]] * 60, "right": 1}
    )[:20]
    frame.to_json("all.jsonl", orient="records", lines=True)
    choices = {"prompt_field": "q", "choices": "options", "answer": "right"}
    for texts, keys in (Path("all.jsonl"), {"messages": "chat"}), (frame, choices):
        shards.clear()
        there = score("model", texts, **keys, documents="there.csv", client=client)
        assert there.to_dict() == same(score("model", texts, **keys, documents="here.csv"))
        pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"), rtol=1e-3)
        assert len(shards) > 2


def test_one_long_document_spreads(client, shards):
    Path("book.txt").write_bytes(prose(24_000).encode())
    texts = ["It sat", Path("book.txt"), ("the cat", " sat")]
    there = score("model", texts, stride=16, client=client)
    assert [shard.first for shard in shards] == [1, 2, 2, 3]
    assert there.to_dict() == same(score("model", texts, stride=16))


def test_strings_from_a_generator_and_their_heat_map(client, monkeypatch):
    monkeypatch.setattr(summary, "MAX_EXCERPT_TOKENS", 15_000)
    there, here = (score("model", iter(DOCUMENTS * 2), client=each) for each in (client, None))
    assert there.to_dict() == same(here)
    assert here.tokens > 15_000
    ours, theirs = (report._marked(each._excerpt, NATS, 1.0) for each in (here, there))
    assert (ours.pieces, ours.headings) == (theirs.pieces, theirs.headings)


def test_each_worker_loads_a_model_once_until_it_changes(client):
    folder, threads = str(Path("model").absolute()), "distributed.torch.get_num_threads()"
    before = on_workers(client, threads)
    first = score("model", DOCUMENTS, client=client)
    score("model", DOCUMENTS, context=16, client=client)
    assert [loads.count(folder) for loads in on_workers(client, "run.loads").values()] == [
        1,
        1,
    ]
    tiny_models.saved("model", seed=5)
    second = score("model", DOCUMENTS, client=client)
    assert second.total == pytest.approx(score("model", DOCUMENTS).total) != first.total
    assert [*on_workers(client, "distributed._models.__len__()").values()] == [1, 1]
    assert on_workers(client, threads) == before


def test_errors_are_those_of_one_machine(client, capfd):
    Path("bad.jsonl").write_text(json.dumps({"text": ["a"]}))
    for model, texts, options in [
        ("model", DOCUMENTS, {"context": 20, "stride": 21}),
        ("model", Path("bad.jsonl"), {"field": "text"}),
        ("model", ["", ""], {}),
        ("model", [], {}),
        ("./nowhere", DOCUMENTS, {}),
    ]:
        with pytest.raises(CrossentError) as here:
            score(model, texts, **options)
        with pytest.raises(here.type) as there:
            score(model, texts, client=client, **options)
        assert str(there.value) == str(here.value)
    assert "Traceback" not in capfd.readouterr().err


def test_a_workers_error_names_an_option_in_the_command(client):
    Path("a.txt").write_text("the cat")
    command = ["text", "a.txt", "--model", "model", "--scheduler", client.scheduler.address]
    assert "--stride is 40" in refusal(*command, "--stride", 40)
    with pytest.raises(CrossentError, match="stride= is 40"):
        score("model", "the cat", stride=40, client=client)


def test_what_workers_cannot_do_is_refused(client):
    Path("a.txt").write_text("the cat")
    command = ["text", "--model", "model", "--scheduler", client.scheduler.address]
    assert "--tokens writes a line for each token" in refusal(
        *command, "a.txt", "--tokens", "out.csv"
    )
    assert "line for each word" in refusal(*command, "a.txt", "--words", "out.csv")
    assert "standard input can be read only here" in refusal(*command, "-")
    with pytest.raises(CrossentError, match="save_pretrained"):
        score(tiny_models.model(), "the cat", client=client)


@needs_proc
def test_a_file_or_a_model_that_the_workers_cannot_see(client):
    Path("a.txt").write_text("the cat")
    for model, text in [("model", "/proc/self/cwd/a.txt"), ("/proc/self/cwd/model", "a.txt")]:
        with pytest.raises(CrossentError, match="a worker cannot see /proc/self/cwd/"):
            score(model, Path(text), client=client)


def test_a_worker_killed_in_the_middle_loses_no_document(client):
    processes, lost = client.run(os.getpid), []

    def owners_of_shards():
        given = (each for key, each in tasks(client).items() if key[0] == "crossent-score_shard")
        return [owners[0] for _, owners in given if owners]

    def documents():
        """The first shards are given out, and none is merged, by the time this reaches the kill."""
        yield from DOCUMENTS * 3
        lost.extend(eventually(owners_of_shards))
        os.kill(processes[lost[0]], signal.SIGKILL)
        yield from DOCUMENTS

    there = score("model", documents(), client=client)
    assert lost[0] not in client.nthreads()
    assert there.to_dict() == same(score("model", DOCUMENTS * 4))
