"""Formulas as callable kernels, which send each call to the back end that suits its input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crossent.distributions import Deferred
from crossent.distributions.arrays import is_jax_array, is_tensor
from crossent.kernels.backends import numpy_dispatch, reference, repeated, scalar
from crossent.kernels.backends.arguments import Arguments, arrays_of
from crossent.kernels.backends.protocol import Backend, Formula, GradientRule, Program


class Kernel(Formula):
    """A formula that can be called on arrays. `backends/arguments.py` says what it may be given."""

    def __call__(self, *arguments: Any) -> Any:
        """An array of results, or a tuple of them where the formula has several outputs."""
        result = scalar.run(self, arguments)
        if result is None:
            result = repeated.run(self, arguments)
        return _backend(arguments).run(self, arguments) if result is None else result

    def total(self, weights: Arguments, *arguments: Any) -> Any:
        """The sum of each output times its weight, over the rows. A weight may be None."""
        return _backend(arguments).total(self, arguments, weights)


def per_row(
    outputs: int | None = 1, gradient: GradientRule | None = None
) -> Callable[[Program], Kernel]:
    """Make a kernel of a function that returns so many values for a row.

    With None, it returns one for each item of its first argument. Without a `gradient` rule,
    PyTorch differentiates the reference back end, which is right but slower.
    """
    return lambda program: Kernel(program, outputs, gradient=gradient)


def per_outcome(program: Program) -> Kernel:
    """Make a kernel of a function that returns `xp.each(...)`."""
    return Kernel(program, per_outcome=True)


def _backend(arguments: Arguments) -> Backend:
    arrays = arrays_of(arguments)
    for array in arrays:
        if isinstance(array, Deferred):
            own: Backend = array.backend()
            return own
    if is_tensor(arrays[0]):
        from crossent.kernels.backends.autograd import operators

        return operators
    if numpy_dispatch.are_numpy(arrays):
        return numpy_dispatch.backend(arguments)
    if is_jax_array(arrays[0]):
        from crossent.kernels.backends import xla

        return xla
    return reference
