"""A Transformers causal model whose loss comes from `Head`.

The model's own `forward` still runs. Hooks keep what it passes to its output layer, give that
layer no tokens, and let the model's `loss_function` use what was kept.
"""

from __future__ import annotations

import threading
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from crossent.torch.batch import Batch, logit_rows
from crossent.torch.probing import OutputLayer, output_layer, refusal, trial, trial_tokens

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
    hooks = getattr(getattr(causal, "loss_function", None), "__self__", None)
    if not isinstance(hooks, _Hooks):
        hooks = _install(causal)
    hooks.eval_logits = eval_logits
    return model


def _install(model: Any) -> _Hooks:
    layer = output_layer(model)
    if getattr(model.loss_function, "__name__", "") != "ForCausalLMLoss":
        raise refusal(model, "its loss is not the usual one of a causal language model")
    tokens, hooks = trial_tokens(model), _Hooks(layer, model.loss_function)
    with trial(model):
        expected = model(input_ids=tokens, labels=tokens, return_dict=True).loss
        handles = hooks.attach(model)
        try:
            found = model(input_ids=tokens, labels=tokens, return_dict=True).loss
            rounding = max(1e-5, 4 * torch.finfo(layer.linear.weight.dtype).eps)
            reason = None if torch.allclose(found, expected, rtol=rounding) else "its loss differs"
        except (IndexError, RuntimeError, ValueError) as error:
            reason = f"it reads its logits outside its loss function ({error})"
    if reason:
        for handle in handles:
            handle.remove()
        model.loss_function = hooks.own_loss
        raise refusal(model, reason)
    return hooks


class _Hooks:
    """Methods, not closures, so that a copy of the model gets hooks of its own."""

    def __init__(self, layer: OutputLayer, own_loss: Any) -> None:
        self.layer, self.own_loss, self.eval_logits = layer, own_loss, False

    def attach(self, model: Any) -> list[Any]:
        model.loss_function = self.loss
        return [
            model.register_forward_pre_hook(self.begin, with_kwargs=True),
            model.register_forward_hook(self.end, always_call=True),
            self.layer.linear.register_forward_pre_hook(self.keep_hidden),
        ]

    def begin(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        evaluating = not model.training and not torch.is_grad_enabled()
        # A layer that has since been replaced, as by an adapter, computes its logits as before.
        intact = model.get_output_embeddings() is self.layer.linear
        labelled = kwargs.get("labels") is not None
        _CALL.active = labelled and intact and not (evaluating and self.eval_logits)
        _CALL.head = None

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
