"""Arithmetic on the elements of a block, as Triton source.

A GPU takes liberties that Triton's interpreter does not, and that the kernels' accuracy cannot
afford. They are turned off here, so the two differ only in the last bits of `exp` and `log`, and
in the order of a sum.
"""

from __future__ import annotations

from collections.abc import Callable
from math import e, log2

from crossent.kernels.backends.protocol import Quick, Traced, Value
from crossent.kernels.backends.scalar import Source

EXACT = {
    # A product that is fused into a sum in one pass and not in another would break `z == top`.
    "enable_fp_fusion": False,
    # `exp` must underflow gradually.
    "enable_reflect_ftz": False,
}
"""Options for Triton's compiler."""


class Arithmetic(Source):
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

    def apply(self, operator: str, left: Value, right: Value) -> Traced:
        if operator == "/" and self.bits == 32:
            # Triton's own `/` is approximate in float32: x/x need not be 1.
            return self.assign("tl.div_rn({}, {})", left, right)
        return super().apply(operator, left, right)

    def where(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.assign("tl.where({}, {}, {})", condition, chosen, otherwise)

    def shortcut(self, quick: Quick, full: Callable[[], Value]) -> Value:
        """With the online softmax, the full way reads logits no more often than the quick one."""
        return full()

    def exp(self, x: Value) -> Value:
        if self.bits == 64:
            return self.assign("tl.exp({})", x)
        # A GPU's `exp` is this. Written out, the product is rounded in the interpreter too.
        return self.assign("tl.exp2({} * {})", x, log2(e))

    def log(self, x: Value) -> Value:
        return self.assign("tl.log({})", x)

    def log1p(self, x: Value) -> Value:
        """The logarithm of the rounded sum, plus its slope times what the rounding dropped."""
        rounded = 1 + x
        return self.log(rounded) + (x - (rounded - 1)) / rounded
