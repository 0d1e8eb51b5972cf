"""From a formula and the layout of its tensors to a Triton function."""

from __future__ import annotations

import linecache
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import triton  # type: ignore[import-untyped]

from crossent.kernels.backends.arguments import Arguments, Role, leaves, map_leaves
from crossent.kernels.backends.cuda.blocks import Blocks, Rectangle, ShortRows, TensorRows
from crossent.kernels.backends.cuda.long_rows import LongRow, Stream
from crossent.kernels.backends.protocol import Formula, Value, as_tuple
from crossent.kernels.backends.tracing import Traced


@dataclass(frozen=True)
class TensorSpec:
    """Stands for a tensor in a signature. Triton itself specialises on type and alignment."""

    aligned: bool
    shape: None = None


class TritonSignature(NamedTuple):
    """Everything that a formula's source depends on."""

    formula: Formula
    arguments: Arguments
    outputs: tuple[TensorSpec, ...]
    layout: Rectangle | Stream
    bits: int
    batch_axes: int
    column_bits: int


@cache
def compiled(signature: TritonSignature) -> Any:
    """The Triton function that runs the formula.

    It takes the numbers of rows and of columns, and the lengths of the batch axes, innermost first
    and without the last. Then come each tensor, the stride of its columns, and those of its axes.
    """
    text = _source(signature)
    # Triton asks `inspect` for a function's source, which need not be on disk if it is here.
    file = f"<crossent-{sha256(text.encode()).hexdigest()[:20]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope: dict[str, Any] = {"__name__": __name__, "tl": triton.language}
    exec(compile(text, file, "exec"), scope)
    return triton.jit(scope[signature.formula.program.__name__])


def _source(signature: TritonSignature) -> str:
    bits, layout = signature.bits, signature.layout
    xp = LongRow(bits, layout) if isinstance(layout, Stream) else ShortRows(bits, layout)
    parameters = ["rows", "columns"]

    def parameter(name: str) -> Value:
        parameters.append(f"{name}{len(parameters)}")
        return Traced(xp, parameters[-1])

    position = _position(xp, [parameter("length") for _ in range(signature.batch_axes - 1)])
    stored = []
    for spec in [*(leaf for leaf, _ in leaves(signature.arguments)), *signature.outputs]:
        tensor, column_stride = parameter("tensor"), parameter("stride")
        first, *others = [index * parameter("stride") for index in position]
        stored.append(TensorRows(tensor, sum(others, first), column_stride, spec.aligned))
    xp.lay_out(stored)
    _record(xp, signature, stored)
    header = f"def {signature.formula.program.__name__}({', '.join(parameters)}):"
    # Triton would pass a 1 as a constant, and other numbers in types with no room for a last step.
    columns = f" columns = tl.full((), columns, tl.int{signature.column_bits})"
    return "\n".join([header, columns, *xp.body(), ""])


def _position(xp: Blocks, lengths: list[Value]) -> list[Value]:
    """The index of the program's rows on each batch axis."""
    position, rest = [], xp.row
    for length in lengths:
        position.append(xp.apply("%", rest, length))
        rest = xp.apply("//", rest, length)
    return [*position, rest]


def _record(xp: Blocks, signature: TritonSignature, stored: list[TensorRows]) -> None:
    places = iter(stored)

    def read(spec: TensorSpec, role: Role) -> Any:
        row = next(places)
        if role == "rows":
            return row
        return xp.load_label(row) if role == "labels" else xp.load_value(row)

    results = signature.formula.program(xp, *map_leaves(signature.arguments, read))
    store = xp.store_each if signature.formula.per_outcome else xp.store_value
    for result, out in zip(as_tuple(results), places, strict=True):
        store(result, out)
