"""Bits and nats: converting between them, and formatting numbers for reports."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from crossent.errors import CrossentError, parameter


@dataclass(frozen=True)
class Unit:
    """Bits or nats.

    >>> BITS.label(math.log(2)), NATS.label(math.log(2))
    ('1 bit', '0.6931 nats')
    """

    name: str
    base: float

    @staticmethod
    def of(base: float) -> Unit:
        """The unit of a report that was asked for in this base."""
        if base not in (math.e, 2):
            problem = f" must be math.e for nats or 2 for bits, not {base!r}"
            raise CrossentError(parameter("base") + problem)
        return BITS if base == 2 else NATS

    def convert(self, nats: float) -> float:
        """Convert an amount in nats to this unit."""
        return nats / math.log(self.base)

    def label(self, nats: float) -> str:
        """Convert an amount in nats to this unit, and format it with the unit's name."""
        return self.amount(self.convert(nats))

    def amount(self, value: float) -> str:
        """Format an amount that is already in this unit."""
        return counted(value, self.name.removesuffix("s"))


BITS = Unit("bits", 2.0)
NATS = Unit("nats", math.e)


class Percent(float):
    """A share of 1 that prints as a percentage, and rounds to 0% or 100% only if it is that.

    >>> print(Percent(0.25), Percent(1 / 3), Percent(0.99999), Percent(1e-9))
    25% 33.3% >99.9% <0.1%
    """

    def __str__(self) -> str:
        if not math.isfinite(self):
            return number(self)
        if 0 < self < 0.0005:
            return "<0.1%"
        if 0.9995 <= self < 1:
            return ">99.9%"
        return f"{self:z,.1%}".replace(".0%", "%")


def number(value: float, *, padded: bool = False) -> str:
    """A number to four decimals. `padded` keeps trailing zeros, so that a column lines up.

    >>> number(3467), number(0.80218), number(1.75), number(5.71e-20), number(math.inf)
    ('3,467', '0.8022', '1.75', '5.71e-20', '∞')
    """
    if isinstance(value, Integral):
        return f"{value:,}"
    if math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value and not 1e-3 <= abs(value) < 1e12:
        return f"{value:.3g}"
    text = f"{value:z,.4f}" if abs(value) < 1000 else f"{value:,.1f}"
    return text if padded else text.rstrip("0").removesuffix(".")


def counted(amount: float, noun: str, plural: str | None = None) -> str:
    """An amount with its noun.

    >>> counted(1, "row"), counted(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    text = number(amount)
    return f"{text} {noun if text == '1' else plural or noun + 's'}"


def in_base(nats: Any, base: float) -> Any:
    """Convert nats to another base. A NumPy array is overwritten, so the caller must own it."""
    if base == math.e:
        return nats
    if not isinstance(base, Real) or not 1 < base < math.inf:
        problem = f" must be a number above 1, such as 2 for bits, not {base!r}"
        raise CrossentError(parameter("base") + problem)
    if isinstance(nats, np.ndarray):
        return np.divide(nats, math.log(base), out=nats)
    return nats / math.log(base)
