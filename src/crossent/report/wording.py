"""Lists, table cells and users' text, made safe to print."""

import re
from collections.abc import Sequence
from numbers import Real

from crossent.units import Percent, number

# Terminal controls, line breaks, marks that reorder a line, and bytes that did not decode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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
