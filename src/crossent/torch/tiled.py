"""The back end for deferred logits: the loop of `tiles.py` as one differentiable operator.

The gradients of a total are computed in the forward pass, while each tile of logits is at hand,
so it costs three matrix products. Outputs for each row learn their slopes only in the backward
pass, which computes the logits again: a fourth.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, islice
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred
from crossent.kernels import Kernel
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import Role, converted, full_shape
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.autograd.calls import pack, unpack
from crossent.kernels.backends.autograd.operators import (
    blank_outputs,
    distinct,
    in_places,
    needs_graph,
    uses_kernels,
    weighted,
)
from crossent.kernels.backends.protocol import as_tuple, from_tuple
from crossent.torch import tiles


def run(kernel: Kernel, arguments: tuple[Any, ...], kept: Tensor | None = None) -> Any:
    """The kernel's outputs, which are 0 in the rows that are not kept."""
    if not uses_kernels(arguments):
        return from_tuple(_from_reference(kernel, arguments, kept))
    call, tensors = pack(kernel, _spread(arguments))
    slopes = [None] * kernel.outputs(arguments)
    return from_tuple(_call(call, tensors, kept, slopes, [False] * len(tensors)))


def total(
    kernel: Kernel, arguments: tuple[Any, ...], weights: tuple[Any, ...], kept: Tensor | None = None
) -> Tensor:
    if not uses_kernels(arguments):
        return weighted(weights, _from_reference(kernel, arguments, kept)).sum()
    call, tensors = pack(kernel, _spread(arguments))
    batch, like = (
        full_shape(arguments)[:-1],
        tensors[0].new_zeros((), dtype=launch.working_dtype(arguments)),
    )
    slopes = [
        None if weight is None else (like + weight).to(like.dtype).expand(batch)
        for weight in weights
    ]
    needs = [torch.is_grad_enabled() and tensor.requires_grad for tensor in tensors]
    return _call(call, tensors, kept, slopes, needs)[-1]


def _call(
    call: str, tensors: list[Tensor], kept: Tensor | None, slopes: Sequence[Any], needs: list[bool]
) -> list[Tensor]:
    # An operator cannot differentiate a list that has None in it.
    given, sloped = (
        [each for each in slopes if each is not None],
        [each is not None for each in slopes],
    )
    results: list[Tensor] = by_tiles(call, tensors, kept, given, sloped, needs)
    return results


def _spread(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, with views that give every tensor all the batch axes or none."""
    batch = full_shape(arguments)[:-1]

    def spread(leaf: Any, role: Role) -> Any:
        if isinstance(leaf, tiles.Source):
            return leaf.prepared(batch)
        if not tiles.has_batch_axes(leaf, role):
            return leaf
        return leaf.expand(*batch, -1) if role == "rows" else leaf.expand(batch)

    return converted(arguments, spread)  # type: ignore[no-any-return]


def _from_reference(
    kernel: Kernel, arguments: tuple[Any, ...], kept: Tensor | None
) -> list[Tensor]:
    whole = converted(
        arguments, lambda leaf, _: leaf.whole() if isinstance(leaf, Deferred) else leaf
    )
    values = as_tuple(reference.run(kernel, whole))
    return [value if kept is None else torch.where(kept, value, 0) for value in values]


@torch.library.custom_op("crossent::by_tiles", mutates_args=())
def by_tiles(
    call: str,
    tensors: Sequence[Tensor],
    kept: Tensor | None,
    given: Sequence[Tensor],
    sloped: Sequence[bool],
    needs: Sequence[bool],
) -> list[Tensor]:
    """The outputs. With slopes, also the gradients that are needed, and last the weighted total."""
    tensors, slopes = distinct(tensors), in_places(sloped, given)
    kernel, arguments = unpack(call, tensors)
    wanted = list(compress(tensors, needs))
    with torch.autocast(tensors[0].device.type, enabled=False):
        values, gradients = tiles.sweep(kernel, arguments, kept, slopes, wanted)
    return [*values, *gradients, weighted(slopes, values).sum()] if given else values


@by_tiles.register_fake
def _(
    call: str, tensors: Sequence[Tensor], kept: Any, given: Any, sloped: Any, needs: Any
) -> list[Tensor]:
    values = blank_outputs(call, tensors)
    gradients = [values[0].new_empty(t.shape) for t in compress(tensors, needs)]
    return [*values, *gradients, values[0].new_empty(())] if given else values


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.call, tensors, kept, weights, ctx.weighted, _ = inputs
    results = output[:-1] if weights else []
    ctx.sizes, ctx.spent = [1, len(tensors), len(weights), len(ctx.weighted), len(results)], False
    ctx.save_for_backward(kept, *tensors, *weights, *results)
    ctx.mark_non_differentiable(*results)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, incoming: list[Any]) -> tuple[Any, ...]:
    saved = iter(ctx.saved_tensors)
    (kept,), tensors, weights, values, found = (list(islice(saved, size)) for size in ctx.sizes)
    needs, scale = list(ctx.needs_input_grad[1]), incoming[-1]
    if all(slope is None for slope in incoming):
        return None, [None] * len(tensors), None, [None] * len(weights), None, None
    slopes = in_places(ctx.weighted, [scale * each for each in weights]) if weights else incoming
    wanted = list(compress(tensors, needs))

    if needs_graph(slopes):
        values, found = _differentiable(ctx.call, tensors, kept, slopes, needs)
    elif weights and not ctx.spent:
        ctx.spent = all(type(each) is Tensor for each in found)
        pairs = zip(found, wanted, strict=True)
        found = [_spend(each, scale, of.dtype) if ctx.spent else each * scale for each, of in pairs]
    else:
        found = _call(ctx.call, tensors, kept, slopes, needs)[len(slopes) : -1]

    gradients = [each.to(tensor.dtype) for each, tensor in zip(found, wanted, strict=True)]
    of_weights = [scale * value for value in compress(values, ctx.weighted)]
    return None, in_places(needs, gradients), None, of_weights, None, None


def _spend(gradient: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Scale a saved gradient in one pass, and with no second copy. Another pass starts afresh."""
    out = gradient.data if dtype == gradient.dtype else launch.allocate_like(gradient, dtype)
    return torch.mul(gradient.data, scale, out=out)


def _differentiable(
    call: str, tensors: list[Tensor], kept: Tensor | None, slopes: list[Any], needs: list[bool]
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the gradients, from the reference."""

    def outputs(given: list[Tensor]) -> list[Tensor]:
        return _from_reference(*unpack(call, given), kept)

    return outputs(tensors), list(launch.pull_back(outputs, tensors, needs, slopes))


by_tiles.register_autograd(_differentiate, setup_context=_remember)
