"""A table's column as something to ask about: yes/no, text or a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from crossent.tables import Column

YES, NO = {"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}
MARKS = {"x", "×", "*", "+", "•", "✓", "✔", "✔️", "✅"}
BLANKS = {"", "-", "–"}


@dataclass(frozen=True)
class Attribute:
    """A column's distinct values, and for each row the position of its own among them.

    Numbers are in rising order, after NaN for an empty cell. Of yes and no, yes is the first.
    """

    name: str
    kind: Literal["yes/no", "text", "number"]
    values: Sequence[Any] | NDArray[np.float64]
    codes: NDArray[np.integer]
    warning: str = ""

    @property
    def variety(self) -> float:
        """The number of distinct values, as a share of the rows."""
        return len(self.values) / len(self.codes)

    def question(self, position: int, at_least: bool) -> str:
        subject, value = self.name.rstrip("?: "), self.values[position]
        if self.kind == "yes/no":
            return f"not {subject}?" if position else f"{subject}?"
        if self.kind == "number":
            value = "" if np.isnan(value) else repr(float(value)).removesuffix(".0")
        return f"{subject}: {'at least' if at_least else 'is it'} {value or 'empty'}?"


def read_attribute(column: Column) -> Attribute:
    numbers, unreadable = column.try_numbers()
    if unreadable is None or not unreadable.any():
        return _numeric(column.name, numbers)
    values, codes = _texts(column)
    if (yes := _yes_value(values)) is not None:
        return _yes_no(column.name, codes == yes)
    warning = ""
    if np.isfinite(numbers).mean() > 0.5:
        row = unreadable.argmax()
        warning = (
            f"{column.name!r} is read as text, not numbers, "
            f"because {column.where(row)} has {values[codes[row]]!r}."
        )
    return Attribute(column.name, "text", values, codes, warning)


def _numeric(name: str, numbers: NDArray[np.float64]) -> Attribute:
    values, codes = np.unique(numbers, return_inverse=True)
    if any(np.array_equal(values, pair, equal_nan=True) for pair in ([0, 1], [1, np.nan])):
        return _yes_no(name, numbers == 1)
    if np.isnan(values[-1]):  # An empty cell is not "at least" anything.
        values, codes = np.roll(values, 1), (codes + 1) % len(values)
    return Attribute(name, "number", values, codes.astype(np.int32))


def _yes_no(name: str, says_yes: NDArray[np.bool_]) -> Attribute:
    return Attribute(name, "yes/no", ["yes", "no"], (~says_yes).astype(np.int32))


def _texts(column: Column) -> tuple[list[str], NDArray[np.integer]]:
    """The values as first spelled. Letter case makes no difference, nor do yes, Y and true."""
    labels = column.labels()
    keys = [normalize("NFKC", name).casefold() for name in labels.names]
    if set(keys) <= YES | NO | {""} and any(len(key) > 1 for key in keys):
        keys = ["yes" if key in YES else "no" if key in NO else key for key in keys]
    _, firsts, codes = np.unique(np.array(keys, object), return_index=True, return_inverse=True)
    return [labels.names[first] for first in firsts], codes.astype(np.int32)[labels.codes]


def _yes_value(values: list[str]) -> int | None:
    """Which of the values is the yes, if they are a yes or a mark, and a no or a blank."""
    keys = [value.casefold() for value in values]
    yes = [position for position, key in enumerate(keys) if key in YES | MARKS]
    if len(keys) == 2 and len(yes) == 1 and keys[1 - yes[0]] in NO | BLANKS:
        return yes[0]
    return None
