"""The back end for deferred logits: the loop of `tiles.py` as one differentiable operator.

The gradients of a total are computed in the forward pass, while each tile of logits is at hand,
so it costs three matrix products. Outputs for each row learn their gradients only in the backward
pass, which computes the logits again: a fourth.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, islice
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import Arguments, Role, full_shape, map_leaves
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.autograd.operators import (
    distinct,
    fake_outputs,
    needs_graph,
    pack,
    unpack,
    uses_kernels,
    weighted,
    with_gaps,
)
from crossent.kernels.backends.protocol import Formula, as_tuple, from_tuple
from crossent.torch import tiles


def run(formula: Formula, arguments: Arguments, mask: Tensor | None = None) -> Any:
    """The formula's outputs, which are 0 in the rows outside the mask."""
    if not uses_kernels(arguments):
        return from_tuple(_from_reference(formula, arguments, mask))
    call, tensors = pack(formula, _broadcast(arguments))
    grads = [None] * formula.outputs(arguments)
    return from_tuple(_call(call, tensors, mask, grads, [False] * len(tensors)))


def total(
    formula: Formula, arguments: Arguments, weights: Arguments, mask: Tensor | None = None
) -> Tensor:
    if not uses_kernels(arguments):
        return weighted(weights, _from_reference(formula, arguments, mask)).sum()
    call, tensors = pack(formula, _broadcast(arguments))
    batch, like = (
        full_shape(arguments)[:-1],
        tensors[0].new_zeros((), dtype=launch.working_dtype(arguments)),
    )
    grads = [
        None if weight is None else (like + weight).to(like.dtype).expand(batch)
        for weight in weights
    ]
    needs = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    return _call(call, tensors, mask, grads, needs)[-1]


def _call(
    call: str, tensors: list[Tensor], mask: Tensor | None, grads: Sequence[Any], needs: list[bool]
) -> list[Tensor]:
    # An operator cannot differentiate a list that has None in it.
    given, has_grad = (
        [each for each in grads if each is not None],
        [each is not None for each in grads],
    )
    results: list[Tensor] = by_tiles(call, tensors, mask, given, has_grad, needs)
    return results


def _broadcast(arguments: Arguments) -> tuple[Any, ...]:
    """The arguments, with views that give every tensor all the batch axes or none."""
    batch = full_shape(arguments)[:-1]

    def broadcast(leaf: Any, role: Role) -> Any:
        if isinstance(leaf, tiles.TileSource):
            return leaf.prepared(batch)
        if not tiles.has_batch_axes(leaf, role):
            return leaf
        return leaf.expand(*batch, -1) if role == "rows" else leaf.expand(batch)

    return map_leaves(arguments, broadcast)  # type: ignore[no-any-return]


def _from_reference(formula: Formula, arguments: Arguments, mask: Tensor | None) -> list[Tensor]:
    whole = map_leaves(
        arguments, lambda leaf, _: leaf.whole() if isinstance(leaf, Deferred) else leaf
    )
    values = as_tuple(reference.run(formula, whole))
    return [value if mask is None else torch.where(mask, value, 0) for value in values]


@torch.library.custom_op("crossent::by_tiles", mutates_args=())
def by_tiles(
    call: str,
    tensors: Sequence[Tensor],
    mask: Tensor | None,
    given: Sequence[Tensor],
    has_grad: Sequence[bool],
    needs: Sequence[bool],
) -> list[Tensor]:
    """The outputs. Given their gradients, also those of the inputs, and last the weighted total."""
    tensors, grads = distinct(tensors), with_gaps(has_grad, given)
    formula, arguments = unpack(call, tensors)
    wanted = list(compress(tensors, needs))
    with torch.autocast(tensors[0].device.type, enabled=False):
        values, gradients = tiles.sweep(formula, arguments, mask, grads, wanted)
    return [*values, *gradients, weighted(grads, values).sum()] if given else values


@by_tiles.register_fake
def _(
    call: str, tensors: Sequence[Tensor], mask: Any, given: Any, has_grad: Any, needs: Any
) -> list[Tensor]:
    values = fake_outputs(call, tensors)
    gradients = [values[0].new_empty(t.shape) for t in compress(tensors, needs)]
    return [*values, *gradients, values[0].new_empty(())] if given else values


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.call, tensors, mask, weights, ctx.weighted, _ = inputs
    results = output[:-1] if weights else []
    ctx.sizes, ctx.consumed = (
        [1, len(tensors), len(weights), len(ctx.weighted), len(results)],
        False,
    )
    ctx.save_for_backward(mask, *tensors, *weights, *results)
    ctx.mark_non_differentiable(*results)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, incoming: list[Any]) -> tuple[Any, ...]:
    saved = iter(ctx.saved_tensors)
    (mask,), tensors, weights, values, found = (list(islice(saved, size)) for size in ctx.sizes)
    needs, scale = list(ctx.needs_input_grad[1]), incoming[-1]
    if all(grad is None for grad in incoming):
        return None, [None] * len(tensors), None, [None] * len(weights), None, None
    grads = with_gaps(ctx.weighted, [scale * each for each in weights]) if weights else incoming
    wanted = list(compress(tensors, needs))

    if needs_graph(grads):
        values, found = _differentiable(ctx.call, tensors, mask, grads, needs)
    elif weights and not ctx.consumed:
        ctx.consumed = all(type(each) is Tensor for each in found)
        pairs = zip(found, wanted, strict=True)
        found = [
            _scale_in_place(each, scale, of.dtype) if ctx.consumed else each * scale
            for each, of in pairs
        ]
    else:
        found = _call(ctx.call, tensors, mask, grads, needs)[len(grads) : -1]

    gradients = [each.to(tensor.dtype) for each, tensor in zip(found, wanted, strict=True)]
    of_weights = [scale * value for value in compress(values, ctx.weighted)]
    return None, with_gaps(needs, gradients), None, of_weights, None, None


def _scale_in_place(gradient: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Scale and cast a saved gradient, which is as large as the weights, without copying it first.

    That spoils it, so a second backward pass (after `retain_graph=True`) computes it again.
    """
    out = gradient.data if dtype == gradient.dtype else launch.allocate_like(gradient, dtype)
    return torch.mul(gradient.data, scale, out=out)


def _differentiable(
    call: str, tensors: list[Tensor], mask: Tensor | None, grads: list[Any], needs: list[bool]
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the gradients, from the reference."""

    def outputs(given: list[Tensor]) -> list[Tensor]:
        return _from_reference(*unpack(call, given), mask)

    return outputs(tensors), list(launch.vjp(outputs, tensors, needs, grads))


by_tiles.register_autograd(_backward, setup_context=_setup_context)
