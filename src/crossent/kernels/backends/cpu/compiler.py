"""From a kernel and the layout of its arrays to machine code, kept in Numba's disk cache."""

from __future__ import annotations

import hashlib
import inspect
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from crossent.distributions import sum_tolerance
from crossent.internals.numba import has_feature, jit
from crossent.kernels.backends.arguments import Role, converted, leaves
from crossent.kernels.backends.cpu.lanes import I32, I64
from crossent.kernels.backends.cpu.loops import Loops, Mask, Row
from crossent.kernels.backends.cpu.memory import Access, Cursor
from crossent.kernels.backends.protocol import as_tuple

if TYPE_CHECKING:
    from crossent.kernels.kernel import Kernel

# Two of the widest registers, so that each long chain of arithmetic has another beside it.
VECTOR_BYTES = 128 if has_feature("avx512f") else 64


@dataclass(frozen=True)
class Operand:
    """Stands for an array in a `Plan`."""

    dtype: str
    access: Access
    shape: None = None


class Plan(NamedTuple):
    """Everything that a kernel's machine code depends on."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    weights: tuple[Any, ...]
    """Where there are any, the results are weighted and summed, and there are no outputs."""
    outputs: tuple[Operand, ...]
    bits: int
    along: bool
    short: bool


_PLANS: dict[str, Plan] = {}


@cache
def compiled(plan: Plan) -> Any:
    """The function that runs the plan on the rows from `start` to `stop`.

    Row i of `table` is for array i: its address, the stride of its outcomes, and its stride on
    each batch axis. `shape` has the number of outcomes, and then the batch axes, innermost first.
    """
    name = f"{plan.kernel.program.__name__}_{_fingerprint(plan)}"
    _PLANS[name] = plan

    def sweep(table: Any, shape: Any, start: int, stop: int, addresses: Any, totals: Any) -> None:
        while start < stop:
            for array in range(len(table)):
                addresses[array], rest = table[array, 0], start
                for axis in range(1, len(shape)):
                    addresses[array] += rest % shape[axis] * table[array, axis + 1]
                    rest //= shape[axis]
            rows = min(shape[1] - start % shape[1], stop - start)
            _run_rows(name, addresses, table, rows, shape[0], totals)
            start += rows

    # Numba names cache files after the function. Plans that shared one would race to write it.
    sweep.__qualname__ = name
    return jit(sweep)


def _fingerprint(plan: Plan) -> str:
    """A digest of the plan and its source: Numba notices edits only to the file of `sweep`."""
    files = {inspect.getfile(plan.kernel.program), inspect.getfile(sum_tolerance)}
    files.update(map(str, Path(__file__).parents[2].rglob("*.py")))
    parts = [repr(plan), binding.get_host_cpu_name(), *sorted(map(_digest, files))]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:20]


@cache
def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


@intrinsic(prefer_literal=True)
def _run_rows(
    typing: Any, name: Any, addresses: Any, table: Any, rows: Any, columns: Any, totals: Any
) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        arrays = zip((addresses, table, totals), (values[1], values[2], values[5]), strict=True)
        views = [context.make_array(type)(context, builder, value) for type, value in arrays]
        _write_rows(_PLANS[name.literal_value], builder, values[3], values[4], *views)

    return types.void(name, addresses, table, rows, columns, totals), generate


def _write_rows(
    plan: Plan,
    builder: ir.IRBuilder,
    rows: ir.Value,
    columns: ir.Value,
    addresses: Any,
    table: Any,
    totals: Any,
) -> None:
    """Write the code for a run of evenly spaced rows."""
    xp = Loops(builder, plan.bits, VECTOR_BYTES * 8 // plan.bits, plan.along, columns)
    width = builder.extract_value(table.shape, 1)

    def first_row(number: int, operand: Operand) -> Row:
        entry = builder.gep(table.data, [builder.mul(I64(number), width)])
        column_stride, row_stride = (builder.load(builder.gep(entry, [I64(n)])) for n in (1, 2))
        address = builder.load(builder.gep(addresses.data, [I64(number)]))
        lane_stride = column_stride if plan.along else row_stride
        cursor = Cursor(xp, operand.dtype, operand.access, address, lane_stride)
        return Row(cursor, column_stride, row_stride)

    given = (plan.arguments, plan.weights)
    operands = [*(operand for operand, _ in leaves(given)), *plan.outputs]
    firsts = [first_row(number, operand) for number, operand in enumerate(operands)]

    def body(index: ir.Value, mask: Mask) -> Any:
        xp.row_mask = mask
        places = (row._replace(cursor=row.cursor.moved(index, row.row_stride)) for row in firsts)

        def read(operand: Operand, role: Role) -> Any:
            row = next(places)
            if role == "rows":
                return xp.stage(row) if plan.short and operand.access == "scattered" else row
            return row.cursor.load_integers(mask) if role == "labels" else row.cursor.load(mask)

        arguments, weights = converted(given, read)
        results = plan.kernel.program(xp, *arguments)
        if weights:
            return plan.kernel.weighted(xp, weights, results)
        for result, out in zip(as_tuple(results), places, strict=True):
            if plan.kernel.per_outcome:
                xp.store_each(result, out)
            else:
                out.cursor.store(result, mask)
        return None

    if not plan.weights:
        xp.sweep(rows, not plan.along, body)
        return
    (total,) = xp.accumulate(rows, not plan.along, body)
    value = builder.fpext(builder.extract_element(total.code, I32(0)), ir.DoubleType())
    builder.store(builder.fadd(builder.load(totals.data), value), totals.data)
