"""The files of tokens and of words."""

import csv
from itertools import pairwise

import pyarrow.parquet
import pytest

pytest.importorskip("transformers")

import torch
from tiny_models import (
    ids_of,
    log_probabilities,
    model,
    prose,
    rolling_forecasts,
    surprises,
    tokenizer,
)

from crossent import CrossentError, text
from crossent.text import scorer


@pytest.fixture
def written(tmp_path):
    def write(option, texts, kind="bytes", **options):
        path = tmp_path / "rows.parquet"
        result = text.score(
            model(kind=kind), texts, tokenizer=tokenizer(kind), **{option: path}, **options
        )
        return result, pyarrow.parquet.read_table(path).to_pydict()

    return write


def test_each_token_has_its_offsets_surprise_entropy_and_top_guess(written):
    document = prose(40)
    result, rows = written("tokens", ["", document])
    ids = ids_of(document)
    forecasts = rolling_forecasts(model(), ids)
    assert (rows["token_id"], set(rows["document"])) == (ids, {2})
    assert rows["token"] == [document[a:b] for a, b in zip(rows["start"], rows["end"], strict=True)]
    assert "".join(rows["token"]) == document
    assert rows["surprise_nats"] == pytest.approx(surprises(forecasts, ids).tolist(), abs=1e-4)
    assert rows["entropy_nats"] == pytest.approx(
        (-forecasts.exp() * forecasts).sum(-1).tolist(), abs=1e-4
    )
    assert rows["top_guess"] == [tokenizer().decode(each) for each in forecasts.argmax(-1)]
    assert result.accuracy == (forecasts.argmax(-1) == torch.tensor(ids)).double().mean()


@pytest.mark.parametrize(("kind", "spaces"), [("bytes", "ĠĊčĉċČĜĝĞğ"), ("pieces", "▁\r\n")])
def test_a_words_surprisal_includes_that_it_ends_there(written, kind, spaces):
    words = ["the", " cat", " hasn't", " 12345"]
    ids = ids_of("".join(words), kind)
    forecasts = log_probabilities(model(kind=kind), [0, *ids])
    vocabulary = tokenizer(kind).get_vocab()
    boundaries = [1] + [number for token, number in vocabulary.items() if token[0] in spaces]
    boundary = -forecasts[:, boundaries].logsumexp(-1)
    if kind == "bytes":
        boundary[0] = 0  # The first word has no space before it.
    ends = [len(ids_of("".join(words[:count]), kind)) for count in range(5)]
    plain = [surprises(forecasts, ids)[a:b].sum() for a, b in pairwise(ends)]
    expected = [plain[n] - boundary[ends[n]] + boundary[ends[n + 1]] for n in range(4)]
    # The second context is filled by the text, so that its end needs a window of its own.
    for context, known in [(32, 4), (len(ids), 3)]:
        _, rows = written("words", "".join(words), kind, context=context)
        assert rows["word"] == [word.strip() for word in words]
        assert rows["uncorrected_nats"] == pytest.approx(torch.stack(plain).tolist(), abs=1e-4)
        assert rows["surprisal_nats"][:known] == pytest.approx(
            torch.stack(expected[:known]).tolist(), abs=1e-4
        )


def test_words_cross_windows_and_pools_and_change_no_figure(written, monkeypatch):
    texts = [prose(150), " \n", "a", prose(9, seed=1) + "\n"]
    _, whole = written("words", texts)
    monkeypatch.setattr(scorer, "POOL_TOKENS", 1)
    result, rows = written("words", texts)
    assert rows["word"] == " ".join(texts).split()
    places = zip(rows["document"], rows["start"], rows["end"], strict=True)
    assert rows["word"] == [texts[number - 1][start:end] for number, start, end in places]
    assert rows["surprisal_nats"] == pytest.approx(whole["surprisal_nats"], abs=1e-4)
    plain = text.score(model(), texts, tokenizer=tokenizer())
    assert (result.total, result.unscored_tokens) == (pytest.approx(plain.total), 0)


def test_a_word_with_an_unscored_token_has_no_surprisal(written):
    _, rows = written("words", [("the cat", " sat on")], base=2)
    assert [value is None for value in rows["surprisal_bits"]] == [True, True, False, False]


def test_a_spreadsheet_runs_no_token_and_a_failure_leaves_no_file(tmp_path):
    options = {"tokenizer": tokenizer(), "words": tmp_path / "words.csv"}
    with pytest.raises(CrossentError):
        text.score(model(), iter(["the cat", b"bytes"]), **options)
    assert not list(tmp_path.iterdir())
    text.score(model(), "=cmd() -3", **options)
    with options["words"].open(newline="") as file:
        assert [row["word"] for row in csv.DictReader(file)] == ["'=cmd()", "-3"]


def test_an_input_that_an_iterator_names_is_not_overwritten(tmp_path):
    (path := tmp_path / "cat.txt").write_text("the cat")
    with pytest.raises(CrossentError, match="it is an input"):
        text.score(model(), tmp_path.glob("*.txt"), tokenizer=tokenizer(), tokens=path)
    assert path.read_text() == "the cat"
