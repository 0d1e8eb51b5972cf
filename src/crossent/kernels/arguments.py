"""The arguments of a kernel, as every back end sees them.

`Rows` give the kernel one row at a time, `Labels` one integer for each row, and an array or a
float one number for each row; all their batch axes broadcast together. Anything else (None, a
flag, another kernel) is an option, which is fixed when the kernel is compiled.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from crossent.distributions import Array, Rows, dtype_name
from crossent.kernels.operations import Labels


def array_of(argument: Any) -> Array | None:
    """The array or float in an argument; None for an option."""
    if isinstance(argument, (Rows, Labels)):
        return argument.values
    return argument if isinstance(argument, float) or hasattr(argument, "shape") else None


def with_array(argument: Any, array: Any) -> Any:
    """The argument with something else in place of its array."""
    if isinstance(argument, Rows):
        return Rows(array, argument.form, argument.precision)
    return Labels(array) if isinstance(argument, Labels) else array


def arrays_of(arguments: Iterable[Any]) -> list[Array]:
    """The arrays among the arguments, without the plain floats."""
    return [array for array in map(array_of, arguments) if hasattr(array, "shape")]


def working_bits(arrays: Sequence[Array], otherwise: int = 64) -> int:
    """The precision to compute in: that of the widest floats, and at least 32 bits."""
    names = {dtype_name(array) for array in arrays}
    if "float64" in names:
        return 64
    return 32 if any("float" in name for name in names) else otherwise
