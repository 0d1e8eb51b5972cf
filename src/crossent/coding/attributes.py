"""A table's column as something to ask about: yes/no, text or a number."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from crossent.literals import NO_AND_YES
from crossent.tables import Column
from crossent.tables.columns import plain_numbers

NO, YES = map(set, zip(*NO_AND_YES, strict=True))
MARKS = {"x", "×", "*", "+", "•", "✓", "✔", "✔️", "✅"}
BLANKS = {"", "-", "–", "✗", "✘", "❌"}


@dataclass(frozen=True)
class Attribute:
    """A column's distinct values, and for each row the position of its own among them.

    Numbers are in rising order, after NaN for an empty cell, which is not "at least" anything.
    Of yes and no, yes is the first.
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
            value = str(value).removesuffix(".0").replace("nan", "")
        return f"{subject}: {'at least' if at_least else 'is it'} {value or 'empty'}?"


def read_attribute(column: Column) -> Attribute:
    if (numbers := plain_numbers(column.cells)) is not None:
        return _numeric(column, numbers)
    # Each spelling is read once, at the row where it first appears.
    _, firsts, spelling = np.unique(column.labels().codes, return_index=True, return_inverse=True)
    distinct = column.take(firsts)
    numbers, unreadable = distinct.try_numbers()
    if unreadable is None or not unreadable.any():
        return _numeric(column, numbers[spelling])
    values, codes = _texts(distinct.texts(), firsts)
    codes = codes[spelling]
    if (yes := _yes_value(values)) is not None:
        return _yes_no(column.name, codes == yes)
    warning = ""
    if np.isfinite(numbers)[spelling].mean() > 0.5:
        row = firsts[unreadable].min()
        warning = (
            f"{column.name!r} is read as text, not numbers, "
            f"because {column.where(row)} has {values[codes[row]]!r}."
        )
    return Attribute(column.name, "text", values, codes, warning)


def _numeric(column: Column, numbers: NDArray[np.float64]) -> Attribute:
    blank = np.isnan(numbers)
    filled: NDArray[Any] = numbers[~blank] + 0.0
    if (np.abs(filled) >= 2**53).any():  # Floats would merge long serial numbers.
        with suppress(ValueError):
            filled = np.array([int(text) for text in compress(column.texts(), ~blank)], object)
    values, places = np.unique(filled, return_inverse=True)
    if np.array_equal(values, [1] if blank.any() else [0, 1]):
        return _yes_no(column.name, numbers == 1)
    codes = np.zeros(len(numbers), np.int32)
    codes[~blank] = places + blank.any()
    values = np.insert(values, 0, np.nan) if blank.any() else values
    return Attribute(column.name, "number", values, codes)


def _yes_no(name: str, says_yes: NDArray[np.bool_]) -> Attribute:
    return Attribute(name, "yes/no", ["yes", "no"], (~says_yes).astype(np.int32))


def _texts(spellings: list[str], rows: NDArray[np.intp]) -> tuple[list[str], NDArray[np.int32]]:
    """The values as first spelled. Letter case makes no difference, nor do yes, Y and true."""
    keys = [normalize("NFKC", spelling).casefold() for spelling in spellings]
    if set(keys) <= YES | NO | {""} and any(len(key) > 1 for key in keys):
        keys = ["yes" if key in YES else "no" if key in NO else key for key in keys]
    first = {keys[index]: spellings[index] for index in np.argsort(-rows).tolist()}
    codes = {key: code for code, key in enumerate(sorted(first))}
    return [first[key] for key in codes], np.array([codes[key] for key in keys], np.int32)


def _yes_value(values: list[str]) -> int | None:
    """Which of the values is the yes, if they are a yes or a mark, and a no or a blank."""
    keys = [value.casefold() for value in values]
    yes = [position for position, key in enumerate(keys) if key in YES | MARKS]
    if len(keys) == 2 and len(yes) == 1 and keys[1 - yes[0]] in NO | BLANKS:
        return yes[0]
    return None
