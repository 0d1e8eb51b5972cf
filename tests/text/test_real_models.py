"""Published values for GPT-2. They run only with the real data, since they download the model."""

import os
from pathlib import Path

import pyarrow.csv
import pytest

pytest.importorskip("transformers")

import transformers

from crossent import text
from crossent.lm.tokenizer import Tokenizer
from crossent.text.corpus import Corpus
from crossent.text.fields import Fields
from crossent.text.tokens import Protocol, tokenize, windows

DATA = os.environ.get("CROSSENT_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="CROSSENT_DATA is not set")


@pytest.fixture(scope="module")
def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.mark.parametrize(
    ("protocol", "sentence", "expected"),
    [
        ("rolling", "The cat is on the mat", [3.2781, 9.2221, 2.4630, 4.1450, 0.9612, 7.2372]),
        (
            "hf",
            "The sketch of those trucks hasn't",
            [10.8797, 2.5106, 6.6632, 8.9624, 8.6817, 5e-4],
        ),
    ],
)
def test_the_surprise_of_each_token(gpt2, tmp_path, protocol, sentence, expected):
    text.score(gpt2, sentence, protocol=protocol, tokens=tmp_path / "tokens.csv")
    found = pyarrow.csv.read_csv(tmp_path / "tokens.csv")["surprise_nats"].to_pylist()
    assert found == pytest.approx(expected, abs=2e-4)


def test_the_start_of_alice_costs_what_lm_eval_says():
    alice = Path(DATA, "text/alice29.txt").read_bytes()[:12_000].decode()
    result = text.score("openai-community/gpt2", alice)
    assert (result.tokens, result.total) == (3566, pytest.approx(16716.879, abs=0.02))
    assert len(result.model.revision) == 40


def test_hf_scores_the_published_number_of_wikitext_tokens():
    """The published figure is for LF line ends, which reading as text gives."""
    corpus = Corpus(Path(DATA, "text/wikitext2_test.txt").read_text("utf-8"), Fields(), "utf-8")
    vocabulary = Tokenizer(transformers.AutoTokenizer.from_pretrained("openai-community/gpt2"))
    found = windows(tokenize(corpus.chunks(), vocabulary), Protocol("hf", 1024, 1024, start=None))
    assert sum(len(window.wanted) for window in found) == 287_363
