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


def labelled(result: Array, *candidates: tuple[Any, ...]) -> Any:
    """The result with the first labels that fit its axes. One float64 is a Python float."""
    if isinstance(result, float):
        return float(result)
    for axes in filter(None, candidates):
        if [None if labels is None else len(labels) for labels in axes] == list(result.shape):
            return relabel(result, axes)
    return result


def by_row(result: Array, *inputs: Rows) -> Any:
    """A value for each distribution, with the labels of the inputs' rows."""
    return labelled(result, inputs[0].axes[:-1], inputs[-1].axes[:-1])
