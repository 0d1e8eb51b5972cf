"""A text that is read in chunks gets the tokens of the whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("transformers")

from tiny_models import WORDS, ids_of, prose, tokenizer

from crossent.lm.tokenizer import Tokenizer
from crossent.text.corpus import Chunk
from crossent.text.tokens import tokenize

RUNS = st.tuples(st.sampled_from([*WORDS, " ", "\n", "a", "</s>", " the"]), st.integers(1, 70))


def pieces(text, size, kind="bytes"):
    starts = range(0, len(text), size)
    chunks = (Chunk(1, None, "", text[n : n + size], n == starts[-1]) for n in starts)
    return list(tokenize(chunks, Tokenizer(tokenizer(kind))))


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@settings(max_examples=40)
@given(runs=st.lists(RUNS, min_size=5, max_size=20), size=st.integers(1, 150))
def test_chunks_give_the_tokens_of_the_whole(kind, runs, size):
    text = "a" + "".join(word * times for word, times in runs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crossent.text.tokens.MARGIN", 12)
        tokens = np.concatenate(pieces(text, size, kind))
    assert tokens["id"].tolist() == ids_of(text, kind)
    assert "".join(tokens["text"]) == text
    assert all(text.startswith(token["text"], token["start"]) for token in tokens)
    assert tokens["bytes"].sum() == len(text.encode())
    assert tokens["special_strings"].sum() == text.count("</s>")


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_long_text_is_never_held_whole(kind):
    found = pieces(prose(20_000), 4096, kind)
    assert max(map(len, found)) < sum(map(len, found)) / 5


def test_a_character_split_over_several_tokens_counts_once():
    (tokens,) = pieces("€", 10)
    assert (tokens["text"].tolist(), tokens["bytes"].tolist()) == (["€", "", ""], [3, 0, 0])
