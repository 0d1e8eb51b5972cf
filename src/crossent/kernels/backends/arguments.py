"""The arguments of a formula, as every back end sees them.

`Rows` give the formula one row at a time, `Labels` one integer for each row, and an array or a
float one number for each row; all their batch axes broadcast together. They may be grouped in
tuples. Anything else (None, a flag, a name) is an option, which is fixed when the
formula is compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from crossent.distributions import Array, Rows, dtype_name

Arguments: TypeAlias = tuple[Any, ...]
Role: TypeAlias = Literal["rows", "labels", "value"]
Group = TypeVar("Group", bound=type)

GROUPS: dict[str, type] = {"Rows": Rows}
"""The named tuples that may be among the arguments. A PyTorch operator rebuilds them by name."""


def argument_group(group: Group) -> Group:
    """Let formulas take this named tuple as an argument."""
    GROUPS[group.__name__] = group
    return group


@argument_group
class Labels(NamedTuple):
    """Marks an argument as one column index for each row, to be kept as an integer."""

    values: Array


class BatchAxis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    """One for each array."""


def map_leaves(argument: Any, convert: Callable[[Any, Role], Any], role: Role = "value") -> Any:
    """The argument with `convert` applied to each array and float in it, in order."""
    if not isinstance(argument, tuple):
        return argument if _is_option(argument) else convert(argument, role)
    if isinstance(argument, Rows):
        values = convert(argument.values, "rows")
        scale, softcap = map_leaves(argument.scale, convert), map_leaves(argument.softcap, convert)
        return Rows(values, argument.form, argument.precision, scale=scale, softcap=softcap)
    parts = [map_leaves(each, convert, _role_within(argument)) for each in argument]
    return tuple(parts) if type(argument) is tuple else type(argument)(*parts)


def leaves(arguments: Arguments) -> list[tuple[Any, Role]]:
    """Each array and float in the arguments, in the order of `map_leaves`."""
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


def result_shape(arguments: Arguments, per_outcome: bool) -> tuple[int, ...]:
    shape = full_shape(arguments)
    return shape if per_outcome else shape[:-1]


def coalesce(axes: Iterable[BatchAxis], arrays: int) -> list[BatchAxis]:
    """Merge adjacent axes, given innermost first, wherever they are contiguous in every array.

    Axes of length 1 are dropped, but the result always has at least one axis.
    """
    joined: list[BatchAxis] = []
    for length, strides in axes:
        if joined and strides == tuple(each * joined[-1].length for each in joined[-1].strides):
            joined[-1] = BatchAxis(joined[-1].length * length, joined[-1].strides)
        elif length > 1:
            joined.append(BatchAxis(length, strides))
    return joined or [BatchAxis(1, (0,) * arrays)]


def working_bits(arrays: Sequence[Array], otherwise: int = 64) -> int:
    """The precision to compute in: that of the widest floats, and at least 32 bits."""
    names = [dtype_name(array) for array in arrays]
    if "float64" in names:
        return 64
    return 32 if any("float" in name for name in names) else otherwise
