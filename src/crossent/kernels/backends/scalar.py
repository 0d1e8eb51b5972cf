"""The back end for one short distribution: formulas as straight Python on floats.

On a handful of numbers, each NumPy operation costs as much as thirty on floats. So a formula is
traced once as Python source, with its function calls flattened away, and that is what runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from crossent.distributions import Form, Rows
from crossent.kernels.backends.arguments import Arguments, Labels
from crossent.kernels.backends.protocol import (
    FastPath,
    Formula,
    Number,
    Row,
    Term,
    Terms,
    Value,
    as_tuple,
    from_tuple,
)
from crossent.kernels.backends.tracing import SourceBuilder, Traced

MAX_OUTCOMES = 32
_FLOAT64 = np.dtype(np.float64)


class FloatOperations(SourceBuilder):
    """`Operations` as Python on lists of floats."""

    bits = 64

    def _fold(self, update: str, start: str, term: Term | Terms, rows: tuple[Any, ...]) -> Any:
        items = [self.variable(f"_item{n}") for n in range(len(rows))]
        slots = ", ".join(["{}"] * len(rows))
        header, indent = len(self.lines), self._indent
        source = slots if len(rows) == 1 else f"zip({slots})"
        with self.indented(f"for {slots} in {source}", *items, *rows):
            terms = as_tuple(term(*items))
            totals = [self.variable(f"_total{n}") for n in range(len(terms))]
            for total, value in zip(totals, terms, strict=True):
                self.line(update, total, value)
        self.lines.insert(header, indent + "".join(f"{t.code} = " for t in totals) + start)
        return from_tuple(totals)

    def apply(self, operator: str, left: Number, right: Number) -> Traced:
        return super().apply({"&": "and", "|": "or"}.get(operator, operator), left, right)

    def sum(self, term: Term | Terms, *rows: Any) -> Any:
        return self._fold("{0} += {1}", "0.0", term, rows)

    def max(self, term: Term, *rows: Any) -> Any:
        return self._fold("if {1} > {0}: {0} = {1}", "-inf", term, rows)

    def each(self, term: Term, *rows: Any) -> Any:
        return self._fold("{0}.append({1})", "[]", term, rows)

    def one_hot(self, row: Any, label: Labels) -> Row:
        raise NotImplementedError("only the array back ends take labels")

    def pick(self, row: Any, label: Labels) -> Value:
        raise NotImplementedError("only the array back ends take labels")

    def length(self, row: Any) -> Value:
        return self.assign("len({})", row)

    def where(self, condition: Value, chosen: Number, otherwise: Number) -> Value:
        return self.assign("{} if {} else {}", chosen, condition, otherwise)

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Value:
        accurate, value = fast()
        result = self.assign("{}", value)
        with self.indented("if not {}", accurate):
            self.line("{} = {}", result, full())
        return result

    def exp(self, x: Value) -> Value:
        return self.assign("exp({})", x)

    def log(self, x: Value) -> Value:
        return self.assign("log({})", x)

    def log1p(self, x: Value) -> Value:
        return self.assign("log1p({})", x)


@cache
def _function(formula: Formula, *forms: Form) -> Callable[..., Any]:
    xp = FloatOperations()
    names = [f"row{n}" for n in range(len(forms))]
    rows = [Rows(Traced(xp, name), form) for name, form in zip(names, forms, strict=True)]
    results = ", ".join(result.code for result in as_tuple(formula.program(xp, *rows)))
    scope = dict(vars(math))
    exec("\n".join([f"def kernel({', '.join(names)}):", *xp.lines, f" return {results}"]), scope)
    return scope["kernel"]  # type: ignore[no-any-return]


def run(formula: Formula, arguments: Arguments) -> Any:
    """The result as Python floats, or None if this is not a call for this back end."""
    forms, rows = [], []
    for argument in arguments:
        values = argument.values if type(argument) is Rows else None
        if type(values) is not np.ndarray or values.ndim != 1 or len(values) > MAX_OUTCOMES:
            return None
        if values.dtype is not _FLOAT64 and values.dtype.kind == "f":
            return None
        forms.append(argument.form)
        rows.append(values.tolist())
    try:
        return None if formula.per_outcome else _function(formula, *forms)(*rows)
    except (ArithmeticError, ValueError):
        # Python raises where arrays give NaN or infinity, as they do for a bad row.
        return None
