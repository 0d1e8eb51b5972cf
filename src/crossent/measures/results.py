"""From a kernel's nats to what the caller gets."""

from __future__ import annotations

from math import e, inf, log
from numbers import Real
from typing import Any

import numpy as np

from crossent.distributions import Array, Rows
from crossent.distributions.faults import check_rows, has_nan
from crossent.distributions.reading import relabel
from crossent.errors import CrossentError
from crossent.kernels import Kernel


def in_base(nats: Array, base: float) -> Array:
    """Convert a result that nobody else holds, in place where that saves an array."""
    if base == e:
        return nats
    if not isinstance(base, Real) or not 1 < base < inf:
        raise CrossentError(f"base must be a number above 1, such as 2 for bits, not {base!r}")
    if isinstance(nats, np.ndarray):
        return np.divide(nats, log(base), out=nats)
    return nats / log(base)


def run_checked(kernel: Kernel, *inputs: Rows) -> Array:
    """The kernel's result, or the error that says which row is not a distribution."""
    result = kernel(*inputs)
    if has_nan(result):
        check_rows(*inputs)
    return result


def labelled(result: Array, *inputs: Rows) -> Any:
    """The result with the labels of the first input that has them for its axes.

    One float64 is a Python float.
    """
    if isinstance(result, float):
        return float(result)
    for rows in inputs:
        if rows.axes and tuple(rows.values.shape[: result.ndim]) == tuple(result.shape):
            axes = rows.axes[: result.ndim]
            if rows.values.ndim >= inputs[0].values.ndim and all(a is not None for a in axes):
                return relabel(result, axes)
    return result
