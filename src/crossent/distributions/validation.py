"""Validation of inputs, after the fact.

Kernels return NaN for an invalid row, so valid input needs no separate pass. Only when a result has
NaN do these functions look for the row, and raise an error that says what is wrong with it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.distributions.arrays import is_foreign, is_readable, namespace, to_numpy
from crossent.distributions.forms import Array, Deferred, Rows, as_list, sum_tolerance
from crossent.errors import DistributionError, parameter

_CHUNK = 2**20
Floats = NDArray[np.float64]


def has_nan(result: Array) -> bool:
    """Whether the result marks invalid input. False if it is traced or on an accelerator."""
    if isinstance(result, float):
        return result != result
    if not is_foreign(result):
        return bool(np.isnan(result.min()))
    return is_readable(result) and bool(namespace(result).isnan(result).any())


def row_name(rows: Rows, place: Sequence[Any], noun: str = "row") -> str:
    """Such as "row 12 of q", by label where there is one."""
    if not place:
        return rows.name
    names = [_label(rows.labels(axis), position) for axis, position in enumerate(place)]
    return f"{noun} {names[0] if len(names) == 1 else tuple(names)!r} of {rows.name}"


def _label(labels: Any, position: Any) -> Any:
    return int(position) if labels is None else as_list(labels[position : position + 1])[0]


def check_rows(*inputs: Rows) -> None:
    """Raise for the first row that is not a distribution."""
    # A kernel in float32 may put a sum just outside the tolerance that float64 puts just inside.
    for strictness in (1.0, 0.99):
        for rows in inputs:
            tolerance = strictness * sum_tolerance(rows.precision, rows.values.shape[-1])
            for place, row in _find_first(rows.values, 1, _bad_rows, rows.form, tolerance):
                raise DistributionError(f"{row_name(rows, place)} " + _describe_problem(rows, row))


def check_probabilities(rows: Rows, advice: str = "") -> None:
    """Raise for the first element that is not a probability or, in `Logits`, log-odds."""
    low, high = (-np.inf, np.inf) if rows.form == "logits" else (0, 1)
    for place, value in _find_first(rows.values, 0, _outside, low, high):
        where = row_name(rows, place, "element")
        if np.isnan(value):
            raise DistributionError(f"{where} is NaN. Drop or fill the missing values.")
        raise DistributionError(f"{where} is {float(value)}, not between 0 and 1." + advice)


def check_weights(weights: Array, name_of: Callable[[tuple[int, ...]], str]) -> None:
    """Raise for the first weight that is NaN, negative or infinite, named by its index."""
    for place, value in _find_first(weights, 0, _outside, 0, np.finfo(float).max):
        shown = "missing" if np.isnan(value) else f"{value:.6g}"
        raise DistributionError(f"{name_of(place)} is {shown}. A weight is finite, and at least 0.")


def _find_first(
    values: Array, row_axes: int, is_bad: Callable[..., Any], *arguments: Any
) -> Iterator[tuple[tuple[int, ...], Floats]]:
    """Yield the index and values of the first invalid row, if any, searching chunk by chunk.

    `row_axes` is 1 to test rows, and 0 to test single elements.
    """
    values = values.whole() if isinstance(values, Deferred) else values
    batched = values.ndim > row_axes
    values = values if batched else values[None]
    step = max(1, _CHUNK // prod(values.shape[1:]))
    for start in range(0, values.shape[0], step):
        chunk = to_numpy(values[start : start + step]).astype(np.float64)
        with np.errstate(all="ignore"):
            bad = is_bad(chunk, *arguments)
        if bad.any():
            place = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
            yield (start + place[0], *place[1:]) if batched else (), chunk[place]
            return


def _outside(values: Floats, low: float, high: float) -> Any:
    return ~((values >= low) & (values <= high))


def _bad_rows(values: Floats, form: str, tolerance: float) -> Any:
    top = values.max(axis=-1)
    if form == "logits":
        return ~np.isfinite(top)
    usable = (values.min(axis=-1) >= 0) & (top > 0) & (top < np.inf)
    return ~(usable if form == "counts" else usable & (abs(values.sum(axis=-1) - 1) <= tolerance))


def _describe_problem(rows: Rows, row: Floats) -> str:
    def first(wrong: Any) -> str:
        return f"for outcome {_label(rows.labels(-1), wrong.argmax())!r}"

    if np.isnan(row).any():
        return f"has NaN {first(np.isnan(row))}. Drop or fill the missing values."
    if row.max() == np.inf:
        return f"has +inf {first(row == np.inf)}, so it cannot be normalised."
    if rows.form == "logits":
        return "has only -inf, which rules every outcome out."
    if row.min() < 0:
        problem = f"has a negative value, {row[row < 0][0]:.6g}, {first(row < 0)}. "
        if rows.form == "counts":
            return problem + "A count is at least 0."
        return (
            problem
            + "If these are scores or log-probabilities, one for every outcome, pass "
            + parameter("logits", python=f"Logits({rows.name})")
            + "."
        )
    if rows.form == "counts":
        return "has only zeros, so it cannot be normalised."
    with np.errstate(over="ignore"):
        total = row.sum()
    if _columns_sum_to_one(rows):
        return f"sums to {total:.6g}, not 1, but each column does. Transpose {rows.name}."
    counts = parameter("counts", python=f"Counts({rows.name})")
    return f"sums to {total:.6g}, not 1. If these are counts, pass " + counts + "."


def _columns_sum_to_one(rows: Rows) -> bool:
    if isinstance(rows.values, Deferred) or rows.values.ndim != 2 or min(rows.values.shape) < 2:
        return False
    tolerance = sum_tolerance(rows.precision, rows.values.shape[0])
    return not any(_find_first(rows.values.T, 1, _bad_rows, rows.form, tolerance))


def lies_within(rows: Rows, low: float, high: float) -> bool:
    """Whether bare values, not `Counts` or `Logits`, all lie from `low` to `high`."""
    bare = rows.form == "probabilities"
    return bare and not any(_find_first(rows.values, 0, _outside, low, high))


def without_advice(error: DistributionError) -> str:
    """What `check_rows` found, for a caller that knows a likelier cause than the usual one."""
    return str(error).partition(" If these are ")[0]


def run_checked(kernel: Callable[..., Array], *inputs: Rows) -> Array:
    """Run a kernel, and raise for the first input row that is not a distribution."""
    result = kernel(*inputs)
    if has_nan(result):
        check_rows(*inputs)
    return result
