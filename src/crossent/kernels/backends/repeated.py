"""Small NumPy calls that come in a loop: compiled in the end, and planned once for each shape.

A single small call should not wait for Numba, so it takes the reference. So do the first few
hundred of a loop, which by then has lost a good part of the time that loading Numba costs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from crossent.distributions import Rows
from crossent.kernels.backends import numpy_dispatch
from crossent.kernels.backends.arguments import Arguments, full_shape, working_bits
from crossent.kernels.backends.protocol import Formula

CALLS_BEFORE_COMPILING = 300

_calls: Counter[Formula] = Counter()


def run(formula: Formula, arguments: Arguments) -> Any:
    """The result, or None if this is not a call for this back end."""
    layouts = []
    for rows in arguments:
        values = rows.values if type(rows) is Rows else None
        if type(values) is not np.ndarray or not 0 < values.size < numpy_dispatch.SMALL:
            return None
        if rows.scale is not None or rows.softcap is not None:
            return None
        layouts.append((rows.form, rows.precision, values.shape, values.dtype))
    if not numpy_dispatch.is_default():
        return None
    if _calls[formula] < CALLS_BEFORE_COMPILING:
        _calls[formula] += 1
        return None
    call, is_float32 = _plan(formula, *layouts)
    if call is None:
        return None
    # In float64, as the reference computes, so that a loop's answers change only in the last bits.
    result = call(*[np.ascontiguousarray(rows.values, np.float64) for rows in arguments])
    if not is_float32:
        return result
    with np.errstate(over="ignore"):
        return result.astype(np.float32)


@lru_cache(maxsize=1024)
def _plan(formula: Formula, *layouts: Any) -> tuple[Callable[..., Any] | None, bool]:
    """The call for rows of these layouts, if there is one, and whether it should give float32."""
    arguments = tuple(Rows(np.empty(shape), form, bits) for form, bits, shape, _ in layouts)
    is_small = prod(full_shape(arguments)) < numpy_dispatch.SMALL
    has_one_value = not formula.per_outcome and formula.outputs(arguments) == 1
    if not (is_small and has_one_value):
        return None, False
    from crossent.kernels.backends.cpu import launch

    call = launch.planned(formula, arguments) if launch.supports([]) else None
    return call, working_bits([np.empty(0, dtype) for *_, dtype in layouts]) == 32
