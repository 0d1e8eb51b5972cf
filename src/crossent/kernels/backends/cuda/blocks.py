"""The operations of a formula as Triton source, on blocks of elements.

A GPU takes liberties that Triton's interpreter does not, and that the kernels' accuracy cannot
afford. They are turned off here, so the two differ only in the last bits of `exp` and `log`, and
in the order of a sum.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import e, inf, log2, nan
from typing import Any, NamedTuple

from crossent.kernels.backends.arguments import Labels
from crossent.kernels.backends.protocol import (
    FastPath,
    Number,
    Row,
    Term,
    Terms,
    Value,
    as_tuple,
    from_tuple,
)
from crossent.kernels.backends.tracing import LazyRow, OneHot, SourceBuilder, Traced

EXACT = {
    # A product that is fused into a sum in one pass and not in another would break `z == top`.
    "enable_fp_fusion": False,
    # `exp` must underflow gradually.
    "enable_reflect_ftz": False,
}
"""Options for Triton's compiler."""


class Arithmetic(SourceBuilder):
    """The elementwise `Operations`."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits, self.float = bits, f"tl.float{bits}"
        self._constants: dict[str, str] = {}

    def constant(self, number: float) -> str:
        """A name with the working type: in places, Triton rounds a bare number to float32."""
        return self._constants.setdefault(repr(number), f"c{len(self._constants)}")

    def body(self) -> list[str]:
        constants = [
            f" {name} = tl.full((), float('{number}'), {self.float})"
            for number, name in self._constants.items()
        ]
        return constants + self.lines

    def apply(self, operator: str, left: Number, right: Number) -> Traced:
        if operator == "/" and self.bits == 32:
            # Triton's own `/` is approximate in float32: x/x need not be 1.
            return self.assign("tl.div_rn({}, {})", left, right)
        return super().apply(operator, left, right)

    def where(self, condition: Value, chosen: Number, otherwise: Number) -> Value:
        return self.assign("tl.where({}, {}, {})", condition, chosen, otherwise)

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Value:
        """Always `full`: the fast path only saves a read, which the online softmax saves anyway."""
        return full()

    def exp(self, x: Value) -> Value:
        if self.bits == 64:
            return self.assign("tl.exp({})", x)
        # A GPU's `exp` is this. Written out, the product is rounded in the interpreter too.
        return self.assign("tl.exp2({} * {})", x, log2(e))

    def log(self, x: Value) -> Value:
        return self.assign("tl.log({})", x)

    def log1p(self, x: Value) -> Value:
        """The logarithm of the rounded sum, plus its derivative times what the rounding dropped."""
        rounded = 1 + x
        return self.log(rounded) + (x - (rounded - 1)) / rounded


WARPS = 8
THREADS = 32 * WARPS


@dataclass(frozen=True, eq=False)
class TensorRows(Row):
    """A program's rows in one tensor. Offsets are 64-bit counts of elements."""

    tensor: Value
    offset: Value
    column_stride: Value
    aligned: bool
    """Whether a long row can be read in the same wide loads as its leader."""


class ColumnBlock(NamedTuple):
    """Some columns of a program's rows. Those that are not `inside` are never touched."""

    column: Value
    inside: Value
    past_lead: Value | None = None
    """In the middle of a long row: the column, counted from where the wide loads start."""


