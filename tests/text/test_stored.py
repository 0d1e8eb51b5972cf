"""Stored log-probabilities in each shape. These tests need no PyTorch."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from command import as_json, printed, refusal

from crossent import CrossentError, text

TOKENS, LOGPROBS, GUESSES = ["Yes", " 猫", "[1]"], [-0.5, -2.0, -0.25], ["Yes", "yes", "[1]"]
TRIPLES = list(zip(TOKENS, LOGPROBS, GUESSES, strict=True))
CONTENT = [
    {
        "token": t,
        "logprob": p,
        "bytes": list(t.encode()),
        "top_logprobs": [{"token": g, "logprob": -0.1}],
    }
    for t, p, g in TRIPLES
]
VLLM = [
    {"7": {"logprob": p, "rank": 1 + 8 * (t != g), "decoded_token": t}}
    | ({} if t == g else {"3": {"logprob": -0.1, "rank": 1, "decoded_token": g}})
    for t, p, g in TRIPLES
]
TOPS = [{"YES": -9.0, g: -0.1} for g in GUESSES]
SHAPES = {
    "numbers": LOGPROBS,
    "echo": [None, *LOGPROBS],
    "content": CONTENT,
    "chat": {"content": CONTENT, "refusal": None},
    "response": {"id": "x", "choices": [{"index": 0, "logprobs": {"content": CONTENT}}]},
    "completions": {"tokens": TOKENS, "token_logprobs": LOGPROBS, "top_logprobs": TOPS},
    "vllm": [None, *VLLM],
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def jsonl(records):
    with open("in.jsonl", "w") as file:
        file.writelines(json.dumps(each) + "\n" for each in records)
    return "in.jsonl"


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_in_python_and_in_each_format(shape):
    records = [{"lp": SHAPES[shape]}, {"lp": None}, {"lp": SHAPES[shape]}]
    pd.DataFrame(records).to_parquet("in.parquet")
    pd.DataFrame({"n": 1, "lp": [json.dumps(SHAPES[shape]), "", json.dumps(SHAPES[shape])]}).to_csv(
        "in.csv"
    )
    found = [
        as_json("text", name, "--logprobs", "lp")
        for name in (jsonl(records), "in.parquet", "in.csv")
    ]
    has_text = shape not in ("numbers", "echo")
    for each in [*found, text.score(None, records, logprobs="lp").to_dict()]:
        assert (each["tokens"], each["total"], each["empty_documents"]) == (6, 5.5, 1)
        assert each["perplexity"] == pytest.approx(math.exp(5.5 / 6))
        assert (each["bytes"], each["accuracy"]) == ((20, 2 / 3) if has_text else (None, None))
        assert (each["entropy"], each["unscored_tokens"]) == (None, 2 * (shape in ("echo", "vllm")))
    assert "No model was run" in printed("text", "in.jsonl", "--logprobs", "lp", "--html", "a.html")


def test_sums_by_document_and_position_over_long_and_empty_records():
    random = np.random.default_rng(0)
    lists = [-random.exponential(2, size) for size in (0, 5, 9000, 0, 128, 129, 1, 0)]
    frame = pd.DataFrame({"lp": lists, "n": [*"abcdefgh"], "text": "four"})
    result = text.score(
        texts=frame, logprobs="lp", field="text", id="n", documents="out.csv", base=2
    )
    bits, rows = [-each.sum() / math.log(2) for each in lists], pd.read_csv("out.csv")
    assert [each.total for each in result.documents] == pytest.approx([*filter(None, bits)])
    assert (rows.id.tolist(), rows.tokens.tolist()) == ([*"abcdefgh"], [*map(len, lists)])
    assert rows.total_bits.tolist() == pytest.approx(bits)
    assert result.bits_per_byte == pytest.approx(sum(bits) / 20)
    second = -np.concatenate([each[1:3] for each in lists]).mean() / math.log(2)
    assert result.positions[1].cross_entropy == pytest.approx(second)
    assert result.interval[0] < result.cross_entropy < result.interval[1]
    assert result.documents[-1].name == "row 7 of texts"
    singly = text.score(texts=frame.to_dict("records"), logprobs="lp", base=2)
    assert singly.interval == pytest.approx(result.interval)


@pytest.mark.parametrize("shape", ["numbers", "completions"])
def test_bytes_are_those_of_the_records_text_and_unknown_without_it(shape):
    records = [{"lp": SHAPES[shape], "text": each} for each in ("four", "", None)]
    found = [text.score(texts=[records[0], each], logprobs="lp", field="text") for each in records]
    assert [each.bytes for each in found] == [8, *[None if shape == "numbers" else 14] * 2]


def test_token_ids_say_which_of_vllms_candidates_came():
    candidates = {str(n): {"logprob": -n, "rank": rank} for n, rank in [(1, 1), (3, 3), (2, 2)]}
    with pytest.raises(CrossentError, match="lost vLLM's order"):
        text.score(texts=[{"lp": [candidates]}], logprobs="lp")
    record = {"prompt_logprobs": [None, candidates], "prompt_token_ids": [9, 2]}
    assert as_json("text", jsonl([record]), "--logprobs", "prompt_logprobs")["total"] == 2


def vllm_record(top):
    """Random `prompt_logprobs` with this many top candidates, their ids, and their total."""
    random, places, ids, total = np.random.default_rng(top), [None], [0], 0
    for rank in random.choice([1, 2, 3, 9], 30).tolist():
        by_rank = random.permutation(99).tolist()
        ranks = rank, *range(1, top + 1)
        places.append({by_rank[each]: {"logprob": -each, "rank": each} for each in ranks})
        ids, total = [*ids, by_rank[rank]], total + rank
    return places, ids, total


@pytest.mark.parametrize("top", [0, 1, 2, 5])
def test_candidates_with_sorted_keys_give_the_right_total_or_ask_for_ids(top):
    places, ids, total = vllm_record(top)
    assert text.score(texts=pd.DataFrame({"lp": [places]}), logprobs="lp").total == total
    places = json.loads(json.dumps(places, sort_keys=True))
    if top < 2:
        assert text.score(texts=[{"lp": places}], logprobs="lp").total == total
    else:
        with pytest.raises(CrossentError, match="Store token_ids or prompt_token_ids"):
            text.score(texts=[{"lp": places}], logprobs="lp")
    records = [{"out": {"lp": places, "prompt_token_ids": ids, "token_ids": ids[::-1]}}]
    assert text.score(texts=records, logprobs="out.lp").total == total
    assert as_json("text", jsonl(records), "--logprobs", "out.lp")["total"] == total


@pytest.mark.parametrize(
    ("tokens", "size"),
    [
        (["bytes: \\xe2\\x80", "bytes:\\x99"], 4),
        (["bytes:", "a"], 7),
        (["token_id:123", "token_id:5"], None),
        ([123, 5], None),
        (["a", "\ufffd"], None),
        (["a", "Ġcat"], None),
    ],
)
def test_only_a_tokens_own_text_counts_as_its_bytes(tokens, size):
    records = [{"lp": {"tokens": tokens, "token_logprobs": [-1, -2]}}]
    result = text.score(texts=records, logprobs="lp")
    assert (result.total, result.bytes) == (3, size)
    assert "1.5" in str(result)


def test_a_split_character_goes_to_its_first_token():
    parts = [{"token": "?", "logprob": -1, "bytes": list(each)} for each in (b"a\xe7", b"\x8c\xab")]
    result = text.score(texts=[{"lp": parts}], logprobs="lp")
    assert (result.bytes, result.passages[0].text) == (4, "a猫")


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        ([-1, 0.5], [], "row 2 of in.jsonl has 0.5, but a log-probability is 0 or below"),
        ([math.nan], [], "row 2 of in.jsonl has nan"),
        ([-9999.0], [], "that they do not know"),
        (["the"], [], "cannot read 'lp' in row 2"),
        ("[None, -1.0]", [], "not a JSON list. If it is Python's spelling"),
        (-3.5, [], "holds a single value"),
        ([-1], ["--model", "gpt2"], "--model cannot be used with --logprobs"),
        ([-1], ["--messages", "lp"], "--messages cannot be used with --logprobs"),
        ([-1], ["--documents", "in.jsonl"], "it is an input"),
    ],
)
def test_bad_input_is_named(value, options, message):
    assert message in refusal(
        "text", jsonl([{"lp": [-1]}, {"lp": value}]), "--logprobs", "lp", *options
    )


def test_pytorch_is_not_imported():
    code = "import sys, crossent.text as t; print(t.score(texts=[{'a': [-1]}], logprobs='a'))\n"
    code += "assert 'torch' not in sys.modules"
    assert b"pays 1 nat" in subprocess.check_output([sys.executable, "-c", code])
