"""Rows in, statistics out.

`formulas/` says what is computed, and `backends/` how. A kernel is a formula that picks its back
end when it is called.
"""

from crossent.kernels.backends.arguments import Labels
from crossent.kernels.backends.numpy_dispatch import compile_from, is_compiled
from crossent.kernels.backends.protocol import Operations, Row, Value
from crossent.kernels.kernel import Kernel, per_outcome, per_row

__all__ = [
    "Kernel",
    "Labels",
    "Operations",
    "Row",
    "Value",
    "compile_from",
    "is_compiled",
    "per_outcome",
    "per_row",
]
