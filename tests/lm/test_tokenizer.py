"""Tokenizers that cannot spell a text."""

import pytest

pytest.importorskip("transformers")

from tiny_models import model, tokenizer

from crossent import text


def test_text_that_the_tokenizer_cannot_spell_gets_a_warning():
    result = text.score(model(kind="pieces"), "the 犬", tokenizer=tokenizer("pieces"))
    assert result.unknown_tokens == 1
    assert "Warning: the tokenizer cannot spell" in str(result)


def test_a_second_model_that_cannot_spell_the_text_does_not_win():
    against = {"against": model(kind="pieces"), "against_tokenizer": tokenizer("pieces")}
    result = text.score(model(), "the 犬 犬", tokenizer=tokenizer(), **against)
    assert (result.unknown_tokens, result.against.unknown_tokens) == (0, 2)
    report = " ".join(str(result).split())
    assert "cannot be ranked" in report
    assert "Warning: the other model's tokenizer cannot spell" in report
