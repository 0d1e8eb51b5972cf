"""Numbers, yes/no words and missing values, as people type them.

The patterns are text because Arrow applies them too, to a whole column at a time.
"""

import re
from unicodedata import normalize

MISSING = r"(?i)^(|na|n/a|#n/a|<na>|nan|null|\\n|\?|-)$"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
NUMBER_SPELLINGS = ((",", "."), ("−", "-"), (" %", "%"), ("%", "e-2"))
"""The replacements that turn decimal commas, minus signs and percentages into a `NUMBER`."""

NO_AND_YES = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))

_NUMBER = re.compile(NUMBER, re.ASCII)


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or one of the usual ways to write that: NA, NaN, null…"""
    return re.match(MISSING, text) is not None


def parse_number(text: str) -> float | None:
    """The number that the text spells, or None.

    >>> parse_number("−1,5"), parse_number("25 %"), parse_number("many")
    (-1.5, 0.25, None)
    """
    text = normalize("NFKC", text).strip()
    for typed, plain in NUMBER_SPELLINGS:
        text = text.replace(typed, plain)
    return float(text) if _NUMBER.match(text) else None


def parse_fraction(text: str) -> float | None:
    """A number, or a quotient of two such as 1/3, or None."""
    numerator, slash, denominator = text.partition("/")
    above, below = parse_number(numerator), parse_number(denominator) if slash else 1.0
    return above / below if above is not None and below else None
