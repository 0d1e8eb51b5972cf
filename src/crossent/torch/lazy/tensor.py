"""The tensor subclass: which way each operation goes, and how the logits are built."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from crossent.errors import CrossentError
from crossent.internals.torch import (
    current_checkpoint,
    is_ddp_identity,
    is_from_distributed,
    is_in_autograd_function,
    view_base,
    without_overrides,
    without_saved_tensor_hooks,
    without_storage,
)
from crossent.torch.head import Head, HeadTensor, autocast_dtype
from crossent.torch.lazy import expressions
from crossent.torch.lazy.reductions import REDUCTIONS
from crossent.torch.lazy.state import Origin, State, View

# The properties and methods that need no values.
_METADATA = {
    *("shape", "size", "ndim", "dim", "numel", "nelement", "__len__", "layout", "is_sparse"),
    *("dtype", "itemsize", "element_size", "is_floating_point", "is_complex", "is_nested"),
    *("device", "is_cpu", "is_cuda", "is_mps", "is_meta", "get_device"),
    *("requires_grad", "grad_fn", "is_leaf", "_base", "__hash__"),
}
_CASTS = {"to", "float", "double", "half", "bfloat16", "type_as"}


class LazyLogits(HeadTensor):
    """A tensor of logits that are computed when they are read."""

    state: State

    def as_head(self) -> Head | None:
        state, head = self.state, head_in(self)
        if head is None or head.device != state.device:
            return None
        if autocast_dtype(head.device) not in (None, head.dtype):
            return None
        _note_bypass(state, state.tracked and torch.is_grad_enabled())
        return head if state.tracked else head.detached()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        # The compiler inspects the tensors that enter a graph, and only then traces this.
        if torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling():
            return _on_wrapper(func, args, kwargs)
        of_a_leaf = name == "requires_grad_" or (name == "grad" and func is not torch.autograd.grad)
        if name in _METADATA or (of_a_leaf and not args[0].state.tracked):
            return _metadata(name, func, args, kwargs)
        commutes = name in ("mul", "add") and len(args) == 2 and not is_deferred(args[0])
        operands = args[::-1] if commutes else args
        if operands and is_deferred(operands[0]) and "out" not in kwargs:
            result = _without_values(name, func, operands[0], operands[1:], kwargs)
            if result is not None:
                return result
        if name in ("register_hook", "retain_grad") or func is torch.autograd.grad:
            _warn_of_bypass(name, args[1] if func is torch.autograd.grad else args[:1])
        return _on_values(func, args, kwargs, lambda each: _built(each, name))


class _EagerLogits(LazyLogits):
    """Outside a compiled graph they have no storage, so nothing can read one unnoticed."""

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        return _on_values(func, args, kwargs or {}, lambda each: _built(each, str(func)).detach())


def lazy(state: State) -> LazyLogits:
    logits: LazyLogits
    head = state.head
    if torch.compiler.is_compiling():
        empty = torch.full((), torch.nan, dtype=state.dtype, device=state.device)
        logits = empty.expand(head.shape).detach().as_subclass(LazyLogits)
    else:
        # The graph must not hold the origin, or the weights would be copied in every step.
        with torch.set_grad_enabled(state.tracked):
            logits = _Deferred.apply(replace(state, origin=Origin(), view=None), *head.parts()[:3])
    logits.state = state
    return logits


def is_deferred(tensor: Any) -> bool:
    """Whether this is lazy logits that their head still stands for, in value and in gradient."""
    if not isinstance(tensor, LazyLogits) or tensor.state.is_built() or _is_diverted(tensor):
        return False
    # A checkpoint must take the same steps when it runs again, and by then they may be built.
    return current_checkpoint() in (None, tensor.state.origin.checkpoint)


def head_in(logits: Any) -> Head | None:
    """The head that a tensor stands for, if any."""
    if not is_deferred(logits) or logits.state.sign:
        return None
    logits.state.origin.check_weight()
    return logits.state.head  # type: ignore[no-any-return]


def _on_wrapper(func: Any, args: Any, kwargs: Any) -> Any:
    with without_overrides():
        return func(*args, **kwargs)


def _metadata(name: str, func: Any, args: Any, kwargs: Any) -> Any:
    state = args[0].state
    if name in ("shape", "size", "ndim", "dim", "__len__") and state.value is not None:
        return func(state.value, *args[1:], **kwargs)  # It may have been reshaped in place.
    found = _on_wrapper(func, args, kwargs)
    if name == "requires_grad" and func.__name__ == "__get__":
        return found or state.requires_grad()  # Those from a compiled graph have no grad_fn.
    return found


def _without_values(name: str, func: Any, logits: LazyLogits, args: Any, kwargs: Any) -> Any:
    """The result of an operation, or None if it needs the values."""
    state = logits.state
    if name == "register_hook" and is_from_distributed(args[0]):
        # FSDP gathers the weights again when the gradient reaches a layer's output.
        return [each.register_hook(*args) for each in state.head.parts()[:2] if each.requires_grad]
    if name != "clone":  # Which DDP does to every output.
        _check_gradient_can_return(logits)
    if name == "split" and isinstance(args[0], int) and logits.ndim > 1 and kwargs == {"dim": 0}:
        return tuple(logits[start : start + args[0]] for start in range(0, len(logits), args[0]))
    tracked = state.tracked and torch.is_grad_enabled()
    with torch.set_grad_enabled(tracked):
        if name in REDUCTIONS:
            state.origin.check_weight()
            result = REDUCTIONS[name](state, *args, **kwargs)
            _note_bypass(state, result is not None and result.requires_grad)
            return None if result is None else result.to(state.device)
        following = _following(name, func, logits, args, kwargs)
    if following is None or following is state:
        return None if following is None else logits
    _note_bypass(state, tracked and following.view is None)
    return lazy(following)


def _note_bypass(state: State, bypasses: bool) -> None:
    for each in state.lineage():
        each.bypassed = each.bypassed or bypasses


def _warn_of_bypass(operation: str, tensors: Any) -> None:
    if any(isinstance(each, LazyLogits) and each.state.bypassed for each in tensors):
        warnings.warn(
            f"{operation} on these logits will miss the gradient of what was already computed from "
            "them, such as a patched model's loss. Call the model without labels, and compute the "
            "loss from logits.view_as(logits), which is a plain tensor.",
            stacklevel=3,
        )


def _following(name: str, func: Any, logits: LazyLogits, args: Any, kwargs: Any) -> State | None:
    """The state of an operation's result, if that can be lazy too."""
    state, head = logits.state, logits.state.head
    if name in _CASTS:
        return _cast(state, _on_empty(state, func, args, kwargs), "copy" in kwargs)
    if name == "contiguous" and head.hidden.is_contiguous():
        return state
    if name in ("contiguous", "clone"):
        return state.derived()
    if name == "detach":
        return state.derived(view=View(logits, Tensor.detach), tracked=False)
    if state.sign:
        return state.derived(sign=-state.sign) if name == "neg" else None
    if name == "log_softmax" and expressions.is_last(head, args[0] if args else kwargs.get("dim")):
        return state.derived(sign=1, dtype=_on_empty(state, func, args, kwargs).dtype)
    if name in expressions.SELECTIONS and not kwargs:
        found = expressions.SELECTIONS[name](head, *args)
        shares = expressions.gives_a_view(name, head, args)
        view = View(logits, lambda whole: func(whole, *args)) if shares else None
        return None if found is None else state.derived(found, view)
    if name in expressions.ARITHMETIC and not kwargs:
        return _arithmetic(state, expressions.ARITHMETIC[name], args)
    return None


