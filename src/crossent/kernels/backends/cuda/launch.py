"""Run a kernel on CUDA tensors where they lie. Nothing is copied, and the host never waits."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.kernels.backends.arguments import (
    arrays_of,
    converted,
    full_shape,
    leaves,
    working_bits,
)
from crossent.kernels.backends.cuda.arithmetic import EXACT
from crossent.kernels.backends.cuda.blocks import WARPS
from crossent.kernels.backends.cuda.compiler import Operand, Plan, compiled
from crossent.kernels.backends.cuda.long_rows import Stream
from crossent.kernels.backends.cuda.short_rows import Rectangle
from crossent.kernels.kernel import Kernel

# A program takes this many elements at once. A longer row is streamed.
_BLOCK = 2048
# For so many tensors of rows, a thread's loads from each in one step. More would cost registers.
_LOADS = {1: 4, 2: 2}


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    """For each tensor."""


def fill(kernel: Kernel, arguments: tuple[Any, ...], outputs: Sequence[Tensor]) -> None:
    """Write the kernel's results into the outputs. Its numbers must all be tensors."""
    given = leaves(arguments)
    tensors = [leaf if role == "rows" else leaf[..., None] for leaf, role in given]
    tensors += [output if kernel.per_outcome else output[..., None] for output in outputs]
    _check_devices(tensors)
    columns, *batch = _axes(tensors, full_shape(arguments))
    itemsizes = {n: leaf.itemsize for n, (leaf, role) in enumerate(given) if role == "rows"}
    layout = _layout(columns.length, itemsizes)

    operands = (Operand(_in_step(n, layout, columns, batch)) for n in range(len(tensors)))
    plan = Plan(
        kernel,
        converted(arguments, lambda leaf, role: next(operands)),
        tuple(operands),
        layout,
        bits=working_bits(arrays_of(arguments), 32),
        batch_axes=len(batch),
        column_bits=32 if columns.length < 2**30 else 64,
    )
    rows = prod(axis.length for axis in batch)
    values: list[Any] = [rows, columns.length, *(axis.length for axis in batch[:-1])]
    for n, tensor in enumerate(tensors):
        values += [tensor, *(axis.strides[n] for axis in (columns, *batch))]
    programs = -(-rows // layout.height) if isinstance(layout, Rectangle) else rows
    with torch.cuda.device_of(tensors[0]):
        compiled(plan)[(programs,)](*values, num_warps=WARPS, **EXACT)


def _axes(tensors: list[Tensor], shape: tuple[int, ...]) -> list[Axis]:
    """The columns, and then the batch axes from the innermost, joined where the strides allow."""
    strides = zip(*(tensor.expand(shape).stride() for tensor in tensors), strict=True)
    *outer, columns = map(Axis, shape, strides)
    batch: list[Axis] = []
    for axis in reversed([axis for axis in outer if axis.length > 1]):
        if batch and axis.strides == tuple(each * batch[-1].length for each in batch[-1].strides):
            batch[-1] = batch[-1]._replace(length=batch[-1].length * axis.length)
        else:
            batch.append(axis)
    return [columns, *(batch or [Axis(1, (0,) * len(tensors))])]


def _layout(columns: int, itemsizes: dict[int, int]) -> Rectangle | Stream:
    """`itemsizes` has the tensors of rows, by their place among the arguments."""
    if columns <= _BLOCK:
        width = 2 ** max(columns - 1, 0).bit_length()
        return Rectangle(_BLOCK // width, width)
    vector = 16 // max(2, min(itemsizes.values()))
    return Stream(_LOADS.get(len(itemsizes), 1), vector, leader=min(itemsizes))


def _in_step(tensor: int, layout: Rectangle | Stream, columns: Axis, batch: list[Axis]) -> bool:
    """Whether this tensor's rows are dense, and start as far into a vector as the leader's do."""
    if isinstance(layout, Rectangle) or columns.strides[tensor] != 1:
        return False
    gaps = [axis.strides[tensor] - axis.strides[layout.leader] for axis in batch]
    return all(gap % layout.vector == 0 for gap in gaps)


def _check_devices(tensors: list[Tensor]) -> None:
    devices = sorted({str(tensor.device) for tensor in tensors})
    if len(devices) > 1:
        raise CrossentError(f"the tensors are on {' and '.join(devices)}: move them to one device")
