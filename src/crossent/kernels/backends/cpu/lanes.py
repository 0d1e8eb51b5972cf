"""Arithmetic on a vector of lanes, as LLVM instructions.

Numba's loop vectoriser gives up on `exp` and `log`, and sums only under fast-math flags that lose
infinities and NaN. Asking for vectors outright needs neither, and LLVM still fits them to
whichever registers the processor has.
"""

from __future__ import annotations

from collections.abc import Callable
from math import log, sqrt
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from crossent.kernels import series
from crossent.kernels.backends.protocol import FastPath, Number, Value
from crossent.kernels.backends.tracing import Traced, as_float

BIT, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class FloatFormat(NamedTuple):
    """A floating-point format."""

    type: ir.Type
    fraction_bits: int
    bias: int


FORMATS = {32: FloatFormat(ir.FloatType(), 23, 127), 64: FloatFormat(ir.DoubleType(), 52, 1023)}
_ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


def type_suffix(type: ir.Type) -> str:
    """How a type is spelt in the name of an LLVM intrinsic."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{type_suffix(type.element)}"
    return "p0" if isinstance(type, ir.PointerType) else str(type.intrinsic_name)


class Lanes:
    """The elementwise `Operations`, on `count` numbers at once."""

    def __init__(self, builder: ir.IRBuilder, bits: int, count: int) -> None:
        self.builder, self.bits, self.count = builder, bits, count
        self.format = FORMATS[bits]
        # `contract` allows a fused multiply-add, and nothing else.
        self.flags = ["contract"]
        self.floats = self.vector(self.format.type)
        self.integers = self.vector(ir.IntType(bits))

    def vector(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType(element, self.count)

    def filled(self, type: ir.VectorType, number: float) -> ir.Constant:
        return ir.Constant(type, [type.element(number)] * self.count)

    def splat(self, scalar: ir.Value) -> ir.Value:
        """A vector with the scalar in every lane."""
        first = self.builder.insert_element(self.vector(scalar.type)(None), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.vector(I32)(None))

    def code(self, value: Number) -> ir.Value:
        return (
            value.code if isinstance(value, Traced) else self.filled(self.floats, as_float(value))
        )

    def traced(self, code: ir.Value) -> Traced:
        return Traced(self, code)

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def apply(self, operator: str, left: Number, right: Number) -> Traced:
        builder, a, b = self.builder, self.code(left), self.code(right)
        if operator in _ARITHMETIC:
            return self.traced(getattr(builder, _ARITHMETIC[operator])(a, b, flags=self.flags))
        if operator in "&|":
            return self.traced(builder.and_(a, b) if operator == "&" else builder.or_(a, b))
        compare = builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered
        return self.traced(compare(operator, a, b))

    def where(self, condition: Value, chosen: Number, otherwise: Number) -> Value:
        return self.traced(self.builder.select(*map(self.code, (condition, chosen, otherwise))))

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Value:
        builder = self.builder
        accurate, value = fast()
        result = cgutils.alloca_once_value(builder, self.code(value))
        all_accurate = self.intrinsic(
            f"vector.reduce.and.v{self.count}i1", BIT, self.code(accurate)
        )
        with builder.if_then(builder.not_(all_accurate), likely=False):
            builder.store(self.code(self.where(accurate, value, full())), result)
        return self.traced(builder.load(result))

    def across(self, combine: Callable[[Value, Value], Value], value: Value) -> Value:
        """Combine all the lanes, pair by pair, and leave the result in every one."""
        step = self.count // 2
        while step:
            partners = self.vector(I32)([I32(lane ^ step) for lane in range(self.count)])
            partner = self.builder.shuffle_vector(self.code(value), self.code(value), partners)
            value, step = combine(value, self.traced(partner)), step // 2
        return value

    def exp(self, x: Value) -> Value:
        """2^n · e^r, with n the whole number nearest x/ln 2, and e^r from its series."""
        format = self.format
        # The power of two is made too large by this much, and the series too small, so that a
        # subnormal result is rounded once. At the floor the power's bits are those of 0.
        headroom = self.bits
        floor = -(format.bias + headroom) * log(2)
        x = self.where(x < floor, floor, x)
        # Adding 2^fraction_bits rounds to a whole number, and leaves that in the lowest bits.
        rounder = 2.0**format.fraction_bits + format.bias + headroom
        rounded = x * (1 / log(2)) + rounder
        r = x - (rounded - rounder) * log(2)
        power = self._from_bits(self.integer("shl", self._bits(rounded), format.fraction_bits))
        return series.exp(r, self.bits, scale=2.0**-headroom) * power

    def log(self, x: Value) -> Value:
        n, fraction = self._split(x)
        return n * log(2) + series.log1p(fraction - 1, self.bits)

    def log1p(self, x: Value) -> Value:
        n, fraction = self._split(1 + x)
        return n * log(2) + series.log1p(self.where(n == 0, x, fraction - 1), self.bits)

    def _split(self, x: Value) -> tuple[Value, Value]:
        """The n and the fraction between √½ and √2 for which x = 2^n · fraction."""
        format = self.format
        whole = 2.0**format.fraction_bits
        constants = np.array([1, sqrt(0.5), whole], f"float{self.bits}")
        one, low, whole_bits = constants.view(f"int{self.bits}").tolist()
        bits = self.integer("add", self._bits(x), one - low)
        # Set into the lowest bits of a large float, the exponent needs no conversion.
        exponent = self.integer("lshr", bits, format.fraction_bits)
        n = self._from_bits(self.integer("or_", exponent, whole_bits)) - (whole + format.bias)
        fraction = self.integer("and_", bits, 2**format.fraction_bits - 1)
        return n, self._from_bits(self.integer("add", fraction, low))

    def integer(self, instruction: str, code: ir.Value, constant: int) -> ir.Value:
        return getattr(self.builder, instruction)(code, self.filled(code.type, constant))

    def _bits(self, value: Value) -> ir.Value:
        return self.builder.bitcast(self.code(value), self.integers)

    def _from_bits(self, code: Any) -> Value:
        return self.traced(self.builder.bitcast(code, self.floats))