def _on_empty(state: State, func: Any, args: Any, kwargs: Any) -> Any:
    """An operation's result without elements, which shows its type under the caller's autocast."""
    empty = torch.empty((0,) * state.head.ndim, dtype=state.dtype, device=state.device)
    return func(empty, *args, **kwargs)


def _cast(state: State, like: Tensor, copies: bool) -> State | None:
    if (like.dtype, like.device) == (state.dtype, state.device) and not copies:
        return state
    rounds = like.dtype not in (state.dtype, state.head.dtype, torch.float32, torch.float64)
    # Accelerate moves a model's outputs to its inputs. A later move is to free the device.
    leaves = like.device != state.device and not state.origin.in_call
    return None if rounds or leaves else state.derived(dtype=like.dtype, device=like.device)


def _arithmetic(state: State, operation: expressions.Operation, args: Any) -> State | None:
    operands, dtype = [], state.dtype
    for each in args:
        if isinstance(each, LazyLogits):
            if head_in(each) is None or each.state.tracked != state.tracked:
                return None
            operands.append(each.state.head)
        else:
            operands.append(each)
        if isinstance(each, Tensor):
            # A tensor may need a gradient that these logits do not, or lack their placements.
            if state.head.is_split or (each.requires_grad and not state.tracked):
                return None
            dtype = torch.promote_types(dtype, each.dtype)
    state.origin.check_weight()
    found = operation(state.head, *operands)
    return None if found is None else state.derived(found, dtype=dtype)


