"""Run a formula on CUDA tensors where they lie. Nothing is copied, and the host never waits."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.kernels.backends.arguments import (
    Arguments,
    BatchAxis,
    arrays_of,
    coalesce,
    full_shape,
    leaves,
    map_leaves,
    working_bits,
)
from crossent.kernels.backends.cuda.blocks import EXACT, WARPS, Rectangle
from crossent.kernels.backends.cuda.compiler import TensorSpec, TritonSignature, compiled
from crossent.kernels.backends.cuda.long_rows import Stream
from crossent.kernels.backends.protocol import Formula

# A program takes this many elements at once. A longer row is streamed.
_BLOCK = 2048
# For so many tensors of rows, a thread's loads from each in one step. More would cost registers.
_LOADS = {1: 4, 2: 2}


def fill(formula: Formula, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
    """Write the formula's results into the outputs. Its numbers must all be tensors."""
    given = leaves(arguments)
    tensors = [leaf if role == "rows" else leaf[..., None] for leaf, role in given]
    tensors += [output if formula.per_outcome else output[..., None] for output in outputs]
    _check_devices(tensors)
    columns, *batch = _axes(tensors, full_shape(arguments))
    itemsizes = {n: leaf.itemsize for n, (leaf, role) in enumerate(given) if role == "rows"}
    layout = _layout(columns.length, itemsizes)

    specs = (TensorSpec(_is_aligned(n, layout, columns, batch)) for n in range(len(tensors)))
    signature = TritonSignature(
        formula,
        map_leaves(arguments, lambda leaf, role: next(specs)),
        tuple(specs),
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
        compiled(signature)[(programs,)](*values, num_warps=WARPS, **EXACT)


def _axes(tensors: list[Tensor], shape: tuple[int, ...]) -> list[BatchAxis]:
    """The columns, and then the batch axes from the innermost, joined where the strides allow."""
    strides = zip(*(tensor.expand(shape).stride() for tensor in tensors), strict=True)
    *outer, columns = map(BatchAxis, shape, strides)
    return [columns, *coalesce(reversed(outer), len(tensors))]


def _layout(columns: int, itemsizes: dict[int, int]) -> Rectangle | Stream:
    """`itemsizes` has the tensors of rows, by their place among the arguments."""
    if columns <= _BLOCK:
        width = 2 ** max(columns - 1, 0).bit_length()
        return Rectangle(_BLOCK // width, width)
    vector = 16 // max(2, min(itemsizes.values()))
    return Stream(_LOADS.get(len(itemsizes), 1), vector, leader=min(itemsizes))


def _is_aligned(
    tensor: int, layout: Rectangle | Stream, columns: BatchAxis, batch: list[BatchAxis]
) -> bool:
    """Whether 16-byte loads suit this tensor: contiguous rows, aligned as the leader's are."""
    if isinstance(layout, Rectangle) or columns.strides[tensor] != 1:
        return False
    gaps = [axis.strides[tensor] - axis.strides[layout.leader] for axis in batch]
    return all(gap % layout.vector == 0 for gap in gaps)


def _check_devices(tensors: list[Tensor]) -> None:
    devices = sorted({str(tensor.device) for tensor in tensors})
    if len(devices) > 1:
        raise CrossentError(f"the tensors are on {' and '.join(devices)}: move them to one device")
