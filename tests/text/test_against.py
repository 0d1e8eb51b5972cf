"""Two models on one text."""

import numpy as np
import pytest

pytest.importorskip("transformers")

import torch
from tiny_models import ids_of, model, prose, rolling_forecasts, saved, surprises, tokenizer

from crossent import CrossentError, text
from crossent.text import scorer

TEXT = prose(60)
IDS = ids_of(TEXT)


def score(lm, texts=TEXT, **options):
    return text.score(lm, texts, tokenizer=tokenizer(), **options)


def nudged(size):
    lm = model()
    for parameter in lm.parameters():
        parameter.data += size * torch.randn_like(parameter)
    return lm


@pytest.mark.parametrize(
    "make", [lambda: nudged(0.1), lambda: nudged(1e-4), lambda: model("gemma2")]
)
def test_kl_is_from_the_other_model_over_the_whole_vocabulary(make):
    ours, theirs = model(), make()
    q, p = rolling_forecasts(ours, IDS), rolling_forecasts(theirs, IDS)
    kl = (p.exp() * (p - q)).sum(-1).numpy()
    found = score(ours, against=theirs).against
    assert found.kl == pytest.approx(kl.mean(), rel=2e-3)
    points = [float(point) for point in found.kl_percentiles]
    assert list(found.kl_percentiles.values()) == pytest.approx(np.percentile(kl, points), rel=1e-2)
    assert found.same_top == pytest.approx((p.argmax(-1) == q.argmax(-1)).double().mean().item())
    gaps = surprises(q, IDS) - surprises(p, IDS)
    assert found.difference == pytest.approx(gaps.mean().item(), abs=1e-5)
    assert found.interval[0] < found.difference < found.interval[1]
    assert [place.kl for place in found.worst_places] == pytest.approx(
        np.sort(kl)[:-21:-1], rel=1e-2
    )
    worst = found.worst_places[0]
    assert TEXT[: worst.start].endswith(worst.before)
    assert worst.against_guess == tokenizer().decode(p[kl.argmax()].argmax())


def test_a_model_does_not_differ_from_itself_at_all():
    found = score(lm := model(), against=lm).against
    assert (found.kl, found.difference, found.same_top, found.interval) == (0, 0, 1, (0, 0))
    assert set(found.kl_percentiles.values()) == {0}
    assert not found.worst_places


def test_pairing_narrows_the_interval():
    result = score(model(), prose(500), against=nudged(1e-3))
    assert np.ptp(result.against.interval) < np.ptp(result.interval) / 20


def test_a_model_against_itself_in_another_type():
    result = score(lm := model(), dtype="bfloat16", against=lm, against_dtype="float32")
    assert (result.model.dtype, result.against.model.dtype) == ("bfloat16", "float32")
    assert 0 < result.against.kl < 0.01
    assert result.against.total == pytest.approx(score(lm).total)


def test_advice_on_the_other_models_type_names_its_parameter():
    with pytest.raises(CrossentError, match=r"^against_dtype= must be"):
        score(model(), against=model(), against_dtype="fp16")
    overflowing = model()
    overflowing.transformer.wpe.weight.data[9:] = 1e6
    with pytest.raises(CrossentError, match="try against_dtype='float32'"):
        score(model(), against=overflowing, against_dtype="float16")


def test_other_vocabularies_are_compared_in_bits_per_byte_in_one_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "POOL_TOKENS", 200)
    texts, other = [prose(words, seed=words) for words in (300, 5, 80)], saved(tmp_path, "pieces")
    result, theirs = score(model(), iter(texts), against=other), text.score(other, texts)
    found = result.against
    assert (found.kl, found.same_top, found.difference_unit) == (None, None, "bits per byte")
    assert (found.tokens, found.total) == (theirs.tokens, pytest.approx(theirs.total))
    assert found.difference == pytest.approx(result.bits_per_byte - theirs.bits_per_byte)
    assert found.interval[0] < found.difference < found.interval[1]
    gap = result.documents[1].bits_per_byte - theirs.documents[1].bits_per_byte
    assert result.documents[1].difference == pytest.approx(gap)
    assert "different vocabularies" in str(result)


def test_a_checkpoint_without_a_tokenizer_shares_the_models(tmp_path):
    model(seed=1).save_pretrained(tmp_path)
    assert score(model(), against=tmp_path).against.kl > 0
