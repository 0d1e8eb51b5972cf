"""What a Transformers model does to its logits, found by trying the model and not by its name.

Gemma 2 caps them after the output layer, Cohere multiplies and Granite divides. Lazy logits record
such steps as they pass through the model's own `forward`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from crossent.errors import CrossentError
from crossent.internals.torch import (
    forward_hooks,
    forward_pre_hooks,
    is_from_distributed,
)
from crossent.torch.head import Head
from crossent.torch.lazy import LazyLogits, WatchedHead, head_in, hooks


class UnsupportedModelError(CrossentError):
    """A model whose logits a `Head` cannot replace."""


class OutputLayer(NamedTuple):
    """A model's last linear layer, and what the model does to its result.

    Models that 0.2.0 saved whole name this class and its three fields: keep them.
    """

    linear: nn.Linear
    scale: float
    softcap: float | None

    def head(self, hidden: Tensor) -> Head:
        """The model's logits, given what it passes to the layer."""
        weight, bias = self.linear.weight, self.linear.bias
        return Head(hidden.to(weight.device), weight, bias, scale=self.scale, softcap=self.softcap)


def output_layer(model: Any) -> OutputLayer:
    """The output layer of a causal model, if its logits are a scaled and capped `Linear`'s."""
    linear, given = find_layer(model), []
    if type(linear) is not nn.Linear or linear.weight.is_meta:
        raise refusal(model, "its output layer is not a plain Linear whose weights are at hand")
    embeddings = model.get_input_embeddings().weight
    device = linear.weight.device if embeddings.is_meta else embeddings.device
    tokens = (torch.tensor([[5, 11, 7]]) % len(embeddings)).to(device)
    hook = linear.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    with hook, trial(model), without_autocast(device):
        try:
            head = traced_head(model, model, {"input_ids": tokens, "use_cache": False})
        except UnsupportedModelError:
            raise
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise refusal(model, f"it does not run as a causal model ({error})") from error
    layer = OutputLayer(linear, head.scale, head.softcap)
    pairs = zip(head.parts()[:3], layer.head(given[0]).parts()[:3], strict=True)
    if len(given) != 1 or not all(_same(ours, theirs) for ours, theirs in pairs):
        raise refusal(model, "its logits differ from those of its output layer's weights")
    return layer


def traced_head(wrapper: Any, model: Any, inputs: dict[str, Any]) -> Head:
    """The head that stands for the logits of `wrapper(**inputs)`. No loss is computed."""

    def refuse(reason: str) -> None:
        raise refusal(model, f"it needs its logits, since {reason}")

    layer = find_layer(model)
    hooked = hooks.mark_input in forward_pre_hooks(layer).values()
    call = hooks.Call(refuse, lambda head, *_, **__: head.hidden.new_zeros(()), skips_loss=True)
    call.traceable = True
    hooks.hook_into(layer)
    hooks.make_current(call)
    try:
        output = wrapper(**inputs | {"return_dict": True})
    finally:
        hooks.make_current(None)
        if not hooked:
            hooks.unhook(layer)
    logits = output.logits
    head = head_in(logits)
    if head is None and isinstance(logits, LazyLogits) and not logits.state.sign:
        raise refusal(model, "its logits pass through a Function, as with DDP's static_graph=True")
    if head is None:
        raise refusal(model, "the logits that it returns are not those of its output layer")
    logits.state.origin.watch_weight()
    return WatchedHead(**vars(head), origin=logits.state.origin)


def probe(model: Any) -> bool:
    """Refuse a model that would always build its logits. Say whether it calls its `loss_function`.

    Only the code around the output layer runs. The layer and the transformer beneath it are
    replaced, so their weights may be quantised, offloaded, sharded or absent.
    """
    layer = find_layer(model)
    tokens = torch.zeros(1, 3, dtype=torch.long, device="cpu")
    own_loss, calls = getattr(model, "loss_function", None), []

    def noted_loss(*args: Any, **kwargs: Any) -> Any:
        calls.append(own_loss)
        return own_loss(*args, **kwargs)  # type: ignore[misc]

    with _hollowed(model, layer), trial(model), torch.random.fork_rng([]):
        model.loss_function = noted_loss
        try:
            traced_head(model, model, {"input_ids": tokens, "labels": tokens})
        except UnsupportedModelError:
            raise
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            # It needs more than the stand-ins give. That is no risk: whatever reads the logits in
            # a real call gets them, with a warning.
            return bool(calls) or not _is_encoder_decoder(model)
    return bool(calls)


def find_layer(model: Any) -> Any:
    layer = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    if layer is None:
        raise refusal(model, "it has no output layer over a vocabulary")
    if not hooks.outcomes(layer):
        raise refusal(model, f"its output layer ({type(layer).__name__}) holds no Linear")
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


def refusal(model: Any, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"a Head cannot stand in for {type(model).__name__}: {reason}")


def _is_encoder_decoder(model: Any) -> bool:
    return getattr(getattr(model, "config", None), "is_encoder_decoder", False)


def _same(ours: Tensor | None, theirs: Tensor | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return ours.shape == theirs.shape and (
        ours.data_ptr() == theirs.data_ptr() or torch.equal(ours, theirs.to(ours))
    )


@contextmanager
def _hollowed(model: nn.Module, layer: nn.Module) -> Iterator[None]:
    """A model whose transformers and output layer give zeros, with no hook that talks to ranks."""
    linear = next(each for each in layer.modules() if isinstance(each, nn.Linear))
    hidden = torch.zeros(1, 3, linear.in_features, device="cpu")
    weight = torch.zeros(hooks.outcomes(layer), 1, device="cpu")

    def project(inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return nn.functional.linear(inputs[..., :1].to(weight), weight)

    with ExitStack() as undo:

        def change(table: Any, changes: dict[Any, Any]) -> None:
            undo.callback(table.update, dict(table))
            undo.callback(table.clear)
            table.update(changes)

        change(vars(model), {})
        change(vars(layer), {"forward": project, "weight": weight})
        for module in model.modules():
            if hasattr(module, "main_input_name") and layer not in module.modules():
                change(vars(module), {"forward": lambda *_, **__: _HiddenStates(hidden)})
            for table in (forward_pre_hooks(module), forward_hooks(module)):
                if keys := [key for key, hook in table.items() if is_from_distributed(hook)]:
                    change(table, {key: wraps(table[key])(lambda *_: None) for key in keys})
        yield


class _HiddenStates(tuple[Tensor]):
    """A transformer's output, with its last hidden state and nothing else."""

    def __new__(cls, hidden: Tensor) -> _HiddenStates:
        return super().__new__(cls, (hidden,))

    def __getattr__(self, name: str) -> Tensor | None:
        return self[0] if name == "last_hidden_state" else None
