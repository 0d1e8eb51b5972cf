"""Numbers, units and users' text, spelled for people."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

# Terminal controls, line breaks, marks that reorder a line, and bytes that did not decode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Unit:
    """Bits or nats.

    >>> BITS.label(math.log(2)), NATS.label(math.log(2))
    ('1 bit', '0.6931 nats')
    """

    name: str
    base: float

    def convert(self, nats: float) -> float:
        """An amount in nats, in this unit."""
        return nats / math.log(self.base)

    def label(self, nats: float) -> str:
        """An amount in nats, as text in this unit."""
        return self.amount(self.convert(nats))

    def amount(self, value: float) -> str:
        """An amount that is in this unit already, as text."""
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


def listed(things: Sequence[object], limit: int = 5, last: str = "and") -> str:
    """The first few of some things, as a phrase.

    >>> listed("abc"), listed("abcdefg", limit=2)
    ('a, b and c', 'a, b and 5 more')
    """
    words = [str(thing) for thing in things[:limit]]
    if len(things) > limit:
        words.append(f"{len(things) - limit:,} more")
    return f" {last} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def visible(text: object) -> str:
    r"""Text with its control characters spelled out, so that it cannot act on a terminal.

    >>> print(visible("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def cell(value: object) -> str:
    """A table's cell as text."""
    if value is None:
        return ""
    if isinstance(value, Real) and not isinstance(value, Percent | bool):
        return number(value, padded=True)  # type: ignore[arg-type]
    return visible(value)
