import copy
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("transformers")
pytest.importorskip("constriction")

from tiny_models import WORDS, ids_of, prose, tokenizer
from tokenizers import normalizers

from crossent.coding.compression.tokenizer import LosslessTokenizer
from crossent.lm.tokenizer import Tokenizer

PARTS = [each.encode() for each in [*WORDS, " ", "<s>", "</s>", "<unk>", "▁", "Ġ", "ﬁ", "\ufffd"]]
DATA = st.lists(st.sampled_from(PARTS) | st.binary(max_size=3)).map(b"".join)


@cache
def lossless(kind):
    """`altering` changes case and compatibility forms, and strips the ends."""
    chosen = copy.deepcopy(tokenizer("pieces" if kind == "pieces" else "bytes"))
    if kind == "altering":
        steps = [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Strip()]
        chosen.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    return LosslessTokenizer.of(Tokenizer(chosen), len(chosen))


@pytest.mark.parametrize("kind", ["bytes", "pieces", "altering"])
@given(data=DATA, most=st.integers(1, 50))
def test_any_bytes_are_tokenized_exactly(kind, data, most):
    tokenized = lossless(kind).split(data, most)
    assert lossless(kind).join(tokenized) == data[: tokenized.size]
    assert len(tokenized.ids) == most or tokenized.size == len(data)


def test_plain_text_keeps_the_tokenizers_own_tokens():
    text = prose(200) + "<s>"
    tokenized = lossless("bytes").split(text.encode(), 10_000)
    assert (tokenized.ids.tolist(), len(tokenized.literals)) == (ids_of(text), 0)


@pytest.mark.parametrize(
    ("kind", "odd", "most"),
    [("bytes", b"\xff\xfe", 2), ("pieces", "猫".encode(), 8), ("altering", "ﬁX".encode(), 4)],
    ids=["not UTF-8", "unknown", "altered"],
)
def test_only_the_bytes_near_a_fault_become_literals(kind, odd, most):
    text = b"the cat sat on a mat. " * 20
    tokenized = lossless(kind).split(text + odd + b" " + text.strip(), 10_000)
    assert odd in bytes(tokenized.literals.tolist())
    assert len(tokenized.literals) <= most
