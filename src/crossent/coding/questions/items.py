"""Reading a table of items: their names, their weights, and the attributes to ask about."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.coding.questions.decision_tree import Problem
from crossent.errors import TableError
from crossent.literals import NO_AND_YES
from crossent.stats.intervals import Floats
from crossent.tables import Column, Table
from crossent.tables.columns import plain_numbers

NO, YES = map(set, zip(*NO_AND_YES, strict=True))
MARKS = {"x", "×", "*", "+", "•", "✓", "✔", "✔️", "✅"}
BLANKS = {"", "-", "–", "✗", "✘", "❌"}


@dataclass(frozen=True)
class Attribute:
    """A dictionary-encoded column: its distinct `values`, and each row's index into them.

    Numbers ascend. An empty cell is NaN and comes first, so it is not "at least" any number.
    In a yes/no column, yes comes first.
    """

    name: str
    kind: Literal["yes/no", "text", "number"]
    values: Sequence[Any] | NDArray[np.float64]
    codes: NDArray[np.integer]
    warning: str = ""

    @property
    def distinct_share(self) -> float:
        """The number of distinct values, as a share of the rows."""
        return len(self.values) / len(self.codes)

    def question(self, position: int, at_least: bool) -> str:
        """The wording of "is it …?" or "at least …?" for the value at `position`."""
        subject, value = self.name.rstrip("?: "), self.values[position]
        if self.kind == "yes/no":
            return f"not {subject}?" if position else f"{subject}?"
        if self.kind == "number":
            value = str(value).removesuffix(".0").replace("nan", "")
        return f"{subject}: {'at least' if at_least else 'is it'} {value or 'empty'}?"


def read_attribute(column: Column) -> Attribute:
    """Read a column as numbers, yes/no or text, whichever fits all its cells."""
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
    """The distinct values as first spelled, and each spelling's code. Case is ignored."""
    keys = [normalize("NFKC", spelling).casefold() for spelling in spellings]
    if set(keys) <= YES | NO | {""} and any(len(key) > 1 for key in keys):
        keys = ["yes" if key in YES else "no" if key in NO else key for key in keys]
    first = {keys[index]: spellings[index] for index in np.argsort(-rows).tolist()}
    codes = {key: code for code, key in enumerate(sorted(first))}
    return [first[key] for key in codes], np.array([codes[key] for key in keys], np.int32)


def _yes_value(values: list[str]) -> int | None:
    """The index of the yes, if the values are one yes or mark and one no or blank."""
    keys = [value.casefold() for value in values]
    yes = [position for position, key in enumerate(keys) if key in YES | MARKS]
    if len(keys) == 2 and len(yes) == 1 and keys[1 - yes[0]] in NO | BLANKS:
        return yes[0]
    return None


# The search uses integer weights, so that its sums are exact. They total about 2**WEIGHT_BITS.
WEIGHT_BITS = 44


@dataclass(frozen=True)
class Items:
    """The rows of a table. A group is a set of rows that no question separates."""

    roles: dict[str, str]
    names: Sequence[str]
    attributes: Sequence[Attribute]
    weights: Floats
    believed: Floats | None

    @cached_property
    def groups(self) -> NDArray[np.intp]:
        """Each row's group, numbered in order of first appearance."""
        numbers: dict[bytes, int] = {}
        return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in self._cells])

    @cached_property
    def members(self) -> list[tuple[str, ...]]:
        """The names in each group."""
        members: list[list[str]] = [[] for _ in range(self.groups.max() + 1)]
        for group, name in zip(self.groups, self.names, strict=True):
            members[group].append(name)
        return [tuple(names) for names in members]

    def problem(self, weights: Floats) -> Problem:
        """The search problem, with one item for each group, under these weights of the rows."""
        # Scaling by a power of two keeps the exact ratios of counts, and so their ties.
        integers = np.round(np.ldexp(weights, WEIGHT_BITS - np.frexp(weights.sum())[1]))
        # A weight of at least 1 keeps needless questions off the path to an item of weight 0.
        totals = np.bincount(self.groups, integers).astype(np.int64).clip(min=1)
        _, first_rows = np.unique(self.groups, return_index=True)
        columns = np.repeat(np.arange(len(self.attributes)), np.diff(self._starts))
        ordered = np.array([attribute.kind == "number" for attribute in self.attributes])
        return Problem(self._cells[first_rows], columns, ordered[columns], totals)

    def question(self, number: int) -> str:
        """The wording of a question, from its number in the `Problem`."""
        value, at_least = divmod(number, 2)
        column = int(np.searchsorted(self._starts, value, "right")) - 1
        return self.attributes[column].question(value - self._starts[column], bool(at_least))

    @cached_property
    def _starts(self) -> NDArray[np.int32]:
        """Where each attribute's values start, in the numbering that all columns share."""
        sizes = [len(attribute.values) for attribute in self.attributes]
        return np.cumsum([0, *sizes], dtype=np.int32)

    @cached_property
    def _cells(self) -> NDArray[np.int32]:
        codes = np.stack([attribute.codes for attribute in self.attributes], axis=1)
        return np.add(codes, self._starts[:-1], dtype=np.int32)


