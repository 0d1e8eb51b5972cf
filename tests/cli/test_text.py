"""`crossent text` on each kind of input."""

import io
import json
import lzma
import sys

import pyarrow
import pyarrow.parquet
import pytest
from command import as_json, printed, refusal, run

pytest.importorskip("transformers")

from tiny_models import model, prose, saved, tokenizer

from crossent import CrossentError, text

TEXTS = [" the cat\r\nsat \n", "", "12.0", "naïve 猫 " + prose(30)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return "--model", saved(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.txt").write_text(prose(100), newline="")
    return tmp_path


def in_python(texts, **options):
    return text.score(model(), texts, tokenizer=tokenizer(), **options)


def figures(data):
    return [
        (each["document"], each["bytes"], pytest.approx(each["total"]))
        for each in data["documents"]
    ]


def test_the_report_names_its_protocol_and_model(tiny):
    report = printed("text", "cat.txt", *tiny, "--stride", 8, "--bits")
    assert "bits per token on this text" in report
    assert "Protocol rolling, context 32, stride 8." in report
    for part in ("float32 on cpu", "xz needs", "most surprising passages", "16 to 32"):
        assert part in report
    assert f"Scored as they are: {prose(100).count(chr(13))} carriage returns" in report


def test_json_has_the_figures_of_python(tiny):
    data, result = as_json("text", "cat.txt", *tiny, "--against", tiny[1]), in_python(prose(100))
    for key in ("unit", "protocol", "tokens", "bytes", "total", "perplexity", "bits_per_byte"):
        assert data[key] == result.to_dict()[key]
    assert data["interval"][0] < data["cross_entropy"] < data["interval"][1]
    expected = {"kl": 0, "same_top": 1, "difference": 0, "interval": [0, 0]}
    assert expected.items() <= data["against"].items()
    xz = lzma.compress(prose(100).encode(), preset=6 | lzma.PRESET_EXTREME)
    assert data["xz_bits_per_byte"] == 8 * len(xz) / data["bytes"]
    assert sum(each["tokens"] for each in data["positions"]) == data["tokens"]
    worst = data["passages"][0]
    assert prose(100)[worst["start"] : worst["end"]] == worst["text"]


def test_every_kind_of_input_is_scored_as_it_is(tiny, folder):
    (folder / "docs/more/.git").mkdir(parents=True)
    (folder / "docs/more/.git/index").write_bytes(b"\xff")
    for name, each in zip(["a", "b.md", "more/c", "z"], TEXTS, strict=True):
        (folder / "docs" / name).write_bytes(each.encode())
    records = [{"n": 1, "text": each or None} for each in TEXTS]
    (folder / "docs.jsonl").write_text("\n".join(map(json.dumps, records)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "docs.parquet")
    expected = figures(in_python(TEXTS).to_dict())
    assert figures(in_python(records, field="text").to_dict()) == expected
    for source in (
        ["docs"],
        ["docs.jsonl", "--field", "text"],
        ["docs.parquet", "--field", "TEXT"],
    ):
        data = as_json("text", *source, *tiny)
        assert (figures(data), data["empty_documents"]) == (expected, 1)
    assert data["documents"][1]["name"] == "row 3 of docs.parquet"


def test_standard_input_and_other_encodings(tiny, folder, monkeypatch):
    expected = figures(in_python(TEXTS[3]).to_dict())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXTS[3].encode("utf-8-sig"))))
    assert figures(as_json("text", "-", *tiny)) == expected
    (folder / "wide.txt").write_bytes(TEXTS[3].encode("utf-16"))
    assert figures(as_json("text", "wide.txt", "--encoding", "utf-16", *tiny)) == expected
    assert "wide.txt is not utf-8 text" in refusal("text", "cat.txt", "wide.txt", *tiny)


def test_a_prompt_field_is_not_scored(tiny, folder, monkeypatch):
    line = json.dumps({"q": "the cat", "a": " sat on"}).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(line)))
    data = as_json("text", "-", "--field", "a", "--prompt-field", "q", *tiny)
    assert figures(data) == figures(in_python([("the cat", " sat on")]).to_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.txt", "there is no file missing.txt"),
        ("empty.txt", "there is no text to score"),
        ("rows.jsonl", "Name their text with --field: 'text', 'list'"),
        ("rows.jsonl --field body", "has no column 'body'"),
        ("rows.jsonl --field list", "row 1 of rows.jsonl holds list, not text"),
        ("rows.jsonl --prompt-field text", "--prompt-field needs --field"),
        ("cat.txt --encoding runic", "there is no encoding 'runic'"),
        ("cat.txt --protocol sliding", "--protocol must be rolling or hf"),
        ("cat.txt --context 33", "--context is 33"),
        ("cat.txt --dtype int8", "--dtype must be float32"),
        ("cat.txt --encoding ascii", "as in --encoding cp1252 or --encoding utf-16"),
        ("cat.txt -o out.csv", "-o writes the report, which is not a table"),
        ("cat.txt --tokens cat.txt", "it is an input"),
        (". --html cat.txt", "it is an input"),
        ("cat.txt --tokens a.csv --words a.csv", "two outputs"),
    ],
)
def test_bad_input_is_named(tiny, folder, arguments, message):
    (folder / "empty.txt").touch()
    (folder / "rows.jsonl").write_text('{"text": "a", "list": ["b"]}')
    assert message in refusal("text", *arguments.split(), *tiny)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", 3.5], r"texts\[1\] holds float"),
        (["\ud800"], r"texts\[0\] is not valid Unicode"),
        ([{"body": "a"}], "name one with field="),
        ({"text": ["a"]}, "whole table"),
        ([], "no text to score"),
    ],
)
def test_bad_documents_in_python_are_named(texts, message):
    with pytest.raises(CrossentError, match=message):
        in_python(texts)


def test_progress_and_the_time_left_go_to_a_terminal_only(tiny, monkeypatch):
    assert run("text", "cat.txt", *tiny)[2] == ""
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    in_python([prose(50)])
    assert "100%" in terminal.getvalue()
    assert "left" in terminal.getvalue()


def test_no_output_replaces_a_file_of_the_model(tiny):
    config = tiny[1] / "config.json"
    before = config.read_bytes()
    assert "it is an input" in refusal("text", "cat.txt", *tiny, "-o", config)
    assert config.read_bytes() == before


@pytest.mark.parametrize(("value", "kind"), [({"a": "b"}, "dict"), (["a"], "list")])
def test_an_object_among_texts_is_not_scored_as_its_source(value, kind, tiny, folder):
    lines = [json.dumps({"text": each}) + "\n" for each in ("[the cat", value)]
    (folder / "mixed.jsonl").write_text("".join(lines))
    message = refusal("text", "mixed.jsonl", "--field", "text", *tiny)
    assert f"row 2 of mixed.jsonl holds {kind}, not text" in message


def test_options_that_would_have_no_effect_are_refused(tiny, folder):
    (folder / "local").symlink_to(tiny[1])
    assert "--against-dtype needs --against" in refusal(
        "text", "cat.txt", *tiny, "--against-dtype", "float16"
    )
    assert "has no revisions" in refusal("text", "cat.txt", "--model", "local@abc")
