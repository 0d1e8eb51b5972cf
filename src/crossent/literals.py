"""Numbers, dates, yes/no words and missing values, as people type them.

The patterns are text because Arrow applies them too, to a whole column at a time.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

MISSING = r"(?i)^(|na|n/a|#n/a|<na>|[-+]?nan|null|\\n|\?|-)$"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
NUMBER_SPELLINGS = ((",", "."), ("−", "-"), (" %", "%"), ("%", "e-2"))
"""The replacements that turn decimal commas, minus signs and percentages into a `NUMBER`."""

NO_AND_YES = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))

FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
"""A table for `str.translate`, from the full-width forms to ASCII."""

# None of these can be read in two ways, as 01/02/2024 can.
_DAY_FORMATS = "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"
_MONTH_FORMATS = "%Y %m", "%m %Y", "%b %Y", "%B %Y"
_MISSING = re.compile(MISSING)
_NUMBER = re.compile(NUMBER, re.ASCII)


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or one of the usual ways to write that: NA, NaN, null…"""
    return _MISSING.match(text) is not None


def with_ascii_digits(text: str) -> str:
    """Text with ASCII for any script's digits, for full-width forms and for spaces.

    NFKC would go too far, and make 10² into 102.
    """
    if text.isascii():
        return text
    text = re.sub(r"\s", " ", text.translate(FULL_WIDTH))
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def parse_number(text: str) -> float | None:
    """The number that the text spells, or None.

    >>> parse_number("−1,5"), parse_number("25 %"), parse_number("many")
    (-1.5, 0.25, None)
    """
    text = with_ascii_digits(text).strip()
    for typed, plain in NUMBER_SPELLINGS:
        text = text.replace(typed, plain)
    return float(text) if _NUMBER.match(text) else None


@lru_cache(1 << 16)
def parse_date(text: str, whole_months: bool = True) -> date | None:
    """The date that a text spells, or None. With `whole_months`, a month is its first day."""
    with suppress(ValueError):
        return date.fromisoformat(text)
    with suppress(ValueError):  # Dots put the day first everywhere.
        return datetime.strptime(text, "%d.%m.%Y").date()
    if parse_number(text) is None:
        for form in _DAY_FORMATS + _MONTH_FORMATS * whole_months:
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"[-/.,]", " ", text), form).date()
    return None


def parse_fraction(text: str) -> float | None:
    """A number as in a formula, or None. It may be a quotient, and have Python's underscores.

    >>> parse_fraction("1/4"), parse_fraction("1_000"), parse_fraction("1e-3%")
    (0.25, 1000.0, 1e-05)
    """
    text = re.sub(r"(?<=\d)_(?=\d{3})", "", text)
    text = re.sub(r"(?i)(\de[-+]?\d+) ?%", r"\1/100", text)
    numerator, slash, denominator = text.partition("/")
    above, below = parse_number(numerator), parse_number(denominator) if slash else 1.0
    return above / below if above is not None and below else None
