"""Formulas on plain tensors, with no record for autograd."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossent.distributions.arrays import BFLOAT16
from crossent.kernels.backends import numpy_dispatch, reference
from crossent.kernels.backends.arguments import (
    Arguments,
    arrays_of,
    map_leaves,
    result_shape,
    working_bits,
)
from crossent.kernels.backends.autograd import gpu
from crossent.kernels.backends.protocol import Formula, as_tuple

# From this size, NumPy asks the operating system for huge pages.
_HUGE_PAGES_FROM = 2**22


class Composite(Formula, ABC):
    """A formula that no back end runs whole: it launches others."""

    @abstractmethod
    def fill(self, arguments: Arguments, outputs: Sequence[Tensor]) -> None: ...


def is_gpu(device: torch.device) -> bool:
    """Whether this is an accelerator of any kind, whose values the host must not wait for."""
    return device.type != "cpu"


def working_dtype(arguments: Any) -> torch.dtype:
    return torch.float64 if working_bits(arrays_of(arguments), 32) == 64 else torch.float32


def allocate(template: Tensor, device: torch.device) -> Tensor:
    """Memory for a tensor that is laid out like one on the meta device.

    A large `torch.empty` on the CPU is paid for in page faults, which cost more than the formula
    that fills it. NumPy's memory comes in huge pages.
    """
    if device.type != "cpu" or template.nbytes < _HUGE_PAGES_FROM:
        return torch.empty_like(template, device=device)
    storage = torch.from_numpy(np.empty(template.nbytes, np.uint8)).untyped_storage()
    return template.new_empty(0, device=device).set_(storage, 0, template.shape, template.stride())


def allocate_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if tensor.nbytes < _HUGE_PAGES_FROM:
        return torch.empty_like(tensor, dtype=dtype)
    return allocate(torch.empty_like(tensor, dtype=dtype, device="meta"), tensor.device)


def evaluate(formula: Formula, arguments: Arguments) -> list[Tensor]:
    """The formula's outputs, in the working precision."""
    first = arrays_of(arguments)[0]
    like = first.new_empty((), dtype=working_dtype(arguments)).expand(
        result_shape(arguments, formula.per_outcome)
    )
    outputs = [allocate_like(like) for _ in range(formula.outputs(arguments))]
    fill(formula, arguments, outputs)
    return outputs


def fill(formula: Formula, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
    """Write the formula's results into tensors of any floating type, which may be its inputs."""
    if isinstance(formula, Composite):
        formula.fill(arguments, outputs)
    elif not outputs[0].numel():
        return
    elif is_gpu(outputs[0].device):
        gpu.fill(formula, arguments, outputs)
    elif numpy_dispatch.backend(arguments) is reference:
        results = as_tuple(reference.run(formula, map_leaves(arguments, _widened)))
        for output, result in zip(outputs, results, strict=True):
            output.copy_(torch.from_numpy(np.array(result)))
    else:
        from crossent.kernels.backends.cpu import launch as cpu

        arrays = [_shared(output) for output in outputs]
        cpu.run(formula, map_leaves(arguments, _shared), arrays, torch.get_num_threads())


def _shared(leaf: Any, role: str = "") -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.dtype == torch.bfloat16:
        return leaf.detach().view(torch.uint16).numpy().view(BFLOAT16)
    return leaf.numpy(force=True)


def _widened(leaf: Any, role: str) -> Any:
    return _shared(leaf.float() if getattr(leaf, "dtype", None) == torch.bfloat16 else leaf)


def gradient(
    formula: Formula,
    arguments: Arguments,
    wanted: Tensor,
    grads: Sequence[Tensor | None],
    values: Sequence[Tensor],
    overwrite: bool = False,
) -> Tensor:
    """The gradient of one tensor in the arguments, given that of each output.

    With `overwrite`, it may take the place of that tensor.
    """
    call = formula.gradient(arguments, wanted, tuple(grads), tuple(values))
    if call is None:

        def outputs(given: list[Tensor]) -> Sequence[Tensor]:
            swapped = map_leaves(arguments, lambda leaf, _: given[0] if leaf is wanted else leaf)
            return as_tuple(reference.run(formula, swapped))

        return vjp(outputs, [wanted], [True], grads)[0]
    if result_shape(call[1], call[0].per_outcome) != wanted.shape:
        return evaluate(*call)[0].sum_to_size(wanted.shape).to(wanted.dtype)
    output = wanted if overwrite else allocate_like(wanted)
    fill(*call, [output])
    return output


def vjp(
    outputs: Callable[[list[Tensor]], Sequence[Tensor]],
    tensors: Sequence[Tensor],
    needs: Sequence[bool],
    grads: Sequence[Tensor | None],
) -> Sequence[Tensor]:
    """The gradients that are needed, by differentiating `outputs`. They are differentiable too."""

    def differentiated(*varied: Tensor) -> list[Tensor]:
        remaining = iter(varied)
        given = [
            next(remaining) if need else each for each, need in zip(tensors, needs, strict=True)
        ]
        pairs = zip(outputs(given), grads, strict=True)
        return [output for output, grad in pairs if grad is not None]

    wanted = [each for each, need in zip(tensors, needs, strict=True) if need]
    if not wanted:
        return []
    gradients: Sequence[Tensor] = torch.func.vjp(differentiated, *wanted)[1](
        [s for s in grads if s is not None]
    )
    return gradients
