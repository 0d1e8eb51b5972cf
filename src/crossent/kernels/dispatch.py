"""Kernels as callable objects, which send each call to the back end that suits its input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from crossent.kernels import reference, scalar
from crossent.kernels.arguments import arrays_of

# Below this many elements NumPy takes a fraction of a millisecond, and loading Numba half a second.
_COMPILE_FROM: ContextVar[float] = ContextVar("compile_from", default=12_000)


@contextmanager
def compile_from(elements: float) -> Iterator[None]:
    """Within the block, compiled kernels take only input of at least so many elements."""
    token = _COMPILE_FROM.set(elements)
    try:
        yield
    finally:
        _COMPILE_FROM.reset(token)


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """A function of one row, run on every row. `arguments.py` says what it may be given."""

    program: Callable[..., Any]
    outputs: int = 1
    per_outcome: bool = False

    def __call__(self, *arguments: Any) -> Any:
        """An array of results, or a tuple of them where the kernel has several outputs."""
        if _COMPILE_FROM.get() > scalar.MOST_OUTCOMES:
            result = scalar.run(self, arguments)
            if result is not None:
                return result
        return _back_end(arguments).run(self, arguments)

    def total(self, *arguments: Any) -> Any:
        """Each output summed over the rows, without an array of the results in between."""
        return _back_end(arguments).run(self, arguments, total=True)

    def __repr__(self) -> str:
        return f"{self.program.__module__}.{self.program.__qualname__}"


def per_row(outputs: int = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function that returns so many values for a row."""
    return lambda program: Kernel(program, outputs)


def per_outcome(program: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function that returns `xp.each(...)`."""
    return Kernel(program, per_outcome=True)


def _back_end(arguments: tuple[Any, ...]) -> Any:
    arrays = arrays_of(arguments)
    if all(isinstance(array, np.ndarray | np.generic) for array in arrays):
        # Broadcasting can make much work of small arrays. This bound on it is quick to find.
        bound = prod(array.size for array in arrays)
        if bound >= _COMPILE_FROM.get() and reference.elements(arguments) >= _COMPILE_FROM.get():
            from crossent.kernels import cpu

            return cpu if cpu.supports(arrays) else reference
    return reference
