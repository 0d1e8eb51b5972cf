"""Objects that version 0.2.0 saved whole. Never write saved-0.2.0.pt again with a later one.

It holds a dict: "model" is patch(Bigram(), eval_logits=False); "loss" is a CrossEntropyLoss with
the options below; and "stats" is the token_stats of the Head "head" and the TopK "teacher".
"""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from causal_models import VOCABULARY, Bigram
from devices import DEVICE
from torch.testing import assert_close
from training import labels, random

from crossent.torch import patch, token_stats
from crossent.torch.lazy import is_deferred

LABELS = labels(VOCABULARY, 4, 9)


@pytest.fixture
def saved():
    return torch.load(Path(__file__).with_name("saved-0.2.0.pt"), DEVICE, weights_only=False)


@pytest.mark.parametrize("again", [lambda model: model, patch], ids=["as saved", "patched again"])
def test_a_patched_model_trains_without_its_logits(saved, again):
    model, plain = again(saved["model"]), Bigram()
    plain.load_state_dict(model.state_dict())
    found, expected = (each(LABELS.clamp(min=0), labels=LABELS) for each in (model, plain))
    assert found.logits is None or is_deferred(found.logits)
    assert_close(found.loss, expected.loss)
    assert_close(
        torch.autograd.grad(found.loss, list(model.parameters())),
        torch.autograd.grad(expected.loss, list(plain.parameters())),
    )


def test_a_loss_keeps_its_options(saved):
    logits, target = random(6, VOCABULARY, dtype=torch.float32), labels(VOCABULARY, 6, ignored=0)
    capped, weight = 5 * torch.tanh(logits / 5), torch.arange(1.0, VOCABULARY + 1)
    total = F.cross_entropy(capped, target, weight, reduction="sum", label_smoothing=0.1)
    expected = (total + 0.01 * capped.logsumexp(-1).square().sum()) / weight[target].sum()
    assert saved["loss"].group is None
    assert_close(saved["loss"](logits, target), expected)


def test_a_head_and_a_stored_teacher_give_the_same_statistics(saved):
    assert_close(token_stats(saved["head"], teacher=saved["teacher"]), saved["stats"])
