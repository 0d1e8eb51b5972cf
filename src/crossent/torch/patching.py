"""A Transformers causal model whose loss comes from `Head`.

The model's own `forward` still runs. Hooks keep what it passes to its output layer, give that
layer no tokens, and let the model's `loss_function` use what was kept.
"""

from __future__ import annotations

import threading
from dataclasses import replace
from math import isclose
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from crossent.internals.torch import forward_pre_hooks, is_dtensor, is_under_fsdp, uncompiled
from crossent.torch import sharding
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.probing import (
    OutputLayer,
    output_layer,
    refusal,
    trial,
    trial_tokens,
    without_autocast,
)
from crossent.torch.ranks import KeptGroup

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

Model = TypeVar("Model", bound=nn.Module)

# DataParallel runs copies of a model, which share their hooks, on several threads.
_CALL = threading.local()


def patch(model: Model, *, eval_logits: bool = True, group: ProcessGroup | None = None) -> Model:
    """Make a Transformers causal model compute its loss through `Head`, without storing its logits.

    A call with `labels=` then returns no logits.

    Args:
        model: It may be compiled, sharded, on the meta device, or wrapped by DDP or PEFT.
        eval_logits: Whether a call in evaluation mode under `no_grad` still returns its logits,
            which `Trainer` needs for metrics.
        group: A process group. The loss is then the mean over the tokens of all its ranks.

    Returns:
        The same model.

    Raises:
        CrossentError: The model's logits or loss would differ. The error says why, and the model is
            left as it was.

    Examples:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> model = patch(GPT2LMHeadModel(GPT2Config(n_embd=8, n_head=1, n_layer=1)))
        >>> tokens = torch.tensor([[5, 11, 7]])
        >>> output = model(tokens, labels=tokens)
        >>> output.loss.shape, output.logits
        (torch.Size([]), None)
    """
    causal, kept_group = _unwrapped(model), KeptGroup(group)
    earlier = getattr(getattr(causal, "loss_function", None), "__self__", None)
    if isinstance(earlier, _Hooks):
        earlier.detach(causal)
    hooks = (_install_on_random_weights if sharding.lacks_weights(causal) else _install)(causal)
    hooks.eval_logits, hooks.group = eval_logits, kept_group
    return model


def _unwrapped(model: Any) -> Any:
    """The causal model that DDP, `torch.compile` or PEFT runs."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    if uncompiled(model) is not model:
        return _unwrapped(uncompiled(model))
    return model.get_base_model() if hasattr(model, "get_base_model") else model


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


def _install_on_random_weights(model: Any) -> _Hooks:
    """To gather a sharded model's weights would take collectives that nobody asked for."""
    split = any(map(is_dtensor, model.parameters()))
    if split and not any(map(is_under_fsdp, model.modules())):
        raise refusal(model, "it is split by tensor parallelism")
    with sharding.random_weights(model, seed=0):
        first = output_layer(model)
    with sharding.random_weights(model, seed=1):
        if output_layer(model) != first:
            raise refusal(model, "the scale of its logits depends on its weights")
        return _install(model)


class _Hooks:
    """Methods, not closures, so that a copy of the model gets hooks of its own.

    A model that was saved whole names this class, its methods and its attributes: keep them.
    """

    def __init__(self, model: Any, layer: OutputLayer) -> None:
        self.own_loss, self.eval_logits, self.group = model.loss_function, False, KeptGroup(None)
        model.loss_function = self.loss
        self.handles = [
            model.register_forward_pre_hook(self.begin, with_kwargs=True),
            model.register_forward_hook(self.end, always_call=True),
        ]
        self.hook_into(layer)

    def hook_into(self, layer: OutputLayer) -> None:
        """Be the last to see the layer's input, and the first to see its result."""
        for handle in self.handles[2:]:
            handle.remove()
        self.layer, self.handles[2:] = (
            layer,
            [
                layer.linear.register_forward_pre_hook(self.keep_hidden),
                layer.linear.register_forward_hook(self.anchor, prepend=True),
            ],
        )
        self.pre_hook_id = self.handles[2].id  # `torch.compile` cannot read a handle.

    def detach(self, model: Any) -> None:
        model.loss_function = self.own_loss
        for handle in self.handles:
            handle.remove()

    def is_plain(self, linear: Any) -> bool:
        """Whether no hook changes the layer's result. Only whole weights can show that."""
        if len(sharding.foreign_hooks(linear)) == 1:
            return True
        if type(linear) is not nn.Linear or is_dtensor(linear.weight):
            return False
        token = linear.weight.new_ones(1, 1, linear.in_features)
        with torch.no_grad():
            return torch.equal(linear(token), linear.forward(token))

    def begin(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        _CALL.active, _CALL.head, _CALL.copy = False, None, None
        linear = model.get_output_embeddings()
        evaluating = not model.training and not torch.is_grad_enabled()
        if kwargs.get("labels") is None or (evaluating and self.eval_logits):
            return
        if not sharding.is_linear(linear):  # It has since been wrapped, as by an adapter.
            return
        # Resizing the vocabulary makes a new layer.
        if list(forward_pre_hooks(linear))[-1:] != [self.pre_hook_id]:
            self.hook_into(self.layer._replace(linear=linear))
        _CALL.active = self.is_plain(linear)

    def keep_hidden(self, linear: Any, args: tuple[Tensor]) -> tuple[Tensor] | None:
        # A weight that is sharded even now is split by tensor parallelism.
        if not getattr(_CALL, "active", False) or is_dtensor(linear.weight):
            return None
        head = _CALL.head = self.layer._replace(linear=linear).head(args[0])
        if is_under_fsdp(linear):
            # FSDP may free the weights as soon as the layer has run.
            bias = None if head.bias is None else head.bias.clone()
            _CALL.copy = replace(head, weight=head.weight.clone(), bias=bias)
        return (args[0][..., :0, :].detach(),)

    def anchor(self, linear: Any, args: Any, output: Tensor) -> Any:
        if getattr(_CALL, "copy", None) is None:
            return None
        return sharding.GradientAnchor.apply(output.detach(), _CALL.head.hidden, _CALL.head.weight)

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
        head, group = getattr(_CALL, "head", None), self.group.get()
        if head is None and group is None:
            return self.own_loss(
                logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **others
            )
        anchored = head is not None and _CALL.copy is not None
        freed = anchored and self.layer.linear.weight is not _CALL.head.weight
        source = _CALL.copy if freed else logits if head is None else head
        _CALL.copy = None
        if shift_labels is None:
            shift_labels = nn.functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
        target = shift_labels.reshape(source.shape[:-1]).to(source.device)
        batch = TokenBatch.labelled(logit_rows(source, "logits"), target, ignore_index)
        # Where `Trainer` gives each of n ranks the count of them all, the group adds up n times
        # that count, and `Trainer` multiplies the loss by n. So the count applies once either way.
        loss = batch.loss({"nll": 1.0}, "mean", None, num_items_in_batch, group=group)
        return loss + logits.sum() if anchored else loss

    def end(self, model: Any, args: Any, output: Any) -> Any:
        skipped = getattr(_CALL, "head", None) is not None
        _CALL.active, _CALL.head, _CALL.copy = False, None, None
        if skipped and isinstance(output, dict):
            return type(output)(
                **{name: value for name, value in output.items() if name != "logits"}
            )
        return output
