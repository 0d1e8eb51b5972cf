"""The two PyTorch operators: any formula, and its gradient.

An operator takes only tensors and plain values, so a call is packed as a string and its tensors.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

import torch
from torch import Tensor

from crossent.distributions import Deferred
from crossent.internals.torch import is_batched_gradient, is_transformed
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import (
    GROUPS,
    Arguments,
    arrays_of,
    map_leaves,
    result_shape,
)
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.autograd.launch import working_dtype
from crossent.kernels.backends.protocol import Formula, as_tuple, from_tuple, weighted_sum


def uses_kernels(arguments: Arguments) -> bool:
    return arrays_of(arguments)[0].device.type != "meta" and not is_transformed()


def run(formula: Formula, arguments: Arguments) -> Any:
    if not uses_kernels(arguments):
        return reference.run(formula, arguments)
    return from_tuple(forward(*pack(formula, arguments)))


def total(formula: Formula, arguments: Arguments, weights: Arguments) -> Any:
    return weighted(weights, as_tuple(run(formula, arguments))).sum()


def weighted(weights: Sequence[Any], values: Sequence[Tensor]) -> Tensor:
    """`weighted_sum` on tensors. It needs only `where`, which PyTorch has under that name."""
    return cast(Tensor, weighted_sum(cast(Any, torch), tuple(weights), tuple(values)))


def distinct(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors, as objects that can be told apart even where one is passed twice."""
    return [tensor.view_as(tensor) for tensor in tensors]


def needs_graph(grads: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated or batched, which takes the reference."""
    given = [grad for grad in grads if grad is not None]
    return torch.is_grad_enabled() or is_transformed() or any(map(is_batched_gradient, given))


def with_gaps(needs: Sequence[bool], found: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients that were found, with None for each input that needs none."""
    remaining = iter(found)
    return [next(remaining) if need else None for need in needs]


@torch.library.custom_op("crossent::forward", mutates_args=())
def forward(call: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    return launch.evaluate(*unpack(call, tensors))


@forward.register_fake
def fake_outputs(call: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    formula, arguments = unpack(call, tensors)
    shape, dtype = result_shape(arguments, formula.per_outcome), launch.working_dtype(arguments)
    return [tensors[0].new_empty(shape, dtype=dtype) for _ in range(formula.outputs(arguments))]


@torch.library.custom_op("crossent::backward", mutates_args=())
def backward(
    call: str,
    tensors: Sequence[Tensor],
    wanted: int,
    grads: Sequence[Tensor | None],
    values: Sequence[Tensor],
) -> Tensor:
    tensors = distinct(tensors)
    return launch.gradient(*unpack(call, tensors), tensors[wanted], grads, values)


@backward.register_fake
def _(call: str, tensors: Sequence[Tensor], wanted: int, grads: Any, values: Any) -> Tensor:
    return torch.empty_like(tensors[wanted])


def _setup_context(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.call, tensors = inputs
    ctx.inputs = len(tensors)
    # Users may change a result in place, as they may PyTorch's; the gradient needs the original.
    formula, _ = unpack(ctx.call, tensors)
    values = [] if formula.per_outcome else [value.detach().clone() for value in output]
    ctx.save_for_backward(*tensors, *values)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grads: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad[1]
    tensors, values = distinct(saved[: ctx.inputs]), saved[ctx.inputs :]
    if all(grad is None for grad in grads):
        return None, [None] * len(tensors)
    formula, arguments = unpack(ctx.call, tensors)
    wanted = [n for n, need in enumerate(needs) if need]
    has_rules = all(formula.gradient(arguments, tensors[n], tuple(grads), values) for n in wanted)
    found: Sequence[Tensor]
    if has_rules and not needs_graph(grads):
        found = [backward(ctx.call, tensors, n, grads, values) for n in wanted]
    else:
        found = launch.vjp(
            lambda given: as_tuple(reference.run(*unpack(ctx.call, given))), tensors, needs, grads
        )
    return None, with_gaps(needs, found)


forward.register_autograd(_backward, setup_context=_setup_context)


_TENSOR = "#"


def pack(formula: Formula, arguments: Arguments) -> tuple[str, list[Tensor]]:
    tensors: list[Tensor] = []
    dtype, device = working_dtype(arguments), arrays_of(arguments)[0].device

    def describe(item: Any) -> str:
        if isinstance(item, float):
            # As a tensor, a number may change without a new graph from `torch.compile`.
            item = torch.ones((), dtype=dtype, device=device) * item
        if isinstance(item, Tensor):
            tensors.append(item)
            return f"'{_TENSOR}'"
        if isinstance(item, tuple | Deferred):
            parts = item.parts() if isinstance(item, Deferred) else item
            return f"('{type(item).__name__}', {', '.join([describe(part) for part in parts])})"
        return repr(operator.index(item) if type(item) is int else item)

    described = describe(map_leaves(arguments, lambda leaf, _: leaf))
    return f"('{formula.name}', {described})", _savable(tensors)


def _savable(tensors: list[Tensor]) -> list[Tensor]:
    """Autograd can keep only a copy of a tensor from `inference_mode`, such as a teacher's."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return tensors
    if not any(each.requires_grad for each in tensors):
        return tensors
    return [each.clone() if each.is_inference() else each for each in tensors]


def unpack(call: str, tensors: Sequence[Tensor]) -> tuple[Formula, tuple[Any, ...]]:
    name, arguments = _parse(call)
    return Formula.by_name[name], _rebuild(arguments, iter(tensors))


_parse = lru_cache(maxsize=256)(ast.literal_eval)


def _rebuild(item: Any, tensors: Iterator[Tensor]) -> Any:
    if not isinstance(item, tuple):
        return next(tensors) if item == _TENSOR else item
    parts = [_rebuild(part, tensors) for part in item[1:]]
    if item[0] in Deferred.kinds:
        return Deferred.kinds[item[0]].from_parts(*parts)
    return GROUPS[item[0]](*parts) if item[0] in GROUPS else tuple(parts)
