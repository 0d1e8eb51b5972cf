"""Running the measures' kernels on SciPy's sparse matrices, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from crossent.distributions import Counts, Distribution, Rows
from crossent.distributions.arrays import is_foreign
from crossent.distributions.containers import read_rows
from crossent.distributions.sparse import (
    BLOCK_VALUES,
    SparseRows,
    beside,
    holds_sparse,
    read_sparse,
    union,
)
from crossent.distributions.validation import check_rows, has_nan
from crossent.errors import CrossentError, ShapeError

Block = tuple[Any, ...]
"""The positions of some rows, and then a kernel's arguments for them."""


def run_sparse(kernel: Callable[..., Any], axis: int, *given: Distribution) -> Any:
    """One value for each row of `p`, or of `p` and `q`, of which at least one is sparse."""
    inputs, shapes = zip(
        *(_read(each, name, axis) for each, name in zip(given, "pq", strict=False)), strict=True
    )
    rows = max(shape[0] if len(shape) > 1 else 1 for shape in shapes)
    width = shapes[0][-1]
    if any(shape not in ((rows, width), (1, width), (width,)) for shape in shapes):
        raise ShapeError(
            f"p has shape {shapes[0]} and q has {shapes[1]}, outcomes last. Beside a sparse "
            "matrix, the other must have the same shape, or be one distribution."
        )
    nats = collect(kernel, _blocks(rows, *inputs))
    if has_nan(nats):
        for each in (each for each in inputs if isinstance(each, SparseRows)):
            each.check(int(np.isnan(nats).argmax()) % each.shape[0])
    return nats if max(map(len, shapes)) > 1 else nats[0]


def collect(kernel: Callable[..., Any], blocks: Iterable[Block]) -> Any:
    """The kernel's results in the order of the rows, which lie along the last axis."""
    rows, results = zip(*((rows, kernel(*arguments)) for rows, *arguments in blocks), strict=True)
    return np.concatenate(results, axis=-1)[..., np.concatenate(rows).argsort(kind="stable")]


def _read(data: Distribution, name: str, axis: int) -> tuple[SparseRows | Rows, tuple[int, ...]]:
    """The distributions, and their shape with the outcomes last."""
    if holds_sparse(data):
        sparse = read_sparse(data, name, axis)
        return sparse, sparse.shape[-(data.values if isinstance(data, Counts) else data).ndim :]
    rows = read_rows(data, name, axis)
    if is_foreign(rows.values):
        raise CrossentError(f"beside a sparse matrix, {name} must be sparse or a NumPy array")
    check_rows(rows)
    return rows._replace(values=np.atleast_2d(rows.values), axes=()), rows.values.shape


def _blocks(rows: int, *inputs: Any) -> Iterator[Block]:
    full = [isinstance(each, SparseRows) and each.shape[0] == rows for each in inputs]
    if all(full):
        merged = union(*inputs) if len(inputs) > 1 else inputs
        for block in merged[0].blocks():
            yield block.rows, *(each.packed(block) for each in merged)
        return
    for each in inputs:
        if isinstance(each, SparseRows) and each.shape[0] == 1:
            each.check(0)
    # A lone sparse row takes no more room in full than a row of what it is compared with.
    p, q = (
        each.dense(0, 1) if isinstance(each, SparseRows) and not is_full else each
        for each, is_full in zip(inputs, full, strict=True)
    )
    if not any(full):
        yield np.arange(rows), p, q
        return
    sparse, dense = inputs[full.index(True)], q if full[0] else p
    blocks = _in_step(sparse, dense) if len(dense.values) == rows else beside(sparse, dense)
    for positions, ours, theirs in blocks:
        yield (positions, ours, theirs) if full[0] else (positions, theirs, ours)


def _in_step(sparse: SparseRows, dense: Rows) -> Iterator[tuple[Any, Rows, Rows]]:
    """Beside a dense matrix of the same shape, a few rows at a time are written out in full."""
    rows, step = len(dense.values), max(BLOCK_VALUES // sparse.width, 1)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        theirs = dense._replace(values=dense.values[start:stop])
        yield np.arange(start, stop), sparse.dense(start, stop), theirs
