"""Kernels as callable objects, which send each call to the back end that suits its input."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any, ClassVar

from crossent.distributions import Deferred
from crossent.distributions.arrays import is_tensor
from crossent.kernels import numpy_arrays
from crossent.kernels.backends import reference, scalar
from crossent.kernels.backends.arguments import arrays_of
from crossent.kernels.backends.protocol import Operations, Value, as_tuple


class Kernel:
    """A function of one row, run on every row. `arguments.py` says what it may be given."""

    by_name: ClassVar[dict[str, Kernel]] = {}

    def __init__(
        self, program: Callable[..., Any], outputs: int | None = 1, per_outcome: bool = False
    ) -> None:
        self.program, self._outputs, self.per_outcome = program, outputs, per_outcome
        self.name = f"{program.__module__}.{program.__qualname__}"
        Kernel.by_name[self.name] = self

    def outputs(self, arguments: tuple[Any, ...]) -> int:
        return self._outputs or len(arguments[0])

    def __call__(self, *arguments: Any) -> Any:
        """An array of results, or a tuple of them where the kernel has several outputs."""
        result = scalar.run(self, arguments)
        return _back_end(arguments).run(self, arguments) if result is None else result

    def total(self, weights: tuple[Any, ...], *arguments: Any) -> Any:
        """The sum of each output times its weight, over the rows. A weight may be None."""
        return _back_end(arguments).total(self, arguments, weights)

    @staticmethod
    def weighted(xp: Operations, weights: tuple[Any, ...], values: Any) -> Value:
        """One row's part of `total`. A weight of 0 cancels infinity, but not NaN."""
        terms = [
            weight * xp.where((weight == 0) & (value == inf), 0.0, value)
            for weight, value in zip(weights, as_tuple(values), strict=True)
            if weight is not None
        ]
        return sum(terms[1:], terms[0])

    def __repr__(self) -> str:
        return self.name


def per_row(outputs: int | None = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a kernel of a function that returns so many values for a row.

    With None, it returns one for each item of its first argument.
    """
    return lambda program: Kernel(program, outputs)


def per_outcome(program: Callable[..., Any]) -> Kernel:
    """Make a kernel of a function that returns `xp.each(...)`."""
    return Kernel(program, per_outcome=True)


def _back_end(arguments: tuple[Any, ...]) -> Any:
    arrays = arrays_of(arguments)
    for array in arrays:
        if isinstance(array, Deferred):
            return array.back_end()
    if is_tensor(arrays[0]):
        from crossent.kernels.backends import autograd

        return autograd
    return numpy_arrays.back_end(arguments) if numpy_arrays.holds(arrays) else reference
