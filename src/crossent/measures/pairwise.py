"""Cross-entropy and KL between all pairs of rows, as `p[:, None]` and `q[None]` ask for them.

One matrix product gives every cross-entropy, from terms that are never negative. KL is that minus
the entropy, and only the pairs where this cancels go through the kernel.
"""

from __future__ import annotations

from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import result_shape, working_bits
from crossent.kernels.formulas import statistics

# With fewer rows than this on a side, the kernel is as fast.
_MIN_ROWS = 16
# A KL below this share of the entropy has lost too many digits to the subtraction.
_MIN_AFTER_CANCELLATION = 1 / 128
# The rows of such pairs are copied, this many elements at a time.
_COPIED_ELEMENTS = 2**20


def cross_entropy(truth: Rows, model: Rows) -> Any:
    """As the kernel of that name."""
    if not _are_all_pairs(truth, model):
        return statistics.cross_entropy(truth, model)
    p = _as_matrix(truth)
    return _as_broadcast(_product(p, _as_matrix(model), np.zeros(len(p.values))), truth, model)


def kl(truth: Rows, model: Rows) -> Any:
    """As the kernel of that name."""
    if not _are_all_pairs(truth, model):
        return statistics.kl(truth, model)
    p, q = _as_matrix(truth), _as_matrix(model)
    entropy = statistics.entropy(p)
    nats = _product(p, q, entropy)
    cancelled = np.flatnonzero(nats <= _MIN_AFTER_CANCELLATION * entropy[:, None])
    if 4 * len(cancelled) > nats.size:
        return statistics.kl(truth, model)
    step = max(1, _COPIED_ELEMENTS // p.values.shape[1])
    for start in range(0, len(cancelled), step):
        i, j = np.divmod(cancelled[start : start + step], len(q.values))
        nats[i, j] = statistics.kl(p._replace(values=p.values[i]), q._replace(values=q.values[j]))
    return _as_broadcast(nats, truth, model)


def _are_all_pairs(truth: Rows, model: Rows) -> bool:
    """Whether both are NumPy arrays of many rows, and no batch axis is longer than 1 in both."""
    p, q = truth.values, model.values
    if not (isinstance(p, np.ndarray) and isinstance(q, np.ndarray)) or p.shape == q.shape:
        return False
    batch_axes = zip_longest(p.shape[-2::-1], q.shape[-2::-1], fillvalue=1)
    rows = min(prod(p.shape[:-1]), prod(q.shape[:-1]))
    return rows >= _MIN_ROWS and all(1 in lengths for lengths in batch_axes)


def _as_matrix(rows: Rows) -> Rows:
    values = rows.values.reshape(-1, rows.values.shape[-1])
    return rows._replace(values=values.astype(np.float64, copy=False), axes=())


def _product(p: Rows, q: Rows, subtracted: NDArray[np.float64]) -> NDArray[np.float64]:
    """The cross-entropy of each row of p with each of q, less a number for each row of p."""
    surprises = statistics.surprises(q)
    ruled_out = np.isinf(surprises)
    surprises[ruled_out] = 0
    left = np.column_stack([statistics.probabilities(p), subtracted])
    with np.errstate(all="ignore"):
        nats: NDArray[np.float64] = left @ np.column_stack([surprises, -np.ones(len(surprises))]).T
    if ruled_out.any():
        possible = np.isfinite(statistics.surprises(p))
        nats[possible.astype(np.float32) @ ruled_out.T.astype(np.float32) > 0] = np.inf
    return nats


def _as_broadcast(matrix: NDArray[np.float64], truth: Rows, model: Rows) -> NDArray[Any]:
    """The matrix of pairs in the shape and type that the kernel would give."""
    shape = result_shape((truth, model), per_outcome=False)
    in_truth = (1,) * (len(shape) + 1 - truth.values.ndim) + truth.values.shape[:-1]
    order = np.argsort([length == 1 for length in in_truth], kind="stable")
    nats = matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    with np.errstate(over="ignore"):
        return nats.astype(f"float{working_bits([truth.values, model.values])}", copy=False)
