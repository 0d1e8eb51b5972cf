"""Windows and totals, against each model's own logits."""

import math

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import (
    START,
    chat_tokenizer,
    ids_of,
    log_probabilities,
    model,
    prose,
    rolling_forecasts,
    surprises,
    tokenizer,
)

from crossent import CrossentError, text
from crossent.text import corpus, scorer

LM, TEXT = model(), prose(30)


def score(texts, lm=LM, kind="bytes", **options):
    return text.score(lm, texts, tokenizer=tokenizer(kind), **options)


def rolling_total(lm, ids, *window):
    return surprises(rolling_forecasts(lm, ids, *window), ids).sum().item()


@settings(max_examples=20)
@given(words=st.integers(1, 14), context=st.integers(1, 12), data=st.data())
def test_rolling_scores_every_token_once(words, context, data):
    stride, document = data.draw(st.integers(1, context)), "a " + prose(words, seed=context)
    result, ids = score(document, context=context, stride=stride), ids_of(document)
    assert (result.tokens, result.bytes) == (len(ids), len(document.encode()))
    assert result.total == pytest.approx(rolling_total(LM, ids, context, stride), rel=1e-5)


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize(("context", "stride"), [(32, 32), (16, 5), (2, 2), (2, 1), (9, 8)])
def test_hf_is_the_guides_loop(context, stride, kind):
    lm, ids = model(kind=kind), torch.tensor([tokenizer(kind).encode(TEXT)])
    total = count = done = 0
    for begin in range(0, ids.shape[1], stride):
        window = ids[:, begin : begin + context]
        labels = window.clone()
        labels[:, : done - begin] = -100
        if counted := int((labels[:, 1:] != -100).sum()):
            total, count = total + lm(window, labels=labels).loss.item() * counted, count + counted
        done = begin + window.shape[1]
    result = score(TEXT, lm, kind, protocol="hf", context=context, stride=stride)
    assert (result.tokens, result.total) == (count, pytest.approx(total, rel=1e-5))
    assert result.tokens + result.unscored_tokens == len(ids_of(TEXT, kind))


def test_rolling_equals_lm_eval():
    harness = pytest.importorskip("lm_eval.models.huggingface")
    from lm_eval.api.instance import Instance

    texts = [prose(words, seed=words) for words in (1, 9, 30, 200)]
    requests = [Instance("loglikelihood_rolling", {}, (each,), 0) for each in texts]
    theirs = harness.HFLM(LM, tokenizer=tokenizer(), max_length=20).loglikelihood_rolling(requests)
    assert [-each.total for each in score(texts, context=20).documents] == pytest.approx(
        theirs, rel=1e-5
    )


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_continuation_costs_what_lm_evals_loglikelihood_says(kind):
    harness = pytest.importorskip("lm_eval.models.huggingface")
    from lm_eval.api.instance import Instance

    pairs = [("the cat", " sat"), ("the cat ", "sat"), ("the cat\n", "12345"), ("", "the mat.")]
    pairs, lm = [*pairs, (prose(60), " on")], model("llama", kind=kind)
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    theirs = harness.HFLM(lm, tokenizer=tokenizer(kind), max_length=32).loglikelihood(requests)
    ours = [-each.total for each in score(pairs, lm, kind).documents]
    assert ours == pytest.approx([total for total, _ in theirs], rel=1e-5)


def test_nothing_comes_before_a_chat_template():
    chatty = chat_tokenizer("{% for m in messages %}</s>{{ m.content }}{% endfor %}")
    ids = chatty.encode("</s>the cat")
    result = text.score(LM, "</s>the cat", tokenizer=chatty, special_tokens=True)
    expected = surprises(log_probabilities(LM, ids[:-1]), ids[1:]).sum().item()
    assert (result.tokens, result.total) == (len(ids) - 1, pytest.approx(expected, rel=1e-5))


def test_figures_are_summed_first_and_divided_last():
    texts = ["a", TEXT]
    totals = [rolling_total(LM, ids_of(each)) for each in texts]
    tokens, size = 1 + len(ids_of(TEXT)), 1 + len(TEXT.encode())
    result = score(texts)
    assert [each.total for each in result.documents] == pytest.approx(totals, rel=1e-5)
    assert result.cross_entropy == pytest.approx(sum(totals) / tokens, rel=1e-5)
    assert result.perplexity == pytest.approx(math.exp(sum(totals) / tokens), rel=1e-4)
    assert result.bits_per_byte == pytest.approx(sum(totals) / math.log(2) / size, rel=1e-5)
    in_bits = score(texts, base=2)
    assert (in_bits.unit, in_bits.total) == ("bits", pytest.approx(result.total / math.log(2)))
    assert (in_bits.perplexity, in_bits.bits_per_byte) == (result.perplexity, result.bits_per_byte)


