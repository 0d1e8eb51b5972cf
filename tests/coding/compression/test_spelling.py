import copy
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import WORDS, ids_of, prose, tokenizer
from tokenizers import normalizers

from crossent.coding.compression.spelling import Spelling
from crossent.lm.tokenizer import Vocabulary

PARTS = [each.encode() for each in [*WORDS, " ", "<s>", "</s>", "<unk>", "▁", "Ġ", "ﬁ", "\ufffd"]]
DATA = st.lists(st.sampled_from(PARTS) | st.binary(max_size=3)).map(b"".join)


@cache
def spelling(kind):
    """`altering` changes case and compatibility forms, and strips the ends."""
    chosen = copy.deepcopy(tokenizer("pieces" if kind == "pieces" else "bytes"))
    if kind == "altering":
        steps = [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Strip()]
        chosen.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    return Spelling.of(Vocabulary(chosen), len(chosen))


@pytest.mark.parametrize("kind", ["bytes", "pieces", "altering"])
@given(data=DATA, most=st.integers(1, 50))
def test_any_bytes_are_spelled_exactly(kind, data, most):
    spelled = spelling(kind).split(data, most)
    assert spelling(kind).join(spelled) == data[: spelled.size]
    assert len(spelled.ids) == most or spelled.size == len(data)


def test_plain_text_keeps_the_tokenizers_own_tokens():
    text = prose(200) + "<s>"
    spelled = spelling("bytes").split(text.encode(), 10_000)
    assert (spelled.ids.tolist(), len(spelled.literals)) == (ids_of(text), 0)


@pytest.mark.parametrize(
    ("kind", "odd", "most"),
    [("bytes", b"\xff\xfe", 2), ("pieces", "猫".encode(), 8), ("altering", "ﬁX".encode(), 4)],
    ids=["not UTF-8", "unknown", "altered"],
)
def test_only_the_bytes_near_a_fault_become_literals(kind, odd, most):
    text = b"the cat sat on a mat. " * 20
    spelled = spelling(kind).split(text + odd + b" " + text.strip(), 10_000)
    assert odd in bytes(spelled.literals.tolist())
    assert len(spelled.literals) <= most