def _on_values(func: Any, args: Any, kwargs: Any, value: Callable[[LazyLogits], Tensor]) -> Any:
    def real(each: Any) -> Any:
        if type(each) in (list, tuple):
            return type(each)([real(part) for part in each])
        return value(each) if isinstance(each, LazyLogits) else each

    return func(*real(args), **{name: real(each) for name, each in kwargs.items()})


def _built(logits: LazyLogits, operation: str) -> Tensor:
    """The values. They are kept, so they must not depend on the modes of their first reader."""
    if torch.compiler.is_compiling():
        return _value(logits, operation)
    _check_gradient_can_return(logits)
    with torch.inference_mode(False), torch.enable_grad(), without_saved_tensor_hooks():
        return _value(logits, operation)


def _value(logits: LazyLogits, operation: str) -> Tensor:
    state, origin = logits.state, logits.state.origin
    diverted = _is_diverted(logits)
    if state.value is None and state.view is not None:
        whole = _value(state.view.base, operation)
        with torch.set_grad_enabled(state.tracked):
            state.value = state.view.take(whole)
    elif state.value is None:
        origin.check_weight()
        # To go through them in parts, as TRL does for its entropy, is not to build them, unless
        # the backward pass keeps the parts.
        rows = origin.kept + prod(state.head.shape[:-1])
        if origin.on_build is not None and 2 * rows > origin.tokens:
            origin.on_build(f"the operation {operation} reads them")
        if state.requires_grad():
            origin.kept = rows
        with torch.set_grad_enabled(state.tracked):
            state.value = state.compute(state.head)
        state.node = None if torch.compiler.is_compiling() else view_base(state.value).grad_fn
    if diverted and not state.value.requires_grad:
        state.value = _Joined.apply(logits)
        state.node = state.value.grad_fn
    return state.value


# An `autograd.Function` joins the graph at the lazy tensor itself, and not at its head or its
# values. The rest of this file keeps such gradients right.


def _is_diverted(logits: LazyLogits) -> bool:
    """Whether their gradient must go to the lazy tensor: a `Function`'s output, or a new leaf."""
    if logits.state.tracked or not torch.is_grad_enabled() or not logits.requires_grad:
        return False
    logits.state.tracked = is_ddp_identity(logits.grad_fn)
    return not logits.state.tracked


def _check_gradient_can_return(logits: LazyLogits) -> None:
    """Refuse a `Function` whose gradient would miss a step on its way back to the model."""
    if torch.compiler.is_compiling() or not is_in_autograd_function():
        return
    root = logits.state.lineage()[-1]
    edited = root.value is not None and view_base(root.value).grad_fn is not root.node
    if logits.requires_grad and (edited or type(logits) is not _EagerLogits):
        raise CrossentError(
            "an autograd.Function cannot take lazy logits that were changed in place, or that come "
            "from a compiled model. Give it logits.view_as(logits), which is a plain tensor."
        )


class _Deferred(torch.autograd.Function):
    """Gives lazy logits a place in the graph. A gradient that arrives there goes to their head."""

    @staticmethod
    def forward(ctx: Any, state: State, *parts: Tensor | None) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.state = state
        return without_storage(_EagerLogits, state.head.shape, state.dtype, state.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None, None
        head, wanted = ctx.state.head, ctx.needs_input_grad[1:]
        pairs = zip(head.parts(), wanted, strict=False)
        parts = [part.detach().requires_grad_() if want else part for part, want in pairs]
        with torch.enable_grad():
            copy = Head(*parts, scale=head.scale, softcap=head.softcap)
            logits = ctx.state.compute(copy)
        logits.backward(grad)
        return None, *(p.grad if want else None for p, want in zip(parts, wanted, strict=True))


class _Joined(torch.autograd.Function):
    """The values of diverted logits, with their gradient sent back through the lazy tensor."""

    @staticmethod
    def forward(ctx: Any, logits: LazyLogits) -> Tensor:
        return logits.state.value.detach()  # type: ignore[union-attr]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad
