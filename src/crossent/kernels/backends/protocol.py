"""The few operations in which every kernel is written.

A kernel is a plain function of one row. It takes an `Operations` object, `xp`, and each back end
passes its own: the reference computes on whole arrays, while the others record what the function
does and compile that. So the arithmetic is written once, and is the same on every back end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from crossent.distributions import Array

Value: TypeAlias = Any
"""A number or a truth value. It has + − * /, the comparisons, & and |, but cannot steer an `if`."""

Row: TypeAlias = Any
"""The values of one row, which only `sum`, `max`, `each`, `pick` and `length` can read."""

Term: TypeAlias = Callable[..., Any]
"""A function of one element from each of several rows."""

Quick: TypeAlias = Callable[[], tuple[Value, Value]]
"""Gives whether a value is sound, and the value."""


class Labels(NamedTuple):
    """Marks a kernel's argument as one column index for each row, to be kept as an integer."""

    values: Array


class Each(NamedTuple):
    """How the compiled back ends hold the row that `each` gives."""

    term: Term
    rows: tuple[Row, ...]


class Operations(Protocol):
    """What a back end provides."""

    bits: int
    """The working precision: 32 or 64."""

    def sum(self, term: Term, *rows: Row) -> Any:
        """The sum of `term` along the rows; a tuple of sums where it returns a tuple."""

    def max(self, term: Term, *rows: Row) -> Value:
        """The largest `term` along the rows. Whether NaN counts is left open."""

    def each(self, term: Term, *rows: Row) -> Any:
        """The row of `term` for every outcome. It is computed where it is read, and not stored."""

    def marks(self, row: Row, label: Labels) -> Row:
        """A row as long as this one, which is true at the label."""

    def pick(self, row: Row, label: Labels) -> Value:
        """The element that the label names, or NaN if there is none."""

    def length(self, row: Row) -> Value:
        """The number of outcomes."""

    def where(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        """One of two values. Both are computed, and both need a finite derivative."""

    def shortcut(self, quick: Quick, full: Callable[[], Value]) -> Value:
        """`full()`. The back end may try `quick()` first, and keep its value where it is sound."""

    def exp(self, x: Value) -> Value:
        """e to the x, for x up to 40. It passes NaN on, and underflows gradually."""

    def log(self, x: Value) -> Value:
        """The logarithm of a positive, normal, finite x."""

    def log1p(self, x: Value) -> Value:
        """log(1 + x), for a finite x above −1."""


class Online(ABC):
    """A back end that has no cache to hold a row, and so finds its maximum while it sums."""

    @abstractmethod
    def max_and_sums(self, terms: Term, moved: Callable[..., Any], row: Row) -> tuple[Value, Any]:
        """The largest x, or the lowest finite number; and the sums of `terms(x, largest)`.

        The terms of −∞ must be 0. When the largest so far rises, the sums so far become
        `moved(sums, old, new)`.
        """


class Recorder(Protocol):
    """A back end that records operations, to compile them."""

    def apply(self, operator: str, left: Value, right: Value) -> Traced: ...


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Traced, Any], Any]:
    if reflected:
        return lambda self, other: self.recorder.apply(symbol, other, self)
    return lambda self, other: self.recorder.apply(symbol, self, other)


class Traced:
    """A `Value` that stands for the code that will compute it."""

    def __init__(self, recorder: Recorder, code: Any) -> None:
        self.recorder = recorder
        self.code = code

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on a value: use xp.where")

    def __neg__(self) -> Traced:
        return self.recorder.apply("-", -0.0, self)

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __and__, __or__ = _operator("&"), _operator("|")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")


def as_tuple(values: Any) -> tuple[Any, ...]:
    return values if type(values) is tuple else (values,)


def from_tuple(values: Any) -> Any:
    """The inverse of `as_tuple`: one value stands alone."""
    return values[0] if len(values) == 1 else tuple(values)
