"""The output layer of a Transformers causal model, found by trying the model and not by its name.

Models change their logits after that layer: Gemma 2 caps them, Cohere multiplies and Granite
divides. Passing known values through the model's own `forward` shows what it does.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crossent.errors import CrossentError
from crossent.torch.head import Head, scaled_and_capped
from crossent.torch.sharding import is_linear


class UnsupportedModelError(CrossentError):
    """A model whose logits a `Head` cannot replace."""


class OutputLayer(NamedTuple):
    """A model's last linear layer, and what the model does to its result."""

    linear: nn.Linear
    scale: float
    softcap: float | None

    def head(self, hidden: Tensor) -> Head:
        """The model's logits, given what it passes to the layer."""
        weight, bias = self.linear.weight, self.linear.bias
        return Head(hidden.to(weight.device), weight, bias, scale=self.scale, softcap=self.softcap)


def output_layer(model: Any) -> OutputLayer:
    """The model's output layer, checked against its own logits. The model is left as it was."""
    linear: Any = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    if not is_linear(linear):
        raise refusal(model, f"its output layer is {type(linear).__name__}, not a plain Linear")
    # One tiny value shows the scale, one huge value the cap, and the others test both.
    dtype = torch.float32 if linear.weight.device.type == "mps" else torch.float64
    steps = torch.linspace(-60, 60, linear.out_features, dtype=dtype)
    probe = torch.stack([torch.full_like(steps, 2.0**-40), torch.full_like(steps, 2.0**60), steps])
    probe = probe[None].to(linear.weight.device)
    with trial(model), without_autocast(linear.weight.device):
        _, answer = _forward(model, linear, probe)
        hidden, logits = _forward(model, linear, None)
        if answer.shape != probe.shape:
            raise refusal(model, "its logits have another shape than its output layer gives")
        scale, top = answer[0, 0, 0].item() * 2.0**40, answer[0, 1, 0].item()
        layer = OutputLayer(linear, scale, top if top < scale * 2.0**50 else None)
        if not scale > 0 or not _agree(scaled_and_capped(probe, scale, layer.softcap), answer):
            raise refusal(model, "it changes its logits by more than a scale and a soft cap")
        if not _agree(layer.head(hidden).logits(), logits):
            raise refusal(model, "its logits differ from those of its output layer's weights")
    return layer


@contextmanager
def trial(model: nn.Module) -> Iterator[None]:
    """Run a model without dropout or gradients, and leave it exactly as it was.

    `eval()` would also switch Hub kernels. Linear layers have no dropout, and run as in training:
    in evaluation mode, those of bitsandbytes repack their weights for good, and lose gradients.
    """
    modes = {module: module.training for module in model.modules()}
    for module in modes:
        module.training = isinstance(module, nn.Linear)
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def without_autocast(device: torch.device) -> torch.autocast:
    """Keep a model in the type of its weights, whatever the caller's autocast."""
    return torch.autocast(device.type, enabled=False)


def trial_tokens(model: Any) -> Tensor:
    embeddings = model.get_input_embeddings().weight
    return (torch.tensor([[5, 11, 7]]) % len(embeddings)).to(embeddings.device)


def refusal(model: Any, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"a Head cannot stand in for {type(model).__name__}: {reason}")


def _forward(model: Any, linear: nn.Linear, replacement: Tensor | None) -> tuple[Tensor, Tensor]:
    """What the layer is given, and the model's logits when the layer's result is replaced."""
    given = []

    def replace(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor | None:
        given.append(inputs[0])
        return None if replacement is None else replacement.clone()

    with linear.register_forward_hook(replace):
        try:
            logits = model(input_ids=trial_tokens(model), return_dict=True).logits
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise refusal(model, f"it does not run as a causal model ({error})") from error
    if len(given) != 1:
        raise refusal(model, f"it calls its output layer {len(given)} times")
    return given[0], logits


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    rounding = 4 * max(torch.finfo(each.dtype).eps for each in (ours, theirs))
    return torch.allclose(ours.to(theirs), theirs, rtol=rounding, atol=1e-30)
