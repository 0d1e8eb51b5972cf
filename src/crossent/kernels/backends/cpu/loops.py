"""The loops of a compiled formula.

The lanes lie either *along* one row, which suits long rows, or *across* many rows, which suits
short rows and arrays stored by column. Formulas cannot tell: along a row, a sum ends up in every
lane, so a value for the row is a vector either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from crossent.kernels.backends.arguments import Labels
from crossent.kernels.backends.cpu.lanes import I64, Lanes
from crossent.kernels.backends.cpu.memory import Cursor, lane_numbers
from crossent.kernels.backends.protocol import (
    Number,
    Row,
    Term,
    Terms,
    Value,
    as_tuple,
    from_tuple,
)
from crossent.kernels.backends.tracing import LazyRow, OneHot

Mask: TypeAlias = ir.Value | None
"""Which lanes are in use, where not all are."""

Body = Callable[[ir.Value, Mask], Any]

# A sum adds this many terms plainly, and then carries their total into a compensated one.
_BLOCK = 16
LONG_ROW = 32
"""Shorter rows cannot pay for summing their lanes, so the lanes go across them."""
_FURTHEST_PREFETCH = 2**18


@dataclass(frozen=True, eq=False)
class ArrayRow(Row):
    """The start of a row, or of one row in each lane."""

    cursor: Cursor
    column_stride: ir.Value
    row_stride: ir.Value


class VectorOperations(Lanes):
    """All the `Operations`, as vector code."""

    def __init__(
        self, builder: ir.IRBuilder, bits: int, count: int, along: bool, columns: ir.Value
    ) -> None:
        super().__init__(builder, bits, count)
        self.along, self.columns = along, columns
        self.row_mask: Mask = None

    def sum(self, term: Term | Terms, *rows: Row) -> Any:
        totals = self.accumulate(self.columns, self.along, self._on_elements(term, rows))
        return from_tuple(totals)

    def max(self, term: Term, *rows: Row) -> Value:
        def larger(a: Value, b: Value) -> Value:
            return self.where(a > b, a, b)

        element, best = self._on_elements(term, rows, prefetch=False), _Variable(self)
        best.set(-inf)

        def body(column: ir.Value, mask: Mask) -> None:
            best.set(larger(self._within(mask, element(column, mask), -inf), best.get()))

        self.sweep(self.columns, self.along, body)
        return self.across(larger, best.get()) if self.along else best.get()

    def each(self, term: Term, *rows: Row) -> LazyRow:
        return LazyRow(term, rows)

    def one_hot(self, row: Row, label: Labels) -> OneHot:
        return OneHot(self._label_minus_lane(label))

    def store_each(self, each: LazyRow, out: ArrayRow) -> None:
        element = self._on_elements(each.term, each.rows, repeatable=False)

        def body(column: ir.Value, mask: Mask) -> None:
            place = out.cursor.moved(column, out.column_stride)
            place.store(element(column, mask), mask if self.along else self.row_mask)

        self.sweep(self.columns, self.along, body)

    def pick(self, row: Row, label: Labels) -> Value:
        if isinstance(row, LazyRow):
            return self._repeatably(row.term, [self.pick(each, label) for each in row.rows])
        assert isinstance(row, ArrayRow)
        builder = self.builder
        known = builder.icmp_unsigned("<", label.values, self.splat(self.columns))
        if self.row_mask is not None:
            known = builder.and_(known, self.row_mask)
        offsets = builder.mul(self._label_minus_lane(label), self.splat(row.column_stride))
        picked = row.cursor.gather(offsets, known)
        return self._within(known, picked, nan)

    def _label_minus_lane(self, label: Labels) -> ir.Value:
        """The label minus each lane's number, to compare with the column where a vector starts."""
        return self.builder.sub(label.values, lane_numbers(self)) if self.along else label.values

    def stage(self, row: ArrayRow) -> ArrayRow:
        """Collect short, scattered rows once, into a buffer that each pass can load whole."""
        builder, size = self.builder, self.bits // 8
        buffer = cgutils.alloca_once(builder, ir.ArrayType(self.floats, LONG_ROW))
        start = builder.ptrtoint(buffer, I64)
        cursor = Cursor(self, f"float{self.bits}", "dense", start, I64(size))
        staged = ArrayRow(cursor, I64(size * self.count), I64(size))
        self.store_each(LazyRow(lambda x: x, (row,)), staged)
        return staged

    def length(self, row: Row) -> Value:
        return self.traced(self.splat(self.builder.sitofp(self.columns, self.format.type)))

    def sweep(
        self, stop: ir.Value, by_lanes: bool, body: Body, carry: Callable[[], None] | None = None
    ) -> None:
        """Run `body` at each index below `stop`, one index or one vector of them at a time."""
        builder, step = self.builder, self.count if by_lanes else 1
        whole = builder.and_(stop, I64(-step))
        block = I64(step * _BLOCK if carry else 2**62)
        with cgutils.for_range_slice(builder, I64(0), whole, block) as (start, _):
            end = self.intrinsic("smin.i64", I64, builder.add(start, block), whole)
            with cgutils.for_range_slice(builder, start, end, I64(step)) as (index, _):
                body(index, None)
            if carry:
                carry()
        if by_lanes:
            with builder.if_then(builder.icmp_signed("<", whole, stop)):
                left = self.splat(builder.sub(stop, whole))
                body(whole, builder.icmp_signed("<", lane_numbers(self), left))

    def accumulate(self, stop: ir.Value, by_lanes: bool, terms: Body) -> list[Value]:
        """The sums of `terms` over the indices, with an error that does not grow with `stop`."""
        sums: list[tuple[_Variable, _Variable]] = []
        before = self.builder.block

        def body(index: ir.Value, mask: Mask) -> None:
            values = as_tuple(terms(index, mask))
            if not sums:
                # Only now is it known how many sums there are: start them ahead of the loop.
                sums.extend((_Variable(self), _Variable(self)) for _ in values)
                with self.builder.goto_block(before):
                    for total, recent in sums:
                        total.set(0.0)
                        recent.set(0.0)
            for (_, recent), value in zip(sums, values, strict=True):
                recent.add(self._within(mask, value, 0.0))

        def carry() -> None:
            # Kahan's step: what rounding drops from the total starts the next block.
            for total, recent in sums:
                updated = total.get() + recent.get()
                dropped = recent.get() - (updated - total.get())
                recent.set(self.where(updated - updated == 0, dropped, 0.0))
                total.set(updated)

        self.sweep(stop, by_lanes, body, carry)
        totals = [total.get() + recent.get() for total, recent in sums]
        return [self.across(lambda a, b: a + b, each) for each in totals] if by_lanes else totals

    def _on_elements(
        self,
        term: Term | Terms,
        rows: Sequence[Row],
        prefetch: bool = True,
        repeatable: bool = True,
    ) -> Body:
        def element(column: ir.Value, mask: Mask) -> Any:
            def read(row: Row) -> Value:
                if isinstance(row, OneHot):
                    return self.traced(
                        self.builder.icmp_signed("==", row.label, self.splat(column))
                    )
                if isinstance(row, LazyRow):
                    values = [read(each) for each in row.rows]
                    return self._repeatably(row.term, values) if repeatable else row.term(*values)
                assert isinstance(row, ArrayRow)
                return self._load(row, column, mask, prefetch)

            return term(*map(read, rows))

        return element

    def _load(self, row: ArrayRow, column: ir.Value, mask: Mask, prefetch: bool) -> Value:
        place = row.cursor.moved(column, row.column_stride)
        # While this row is worked on in the cache, the next arrives from memory.
        if prefetch and self.along and mask is None and place.access == "dense":
            ahead = self.intrinsic("smin.i64", I64, row.row_stride, I64(_FURTHEST_PREFETCH))
            place.moved(I64(1), ahead).prefetch()
        return place.load(mask if self.along else self.row_mask)

    def _repeatably(self, term: Term, values: list[Value]) -> Value:
        """Compute without fused operations, so that each pass over a row sees the same bits."""
        flags, self.flags = self.flags, []
        value = term(*values)
        self.flags = flags
        return value

    def _within(self, mask: Mask, value: Value, otherwise: float) -> Value:
        return value if mask is None else self.where(self.traced(mask), value, otherwise)


class _Variable:
    """A value that changes in a loop."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.slot = lanes, cgutils.alloca_once(lanes.builder, lanes.floats)

    def get(self) -> Value:
        return self.lanes.traced(self.lanes.builder.load(self.slot))

    def add(self, value: Value) -> None:
        # Free of the sign of zero, adding `where(c, x, 0)` becomes one masked instruction.
        lanes, flags = self.lanes, ["contract", "nsz"]
        self.set(
            lanes.traced(lanes.builder.fadd(lanes.code(self.get()), lanes.code(value), flags=flags))
        )

    def set(self, value: Number) -> None:
        self.lanes.builder.store(self.lanes.code(value), self.slot)
