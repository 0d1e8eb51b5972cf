"""Logits as a tensor that is computed only if something reads its values.

Until then it holds a `Head`. An operation whose result is again a head gives another such tensor,
and one that gives a number for each token runs on the head, a tile at a time. Any other builds
the logits, and runs on those. So the code that handles them needs no change.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.internals.torch import (
    is_ddp_identity,
    is_from_distributed,
    version,
    without_overrides,
    without_storage,
)
from crossent.kernels.formulas.training import SoftTargets
from crossent.torch import expressions
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.expressions import is_last
from crossent.torch.head import Head, autocast_dtype
from crossent.torch.losses import cross_entropy

# The properties and methods that need no values.
_METADATA = {
    *("shape", "size", "ndim", "dim", "numel", "nelement", "__len__", "layout", "is_sparse"),
    *("dtype", "itemsize", "element_size", "is_floating_point", "is_complex", "is_nested"),
    *("device", "is_cpu", "is_cuda", "is_mps", "is_meta", "get_device"),
    *("requires_grad", "grad_fn", "is_leaf", "_base", "__hash__"),
}
_CASTS = {"to", "float", "double", "half", "bfloat16", "type_as"}


class Origin:
    """What the lazy logits from one run of an output layer have in common.

    Attributes:
        on_build: Called with the reason, before the logits are built.
        loss: What `F.cross_entropy` means for them.
        borrowed: The head's view of a weight that the model may yet change.
        version: That weight's version when the call ended.
        tokens: How many rows of logits there are.
        in_call: Whether the model is still running.
    """

    def __init__(self, on_build: Callable[[str], None] | None = None) -> None:
        self.on_build = on_build
        self.loss: Callable[..., Tensor] = cross_entropy
        self.borrowed: Tensor | None = None
        self.version: int | None = None
        self.tokens, self.in_call = 0, True

    def copy_weight(self) -> None:
        """Let the logits be read even after the weights have changed."""
        if self.borrowed is not None:
            self.borrowed.data, self.borrowed = self.borrowed.detach().clone(), None

    def copy_weight_in_backward(self) -> None:
        """Copy it before an optimiser's step, and only if the logits are still held by then."""
        if self.borrowed is None:
            return
        self.version = version(self.borrowed)
        held = weakref.ref(self)

        def copy_if_held(grad: Tensor) -> None:
            if (origin := held()) is not None:
                origin.copy_weight()

        if self.borrowed.requires_grad:
            self.borrowed.register_hook(copy_if_held)

    def check_weight(self) -> None:
        if self.version is None:
            return
        if self.borrowed is not None and version(self.borrowed) != self.version:
            raise CrossentError(
                "the output layer's weights have changed since these logits were returned. "
                "Read them before the change, or call the model again."
            )


@dataclass(eq=False)
class State:
    """What a lazy tensor stands for.

    Attributes:
        tracked: Whether gradients were on at every step that led to it.
        sign: 0 for the head's logits, 1 for their log-softmax, and −1 for minus that.
        view: The tensor that it is a view of, and how to take that view.
        value: The tensor, once it is built.
        row_sums: Of minus the log-softmax, where `gather` has computed them on its way.
    """

    head: Head
    origin: Origin
    dtype: torch.dtype
    device: torch.device
    tracked: bool
    sign: int = 0
    view: tuple[LazyLogits, Callable[[Tensor], Tensor]] | None = None
    value: Tensor | None = None
    row_sums: Tensor | None = None

    def is_built(self) -> bool:
        return self.value is not None or (self.view is not None and self.view[0].state.is_built())

    def requires_grad(self) -> bool:
        parts = [part for part in self.head.parts()[:3] if part is not None]
        return self.tracked and any(part.requires_grad for part in parts)

    def compute(self, head: Head) -> Tensor:
        with head_precision(head):
            logits = head.whole() if head.scale == 1 and head.softcap is None else head.logits()
        logits = logits.to(self.device, self.dtype)
        return self.sign * logits.log_softmax(-1) if self.sign else logits


class LazyLogits(Tensor):
    """A tensor of logits that are computed when they are read."""

    state: State

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        # The compiler inspects the tensors that enter a graph, and only then traces this.
        inspected = torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()
        if name in _METADATA or inspected:
            with without_overrides():
                found = func(*args, **kwargs)
            if name == "requires_grad" and not inspected:  # Those from a graph have no grad_fn.
                return found or args[0].state.requires_grad()
            return found
        swapped = name in ("mul", "add") and len(args) == 2 and not is_deferred(args[0])
        operands = args[::-1] if swapped else args
        if operands and is_deferred(operands[0]):
            result = _deferred(name, func, operands[0], operands[1:], kwargs)
            if result is not None:
                return result
        return _on_values(
            func, args, kwargs, lambda each: _built(each, f"the operation {name} reads them")
        )


