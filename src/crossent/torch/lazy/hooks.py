"""Hooks that make an output layer return lazy logits, whatever has wrapped it.

One marks the layer's input. The layer's own code then runs: that of an adapter, with its dropout,
or that which fetches offloaded weights. Only a product as wide as the vocabulary is put off.

A layer that is split by word would gather its result from all the ranks. So it is given no tokens,
and lazy logits replace what it returns.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossent.internals.torch import (
    forward_hooks,
    forward_pre_hooks,
    is_dtensor,
    is_from_tensor_parallelism,
    is_transformed,
    is_under_fsdp,
    without_overrides,
)
from crossent.torch.head import Head, autocast_dtype
from crossent.torch.lazy.state import Origin, State
from crossent.torch.lazy.tensor import LazyLogits, lazy
from crossent.torch.vocabulary import is_split_by_word

# DataParallel runs copies of a model, which share their hooks, on several threads.
_THREAD = threading.local()


@dataclass(eq=False)
class Call:
    """One forward pass of a model whose output layer is to be put off.

    Attributes:
        on_build: Called with the reason if the logits are built after all.
        loss: What the model's own `F.cross_entropy` is to be, if it has labels.
        skips_loss: Whether only the logits are wanted.
        ends: Whether the model's hooks run. PEFT before 0.21 calls `forward` past them, and the
            call then ends with the output layer.
        traceable: Whether to put the layer off inside a compiled graph too.
        origin: That of the logits, once the layer has run.
        has_loss: Whether `loss` has run.
        outcomes: The width of the output layer while it runs, and otherwise 0.
        under_fsdp: Whether FSDP manages that layer.
        weight: That layer's own weight, if the logits borrow it.
        split_logits: What that layer is to return, if it is split by word.
    """

    on_build: Callable[[str], None] | None
    loss: Callable[..., Tensor] | None = None
    skips_loss: bool = False
    ends: bool = True
    traceable: bool = False
    origin: Origin | None = None
    has_loss: bool = False
    outcomes: int = 0
    under_fsdp: bool = False
    weight: Tensor | None = None
    split_logits: LazyLogits | None = None

    def report(self, reason: str) -> None:
        if self.on_build is not None:
            self.on_build(reason)


def current() -> Call | None:
    return getattr(_THREAD, "call", None)


def make_current(call: Call | None) -> None:
    _THREAD.call = call


def outcomes(layer: Any) -> int:
    """The width of an output layer, or 0 if there is no `Linear` in it."""
    modules = layer.modules() if isinstance(layer, nn.Module) else ()
    return max([0] + [each.out_features for each in modules if isinstance(each, nn.Linear)])


def hook_into(layer: nn.Module) -> None:
    """Be the last to see the layer's input, and the first to see its gathered result."""
    if list(forward_pre_hooks(layer).values())[-1:] != [mark_input]:
        unhook(layer)  # An adapter may since have wrapped the hooked layer, or a copy of it.
        layer.register_forward_pre_hook(mark_input)
        layer.register_forward_hook(check_output, prepend=True)
        hooks = forward_hooks(layer)
        for key in [key for key, hook in hooks.items() if is_from_tensor_parallelism(hook)]:
            hooks.move_to_end(key, last=False)


def unhook(layer: nn.Module) -> None:
    for module in layer.modules():
        for hooks in (forward_pre_hooks(module), forward_hooks(module)):
            for key in [key for key, hook in hooks.items() if hook in (mark_input, check_output)]:
                del hooks[key]


