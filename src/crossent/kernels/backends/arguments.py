"""The arguments of a kernel, as every back end sees them.

`Rows` give the kernel one row at a time, `Labels` one integer for each row, and an array or a
float one number for each row; all their batch axes broadcast together. They may be grouped in
tuples. Anything else (None, a flag, a name, another kernel) is an option, which is fixed when the
kernel is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from crossent.distributions import Array, Rows, dtype_name
from crossent.kernels.backends.protocol import Labels

Role: TypeAlias = Literal["rows", "labels", "value"]


def converted(argument: Any, convert: Callable[[Any, Role], Any], role: Role = "value") -> Any:
    """The argument with `convert` applied to each array and float in it, in order."""
    if not isinstance(argument, tuple):
        return argument if _is_option(argument) else convert(argument, role)
    if isinstance(argument, Rows):
        values = convert(argument.values, "rows")
        scale, softcap = converted(argument.scale, convert), converted(argument.softcap, convert)
        return Rows(values, argument.form, argument.precision, scale=scale, softcap=softcap)
    parts = [converted(each, convert, _role_within(argument)) for each in argument]
    return tuple(parts) if type(argument) is tuple else type(argument)(*parts)


def leaves(arguments: tuple[Any, ...]) -> list[tuple[Any, Role]]:
    """Each array and float in the arguments, in the order of `converted`."""
    found: list[tuple[Any, Role]] = []
    for each in arguments:
        if isinstance(each, Rows):
            found.append((each.values, "rows"))
            found += [
                (number, "value") for number in (each.scale, each.softcap) if number is not None
            ]
        elif isinstance(each, tuple):
            found += leaves(each)
        elif not _is_option(each):
            found.append((each, _role_within(arguments)))
    return found


def _is_option(item: Any) -> bool:
    return item is None or not (isinstance(item, float) or hasattr(item, "shape"))


def _role_within(group: tuple[Any, ...]) -> Role:
    return "labels" if isinstance(group, Labels) else "value"


def arrays_of(arguments: Any) -> list[Array]:
    """The arrays in the arguments, without the plain floats."""
    return [leaf for leaf, _ in leaves(arguments) if not isinstance(leaf, float)]


def full_shape(arguments: Any) -> tuple[int, ...]:
    """The batch axes, broadcast, and then the number of outcomes."""
    shapes = [
        (*leaf.shape, *(() if role == "rows" else (1,)))
        for leaf, role in leaves(arguments)
        if not isinstance(leaf, float)
    ]
    shape: list[int] = [1] * max([len(each) for each in shapes])
    for each in shapes:
        for axis in range(-len(each), 0):
            shape[axis] = shape[axis] if each[axis] == 1 else each[axis]
    return tuple(shape)


def working_bits(arrays: Sequence[Array], otherwise: int = 64) -> int:
    """The precision to compute in: that of the widest floats, and at least 32 bits."""
    names = [dtype_name(array) for array in arrays]
    if "float64" in names:
        return 64
    return 32 if any("float" in name for name in names) else otherwise