class _EagerLogits(LazyLogits):
    """Outside a compiled graph they have no storage, so nothing can read one unnoticed."""

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:  # type: ignore[override]
        reason = f"the operation {func} reads them"
        return _on_values(func, args, kwargs or {}, lambda each: _built(each, reason).detach())


def lazy(state: State) -> LazyLogits:
    logits: LazyLogits
    head = state.head
    if torch.compiler.is_compiling():
        empty = torch.full((), torch.nan, dtype=state.dtype, device=state.device)
        logits = empty.expand(head.shape).detach().as_subclass(LazyLogits)
    else:
        with torch.set_grad_enabled(state.tracked):
            logits = _Deferred.apply(replace(state, origin=Origin(), view=None), *head.parts()[:3])
    logits.state = state
    return logits


def is_deferred(tensor: Any) -> bool:
    """Whether this is lazy logits that their head still stands for, in value and in gradient."""
    return isinstance(tensor, LazyLogits) and not (tensor.state.is_built() or _is_diverted(tensor))


def head_in(logits: Any) -> Head | None:
    """The head that a tensor stands for, if any."""
    if not is_deferred(logits) or logits.state.sign:
        return None
    logits.state.origin.check_weight()
    return logits.state.head  # type: ignore[no-any-return]


def head_precision(head: Head) -> AbstractContextManager[Any]:
    """Multiply a head in the type that it was made in, and give losses in at least float32."""
    if head.device.type == "meta":
        return nullcontext()
    half = head.dtype.itemsize == 2
    return torch.autocast(head.device.type, head.dtype if half else None, enabled=half)


def _is_diverted(logits: LazyLogits) -> bool:
    """Whether they came out of another's `autograd.Function`, which their gradient must pass."""
    if logits.state.tracked or not torch.is_grad_enabled() or not logits.requires_grad:
        return False
    logits.state.tracked = is_ddp_identity(logits.grad_fn)
    return not logits.state.tracked


class _Deferred(torch.autograd.Function):
    """Gives lazy logits a place in the graph, for DDP and for any `autograd.Function` on them."""

    @staticmethod
    def forward(ctx: Any, state: State, *parts: Tensor | None) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.state = state
        return without_storage(_EagerLogits, state.head.shape, state.dtype, state.device)

    @staticmethod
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
    """The values of lazy logits, with their gradient sent back through the lazy tensor."""

    @staticmethod
    def forward(ctx: Any, logits: LazyLogits) -> Tensor:
        return logits.state.compute(logits.state.head)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def _built(logits: LazyLogits, reason: str) -> Tensor:
    state = logits.state
    if state.value is not None:
        return state.value
    if state.view is not None and not _is_diverted(logits):
        whole = _built(state.view[0], reason)
        with torch.set_grad_enabled(state.tracked):
            state.value = state.view[1](whole)
        return state.value
    origin = state.origin
    origin.check_weight()
    # To go through them in parts, as TRL does for its entropy, is not to build them.
    if origin.on_build is not None and 2 * prod(state.head.shape[:-1]) > origin.tokens:
        origin.on_build(reason)
    with torch.enable_grad():
        if _is_diverted(logits):
            state.value = _Joined.apply(logits)
            return state.value
    with torch.set_grad_enabled(state.tracked):
        state.value = state.compute(state.head)
    return state.value


def _on_values(func: Any, args: Any, kwargs: Any, value: Callable[[LazyLogits], Tensor]) -> Any:
    def real(each: Any) -> Any:
        if type(each) in (list, tuple):
            return type(each)([real(part) for part in each])
        return value(each) if isinstance(each, LazyLogits) else each

    return func(*real(args), **{name: real(each) for name, each in kwargs.items()})


def _deferred(name: str, func: Any, logits: LazyLogits, args: Any, kwargs: Any) -> Any:
    """The result of an operation, or None if it needs the values."""
    state = logits.state
    if name == "register_hook" and is_from_distributed(args[0]):
        # FSDP gathers the weights again when the gradient reaches a layer's output.
        return [each.register_hook(*args) for each in state.head.parts()[:2] if each.requires_grad]
    if "out" in kwargs:
        return None
    tracked = state.tracked and torch.is_grad_enabled()
    with torch.set_grad_enabled(tracked):
        if name in _BY_TOKEN:
            state.origin.check_weight()
            result = _BY_TOKEN[name](state, *args, **kwargs)
            return None if result is None else result.to(state.device)
        following = replace(state, tracked=tracked, view=None, row_sums=None)
        return _lazy_result(name, func, logits, following, args, kwargs)


