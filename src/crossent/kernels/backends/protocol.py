"""The protocol between formulas and back ends.

A formula is a plain function of one row, written in the few `Operations` of its first argument,
`xp`. Each back end passes its own: the reference computes on whole arrays, while the others trace
the function and compile the trace. So the arithmetic is written once, and is the same everywhere.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, ClassVar, Concatenate, Protocol, TypeAlias, overload

from crossent.kernels.backends.arguments import Arguments, Labels


class Value(Protocol):
    """A number or truth value of one row or element. It cannot steer an `if`: use `xp.where`."""

    def __neg__(self) -> Value: ...
    def __add__(self, other: Number, /) -> Value: ...
    def __radd__(self, other: Number, /) -> Value: ...
    def __sub__(self, other: Number, /) -> Value: ...
    def __rsub__(self, other: Number, /) -> Value: ...
    def __mul__(self, other: Number, /) -> Value: ...
    def __rmul__(self, other: Number, /) -> Value: ...
    def __truediv__(self, other: Number, /) -> Value: ...
    def __rtruediv__(self, other: Number, /) -> Value: ...
    def __and__(self, other: Value, /) -> Value: ...
    def __or__(self, other: Value, /) -> Value: ...
    def __lt__(self, other: Number, /) -> Value: ...
    def __le__(self, other: Number, /) -> Value: ...
    def __gt__(self, other: Number, /) -> Value: ...
    def __ge__(self, other: Number, /) -> Value: ...
    def __eq__(self, other: Number, /) -> Value: ...  # type: ignore[override]
    def __ne__(self, other: Number, /) -> Value: ...  # type: ignore[override]


Number: TypeAlias = Value | float
"""A `Value`, or a constant."""


class Row:
    """The elements of one row, which only the `Operations` that take a row can read."""


Term: TypeAlias = Callable[..., Value]
"""A function of one element from each of several rows."""

Terms: TypeAlias = Callable[..., tuple[Value, ...]]
"""The same, with several results."""

FastPath: TypeAlias = Callable[[], tuple[Value, Value]]
"""Gives whether a cheaply computed value is accurate, and that value."""


class Operations(Protocol):
    """What a back end gives a formula."""

    bits: int
    """The working precision: 32 or 64."""

    @overload
    def sum(self, term: Term, *rows: Row) -> Value: ...
    @overload
    def sum(self, term: Terms, *rows: Row) -> tuple[Value, ...]: ...
    def sum(self, term: Term | Terms, *rows: Row) -> Value | tuple[Value, ...]:
        """The sum of `term` along the rows; a tuple of sums where it returns a tuple."""

    def max(self, term: Term, *rows: Row) -> Value:
        """The largest `term` along the rows. Whether NaN counts is left open."""

    def each(self, term: Term, *rows: Row) -> Row:
        """The row of `term` for every outcome. Compiled back ends compute it where it is read."""

    def one_hot(self, row: Row, label: Labels) -> Row:
        """A row as long as this one, which is true at the label."""

    def pick(self, row: Row, label: Labels) -> Value:
        """The element that the label names, or NaN if there is none."""

    def length(self, row: Row) -> Value:
        """The number of outcomes."""

    def where(self, condition: Value, chosen: Number, otherwise: Number) -> Value:
        """One of two values. Both are computed, and both need a finite derivative."""

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Value:
        """`full()`. The back end may try `fast()` first, and keep its value where accurate."""

    def exp(self, x: Value) -> Value:
        """e to the x, for x up to 40. It passes NaN on, and underflows gradually."""

    def log(self, x: Value) -> Value:
        """The logarithm of a positive, normal, finite x."""

    def log1p(self, x: Value) -> Value:
        """log(1 + x), for a finite x above −1."""


Rescale: TypeAlias = Callable[[Sequence[Value], Value, Value], tuple[Value, ...]]


class OnlineSoftmax(ABC):
    """A back end that has no cache to hold a row, and so finds its maximum while it sums."""

    @abstractmethod
    def max_and_sums(self, terms: Terms, rescale: Rescale, row: Row) -> tuple[Value, list[Value]]:
        """The largest x, or the lowest finite number; and the sums of `terms(x, largest)`.

        The terms of −∞ must be 0. When the largest so far rises, the sums so far become
        `rescale(sums, old, new)`.
        """


Program: TypeAlias = Callable[Concatenate[Operations, ...], Any]
"""A formula's function. It returns a `Value`, a tuple of them, or a `Row`."""


class GradientRule(Protocol):
    def __call__(
        self, arguments: Arguments, wanted: object, grads: Arguments, values: Arguments, /
    ) -> tuple[Formula, Arguments] | None:
        """The call that gives the gradient of one array among the arguments, if there is one.

        `values` are the formula's outputs, and `grads` their gradients or None.
        """


class Formula:
    """A function of one row, with what a back end must know to run it on every row."""

    by_name: ClassVar[dict[str, Formula]] = {}

    def __init__(
        self,
        program: Program,
        outputs: int | None = 1,
        per_outcome: bool = False,
        gradient: GradientRule | None = None,
    ) -> None:
        self.program, self._outputs, self.per_outcome = program, outputs, per_outcome
        self.gradient: GradientRule = gradient or (lambda *call: None)
        self.name = f"{program.__module__}.{program.__qualname__}"
        Formula.by_name[self.name] = self

    def outputs(self, arguments: Arguments) -> int:
        return self._outputs or len(arguments[0])

    def __repr__(self) -> str:
        return self.name


class Backend(Protocol):
    """A module that runs formulas on some kind of array."""

    def run(self, formula: Formula, arguments: Arguments, /) -> Any:
        """An array of results, or a tuple of them where the formula has several outputs."""

    def total(self, formula: Formula, arguments: Arguments, weights: Arguments, /) -> Any:
        """The sum over the rows of `weighted_sum`."""


def weighted_sum(xp: Operations, weights: Sequence[Value | None], values: Any) -> Value:
    """One row's outputs times their weights. A weight of 0 cancels infinity, but not NaN."""
    terms = [
        weight * xp.where((weight == 0) & (value == inf), 0.0, value)
        for weight, value in zip(weights, as_tuple(values), strict=True)
        if weight is not None
    ]
    return sum(terms[1:], terms[0])


def as_tuple(values: Any) -> tuple[Any, ...]:
    return values if type(values) is tuple else (values,)


def from_tuple(values: Any) -> Any:
    """The inverse of `as_tuple`: one value stands alone."""
    return values[0] if len(values) == 1 else tuple(values)
