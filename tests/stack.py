"""A patched model against the same model unpatched, for the tests with other packages."""

import torch
from causal_models import VOCABULARY
from torch.testing import assert_close
from training import labels
from world import Watch

from crossent.torch.lazy import is_deferred

LABELS = labels(VOCABULARY, 4, 9)
TOKENS = LABELS.clamp(min=3)
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def step(model, **inputs):
    """The output, and the loss with each trained parameter's gradient."""
    model.zero_grad()
    torch.manual_seed(1)
    output = model(input_ids=TOKENS, labels=LABELS, **inputs)
    output.loss.backward()
    grads = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    return output, {"loss": output.loss} | grads


def check_fused(patched, model, **close):
    with Watch() as watch:
        output, found = step(patched)
    assert is_deferred(output.logits)
    assert not any(len(shape) == 3 and shape[-1] == VOCABULARY for shape in watch.shapes)
    assert_close(found, step(model)[1], **CLOSE | close)
    return found
