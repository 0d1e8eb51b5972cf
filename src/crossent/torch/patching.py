"""A Transformers causal model whose loss comes from `Head`.

The model's own `forward` still runs. Hooks keep what it passes to its output layer, give that
layer no tokens, and let the model's `loss_function` use what was kept.
"""

from __future__ import annotations

import threading
from math import isclose
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from crossent.torch.batch import Batch, logit_rows
from crossent.torch.probing import (
    OutputLayer,
    output_layer,
    refusal,
    trial,
    trial_tokens,
    without_autocast,
)

Model = TypeVar("Model", bound=nn.Module)

# DataParallel runs copies of a model, which share their hooks, on several threads.
_CALL = threading.local()


def patch(model: Model, *, eval_logits: bool = True) -> Model:
    """Make the model compute its loss through `Head`, and return it.

    A call with `labels=` then returns no logits, except in evaluation mode under `no_grad`, where
    `Trainer` needs them for metrics; `eval_logits=False` does without them there too. A model whose
    logits or loss would differ is refused, with the reason, and left as it was.
    """
    # A PEFT model runs the causal model that it wraps.
    causal: Any = model.get_base_model() if hasattr(model, "get_base_model") else model  # type: ignore[operator]
    earlier = getattr(getattr(causal, "loss_function", None), "__self__", None)
    if isinstance(earlier, _Hooks):
        earlier.detach(causal)
    _install(causal).eval_logits = eval_logits
    return model


def _install(model: Any) -> _Hooks:
    layer = output_layer(model)
    if getattr(model.loss_function, "__name__", "") != "ForCausalLMLoss":
        raise refusal(model, "its loss is not the usual one of a causal language model")
    tokens = trial_tokens(model)
    with trial(model), without_autocast(layer.linear.weight.device):
        expected = model(input_ids=tokens, labels=tokens, return_dict=True).loss
        hooks = _Hooks(model, layer)
        try:
            found = model(input_ids=tokens, labels=tokens, return_dict=True).loss
        except (IndexError, RuntimeError, ValueError) as error:
            hooks.detach(model)
            raise refusal(model, f"it needs its logits outside its loss ({error})") from error
    rounding = max(1e-5, 4 * torch.finfo(layer.linear.weight.dtype).eps)
    if not isclose(found, expected, rel_tol=rounding, abs_tol=1e-6):
        hooks.detach(model)
        raise refusal(model, "its loss differs")
    return hooks


def _is_plain(linear: Any) -> bool:
    """Whether the layer has not since been wrapped, as by an adapter, or hooked to other effect."""
    if type(linear) is not nn.Linear or not linear._forward_hooks:
        return type(linear) is nn.Linear
    token = linear.weight.new_ones(1, 1, linear.in_features)
    with torch.no_grad():
        return torch.equal(linear(token), nn.functional.linear(token, linear.weight, linear.bias))


class _Hooks:
    """Methods, not closures, so that a copy of the model gets hooks of its own."""

    def __init__(self, model: Any, layer: OutputLayer) -> None:
        self.layer, self.own_loss, self.eval_logits = layer, model.loss_function, False
        model.loss_function = self.loss
        self.handles = [
            model.register_forward_pre_hook(self.begin, with_kwargs=True),
            model.register_forward_hook(self.end, always_call=True),
            layer.linear.register_forward_pre_hook(self.keep_hidden),
        ]

    def detach(self, model: Any) -> None:
        model.loss_function = self.own_loss
        for handle in self.handles:
            handle.remove()

    def begin(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        linear = model.get_output_embeddings()
        _CALL.active, _CALL.head = False, None
        plain = _is_plain(linear)
        if plain and not linear._forward_pre_hooks:  # Resizing the vocabulary makes a new one.
            self.handles.pop().remove()
            self.handles.append(linear.register_forward_pre_hook(self.keep_hidden))
            self.layer = self.layer._replace(linear=linear)
        evaluating = not model.training and not torch.is_grad_enabled()
        labelled = kwargs.get("labels") is not None
        _CALL.active = labelled and plain and not (evaluating and self.eval_logits)

    def keep_hidden(self, linear: Any, args: tuple[Tensor]) -> tuple[Tensor] | None:
        if not getattr(_CALL, "active", False):
            return None
        _CALL.head = self.layer._replace(linear=linear).head(args[0])
        return (args[0][..., :0, :].detach(),)

    def loss(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int,
        num_items_in_batch: Any = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **others: Any,
    ) -> Any:
        head = getattr(_CALL, "head", None)
        if head is None:
            return self.own_loss(
                logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **others
            )
        if shift_labels is None:
            shift_labels = nn.functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
        target = shift_labels.reshape(head.shape[:-1]).to(head.device)
        batch = Batch.labelled(logit_rows(head, "logits"), target, ignore_index)
        return batch.loss({"nll": 1.0}, "mean", None, num_items_in_batch)

    def end(self, model: Any, args: Any, output: Any) -> Any:
        skipped = getattr(_CALL, "head", None) is not None
        _CALL.active, _CALL.head = False, None
        if skipped and isinstance(output, dict):
            return type(output)(
                **{name: value for name, value in output.items() if name != "logits"}
            )
        return output