def read_items(
    table: Table, name: str | None, weight: str | None, believed: str | None, ignore: Sequence[str]
) -> Items:
    """Read the items of a table. Every column without another role is an attribute."""
    name, weight, believed = (key and table.find(key) for key in (name, weight, believed))
    taken = {name, weight, believed, *map(table.find, ignore)}
    columns = _read_columns(table)
    attributes = [read_attribute(columns[key]) for key in table.columns if key not in taken]
    index = attributes.pop(0).name if attributes and _is_row_id(attributes[0]) else None
    name = name or _name_column(attributes) or index
    attributes = [attribute for attribute in attributes if attribute.name != name]
    if not attributes:
        raise TableError(f"{table.name} has no column left to ask about")
    rows = len(attributes[0].codes)
    texts = columns[name].texts() if name else [""] * rows
    assigned = {"name": name, "weight": weight, "believed": believed}
    roles = {
        key: ", ".join(role for role in assigned if assigned[role] == key)
        for key in assigned.values()
        if key
    }
    return Items(
        roles=roles | {attribute.name: attribute.kind for attribute in attributes},
        names=[text or f"row {row}" for row, text in enumerate(texts, 1)],
        attributes=attributes,
        weights=_weights(columns[weight]) if weight else np.ones(rows),
        believed=_weights(columns[believed]) if believed else None,
    )


def _read_columns(table: Table) -> dict[str, Column]:
    """Every column in full. One whose type differs between batches becomes text."""
    batches = list(table.batches())
    rows = np.concatenate([batch.rows for batch in batches])

    def concatenated(key: str) -> Column:
        parts = [batch[key] for batch in batches]
        alike = len({part.cells.type for part in parts}) == 1
        cells = pa.concat_arrays([part.cells if alike else part.text() for part in parts])
        return replace(parts[0], cells=cells, rows=rows, source=table.name)

    return {key: concatenated(key) for key in table.columns}


def _is_row_id(attribute: Attribute) -> bool:
    """Whether a column is an id or a data frame's index, which the reader calls "column 1"."""
    header = re.fullmatch(r"(?i)column 1|index|item|(.*[ _])?id", attribute.name)
    return bool(header) and attribute.kind != "text" and attribute.distinct_share == 1


def _name_column(attributes: Sequence[Attribute]) -> str | None:
    """The column with a header such as "name", or else the first if its texts mostly differ."""
    texts = [attribute for attribute in attributes if attribute.kind == "text"]
    candidates = [
        *(a for a in attributes if re.fullmatch("(?i)names?", a.name)),
        *(a for a in texts if re.fullmatch("(?i).*name|items?|things?|objects?", a.name)),
        *(a for a in attributes[:1] if a.kind == "text" and a.distinct_share > 0.75),
    ]
    return candidates[0].name if candidates else None


def _weights(column: Column) -> Floats:
    """The column's numbers, scaled by a power of two so that their sum cannot overflow."""
    weights = column.weights(fractions=True)
    if not weights.any():
        raise TableError(f"every weight in {column.name!r} of {column.source} is 0")
    return np.asarray(np.ldexp(weights, -np.frexp(weights.max())[1]))
