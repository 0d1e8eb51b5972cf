"""Run a formula on arrays where they lie: nothing is copied, whatever their strides.

The rows are shared out on a plain thread pool. Numba's `parallel=True` does not survive `fork`,
and its OpenMP clashes with PyTorch's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from crossent.distributions import dtype_name
from crossent.kernels.backends.arguments import (
    Arguments,
    BatchAxis,
    arrays_of,
    coalesce,
    full_shape,
    leaves,
    map_leaves,
    result_shape,
    working_bits,
)
from crossent.kernels.backends.cpu.compiler import ArraySpec, CpuSignature, compiled
from crossent.kernels.backends.cpu.loops import LONG_ROW
from crossent.kernels.backends.cpu.memory import CONVERTS_FLOAT16, Access
from crossent.kernels.backends.protocol import Formula, from_tuple

# A task is at least this many elements, or waking a thread costs more than it saves.
_TASK_ELEMENTS = 2**16
_TASKS_PER_THREAD = 8


def supports(arrays: list[Any]) -> bool:
    if numba.config.DISABLE_JIT:
        return False
    return CONVERTS_FLOAT16 or all(dtype_name(array) != "float16" for array in arrays)


def run(
    formula: Formula,
    arguments: Arguments,
    outputs: list[NDArray[Any]] | None = None,
    threads: int | None = None,
) -> Any:
    if outputs is None:
        shape, arrays = result_shape(arguments, formula.per_outcome), arrays_of(arguments)
        outputs = [_output(shape, arrays) for _ in range(formula.outputs(arguments))]
    written = outputs if formula.per_outcome else [output[..., None] for output in outputs]
    _sweep(*_prepare(formula, arguments, (), written), threads or thread_count())
    return from_tuple([output[()] for output in outputs])


def total(formula: Formula, arguments: Arguments, weights: Arguments) -> np.float64:
    totals = _sweep(*_prepare(formula, arguments, weights, []), thread_count())
    with np.errstate(all="ignore"):
        return np.float64(totals.sum())


def planned(formula: Formula, arguments: Arguments) -> Callable[..., Any]:
    """`run` on one thread, for any arrays laid out as those in `arguments`, which it then takes.

    The formula has one output. Planning takes ten times as long as a small call.
    """
    shape = result_shape(arguments, per_outcome=False)
    signature, arrays, axes = _prepare(formula, arguments, (), [np.empty((*shape, 1))])
    function, (strides, lengths) = compiled(signature), _layout(arrays, axes)
    rows, no_total = prod(shape), np.zeros(1)

    def call(*inputs: NDArray[Any]) -> Any:
        output, table = np.empty(shape), strides.copy()
        for number, array in enumerate((*inputs, output)):
            table[number, 0] = _address(array)
        function(table, lengths, 0, rows, np.empty(len(table), np.int64), no_total)
        return output[()]

    return call


def _prepare(
    formula: Formula,
    arguments: Arguments,
    weights: Arguments,
    outputs: list[NDArray[Any]],
) -> tuple[CpuSignature, list[NDArray[Any]], list[BatchAxis]]:
    """What to compile, every array with an axis of outcomes, and the axes in the order walked."""
    given = (arguments, weights)
    inputs = [
        leaf if role == "rows" else np.asarray(leaf)[..., None] for leaf, role in leaves(given)
    ]
    arrays, shape = [*inputs, *outputs], full_shape(given)
    strides = [_broadcast_strides(array, len(shape)) for array in arrays]
    *batch, columns = map(BatchAxis, shape, zip(*strides, strict=True))
    batch = coalesce(sorted(batch, key=lambda axis: sum(map(abs, axis.strides))), len(arrays))
    largest = max(range(len(inputs)), key=lambda n: inputs[n].size)
    along = _lanes_go_along(columns, batch, largest)
    # Innermost goes the axis whose rows lie closest, unless it is too short to fill the lanes.
    batch.sort(key=lambda axis: (-min(axis.length, LONG_ROW), abs(axis.strides[largest])))

    specs = (
        ArraySpec(dtype_name(array), _access(stride, array.itemsize))
        for array, stride in zip(arrays, (columns if along else batch[0]).strides, strict=True)
    )
    arguments, weights = map_leaves(given, lambda leaf, role: next(specs))
    bits = working_bits(arrays_of(given))
    signature = CpuSignature(
        formula, arguments, weights, tuple(specs), bits, along, shape[-1] < LONG_ROW
    )
    return signature, arrays, [columns, *batch]


def _output(shape: tuple[int, ...], inputs: list[NDArray[Any]]) -> NDArray[Any]:
    """An array laid out like an input of its shape, so that both are walked in order."""
    like = next((array for array in inputs if array.shape == shape), None)
    dtype = np.float64 if working_bits(inputs) == 64 else np.float32
    return np.empty(shape, dtype) if like is None else np.empty_like(like, dtype, subok=False)


def _broadcast_strides(array: NDArray[Any], dimensions: int) -> list[int]:
    own = [0 if n == 1 else stride for n, stride in zip(array.shape, array.strides, strict=True)]
    return [0] * (dimensions - array.ndim) + own


def _lanes_go_along(columns: BatchAxis, batch: list[BatchAxis], largest: int) -> bool:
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


def _address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _layout(
    arrays: list[NDArray[Any]], axes: list[BatchAxis]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The `table` and `shape` that a compiled formula takes."""
    table = zip(map(_address, arrays), *(strides for _, strides in axes), strict=True)
    return np.array(list(table), np.int64), np.array([length for length, _ in axes], np.int64)


def _sweep(
    signature: CpuSignature, arrays: list[NDArray[Any]], axes: list[BatchAxis], threads: int
) -> NDArray[np.float64]:
    """Run the plan on every row, and return each task's total."""
    table, shape = _layout(arrays, axes)
    rows = prod(length for length, _ in axes[1:])
    tasks = max(1, min(rows * axes[0].length // _TASK_ELEMENTS, threads * _TASKS_PER_THREAD, rows))
    # Tasks start on whole vectors, so that the rows in each are the same however many there are.
    grain = 1 if signature.along else 32
    size = -(-rows // (tasks * grain)) * grain
    totals = np.zeros((tasks, 1))
    function = compiled(signature)

    def work(task: int) -> None:
        stop = min((task + 1) * size, rows)
        function(table, shape, task * size, stop, np.empty(len(arrays), np.int64), totals[task])

    parallel_for(work, tasks, threads)
    return totals


def thread_count() -> int:
    """One thread for each core that the process may use, unless the environment asks for fewer."""
    cores: int = numba.config.NUMBA_NUM_THREADS
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(asked))) if asked.isdigit() else cores


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="crossent")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_for(work: Callable[[int], None], tasks: int, threads: int) -> None:
    """Call `work` for each task number. The calling thread works too, so it never just waits."""

    def drain(queue: Iterator[int]) -> None:
        for task in queue:
            work(task)

    queue = iter(range(tasks))
    helpers = [_pool().submit(drain, queue) for _ in range(min(threads, tasks) - 1)]
    try:
        drain(queue)
    finally:
        # The tasks hold bare addresses: even after Ctrl-C, none may outlive the caller's arrays.
        for _ in queue:
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()
