"""Rows in, statistics out.

`statistics.py` holds the kernels, each written once in the operations of `operations.py`.
`dispatch.py` sends each call to a back end: `scalar`, `reference` or `cpu`.
"""

from crossent.kernels.dispatch import Kernel, compile_from, per_outcome, per_row
from crossent.kernels.operations import Labels, Operations, Value

__all__ = ["Kernel", "Labels", "Operations", "Value", "compile_from", "per_outcome", "per_row"]
