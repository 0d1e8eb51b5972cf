"""Kernels on plain tensors, with no record for autograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossent.distributions.arrays import BFLOAT16
from crossent.kernels import numpy_arrays
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import arrays_of, converted, full_shape, working_bits
from crossent.kernels.backends.protocol import as_tuple
from crossent.kernels.formulas import gradients
from crossent.kernels.kernel import Kernel

# From this size, NumPy asks the operating system for huge pages.
_HUGE_PAGES_FROM = 2**22
# ROCm's devices go by the name of CUDA too.
_HAS_TRITON_FOR_CUDA = torch.version.cuda is not None and find_spec("triton") is not None


def has_kernels(device: torch.device) -> bool:
    return device.type == "cpu" or uses_triton(device)


def uses_triton(device: torch.device) -> bool:
    """Whether this is a GPU that Triton supports: NVIDIA's, from Ampere on."""
    if device.type != "cuda" or not _HAS_TRITON_FOR_CUDA:
        return False
    return bool(torch.cuda.get_device_properties(device).major >= 8)


def working_dtype(arguments: Any) -> torch.dtype:
    return torch.float64 if working_bits(arrays_of(arguments), 32) == 64 else torch.float32


def allocate(blank: Tensor, device: torch.device) -> Tensor:
    """Memory for a tensor that is laid out like one on the meta device.

    A large `torch.empty` on the CPU is paid for in page faults, which cost more than the kernel
    that fills it. NumPy's memory comes in huge pages.
    """
    if device.type != "cpu" or blank.nbytes < _HUGE_PAGES_FROM:
        return torch.empty_like(blank, device=device)
    storage = torch.from_numpy(np.empty(blank.nbytes, np.uint8)).untyped_storage()
    return blank.new_empty(0, device=device).set_(storage, 0, blank.shape, blank.stride())


def allocate_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if tensor.nbytes < _HUGE_PAGES_FROM:
        return torch.empty_like(tensor, dtype=dtype)
    return allocate(torch.empty_like(tensor, dtype=dtype, device="meta"), tensor.device)


def result_shape(kernel: Kernel, arguments: tuple[Any, ...]) -> tuple[int, ...]:
    shape = full_shape(arguments)
    return shape if kernel.per_outcome else shape[:-1]


def evaluate(kernel: Kernel, arguments: tuple[Any, ...]) -> list[Tensor]:
    """The kernel's outputs, in the working precision."""
    first = arrays_of(arguments)[0]
    like = first.new_empty((), dtype=working_dtype(arguments)).expand(
        result_shape(kernel, arguments)
    )
    outputs = [allocate_like(like) for _ in range(kernel.outputs(arguments))]
    fill(kernel, arguments, outputs)
    return outputs


def fill(kernel: Kernel, arguments: tuple[Any, ...], outputs: Sequence[Tensor]) -> None:
    """Write the kernel's results into tensors of any floating type, which may be its inputs."""
    if not outputs[0].numel():
        return
    if uses_triton(outputs[0].device):
        from crossent.kernels.backends.cuda import launch

        launch.fill(kernel, arguments, outputs)
        return
    back_end = numpy_arrays.back_end(arguments)
    if back_end is reference:
        results = as_tuple(reference.run(kernel, converted(arguments, _widened)))
        for output, result in zip(outputs, results, strict=True):
            output.copy_(torch.from_numpy(np.array(result)))
    else:
        arrays = [_shared(output) for output in outputs]
        back_end.run(kernel, converted(arguments, _shared), arrays, torch.get_num_threads())


def _shared(leaf: Any, role: str = "") -> Any:
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.dtype == torch.bfloat16:
        return leaf.detach().view(torch.uint16).numpy().view(BFLOAT16)
    return leaf.numpy(force=True)


def _widened(leaf: Any, role: str) -> Any:
    return _shared(leaf.float() if getattr(leaf, "dtype", None) == torch.bfloat16 else leaf)


def gradient(
    kernel: Kernel,
    arguments: tuple[Any, ...],
    wanted: Tensor,
    slopes: Sequence[Tensor | None],
    values: Sequence[Tensor],
    overwrite: bool = False,
) -> Tensor:
    """The gradient of one tensor in the arguments, given the slope of each output.

    With `overwrite`, it may take the place of that tensor.
    """
    call = gradients.rule(kernel, arguments, wanted, tuple(slopes), tuple(values))
    if call is None:

        def outputs(given: list[Tensor]) -> Sequence[Tensor]:
            swapped = converted(arguments, lambda leaf, _: given[0] if leaf is wanted else leaf)
            return as_tuple(reference.run(kernel, swapped))

        return pull_back(outputs, [wanted], [True], slopes)[0]
    shape = result_shape(*call)
    if shape != wanted.shape:
        return evaluate(*call)[0].sum_to_size(wanted.shape).to(wanted.dtype)
    output = wanted if overwrite else allocate_like(wanted)
    fill(*call, [output])
    return output


def pull_back(
    outputs: Callable[[list[Tensor]], Sequence[Tensor]],
    tensors: Sequence[Tensor],
    needs: Sequence[bool],
    slopes: Sequence[Tensor | None],
) -> Sequence[Tensor]:
    """The gradients that are needed, by differentiating `outputs`. So can they be, in turn."""

    def sloped(*varied: Tensor) -> list[Tensor]:
        remaining = iter(varied)
        given = [
            next(remaining) if need else each for each, need in zip(tensors, needs, strict=True)
        ]
        pairs = zip(outputs(given), slopes, strict=True)
        return [output for output, slope in pairs if slope is not None]

    wanted = [each for each, need in zip(tensors, needs, strict=True) if need]
    if not wanted:
        return []
    gradients: Sequence[Tensor] = torch.func.vjp(sloped, *wanted)[1](
        [s for s in slopes if s is not None]
    )
    return gradients
