"""Rows in, statistics out.

`statistics.py` holds the kernels, each written once in the operations of `operations.py`.
`kernel.py` sends each call to a back end: `scalar`, `reference`, `cpu` or `tensors`.
"""

from crossent.kernels.backends.protocol import Labels, Operations, Value
from crossent.kernels.kernel import Kernel, per_outcome, per_row
from crossent.kernels.numpy_arrays import compile_from, is_compiled

__all__ = [
    "Kernel",
    "Labels",
    "Operations",
    "Value",
    "compile_from",
    "is_compiled",
    "per_outcome",
    "per_row",
]
