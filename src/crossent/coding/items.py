"""A table of things, read as names, weights and attributes, and put as a puzzle for the search."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.coding.attributes import Attribute, read_attribute
from crossent.coding.search import Puzzle
from crossent.errors import TableError
from crossent.tables import Column, Table

Floats = NDArray[np.float64]
# The search adds weights exactly, as whole numbers with a sum of about 2 to this power.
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
        """Each row's group. Groups are numbered as they first appear."""
        numbers: dict[bytes, int] = {}
        return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in self._cells])

    @cached_property
    def members(self) -> list[tuple[str, ...]]:
        """The names in each group."""
        members: list[list[str]] = [[] for _ in range(self.groups.max() + 1)]
        for group, name in zip(self.groups, self.names, strict=True):
            members[group].append(name)
        return [tuple(names) for names in members]

    def puzzle(self, weights: Floats) -> Puzzle:
        """The groups as the items of a puzzle, under some weights of the rows."""
        # Scaling by a power of two keeps the exact ratios of counts, and so their ties.
        whole = np.round(np.ldexp(weights, WEIGHT_BITS - np.frexp(weights.sum())[1]))
        # With a speck of weight, even an item that never comes up is found without detours.
        totals = np.bincount(self.groups, whole).astype(np.int64).clip(min=1)
        _, first_rows = np.unique(self.groups, return_index=True)
        columns = np.repeat(np.arange(len(self.attributes)), np.diff(self._starts))
        ordered = np.array([attribute.kind == "number" for attribute in self.attributes])
        return Puzzle(self._cells[first_rows], columns, ordered[columns], totals)

    def question(self, number: int) -> str:
        """A puzzle's question in words."""
        value, at_least = divmod(number, 2)
        column = int(np.searchsorted(self._starts, value, "right")) - 1
        return self.attributes[column].question(value - self._starts[column], bool(at_least))

    @cached_property
    def _starts(self) -> NDArray[np.int32]:
        sizes = [len(attribute.values) for attribute in self.attributes]
        return np.cumsum([0, *sizes], dtype=np.int32)

    @cached_property
    def _cells(self) -> NDArray[np.int32]:
        codes = np.stack([attribute.codes for attribute in self.attributes], axis=1)
        return np.add(codes, self._starts[:-1], dtype=np.int32)


def read_items(
    table: Table, name: str | None, weight: str | None, believed: str | None, ignore: Sequence[str]
) -> Items:
    """The items of a table. Every column that has no other job is an attribute."""
    name, weight, believed = (key and table.find(key) for key in (name, weight, believed))
    taken = {name, weight, believed, *map(table.find, ignore)}
    columns = _whole_columns(table)
    attributes = [read_attribute(columns[key]) for key in table.columns if key not in taken]
    index = attributes.pop(0).name if attributes and _numbers_the_rows(attributes[0]) else None
    name = name or _name_column(attributes) or index
    attributes = [attribute for attribute in attributes if attribute.name != name]
    if not attributes:
        raise TableError(f"{table.name} has no column left to ask about")
    rows = len(attributes[0].codes)
    texts = columns[name].texts() if name else [""] * rows
    jobs = {"name": name, "weight": weight, "believed": believed}
    roles = {
        key: ", ".join(job for job in jobs if jobs[job] == key) for key in jobs.values() if key
    }
    return Items(
        roles=roles | {attribute.name: attribute.kind for attribute in attributes},
        names=[text or f"row {row}" for row, text in enumerate(texts, 1)],
        attributes=attributes,
        weights=_weights(columns[weight]) if weight else np.ones(rows),
        believed=_weights(columns[believed]) if believed else None,
    )


def _whole_columns(table: Table) -> dict[str, Column]:
    batches = list(table.batches())
    rows = np.concatenate([batch.rows for batch in batches])

    def whole(key: str) -> Column:
        parts = [batch[key] for batch in batches]
        alike = len({part.cells.type for part in parts}) == 1
        cells = pa.concat_arrays([part.cells if alike else part.text() for part in parts])
        return replace(parts[0], cells=cells, rows=rows, source=table.name)

    return {key: whole(key) for key in table.columns}


def _numbers_the_rows(attribute: Attribute) -> bool:
    """Whether a column is an id or a data frame's index, which the reader calls "column 1"."""
    header = re.fullmatch(r"(?i)column 1|index|item|(.*[ _])?id", attribute.name)
    return bool(header) and attribute.kind != "text" and attribute.variety == 1


def _name_column(attributes: Sequence[Attribute]) -> str | None:
    """The column with a header such as "name", or else the first if its texts mostly differ."""
    texts = [attribute for attribute in attributes if attribute.kind == "text"]
    candidates = [
        *(a for a in attributes if re.fullmatch("(?i)names?", a.name)),
        *(a for a in texts if re.fullmatch("(?i).*name|items?|things?|objects?", a.name)),
        *(a for a in attributes[:1] if a.kind == "text" and a.variety > 0.75),
    ]
    return candidates[0].name if candidates else None


def _weights(column: Column) -> Floats:
    """The column's numbers, scaled by a power of two so that their sum cannot overflow."""
    weights = column.weights(fractions=True)
    if not weights.any():
        raise TableError(f"every weight in {column.name!r} of {column.source} is 0")
    return np.asarray(np.ldexp(weights, -np.frexp(weights.max())[1]))
