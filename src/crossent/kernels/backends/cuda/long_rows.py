"""The program for a long row, which streams through the threads a block at a time.

For each block, a thread makes a few loads of 16 bytes and adds to running totals of its own. So the
threads meet only once, at the end of the row.

A wide load must start on a multiple of 16 bytes, which rows of 50,257 logits seldom do. So the
lead, a few elements before the first such place, and the few after the last are the row's ends.
They have a block of their own, with one element for each thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from crossent.kernels.backends.cuda.blocks import THREADS, Blocks, ColumnBlock, TensorRows
from crossent.kernels.backends.protocol import (
    OnlineSoftmax,
    Rescale,
    Row,
    Term,
    Terms,
    Value,
    from_tuple,
)
from crossent.kernels.backends.tracing import LazyRow


class Stream(NamedTuple):
    """In each step, a thread makes `loads` loads of `vector` elements from each tensor."""

    loads: int
    vector: int
    leader: int
    """The tensor whose rows decide where the wide loads start."""


class LongRow(Blocks, OnlineSoftmax):
    def __init__(self, bits: int, layout: Stream) -> None:
        super().__init__(bits, "tl.program_id(0).to(tl.int64)")
        self._layout = layout

    def lay_out(self, stored: list[TensorRows]) -> None:
        loads, vector, leader = self._layout
        self._lead = self.assign(f"(-{{}} & {vector - 1}).to(tl.int32)", stored[leader].offset)
        self._middle = self._whole_vectors(self.assign("columns - {}", self._lead))
        # Of three axes, Triton 3.6 would lay the threads along the wrong one. Two leave no choice.
        starts = self.assign(f"tl.arange(0, {loads * THREADS})[:, None] * {vector}")
        self._step = self.assign(f"{{}} + tl.arange(0, {vector})[None, :]", starts)
        thread = self.assign(f"tl.arange(0, {THREADS})[None, :, None]")
        column = self.where(thread < self._lead, thread, thread + self._middle)
        self._ends = ColumnBlock(column, self.assign("{} < columns", column))

    def blocks(self) -> Iterator[ColumnBlock]:
        yield self._ends
        start, size = self.variable("_start"), self._layout.loads * THREADS * self._layout.vector
        with self.indented(f"for {{}} in range(0, {{}}, {size})", start, self._middle):
            past_lead = self._step + start
            yield ColumnBlock(past_lead + self._lead, past_lead < self._middle, past_lead)

    def sum(self, term: Term | Terms, *rows: Row) -> Any:
        totals: list[Value] = []
        for block in self.blocks():
            self._add(totals, self._terms(LazyRow(term, rows), block, 0.0), block)
        return from_tuple([self._grand_total(total) for total in totals])

    def max(self, term: Term, *rows: Row) -> Value:
        best = self._in_each_thread(-inf)
        for block in self.blocks():
            (values,) = self._terms(LazyRow(term, rows), block, -inf)
            self._update([best], [self._raised(best, values, block)])
        return self.assign("tl.max({})", best)

    def max_and_sums(self, terms: Terms, rescale: Rescale, row: Row) -> tuple[Value, Any]:
        best = self._in_each_thread(float(np.finfo(f"float{self.bits}").min))
        totals: list[Value] = []
        for block in self.blocks():
            (values,) = self._terms(LazyRow(lambda x: x, (row,)), block, -inf)
            top = self._raised(best, values, block)
            if totals:
                self._update(totals, rescale(totals, best, top))
            self._add(totals, terms(values, top), block)
            self._update([best], [top])
        top = self.assign("tl.max({})", best)
        return top, [self._grand_total(total) for total in rescale(totals, best, top)]

    def _address(self, row: TensorRows, block: ColumnBlock) -> Value:
        if row.aligned and block.past_lead is not None:
            return row.tensor + self._whole_vectors(row.offset + self._lead) + block.past_lead
        return super()._address(row, block)

    def _terms(self, each: LazyRow, block: ColumnBlock, outside: float) -> list[Value]:
        """With the axes (load, thread, element)."""
        terms = super()._terms(each, block, outside)
        shape = (self._layout.loads, THREADS, self._layout.vector)
        return (
            terms
            if block is self._ends
            else [self.assign(f"{{}}.reshape{shape}", t) for t in terms]
        )

    def _whole_vectors(self, count: Value) -> Value:
        """`count`, rounded down to a multiple of the vector, from which Triton infers alignment."""
        return self.assign(f"{{}} // {self._layout.vector} * {self._layout.vector}", count)

    def _in_each_thread(self, number: float) -> Value:
        return self.assign(f"tl.full((1, {THREADS}, 1), {{}}, {self.float})", number)

    def _within_threads(self, reduction: str, values: Value, block: ColumnBlock) -> Value:
        if block is self._ends:
            return values
        of_each_load = self.assign(f"tl.{reduction}({{}}, 2, keep_dims=True)", values)
        return self.assign(f"tl.{reduction}({{}}, 0, keep_dims=True)", of_each_load)

    def _raised(self, best: Value, values: Value, block: ColumnBlock) -> Value:
        return self.assign("tl.maximum({}, {})", best, self._within_threads("max", values, block))

    def _add(self, totals: list[Value], terms: Sequence[Value], block: ColumnBlock) -> None:
        """Add to each thread's totals, or start them. In float64, they lose no digits to length."""
        sums = [self._within_threads("sum", each, block) for each in terms]
        sums = [self.assign("{}.to(tl.float64)", each) for each in sums]
        if totals:
            self._update(totals, [total + part for total, part in zip(totals, sums, strict=True)])
        else:
            totals += sums

    def _update(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.line("{} = {}", variable, value)

    def _grand_total(self, total: Value) -> Value:
        return self.assign(f"tl.sum({{}}).to({self.float})", total)
