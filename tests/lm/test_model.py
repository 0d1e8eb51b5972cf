"""Models of each family in memory, and what is refused."""

import copy

import pytest

pytest.importorskip("transformers")

import torch
from tiny_models import ids_of, model, prose, rolling_forecasts, surprises, tokenizer

from crossent import CrossentError, text
from crossent.text import scorer
from crossent.torch import patch

TEXT = prose(20)
IDS = ids_of(TEXT)


def score(lm, texts=TEXT, **options):
    return text.score(lm, texts, tokenizer=tokenizer(), **options)


def own_total(lm):
    return pytest.approx(surprises(rolling_forecasts(lm, IDS), IDS).sum().item(), rel=1e-5)


def altering(lm, change):
    def hook(module, args, output):
        output.logits = change(output.logits)

    lm.register_forward_hook(hook)
    return lm


@pytest.mark.parametrize("family", ["llama", "gemma2", "cohere", "phi"])
def test_a_head_gives_each_familys_own_loss(family):
    result = score(lm := model(family))
    assert result.model.head
    assert result.total == own_total(lm)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gpt2", {}),
        ("phi", {}),
        ("llama", {"num_attention_heads": 8}),
        ("gemma2", {"sliding_window": 100, "num_hidden_layers": 2}),
    ],
)
def test_windows_and_layers_large_enough_for_the_fast_routes_give_the_same_loss(family, changes):
    lm = model(
        family, hidden_size=256, max_position_embeddings=999, initializer_range=0.1, **changes
    )
    for parameter in lm.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    texts = [prose(230), prose(240, seed=1)]
    for each, document in zip(texts, score(lm, texts, batch_size=2).documents, strict=True):
        ids = torch.tensor([[0, *ids_of(each)]])
        assert document.tokens > 512
        assert document.cross_entropy == pytest.approx(lm(ids, labels=ids).loss.item(), rel=1e-5)


def test_a_model_that_fails_the_check_is_scored_from_its_logits(monkeypatch):
    monkeypatch.setattr(scorer.Scorer, "_rows_at_once", 9)
    result = score(lm := altering(model(), lambda logits: logits + logits.sin()))
    assert result.total == own_total(lm)
    assert "scored from its own logits" in str(result)


def test_the_callers_model_is_left_as_it_was_found():
    lm = model().train()
    lm.transformer.h[0].attn.eval()
    before = copy.deepcopy(lm)
    expected = score(model()).total
    assert score(lm).total == expected
    assert score(lm, dtype="bfloat16").total == pytest.approx(expected, rel=0.02)
    with pytest.raises(CrossentError):
        score(lm, iter([TEXT, 7]))
    for ours, theirs in zip(lm.modules(), before.modules(), strict=True):
        assert (ours.training, vars(ours).keys()) == (theirs.training, vars(theirs).keys())
        assert not ours._forward_hooks
        assert not ours._forward_pre_hooks
    torch.testing.assert_close(lm.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(each.requires_grad and each.grad is None for each in lm.parameters())
    assert torch.is_grad_enabled()


def test_a_patched_model_and_a_callers_autocast_change_nothing():
    expected = score(model()).total
    assert score(patch(model())).total == expected
    with torch.autocast("cpu"):
        assert score(model()).total == expected


def test_the_context_is_the_models_own_up_to_2048():
    contexts = [score(model(max_position_embeddings=most)).context for most in (40, 4096)]
    assert contexts == [40, 2048]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model("bert"), "it sees the tokens it is to predict"),
        (lambda: model().transformer, "not a causal language model"),
        (lambda: model(vocab_size=100), "knows only 100"),
        (
            lambda: altering(model(), lambda logits: logits * torch.nan),
            "hold NaN.*try dtype='float32'",
        ),
        (lambda: "./nowhere", "there is no folder"),
        (lambda: 7, "not int"),
    ],
)
def test_a_model_that_cannot_give_a_true_figure_is_refused(make, message):
    with pytest.raises(CrossentError, match=message):
        score(make())


def test_a_token_that_is_ruled_out_costs_infinity():
    lm = altering(model(), lambda logits: logits.index_fill(-1, torch.tensor(IDS[3]), -torch.inf))
    result = score(lm, prose(20) * 9, against=model())
    assert result.total == result.perplexity == result.against.kl == torch.inf
    assert result.passages[0].surprise == result.against.kl_percentiles["50"] == torch.inf
    assert "∞" in result.to_html()
    assert "both find the text impossible" in score(lm, against=lm).to_html()
