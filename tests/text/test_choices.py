"""Multiple choice, against each choice scored alone, lm-eval and SciPy."""

import json

import numpy as np
import pytest
from command import as_json, printed
from scipy import special, stats

pytest.importorskip("transformers")

from tiny_models import model, prose, saved, tokenizer

from crossent import CrossentError, text

KEYS = {"prompt_field": "q", "choices": "options", "answer": "right"}
OPTIONS = ["the cat", "the mat. so", "a", "rain, then 猫"]
QUESTIONS = [
    {"q": prose(n, n) + " on", "options": OPTIONS[: 2 + n % 3], "right": n % 2} for n in range(12)
]
LM = model("llama", max_position_embeddings=99)


def score(records=QUESTIONS, lm=LM, **options):
    return text.score(lm, records, tokenizer=tokenizer(), **KEYS | options)


def likelihoods(result):
    return [value for each in result.documents for value in each.log_likelihoods]


PAIRS = [(each["q"], " " + option) for each in QUESTIONS for option in each["options"]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: LM,
        lambda: model("gpt2"),
        lambda: model("gemma2", sliding_window=24, num_hidden_layers=2),
        lambda: model("bloom"),
        lambda: model("mamba"),
    ],
    ids=["llama", "short context", "sliding window", "alibi", "recurrent"],
)
def test_each_choice_costs_what_it_does_alone(make):
    lm = make()
    alone = text.score(lm, PAIRS, tokenizer=tokenizer()).documents
    assert likelihoods(score(lm=lm)) == pytest.approx([-each.total for each in alone], rel=1e-4)


def test_accuracies_are_those_of_lm_evals_likelihoods():
    harness = pytest.importorskip("lm_eval.models.huggingface")
    from lm_eval.api.instance import Instance

    requests = [Instance("loglikelihood", {}, pair, 0) for pair in PAIRS]
    theirs = [total for total, _ in harness.HFLM(LM, tokenizer=tokenizer()).loglikelihood(requests)]
    result, rest = score(), iter(theirs)
    assert likelihoods(result) == pytest.approx(theirs, rel=1e-5)
    raw = by_length = loss = 0
    for each in QUESTIONS:
        values = np.array([next(rest) for _ in each["options"]])
        raw += int(values.argmax() == each["right"])
        by_length += (values / [*map(len, each["options"])]).argmax() == each["right"]
        loss -= special.log_softmax(values)[each["right"]]
    assert (result.accuracy, result.accuracy_norm) == (raw / 12, by_length / 12)
    assert result.cross_entropy == pytest.approx(loss / 12, rel=1e-4)
    wilson = stats.binomtest(raw, 12).proportion_ci(method="wilson")
    assert result.accuracy_interval == pytest.approx(tuple(wilson))


def test_a_shared_prompt_runs_once():
    record, read = QUESTIONS[11], []
    with LM.model.embed_tokens.register_forward_hook(lambda *a: read.append(a[2].shape[:2])):
        score([record])
    prompt = len(tokenizer().encode(record["q"]))
    branches = sum(len(tokenizer().encode(" " + each)) for each in record["options"])
    assert prompt <= read[-1].numel() <= prompt + branches
    assert all(length < prompt for _, length in read[:-1])


def test_each_choice_has_one_space_before_it():
    records = [
        {"q": prompt, "options": options, "right": 0}
        for prompt, options in [("so", ["a", "the"]), ("so", [" a", "the"]), ("so ", ["a", "the"])]
    ]
    result = score(records)
    assert likelihoods(result) == pytest.approx(likelihoods(result)[:2] * 3)
    assert result.spaces_added == 2


def test_minimal_pairs_need_no_prompt():
    pair = {"good": "the cat sat", "bad": "the cat rain,"}
    result = score([pair], prompt_field=None, choices=["bad", "good"], answer="good")
    alone = text.score(LM, [pair["bad"], pair["good"]], tokenizer=tokenizer()).documents
    assert likelihoods(result) == pytest.approx([-each.total for each in alone], rel=1e-5)
    assert result.documents[0].answer == 1


@pytest.mark.parametrize(
    ("options", "answers", "expected"),
    [
        (["x", "y"], ["B", "a"], "letter"),
        (["x", "y"], ["y", "x"], "text"),
        (["5", "1"], ["1", "5"], "text"),
        (["1", "0"], [1, 0], "position"),
        ([12, 15], [15, 12], "text"),
        (["True", "False"], [False, True], "text"),
        (["x", "y", None], [1, 0], "position"),
    ],
)
def test_answers_are_read_in_the_way_that_fits_them_all(options, answers, expected):
    result = score([{"q": "so", "options": options, "right": each} for each in answers])
    assert (result.answers, [each.answer for each in result.documents]) == (expected, [1, 0])


@pytest.mark.parametrize(
    ("options", "answer", "message"),
    [
        (["x", "y"], 2, "names none of its 2 choices.*If they count from 1"),
        (["x", "y"], None, "names none"),
        (["1", "0"], "1", "could be a position from 0 or a choice's text"),
        ([1, 0], 1, "could be a position from 0 or a choice's text"),
        (["yes", "no"], True, "names none"),
        (["x", ""], 0, "none of them empty"),
        ("x or y", 0, "not a list of choices"),
    ],
)
def test_bad_questions_are_named(options, answer, message):
    with pytest.raises(CrossentError, match=message):
        score([{"q": "so", "options": options, "right": answer}])


def test_columns_of_choices_may_end_early_and_a_letter_names_its_own_column():
    record = {"q": "so", "A": "the cat", "B": "a", "C": "", "right": "B"}
    result = score([record], choices=["B", "A", "C"])
    assert (
        result.documents == score([{"q": "so", "options": ["a", "the cat"], "right": 0}]).documents
    )


def test_answers_in_two_ways_are_refused():
    with pytest.raises(CrossentError, match="is '1', but the earlier answers are each a letter"):
        score([{"q": "so", "options": ["x", "y"], "right": each} for each in "A1"])


def test_score_reads_the_file_of_questions_with_no_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (json.dumps(each | {"n": f"q{n}"}) + "\n" for n, each in enumerate(QUESTIONS))
    (tmp_path / "q.jsonl").write_text("".join(lines))
    command = ["text", "q.jsonl", "--model", saved("lm"), "--prompt-field", "q"]
    command += ["--choices", "options", "--answer", "right"]
    ours = as_json(*command, "--documents", "out.csv", "--id", "n", "--html", "out.html")
    theirs = as_json("score", "out.csv")
    assert theirs["cross_entropy"] == pytest.approx(ours["cross_entropy"])
    assert theirs["accuracy"] == pytest.approx(ours["accuracy"])
    report = printed(*command)
    assert "File: q.jsonl · Model: lm" in report
    assert "write a file with --documents and" in report
