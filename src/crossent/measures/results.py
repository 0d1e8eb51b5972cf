"""From a kernel's nats to what the caller gets."""

from __future__ import annotations

from typing import Any

from crossent.distributions import Array, Rows
from crossent.distributions.faults import check_rows, has_nan
from crossent.distributions.reading import relabel
from crossent.kernels import Kernel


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
