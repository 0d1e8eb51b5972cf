"""Run a kernel on arrays where they lie: nothing is copied, whatever their strides."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import dtype_name
from crossent.kernels.backends.arguments import (
    arrays_of,
    converted,
    full_shape,
    leaves,
    working_bits,
)
from crossent.kernels.backends.cpu.compiler import Operand, Plan, compiled
from crossent.kernels.backends.cpu.loops import LONG_ROW
from crossent.kernels.backends.cpu.memory import CONVERTS_FLOAT16, Access
from crossent.kernels.backends.cpu.threads import share_out, thread_count
from crossent.kernels.backends.protocol import from_tuple

if TYPE_CHECKING:
    from crossent.kernels.kernel import Kernel

# A task is at least this many elements, or waking a thread costs more than it saves.
_TASK_ELEMENTS = 2**16
_TASKS_PER_THREAD = 8

Axis = tuple[int, list[int]]
"""The length of an axis, and each array's stride on it."""


def supports(arrays: list[Any]) -> bool:
    return CONVERTS_FLOAT16 or all(dtype_name(array) != "float16" for array in arrays)


def run(
    kernel: Kernel,
    arguments: tuple[Any, ...],
    outputs: list[NDArray[Any]] | None = None,
    threads: int | None = None,
) -> Any:
    if outputs is None:
        shape, arrays = full_shape(arguments), arrays_of(arguments)
        shape = shape if kernel.per_outcome else shape[:-1]
        outputs = [_output(shape, arrays) for _ in range(kernel.outputs(arguments))]
    written = outputs if kernel.per_outcome else [output[..., None] for output in outputs]
    _sweep(*_plan(kernel, arguments, (), written), threads or thread_count())
    return from_tuple([output[()] for output in outputs])


def total(kernel: Kernel, arguments: tuple[Any, ...], weights: tuple[Any, ...]) -> np.float64:
    totals = _sweep(*_plan(kernel, arguments, weights, []), thread_count())
    with np.errstate(all="ignore"):
        return np.float64(totals.sum())


def _plan(
    kernel: Kernel,
    arguments: tuple[Any, ...],
    weights: tuple[Any, ...],
    outputs: list[NDArray[Any]],
) -> tuple[Plan, list[NDArray[Any]], list[Axis]]:
    """What to compile, every array with an axis of outcomes, and the axes in the order walked."""
    given = (arguments, weights)
    inputs = [
        leaf if role == "rows" else np.asarray(leaf)[..., None] for leaf, role in leaves(given)
    ]
    arrays, shape = [*inputs, *outputs], full_shape(given)
    strides = [_broadcast_strides(array, len(shape)) for array in arrays]
    *batch, columns = zip(shape, map(list, zip(*strides, strict=True)), strict=True)
    batch = _merge(batch, len(arrays))
    largest = max(range(len(inputs)), key=lambda n: inputs[n].size)
    along = _lanes_go_along(columns, batch, largest)
    # Innermost goes the axis whose rows lie closest, unless it is too short to fill the lanes.
    batch.sort(key=lambda axis: (-min(axis[0], LONG_ROW), abs(axis[1][largest])))

    operands = (
        Operand(dtype_name(array), _access(stride, array.itemsize))
        for array, stride in zip(arrays, (columns if along else batch[0])[1], strict=True)
    )
    arguments, weights = converted(given, lambda leaf, role: next(operands))
    bits = working_bits(arrays_of(given))
    plan = Plan(kernel, arguments, weights, tuple(operands), bits, along, shape[-1] < LONG_ROW)
    return plan, arrays, [columns, *batch]


def _output(shape: tuple[int, ...], inputs: list[NDArray[Any]]) -> NDArray[Any]:
    """An array laid out like an input of its shape, so that both are walked in order."""
    like = next((array for array in inputs if array.shape == shape), None)
    dtype = np.float64 if working_bits(inputs) == 64 else np.float32
    return np.empty(shape, dtype) if like is None else np.empty_like(like, dtype, subok=False)


def _broadcast_strides(array: NDArray[Any], dimensions: int) -> list[int]:
    own = [0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return [0] * (dimensions - array.ndim) + own


def _merge(axes: list[Axis], arrays: int) -> list[Axis]:
    """Join the axes that every array walks as one."""
    merged: list[Axis] = []
    for length, strides in sorted(axes, key=lambda axis: sum(map(abs, axis[1]))):
        if merged and strides == [stride * merged[-1][0] for stride in merged[-1][1]]:
            merged[-1] = (merged[-1][0] * length, merged[-1][1])
        elif length > 1:
            merged.append((length, strides))
    return merged or [(1, [0] * arrays)]


def _lanes_go_along(columns: Axis, batch: list[Axis], largest: int) -> bool:
    outcomes, strides = columns
    if outcomes < LONG_ROW:
        return False
    rows_are_closer = any(
        length >= LONG_ROW // 2 and 0 < abs(steps[largest]) < abs(strides[largest])
        for length, steps in batch
    )
    return not rows_are_closer


def _access(stride: int, itemsize: int) -> Access:
    return "dense" if stride == itemsize else "scattered" if stride else "repeated"


def _sweep(
    plan: Plan, arrays: list[NDArray[Any]], axes: list[Axis], threads: int
) -> NDArray[np.float64]:
    """Run the plan on every row, and return each task's total."""
    addresses = [array.__array_interface__["data"][0] for array in arrays]
    table = np.array(list(zip(addresses, *(strides for _, strides in axes), strict=True)), np.int64)
    shape = np.array([length for length, _ in axes], np.int64)
    rows = prod(length for length, _ in axes[1:])
    tasks = max(1, min(rows * axes[0][0] // _TASK_ELEMENTS, threads * _TASKS_PER_THREAD, rows))
    # Tasks start on whole vectors, so that the rows in each are the same however many there are.
    grain = 1 if plan.along else 32
    size = -(-rows // (tasks * grain)) * grain
    totals = np.zeros((tasks, 1))
    function = compiled(plan)

    def work(task: int) -> None:
        stop = min((task + 1) * size, rows)
        function(table, shape, task * size, stop, np.empty(len(arrays), np.int64), totals[task])

    share_out(work, tasks, threads)
    return totals
