"""The reference back end: kernels on whole arrays, through the array API.

It serves small NumPy input, which should not wait for a compiler, and the arrays of other
libraries, whose automatic differentiation and tracing see ordinary operations.
"""

from __future__ import annotations

from collections.abc import Callable
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np

from crossent.distributions import Array, namespace
from crossent.kernels.backends.arguments import Role, arrays_of, converted, working_bits
from crossent.kernels.backends.protocol import Labels, Quick, Row, Term, Value, as_tuple, from_tuple

if TYPE_CHECKING:
    from crossent.kernels.kernel import Kernel


class Arrays:
    """`Operations` on arrays. A value for each row has a last axis of length 1."""

    def __init__(self, library: Any, bits: int, like: Array) -> None:
        self.library, self.bits = library, bits
        self.dtype = library.float64 if bits == 64 else library.float32
        # A tracer has no device.
        self.device = getattr(like, "device", None)
        self.exp, self.log, self.log1p = library.exp, library.log, library.log1p

    def argument(self, leaf: Any, role: Role) -> Array:
        """A kernel's array or float in the working precision, with a last axis."""
        array = leaf if hasattr(leaf, "shape") else self.constant(leaf)
        array = array if role == "labels" else self.convert(array)
        return array if role == "rows" else array[..., None]

    def constant(self, number: float) -> Array:
        return self.library.full((), number, dtype=self.dtype, device=self.device)

    def convert(self, array: Array) -> Array:
        return self.library.astype(array, self.dtype, copy=False)

    def sum(self, term: Term, *rows: Row) -> Any:
        terms = as_tuple(term(*rows))
        return from_tuple([self.library.sum(each, axis=-1, keepdims=True) for each in terms])

    def max(self, term: Term, *rows: Row) -> Value:
        return self.library.max(term(*rows), axis=-1, keepdims=True)

    def each(self, term: Term, *rows: Row) -> Any:
        return term(*rows)

    def marks(self, row: Row, label: Labels) -> Row:
        return self.library.arange(row.shape[-1], device=self.device) == label.values

    def pick(self, row: Row, label: Labels) -> Value:
        index = self.library.astype(label.values, self.library.asarray(0).dtype)
        index = self.library.broadcast_to(index, (*row.shape[:-1], 1))
        known = (index >= 0) & (index < row.shape[-1])
        picked = self.library.take_along_axis(row, self.library.where(known, index, 0), axis=-1)
        return self.where(known, picked, nan)

    def length(self, row: Row) -> Value:
        return row.shape[-1]

    def where(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        if isinstance(chosen, float) and isinstance(otherwise, float):
            chosen = self.constant(chosen)
        return self.library.where(condition, chosen, otherwise)

    def shortcut(self, quick: Quick, full: Callable[[], Value]) -> Value:
        return full()


class NumPyArrays(Arrays):
    """NumPy has no derivatives to keep, so it takes the shortcuts; and it computes in float64."""

    def __init__(self) -> None:
        super().__init__(np, 64, None)
        self.where = np.where  # type: ignore[method-assign, assignment]

    def convert(self, array: Array) -> Array:
        # NumPy reduces short rows several times faster when they are stored by column.
        short = array.ndim > 1 and array.shape[-1] < 16
        return np.asarray(array, dtype=np.float64, order="F" if short else "C")

    def shortcut(self, quick: Quick, full: Callable[[], Value]) -> Value:
        sound, value = quick()
        return value if sound.all() else full()


def run(kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
    xp = _operations(arguments)
    if xp.library is not np:
        return from_tuple(_results(xp, kernel, arguments))
    dtype = np.float64 if working_bits(arrays_of(arguments)) == 64 else np.float32
    with np.errstate(all="ignore"):
        results = _results(xp, kernel, arguments)
        return from_tuple([np.array(each, dtype=dtype, order="C")[()] for each in results])


def total(kernel: Kernel, arguments: tuple[Any, ...], weights: tuple[Any, ...]) -> Any:
    xp = _operations((arguments, weights))
    arguments, weights = converted((arguments, weights), xp.argument)
    with np.errstate(all="ignore"):
        return xp.library.sum(kernel.weighted(xp, weights, kernel.program(xp, *arguments)))


def _operations(arguments: tuple[Any, ...]) -> Arrays:
    arrays = arrays_of(arguments)
    library = namespace(arrays[0])
    if library is np:
        return NumPyArrays()
    default = 64 if library.asarray(1.0).dtype == library.float64 else 32
    return Arrays(library, working_bits(arrays, default), arrays[0])


def _results(xp: Arrays, kernel: Kernel, arguments: tuple[Any, ...]) -> list[Array]:
    results = as_tuple(kernel.program(xp, *converted(arguments, xp.argument)))
    if kernel.per_outcome:
        return list(results)
    if len(results) > 1:
        results = xp.library.broadcast_arrays(*results)
    return [each[..., 0] for each in results]
