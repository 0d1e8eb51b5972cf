"""The back end for one short distribution: kernels as straight Python on floats.

On a handful of numbers, each NumPy operation costs as much as thirty on floats. So a kernel is
recorded once as Python source, with its function calls flattened away, and that is what runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from crossent.distributions import Form, Rows
from crossent.kernels.backends.protocol import (
    Labels,
    Quick,
    Row,
    Term,
    Traced,
    Value,
    as_tuple,
    from_tuple,
)

if TYPE_CHECKING:
    from crossent.kernels.kernel import Kernel

MOST_OUTCOMES = 32
_FLOAT64 = np.dtype(np.float64)


class Source:
    """The body of a function, a line at a time. Each `{}` in a template takes a value."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = " "

    def constant(self, number: float) -> str:
        return repr(number)

    def line(self, template: str, *values: Value) -> None:
        codes = [v.code if isinstance(v, Traced) else self.constant(float(v)) for v in values]
        self.lines.append(self._indent + template.format(*codes))

    def variable(self, suffix: str = "") -> Traced:
        return Traced(self, f"v{len(self.lines)}{suffix}")

    def assign(self, template: str, *values: Value) -> Traced:
        variable = self.variable()
        self.line("{} = " + template, variable, *values)
        return variable

    @contextmanager
    def indented(self, template: str, *values: Value) -> Iterator[None]:
        self.line(template + ":", *values)
        self._indent += " "
        yield
        self._indent = self._indent[:-1]

    def apply(self, operator: str, left: Value, right: Value) -> Traced:
        return self.assign(f"{{}} {operator} {{}}", left, right)


class Floats(Source):
    """`Operations` as Python on lists of floats."""

    bits = 64

    def _fold(self, update: str, start: float, term: Term, rows: tuple[Row, ...]) -> Any:
        items = [self.variable(f"_item{n}") for n in range(len(rows))]
        slots = ", ".join(["{}"] * len(rows))
        header, indent = len(self.lines), self._indent
        source = slots if len(rows) == 1 else f"zip({slots})"
        with self.indented(f"for {slots} in {source}", *items, *rows):
            terms = as_tuple(term(*items))
            totals = [self.variable(f"_total{n}") for n in range(len(terms))]
            for total, value in zip(totals, terms, strict=True):
                self.line(update, total, value)
        self.lines.insert(header, indent + "".join(f"{t.code} = " for t in totals) + repr(start))
        return from_tuple(totals)

    def apply(self, operator: str, left: Value, right: Value) -> Traced:
        return super().apply({"&": "and", "|": "or"}.get(operator, operator), left, right)

    def sum(self, term: Term, *rows: Row) -> Any:
        return self._fold("{0} += {1}", 0.0, term, rows)

    def max(self, term: Term, *rows: Row) -> Value:
        return self._fold("if {1} > {0}: {0} = {1}", -math.inf, term, rows)

    def each(self, term: Term, *rows: Row) -> Any:
        raise NotImplementedError("only the array back ends give a result for each outcome")

    def marks(self, row: Row, label: Labels) -> Row:
        raise NotImplementedError("only the array back ends take labels")

    def pick(self, row: Row, label: Labels) -> Value:
        raise NotImplementedError("only the array back ends take labels")

    def length(self, row: Row) -> Value:
        return self.assign("len({})", row)

    def where(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.assign("{} if {} else {}", chosen, condition, otherwise)

    def shortcut(self, quick: Quick, full: Callable[[], Value]) -> Value:
        sound, value = quick()
        result = self.assign("{}", value)
        with self.indented("if not {}", sound):
            self.line("{} = {}", result, full())
        return result

    def exp(self, x: Value) -> Value:
        return self.assign("exp({})", x)

    def log(self, x: Value) -> Value:
        return self.assign("log({})", x)

    def log1p(self, x: Value) -> Value:
        return self.assign("log1p({})", x)


@cache
def _function(kernel: Kernel, *forms: Form) -> Callable[..., Any]:
    xp = Floats()
    names = [f"row{n}" for n in range(len(forms))]
    rows = [Rows(Traced(xp, name), form) for name, form in zip(names, forms, strict=True)]
    results = ", ".join(result.code for result in as_tuple(kernel.program(xp, *rows)))
    scope = dict(vars(math))
    exec("\n".join([f"def kernel({', '.join(names)}):", *xp.lines, f" return {results}"]), scope)
    return scope["kernel"]  # type: ignore[no-any-return]


def run(kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
    """The result as Python floats, or None if this is not a call for this back end."""
    forms, rows = [], []
    for argument in arguments:
        values = argument.values if type(argument) is Rows else None
        if type(values) is not np.ndarray or values.ndim != 1 or len(values) > MOST_OUTCOMES:
            return None
        if values.dtype is not _FLOAT64 and values.dtype.kind == "f":
            return None
        forms.append(argument.form)
        rows.append(values.tolist())
    try:
        return None if kernel.per_outcome else _function(kernel, *forms)(*rows)
    except (ArithmeticError, ValueError):
        # Python raises where arrays give NaN or infinity, as they do for a bad row.
        return None