class Blocks(Arithmetic, ABC):
    """The `Operations`, in a function of `rows` and `columns`."""

    def __init__(self, bits: int, row_numbers: str) -> None:
        super().__init__(bits)
        self.row = self.assign(row_numbers)
        self._exists = self.assign("{} < rows", self.row)

    @abstractmethod
    def lay_out(self, stored: list[TensorRows]) -> None:
        """Lay out the blocks, now that it is known where the rows lie."""

    @abstractmethod
    def blocks(self) -> Iterable[ColumnBlock]:
        """Blocks that cover the rows once. What is written for one may be the body of a loop."""

    @abstractmethod
    def sum(self, term: Term | Terms, *rows: Row) -> Any: ...

    @abstractmethod
    def max(self, term: Term, *rows: Row) -> Value: ...

    def each(self, term: Term, *rows: Row) -> LazyRow:
        return LazyRow(term, rows)

    def one_hot(self, row: Row, label: Labels) -> OneHot:
        return OneHot(label.values)

    def pick(self, row: Row, label: Labels) -> Value:
        if isinstance(row, LazyRow):
            term: Term = row.term
            return term(*[self.pick(each, label) for each in row.rows])
        known = self._exists & self.assign("{} >= 0", label.values)
        return self.where(known, self._read(row, ColumnBlock(label.values, known)), nan)

    def length(self, row: Row) -> Value:
        return self.assign(f"columns.to({self.float})")

    def load_value(self, row: TensorRows) -> Value:
        return self._load(row.tensor + row.offset, self._exists, self.float)

    def load_label(self, row: TensorRows) -> Value:
        """The label in the type of a column, or −1 if it names none."""
        label = self._load(row.tensor + row.offset, self._exists, "tl.int64")
        known = self.assign("({} >= 0) & ({} < columns)", label, label)
        return self.assign("tl.where({}, {}, -1).to(columns.dtype)", known, label)

    def store_value(self, value: Value, out: TensorRows) -> None:
        self.line("tl.store({}, {}, {})", out.tensor + out.offset, value, self._exists)

    def store_each(self, each: LazyRow, out: TensorRows) -> None:
        # `out` may be an input, such as the logits whose label a slower warp has yet to pick.
        self.line("tl.debug_barrier()")
        for block in self.blocks():
            value = self._read(each, block)
            self.line("tl.store({}, {}, {})", self._address(out, block), value, block.inside)

    def _terms(self, each: LazyRow, block: ColumnBlock, outside: float) -> list[Value]:
        values = as_tuple(self._read(each, block))
        return [self.where(block.inside, value, outside) for value in values]

    def _read(self, row: Row, block: ColumnBlock) -> Any:
        if isinstance(row, OneHot):
            return block.column == row.label
        if isinstance(row, LazyRow):
            return row.term(*[self._read(each, block) for each in row.rows])
        assert isinstance(row, TensorRows)
        return self._load(self._address(row, block), block.inside, self.float)

    def _address(self, row: TensorRows, block: ColumnBlock) -> Value:
        along = self.assign("{}.to(tl.int64) * {}", block.column, row.column_stride)
        return row.tensor + row.offset + along

    def _load(self, address: Value, mask: Value, type: str) -> Value:
        return self.assign(f"tl.load({{}}, {{}}).to({type})", address, mask)


class Rectangle(NamedTuple):
    """A block of so many rows and columns, both powers of two."""

    height: int
    width: int


class ShortRows(Blocks):
    """The program for short rows: it takes several, whole, in one block."""

    def __init__(self, bits: int, layout: Rectangle) -> None:
        height, self._width = layout
        first = f"tl.program_id(0).to(tl.int64) * {height}"
        super().__init__(bits, f"{first} + tl.arange(0, {height})[:, None]")

    def lay_out(self, stored: list[TensorRows]) -> None:
        column = self.assign(f"tl.arange(0, {self._width})[None, :]")
        self._block = ColumnBlock(column, self._exists & self.assign("{} < columns", column))

    def blocks(self) -> list[ColumnBlock]:
        return [self._block]

    def sum(self, term: Term | Terms, *rows: Row) -> Any:
        terms = self._terms(LazyRow(term, rows), self._block, 0.0)
        return from_tuple([self.assign("tl.sum({}, 1, keep_dims=True)", each) for each in terms])

    def max(self, term: Term, *rows: Row) -> Value:
        (values,) = self._terms(LazyRow(term, rows), self._block, -inf)
        return self.assign("tl.max({}, 1, keep_dims=True)", values)
