"""From a formula and the layout of its arrays to machine code, kept in Numba's disk cache."""

from __future__ import annotations

import hashlib
import inspect
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from crossent.distributions import sum_tolerance
from crossent.internals.numba import has_feature, jit, source_digest
from crossent.kernels.backends.arguments import Arguments, Role, leaves, map_leaves
from crossent.kernels.backends.cpu.lanes import I32, I64
from crossent.kernels.backends.cpu.loops import ArrayRow, Mask, VectorOperations
from crossent.kernels.backends.cpu.memory import Access, Cursor
from crossent.kernels.backends.protocol import Formula, as_tuple, weighted_sum

# Two of the widest registers, so that each long chain of arithmetic has another beside it.
VECTOR_BYTES = 128 if has_feature("avx512f") else 64


@dataclass(frozen=True)
class ArraySpec:
    """Stands for an array in a `CpuSignature`."""

    dtype: str
    access: Access
    shape: None = None


class CpuSignature(NamedTuple):
    """Everything that a formula's machine code depends on."""

    formula: Formula
    arguments: Arguments
    weights: Arguments
    """Where there are any, the results are weighted and summed, and there are no outputs."""
    outputs: tuple[ArraySpec, ...]
    bits: int
    along: bool
    short: bool


_SIGNATURES: dict[str, CpuSignature] = {}


@cache
def compiled(signature: CpuSignature) -> Any:
    """The function that runs the formula on the rows from `start` to `stop`.

    Row i of `table` is for array i: its address, the stride of its outcomes, and its stride on
    each batch axis. `shape` has the number of outcomes, and then the batch axes, innermost first.
    """
    name = f"{signature.formula.program.__name__}_{cache_key(signature)}"
    _SIGNATURES[name] = signature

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

    # Numba names cache files after the function. Signatures that shared one would race to write it.
    sweep.__qualname__ = name
    return jit(sweep)


def cache_key(signature: CpuSignature) -> str:
    """A digest of all that the code depends on: Numba notices edits only to the file of `sweep`."""
    others = (Path(inspect.getfile(each)) for each in (signature.formula.program, sum_tolerance))
    sources = source_digest(_package_sources().union(others))
    described = f"{signature!r} {binding.get_host_cpu_name()} {sources}"
    return hashlib.sha256(described.encode()).hexdigest()[:20]


@cache
def _package_sources() -> frozenset[Path]:
    # Found by name, so that moving a module within the package cannot leave it out.
    return frozenset(Path(str(resources.files("crossent.kernels"))).rglob("*.py"))


@intrinsic(prefer_literal=True)
def _run_rows(
    typing: Any, name: Any, addresses: Any, table: Any, rows: Any, columns: Any, totals: Any
) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> None:
        arrays = zip((addresses, table, totals), (values[1], values[2], values[5]), strict=True)
        views = [context.make_array(type)(context, builder, value) for type, value in arrays]
        _write_rows(_SIGNATURES[name.literal_value], builder, values[3], values[4], *views)

    return types.void(name, addresses, table, rows, columns, totals), generate


def _write_rows(
    signature: CpuSignature,
    builder: ir.IRBuilder,
    rows: ir.Value,
    columns: ir.Value,
    addresses: Any,
    table: Any,
    totals: Any,
) -> None:
    """Write the code for a run of evenly spaced rows."""
    xp = VectorOperations(
        builder, signature.bits, VECTOR_BYTES * 8 // signature.bits, signature.along, columns
    )
    width = builder.extract_value(table.shape, 1)

    def first_row(number: int, spec: ArraySpec) -> ArrayRow:
        entry = builder.gep(table.data, [builder.mul(I64(number), width)])
        column_stride, row_stride = (builder.load(builder.gep(entry, [I64(n)])) for n in (1, 2))
        address = builder.load(builder.gep(addresses.data, [I64(number)]))
        lane_stride = column_stride if signature.along else row_stride
        cursor = Cursor(xp, spec.dtype, spec.access, address, lane_stride)
        return ArrayRow(cursor, column_stride, row_stride)

    given = (signature.arguments, signature.weights)
    specs = [*(spec for spec, _ in leaves(given)), *signature.outputs]
    firsts = [first_row(number, spec) for number, spec in enumerate(specs)]

    def body(index: ir.Value, mask: Mask) -> Any:
        xp.row_mask = mask
        places = (replace(row, cursor=row.cursor.moved(index, row.row_stride)) for row in firsts)

        def read(spec: ArraySpec, role: Role) -> Any:
            row = next(places)
            if role == "rows":
                return xp.stage(row) if signature.short and spec.access == "scattered" else row
            return row.cursor.load_integers(mask) if role == "labels" else row.cursor.load(mask)

        arguments, weights = map_leaves(given, read)
        results = signature.formula.program(xp, *arguments)
        if weights:
            return weighted_sum(xp, weights, results)
        for result, out in zip(as_tuple(results), places, strict=True):
            if signature.formula.per_outcome:
                xp.store_each(result, out)
            else:
                out.cursor.store(result, mask)
        return None

    if not signature.weights:
        xp.sweep(rows, not signature.along, body)
        return
    (total,) = xp.accumulate(rows, not signature.along, body)
    value = builder.fpext(builder.extract_element(xp.code(total), I32(0)), ir.DoubleType())
    builder.store(builder.fadd(builder.load(totals.data), value), totals.data)
