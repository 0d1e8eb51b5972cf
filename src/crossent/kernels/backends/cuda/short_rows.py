"""The program for short rows: it takes several, whole, in one block."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from crossent.kernels.backends.cuda.blocks import Block, Blocks, Stored
from crossent.kernels.backends.protocol import Each, Row, Term, Value, from_tuple


class Rectangle(NamedTuple):
    """A block of so many rows and columns, both powers of two."""

    height: int
    width: int


class ShortRows(Blocks):
    def __init__(self, bits: int, layout: Rectangle) -> None:
        height, self._width = layout
        first = f"tl.program_id(0).to(tl.int64) * {height}"
        super().__init__(bits, f"{first} + tl.arange(0, {height})[:, None]")

    def divide(self, stored: list[Stored]) -> None:
        column = self.assign(f"tl.arange(0, {self._width})[None, :]")
        self._block = Block(column, self._exists & self.assign("{} < columns", column))

    def blocks(self) -> list[Block]:
        return [self._block]

    def sum(self, term: Term, *rows: Row) -> Any:
        terms = self._terms(Each(term, rows), self._block, 0.0)
        return from_tuple([self.assign("tl.sum({}, 1, keep_dims=True)", each) for each in terms])

    def max(self, term: Term, *rows: Row) -> Value:
        (values,) = self._terms(Each(term, rows), self._block, -inf)
        return self.assign("tl.max({}, 1, keep_dims=True)", values)
