"""The reference back end: formulas on whole arrays, through the array API.

It serves small NumPy input, which should not wait for a compiler, and the arrays of other
libraries, whose automatic differentiation and tracing see ordinary operations.
"""

from __future__ import annotations

from collections.abc import Callable
from math import nan
from typing import Any

import numpy as np

from crossent.distributions import Array, namespace
from crossent.kernels.backends.arguments import (
    Arguments,
    Labels,
    Role,
    arrays_of,
    map_leaves,
    working_bits,
)
from crossent.kernels.backends.protocol import (
    FastPath,
    Formula,
    Value,
    as_tuple,
    from_tuple,
    weighted_sum,
)


class ArrayOperations:
    """`Operations` on arrays. A value for each row has a last axis of length 1."""

    def __init__(self, library: Any, bits: int, like: Array) -> None:
        self.library, self.bits = library, bits
        self.dtype = library.float64 if bits == 64 else library.float32
        # A tracer has no device.
        self.device = getattr(like, "device", None)
        self.exp, self.log, self.log1p = library.exp, library.log, library.log1p

    def argument(self, leaf: Any, role: Role) -> Array:
        """A formula's array or float in the working precision, with a last axis."""
        array = leaf if hasattr(leaf, "shape") else self.constant(leaf)
        array = array if role == "labels" else self.convert(array)
        return array if role == "rows" else array[..., None]

    def constant(self, number: float) -> Array:
        return self.library.full((), number, dtype=self.dtype, device=self.device)

    def convert(self, array: Array) -> Array:
        return self.library.astype(array, self.dtype, copy=False)

    def sum(self, term: Callable[..., Any], *rows: Array) -> Any:
        terms = as_tuple(term(*rows))
        return from_tuple([self.library.sum(each, axis=-1, keepdims=True) for each in terms])

    def max(self, term: Callable[..., Any], *rows: Array) -> Array:
        return self.library.max(term(*rows), axis=-1, keepdims=True)

    def each(self, term: Callable[..., Any], *rows: Array) -> Any:
        return term(*rows)

    def one_hot(self, row: Array, label: Labels) -> Array:
        return self.library.arange(row.shape[-1], device=self.device) == label.values

    def pick(self, row: Array, label: Labels) -> Array:
        index = self.library.astype(label.values, self.library.asarray(0).dtype)
        index = self.library.broadcast_to(index, (*row.shape[:-1], 1))
        known = (index >= 0) & (index < row.shape[-1])
        picked = self.library.take_along_axis(row, self.library.where(known, index, 0), axis=-1)
        return self.where(known, picked, nan)

    def length(self, row: Array) -> Array:
        return row.shape[-1]

    def where(self, condition: Array, chosen: Array, otherwise: Array) -> Array:
        if isinstance(chosen, float) and isinstance(otherwise, float):
            chosen = self.constant(chosen)
        return self.library.where(condition, chosen, otherwise)

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Array:
        return full()


class NumPyOperations(ArrayOperations):
    """NumPy has no derivatives to keep, so it takes the fast paths; and it computes in float64."""

    def __init__(self) -> None:
        super().__init__(np, 64, None)
        self.where = np.where  # type: ignore[method-assign, assignment]

    def convert(self, array: Array) -> Array:
        # NumPy reduces short rows several times faster when they are stored by column.
        short = array.ndim > 1 and array.shape[-1] < 16
        return np.asarray(array, dtype=np.float64, order="F" if short else "C")

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Array:
        accurate: Array
        accurate, value = fast()
        return value if accurate.all() else full()


def run(
    formula: Formula, arguments: Arguments, kind: type[ArrayOperations] = ArrayOperations
) -> Any:
    """`kind` is the operations for arrays that are not NumPy's."""
    xp = _operations(arguments, kind)
    if xp.library is not np:
        return from_tuple(_results(xp, formula, arguments))
    dtype = np.float64 if working_bits(arrays_of(arguments)) == 64 else np.float32
    with np.errstate(all="ignore"):
        results = _results(xp, formula, arguments)
        return from_tuple([np.array(each, dtype=dtype, order="C")[()] for each in results])


def total(formula: Formula, arguments: Arguments, weights: Arguments) -> Any:
    xp = _operations((arguments, weights))
    arguments, weights = map_leaves((arguments, weights), xp.argument)
    with np.errstate(all="ignore"):
        return xp.library.sum(weighted_sum(xp, weights, formula.program(xp, *arguments)))


def _operations(
    arguments: Arguments, kind: type[ArrayOperations] = ArrayOperations
) -> ArrayOperations:
    arrays = arrays_of(arguments)
    library = namespace(arrays[0])
    if library is np:
        return NumPyOperations()
    default = 64 if library.asarray(1.0).dtype == library.float64 else 32
    return kind(library, working_bits(arrays, default), arrays[0])


def _results(xp: ArrayOperations, formula: Formula, arguments: Arguments) -> list[Array]:
    results = as_tuple(formula.program(xp, *map_leaves(arguments, xp.argument)))
    if formula.per_outcome:
        return list(results)
    if len(results) > 1:
        results = xp.library.broadcast_arrays(*results)
    return [each[..., 0] for each in results]
