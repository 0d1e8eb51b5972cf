"""Values as text for people: safe to print, and in the order in which they were written."""

import re
from collections.abc import Sequence
from numbers import Real

from crossent.units import Percent, number

# Terminal controls, line breaks, bidirectional overrides, and bytes that did not decode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Unicode's blocks of right-to-left scripts. A run goes on over spaces, digits and hyphens, but not
# over the punctuation with which a report separates labels.
_RTL = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RTL_RUN = re.compile(f"({_RTL}(?:[-0-9 _.'\"\u200c\u200d]*{_RTL})*)")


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
    r"""Text with its control characters escaped, so that it cannot act on a terminal.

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


def shortened(text: object, longest: int = 28) -> str:
    """A label that fits beside an axis. It keeps both ends, since names often differ at one.

    >>> shortened("runs/baseline/checkpoint-12000", 15)
    'runs/ba…t-12000'
    """
    whole = visible(text)
    kept = (longest - 1) // 2
    return whole if len(whole) <= longest else f"{whole[:kept]}…{whole[-kept:]}"


def direction_runs(text: object) -> list[str]:
    """Visible text in runs, of which every second one reads from right to left."""
    return _RTL_RUN.split(visible(text))


def isolated(text: object, before: str = "\u2068", after: str = "\u2069") -> str:
    """Visible text with each right-to-left run isolated, so that it reorders nothing beside it.

    >>> isolated("Is it אב?  1 : 3", "<", ">")
    'Is it <אב>?  1 : 3'
    """
    return _RTL_RUN.sub(lambda run: before + run[0] + after, visible(text))
