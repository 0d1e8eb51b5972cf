"""What a Triton program does with its rows, whichever way it covers them with blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import nan
from typing import Any, NamedTuple

from crossent.kernels.backends.cuda.arithmetic import Arithmetic
from crossent.kernels.backends.protocol import Each, Labels, Row, Term, Value, as_tuple

WARPS = 8
THREADS = 32 * WARPS


class Stored(NamedTuple):
    """A program's rows in one tensor. Offsets are 64-bit counts of elements."""

    tensor: Value
    offset: Value
    column_stride: Value
    in_step: bool
    """Whether a long row can be read in the same wide loads as its leader."""


class Marks(NamedTuple):
    """A row that is true at the label."""

    label: Value


class Block(NamedTuple):
    """Some columns of a program's rows. Those that are not `inside` are never touched."""

    column: Value
    inside: Value
    past_lead: Value = None
    """In the middle of a long row: the column, counted from where the wide loads start."""


class Blocks(Arithmetic, ABC):
    """The `Operations` but for `sum` and `max`, in a function of `rows` and `columns`."""

    def __init__(self, bits: int, row_numbers: str) -> None:
        super().__init__(bits)
        self.row = self.assign(row_numbers)
        self._exists = self.assign("{} < rows", self.row)

    @abstractmethod
    def divide(self, stored: list[Stored]) -> None:
        """Lay out the blocks, now that it is known where the rows lie."""

    @abstractmethod
    def blocks(self) -> Iterable[Block]:
        """Blocks that cover the rows once. What is written for one may be the body of a loop."""

    def each(self, term: Term, *rows: Row) -> Each:
        return Each(term, rows)

    def marks(self, row: Row, label: Labels) -> Marks:
        return Marks(label.values)

    def pick(self, row: Stored | Each, label: Labels) -> Value:
        if isinstance(row, Each):
            return row.term(*[self.pick(each, label) for each in row.rows])
        known = self._exists & self.assign("{} >= 0", label.values)
        return self.where(known, self._read(row, Block(label.values, known)), nan)

    def length(self, row: Row) -> Value:
        return self.assign(f"columns.to({self.float})")

    def load_value(self, row: Stored) -> Value:
        return self._load(row.tensor + row.offset, self._exists, self.float)

    def load_label(self, row: Stored) -> Value:
        """The label in the type of a column, or −1 if it names none."""
        label = self._load(row.tensor + row.offset, self._exists, "tl.int64")
        known = self.assign("({} >= 0) & ({} < columns)", label, label)
        return self.assign("tl.where({}, {}, -1).to(columns.dtype)", known, label)

    def store_value(self, value: Value, out: Stored) -> None:
        self.line("tl.store({}, {}, {})", out.tensor + out.offset, value, self._exists)

    def store_each(self, each: Each, out: Stored) -> None:
        # `out` may be an input, such as the logits whose label a slower warp has yet to pick.
        self.line("tl.debug_barrier()")
        for block in self.blocks():
            value = self._read(each, block)
            self.line("tl.store({}, {}, {})", self._address(out, block), value, block.inside)

    def _terms(self, each: Each, block: Block, outside: float) -> list[Value]:
        values = as_tuple(self._read(each, block))
        return [self.where(block.inside, value, outside) for value in values]

    def _read(self, row: Stored | Each | Marks, block: Block) -> Any:
        if isinstance(row, Marks):
            return block.column == row.label
        if isinstance(row, Each):
            return row.term(*[self._read(each, block) for each in row.rows])
        return self._load(self._address(row, block), block.inside, self.float)

    def _address(self, row: Stored, block: Block) -> Value:
        along = self.assign("{}.to(tl.int64) * {}", block.column, row.column_stride)
        return row.tensor + row.offset + along

    def _load(self, address: Value, mask: Value, type: str) -> Value:
        return self.assign(f"tl.load({{}}, {{}}).to({type})", address, mask)
