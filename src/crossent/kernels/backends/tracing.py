"""What the compiled back ends share: values that stand for code, lazy rows, source text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, SupportsFloat, cast

from crossent.kernels.backends.protocol import Number, Row


class Tracer(Protocol):
    """A back end that records operations, to compile them."""

    def apply(self, operator: str, left: Number, right: Number) -> Traced: ...


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Traced, Any], Any]:
    if reflected:
        return lambda self, other: self.tracer.apply(symbol, other, self)
    return lambda self, other: self.tracer.apply(symbol, self, other)


class Traced:
    """A `Value` that stands for the code that will compute it."""

    def __init__(self, tracer: Tracer, code: Any) -> None:
        self.tracer = tracer
        self.code = code

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use xp.where")

    def __neg__(self) -> Traced:
        return self.tracer.apply("-", -0.0, self)

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __and__, __or__ = _operator("&"), _operator("|")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")


@dataclass(frozen=True, eq=False)
class LazyRow(Row):
    """The row of `Operations.each`."""

    term: Callable[..., Any]
    rows: tuple[Row, ...]


@dataclass(frozen=True, eq=False)
class OneHot(Row):
    """A row that is true at the label."""

    label: Any


def as_float(constant: Number) -> float:
    """A number that is not traced. Anything else raises."""
    return float(cast(SupportsFloat, constant))


class SourceBuilder:
    """The body of a function, a line at a time. Each `{}` in a template takes a value."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = " "

    def constant(self, number: float) -> str:
        return repr(number)

    def line(self, template: str, *values: Number) -> None:
        codes = [v.code if isinstance(v, Traced) else self.constant(as_float(v)) for v in values]
        self.lines.append(self._indent + template.format(*codes))

    def variable(self, suffix: str = "") -> Traced:
        return Traced(self, f"v{len(self.lines)}{suffix}")

    def assign(self, template: str, *values: Number) -> Traced:
        variable = self.variable()
        self.line("{} = " + template, variable, *values)
        return variable

    @contextmanager
    def indented(self, template: str, *values: Number) -> Iterator[None]:
        self.line(template + ":", *values)
        self._indent += " "
        yield
        self._indent = self._indent[:-1]

    def apply(self, operator: str, left: Number, right: Number) -> Traced:
        return self.assign(f"{{}} {operator} {{}}", left, right)