def mark_input(layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
    call = current()
    if call is None or not args or torch.compiler.is_exporting():
        return None
    hidden, weight = args[0], getattr(layer, "weight", None)
    split = is_dtensor(hidden) or is_dtensor(weight)
    # As in generation: a few tokens' logits take less than the copy of the weights would. And
    # split ones that are sure to be read are best gathered now, while every rank is here.
    few = hidden.shape[-2:-1] == (1,) or prod(hidden.shape[:-1]) <= hidden.shape[-1]
    if (few or split) and call.on_build is None and call.loss is None:
        return None
    if reason := _obstacle(call, layer, split):
        call.report(reason)
        return None
    call.under_fsdp = any(is_under_fsdp(each) for each in layer.modules())
    if split:
        whole = hidden.full_tensor() if is_dtensor(hidden) else hidden
        call.split_logits = _linear(call, whole, layer.weight, layer.bias)
        return None if call.split_logits is None else (hidden.flatten(0, -2)[:0], *args[1:])
    call.outcomes = outcomes(layer)
    return (hidden.as_subclass(_LayerInput), *args[1:])


def _obstacle(call: Call, layer: nn.Module, split: bool) -> str | None:
    """Why this run of the layer cannot be put off, if so."""
    if is_transformed():
        return "it runs under torch.func, or forward-mode differentiation"
    if split and not (type(layer).forward is nn.Linear.forward and is_split_by_word(layer.weight)):
        return "its output layer is split across ranks, and is not a plain Linear split by word"
    if torch.compiler.is_compiling() and split:
        return "it is compiled, and its output layer is split across ranks"
    if torch.compiler.is_compiling() and not call.traceable:
        return "it is compiled, and this loss does not come from its loss_function"
    return None


def check_output(layer: nn.Module, args: Any, output: Any) -> Any:
    call = current()
    if call is None:
        return None
    marked, call.outcomes = call.outcomes, 0
    if call.split_logits is not None:
        output, call.split_logits = call.split_logits, None
    if isinstance(output, LazyLogits):
        call.origin = origin = output.state.origin
        if output.state.head.weight is not origin.borrowed:  # An adapter has made a new one.
            origin.borrowed = None
        if call.loss is not None:
            origin.loss = call.loss
    elif marked:
        call.report(f"its output layer, a {type(layer).__name__}, computes them in its own way")
    if not call.ends:
        finish(call, keeps_logits=True)
    return _unmarked(output) if isinstance(output, _LayerInput) else output


def finish(call: Call, keeps_logits: bool) -> None:
    """End a call. Logits that outlive it must not change with the weights."""
    make_current(None)
    origin = call.origin
    if origin is None or not keeps_logits:
        return
    origin.in_call = not call.ends
    may_train = call.loss is not None or (not call.ends and call.on_build is not None)
    if may_train and torch.is_grad_enabled() and call.weight is not None:
        origin.copy_weight_in_backward(call.weight)
    else:
        origin.copy_weight()


class _LayerInput(Tensor):
    """The input of an output layer, and whatever the layer computes from it."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, kwargs = current(), kwargs or {}
        if any(issubclass(kind, LazyLogits) for kind in types):
            return NotImplemented
        if call is None or not call.outcomes:  # Someone has kept it beyond the layer.
            with without_overrides():
                return func(*args, **kwargs)
        if func is functional.linear and _is_output_product(call, *args, **kwargs):
            logits = _linear(call, *args, **kwargs)
            if logits is not None:
                return logits
        return super().__torch_function__(func, types, args, kwargs)


def _unmarked(tensor: Tensor) -> Tensor:
    with without_overrides():
        return tensor.view_as(tensor)


def _is_output_product(call: Call, input: Tensor, weight: Tensor, bias: Any = None) -> bool:
    return type(weight) in (Tensor, nn.Parameter) and weight.shape[:-1] == (call.outcomes,)


def _linear(call: Call, input: Tensor, weight: Any, bias: Any = None) -> LazyLogits | None:
    """`F.linear`, put off. Nothing that is later done to its arguments changes its result."""
    origin, dtype = Origin(call.on_build), autocast_dtype(input.device)
    if dtype is None or weight.dtype == torch.float64:
        dtype = weight.dtype
        if input.dtype != dtype:
            return None
    hidden = _unmarked(input).to(dtype, memory_format=torch.contiguous_format, copy=True)
    # FSDP may free the weights as soon as the layer has run. Neither a compiled graph nor a
    # DTensor lets them be swapped for a copy later.
    at_once = call.under_fsdp or torch.compiler.is_compiling() or is_dtensor(weight)
    if at_once or weight.dtype != dtype:
        weight = weight.to(dtype, copy=True)
    else:
        call.weight = weight
        weight = weight.view_as(weight) if torch.is_grad_enabled() else weight.detach()
        origin.borrowed = weight
    head = Head(hidden, weight, None if bias is None else bias.to(dtype, copy=True))
    origin.tokens = prod(head.shape[:-1])
    return lazy(State(head, origin, dtype, hidden.device, torch.is_grad_enabled()))
