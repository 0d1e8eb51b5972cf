"""The two operators: any kernel, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import arrays_of
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.autograd.calls import is_transformed, pack, unpack
from crossent.kernels.backends.protocol import as_tuple, from_tuple
from crossent.kernels.formulas import gradients
from crossent.kernels.kernel import Kernel


def uses_kernels(arguments: tuple[Any, ...]) -> bool:
    return launch.has_kernels(arrays_of(arguments)[0].device) and not is_transformed()


def run(kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
    if not uses_kernels(arguments):
        return reference.run(kernel, arguments)
    return from_tuple(forward(*pack(kernel, arguments)))


def total(kernel: Kernel, arguments: tuple[Any, ...], weights: tuple[Any, ...]) -> Any:
    return weighted(weights, as_tuple(run(kernel, arguments))).sum()


def weighted(weights: Sequence[Any], values: Sequence[Tensor]) -> Tensor:
    """`Kernel.weighted`, whose one operation PyTorch has under the same name."""
    return cast(Tensor, Kernel.weighted(cast(Any, torch), tuple(weights), tuple(values)))


def distinct(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same tensors, as objects that can be told apart even where one is passed twice."""
    return [tensor.view_as(tensor) for tensor in tensors]


def needs_graph(slopes: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated or batched, which takes the reference."""
    batched = torch._C._functorch.is_legacy_batchedtensor
    given = [slope for slope in slopes if slope is not None]
    return torch.is_grad_enabled() or is_transformed() or any(map(batched, given))


def in_places(needs: Sequence[bool], found: Sequence[Tensor]) -> list[Tensor | None]:
    """The gradients that were found, with None for each input that needs none."""
    remaining = iter(found)
    return [next(remaining) if need else None for need in needs]


@torch.library.custom_op("crossent::forward", mutates_args=())
def forward(call: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    return launch.evaluate(*unpack(call, tensors))


@forward.register_fake
def blank_outputs(call: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    kernel, arguments = unpack(call, tensors)
    shape, dtype = launch.result_shape(kernel, arguments), launch.working_dtype(arguments)
    return [tensors[0].new_empty(shape, dtype=dtype) for _ in range(kernel.outputs(arguments))]


@torch.library.custom_op("crossent::backward", mutates_args=())
def backward(
    call: str,
    tensors: Sequence[Tensor],
    wanted: int,
    slopes: Sequence[Tensor | None],
    values: Sequence[Tensor],
) -> Tensor:
    tensors = distinct(tensors)
    return launch.gradient(*unpack(call, tensors), tensors[wanted], slopes, values)


@backward.register_fake
def _(call: str, tensors: Sequence[Tensor], wanted: int, slopes: Any, values: Any) -> Tensor:
    return torch.empty_like(tensors[wanted])


def _remember(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.call, tensors = inputs
    ctx.inputs = len(tensors)
    # Users may change a result in place, as they may PyTorch's; the gradient needs the original.
    kernel, _ = unpack(ctx.call, tensors)
    values = [] if kernel.per_outcome else [value.detach().clone() for value in output]
    ctx.save_for_backward(*tensors, *values)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, slopes: list[Tensor | None]) -> tuple[None, list[Tensor | None]]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad[1]
    tensors, values = distinct(saved[: ctx.inputs]), saved[ctx.inputs :]
    if all(slope is None for slope in slopes):
        return None, [None] * len(tensors)
    kernel, arguments = unpack(ctx.call, tensors)
    wanted = [n for n, need in enumerate(needs) if need]
    has_rules = bool(values) and all(
        gradients.rule(kernel, arguments, tensors[n], tuple(slopes), values) for n in wanted
    )
    found: Sequence[Tensor]
    if has_rules and not needs_graph(slopes):
        found = [backward(ctx.call, tensors, n, slopes, values) for n in wanted]
    else:
        found = launch.pull_back(
            lambda given: as_tuple(reference.run(*unpack(ctx.call, given))), tensors, needs, slopes
        )
    return None, in_places(needs, found)


forward.register_autograd(_differentiate, setup_context=_remember)