def _lazy_result(
    name: str, func: Any, logits: LazyLogits, state: State, args: Any, kwargs: Any
) -> Any:
    """Another lazy tensor, where `state` is a fresh copy of that of `logits`."""
    head = state.head
    if name in _CASTS:
        like = func(torch.empty(0, dtype=state.dtype, device=state.device), *args, **kwargs)
        if (like.dtype, like.device) == (state.dtype, state.device) and "copy" not in kwargs:
            return logits
        # Accelerate moves a model's outputs to its inputs. A later move is to free the device.
        kept = like.is_floating_point() and (like.device == state.device or state.origin.in_call)
        return lazy(replace(state, dtype=like.dtype, device=like.device)) if kept else None
    if name == "contiguous" and logits.state.view is None:
        return logits
    if name in ("contiguous", "clone"):
        return lazy(state)
    if name == "detach":
        return lazy(replace(state, tracked=False, view=(logits, Tensor.detach)))
    if name == "split" and isinstance(args[0], int) and head.ndim > 1 and kwargs == {"dim": 0}:
        return tuple(logits[start : start + args[0]] for start in range(0, head.shape[0], args[0]))
    if state.sign:
        return lazy(replace(state, sign=-state.sign)) if name == "neg" else None
    if name == "log_softmax" and is_last(head, args[0] if args else kwargs.get("dim")):
        dtype = kwargs.get("dtype") or state.dtype
        return lazy(replace(state, sign=1, dtype=dtype)) if len(args) < 2 else None
    if name in expressions.VIEWS and not kwargs:
        found = expressions.VIEWS[name](head, *args)
        view = (logits, lambda whole: func(whole, *args))
        return None if found is None else lazy(replace(state, head=found, view=view))
    if name in expressions.ARITHMETIC and not kwargs:
        return _arithmetic(expressions.ARITHMETIC[name], state, args)
    return None


def _arithmetic(operation: expressions.Operation, state: State, args: Any) -> LazyLogits | None:
    operands, dtype = [], state.dtype
    for each in args:
        if isinstance(each, LazyLogits):
            if head_in(each) is None or each.state.tracked != state.tracked:
                return None
            operands.append(each.state.head)
        else:
            operands.append(each)
        dtype = torch.promote_types(dtype, each.dtype) if isinstance(each, Tensor) else dtype
    state.origin.check_weight()
    found = operation(state.head, *operands)
    return None if found is None else lazy(replace(state, head=found, dtype=dtype))


def _cross_entropy(state: State, target: Tensor, weight: Any = None, **options: Any) -> Any:
    # With more axes, PyTorch takes the classes to lie on the second.
    if state.sign or state.head.ndim != 2 or (target.is_floating_point() and target.requires_grad):
        return None
    device = state.head.device
    weight = None if weight is None else weight.to(device)
    with head_precision(state.head):
        loss = state.origin.loss(state.head, target.to(device), weight, **options)
    return loss if autocast_dtype(device) else loss.to(state.dtype)


def _gather(state: State, dim: int, index: Tensor, **options: Any) -> Tensor | None:
    head = state.head
    if not state.sign or not is_last(head, dim) or index.shape != (*head.shape[:-1], 1):
        return None
    # Label smoothing asks for the rows' sums next, and they cost little in the same sweep.
    batch = TokenBatch.labelled(logit_rows(head, "logits"), index[..., 0].to(head.device), -(2**62))
    with head_precision(head):
        found = replace(batch, soft=SoftTargets(None, 1.0, 1.0, None)).statistics(["nll", "soft"])
    state.row_sums = found["soft"] if torch.is_grad_enabled() == state.tracked else None
    return (-state.sign * found["nll"][..., None]).to(state.dtype)


def _sum(state: State, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    if state.row_sums is None or not is_last(state.head, dim) or options.keys() - {"dtype"}:
        return None
    sums = (-state.sign * state.row_sums).to(options.get("dtype") or state.dtype)
    return sums[..., None] if keepdim else sums


def _argmax(state: State, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    head = state.head
    if options or not is_last(head, dim):
        return None
    with torch.no_grad():
        tiles = head.hidden.reshape(-1, head.hidden.shape[-1]).split(head.tile_rows())
        found = torch.cat([state.compute(replace(head, hidden=tile)).argmax(-1) for tile in tiles])
    return found.view(head.shape[:-1] + (1,) * keepdim)


_BY_TOKEN: dict[str, Callable[..., Tensor | None]] = {
    "cross_entropy": _cross_entropy,
    "gather": _gather,
    "sum": _sum,
    "argmax": _argmax,
}