def test_batches_pools_chunks_padding_and_order_change_nothing(monkeypatch):
    texts = [prose(words, seed=words) for words in (3, 900, 1, 12, 4, 40, 5, 300)]
    expected = score(texts)
    monkeypatch.setattr(tokenizer(), "padding_side", "left")
    results = [score(texts, batch_size=size) for size in (1, 1000)] + [score(texts[::-1])]
    monkeypatch.setattr(scorer, "POOL_TOKENS", 300)
    monkeypatch.setattr(corpus, "CHUNK", 100)
    monkeypatch.setattr("crossent.text.tokens.MARGIN", 10)
    for result in [*results, score(iter(texts))]:
        assert (result.tokens, result.bytes) == (expected.tokens, expected.bytes)
        assert (result.total, *result.interval) == pytest.approx(
            (expected.total, *expected.interval)
        )


def test_there_is_one_start_token():
    lm, ids = model("llama", kind="pieces"), ids_of("the cat", "pieces")
    assert tokenizer("pieces").encode("the cat") == [0, *ids]
    for protocol in ("rolling", "hf"):
        result = score("the cat", lm, "pieces", protocol=protocol)
        assert result.total == pytest.approx(rolling_total(lm, ids), rel=1e-5)
    marked = score(START + "the cat", special_tokens=True)
    assert (marked.total, marked.bytes) == (pytest.approx(score("the cat").total), 7)


def test_a_string_like_a_special_token_is_plain_text_unless_asked():
    document = "the</s> cat</s>"
    plain, special = score(document), score(document, special_tokens=True)
    assert plain.total == pytest.approx(rolling_total(LM, ids_of(document)), rel=1e-5)
    assert special.total == pytest.approx(rolling_total(LM, tokenizer().encode(document)), rel=1e-5)
    assert plain.tokens > special.tokens
    assert plain.special_strings == special.special_strings == 2
    assert "2 strings that look like a special token" in str(plain)
    assert "special_tokens=True" in str(plain)


@pytest.mark.parametrize("protocol", ["rolling", "hf"])
@pytest.mark.parametrize("words", [2, 100])
def test_only_a_continuation_is_scored_and_a_long_prompt_is_cut_on_the_left(words, protocol):
    prompt, continuation = prose(words) + " on", " the mat"
    width = 33 if protocol == "rolling" else 32
    ids, count = ids_of(prompt + continuation)[-width:], len(ids_of(continuation))
    expected = surprises(log_probabilities(LM, ids[:-1]), ids[1:])[-count:].sum().item()
    result = score([(prompt, continuation), (prompt, "")], protocol=protocol)
    assert (result.tokens, result.bytes, result.empty_documents) == (count, 8, 1)
    assert result.total == pytest.approx(expected, rel=1e-5)


def test_a_token_that_straddles_the_end_of_a_prompt_is_scored():
    spaced, joined = score([("on ", "the mat")]), score([("on", " the mat")])
    assert (spaced.total, spaced.tokens, spaced.bytes) == (joined.total, joined.tokens, 7)


def test_a_tokenizer_without_offsets_works():
    lm, plain = model(vocab_size=384), transformers.ByT5Tokenizer()
    result, ids = text.score(lm, "naïve 猫 cat", tokenizer=plain), plain.encode("naïve 猫 cat")[:-1]
    assert result.tokens == result.bytes == 14
    expected = surprises(log_probabilities(lm, [plain.eos_token_id, *ids[:-1]]), ids).sum()
    assert result.total == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "sliding"}, "protocol= must be rolling or hf"),
        ({"context": 33}, "context= is 33, but .* reads at most 32 tokens"),
        ({"context": 1, "protocol": "hf"}, "context= must be a whole number of at least 2"),
        ({"context": 8, "stride": 9}, "stride= is 9, which would skip text"),
        ({"batch_size": 0}, "batch_size= must be"),
        ({"stride": 1.5}, "stride= must be"),
        ({"dtype": "int8"}, "dtype= must be float32"),
        ({"device": "abacus"}, "cannot use the device abacus"),
        ({"against_dtype": "float16"}, "against_dtype= needs against="),
        ({"prompt_field": "question"}, "prompt_field= needs field="),
        ({"base": 10}, "base= must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(CrossentError, match=message):
        score(TEXT, **options)
