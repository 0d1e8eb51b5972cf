"""Priority sampling: a weighted sample of bounded size, which merges across batches.

A row's priority is its size divided by a uniform random number, and the highest priorities are
kept. A row that was unlikely to be kept then stands for many. The size grows with the row's loss,
so that rare, costly rows are well represented. The random number is a hash of the row number,
which makes the sample repeatable, and fair to sorted files and to repeated rows.

References:
    Duffield, Lund and Thorup (2007). Priority sampling for estimation of arbitrary subset sums.
    Journal of the ACM 54(6).
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.kernels import is_compiled
from crossent.stats.intervals import Floats
from crossent.stats.rankings import Highest, Records, highest
from crossent.tables.columns import hash64

# Losses in nats are clipped to this range, so that a loss of 0 can be drawn and ∞ has a size.
_MIN_SIZE, _MAX_SIZE = 0.2, 1000.0


def draw_candidates(
    rows: NDArray[np.int64],
    losses: Floats,
    weights: Floats | None,
    *,
    capacity: int,
    threshold: float,
    payload: Callable[[NDArray[np.intp]], Records],
) -> Highest:
    """The rows of one batch that may end in the sample. Add the batches', then `finish_sample`.

    Args:
        rows: Each row's number in the whole table, of shape (rows,).
        losses: Each row's loss in nats, of shape (rows,).
        weights: Each row's weight, of shape (rows,), or None for 1.
        capacity: The most rows that the sample may have.
        threshold: That of the earlier batches' sum, or 0. It only saves work.
        payload: Gives the further arrays to keep for the rows at some positions.
    """
    priorities = _priorities(rows, losses, weights)
    # One row more is kept than is used: its priority is the threshold that the others passed.
    k = capacity + 1
    kept = np.flatnonzero(priorities >= max(threshold, np.finfo(float).tiny))
    kept = kept[highest(priorities[kept], k)]
    records = {
        "key": priorities[kept],
        "row": rows[kept],
        "loss": losses[kept],
        "weight": np.ones(len(kept)) if weights is None else weights[kept],
    }
    return Highest(k, (records | payload(kept),))


def finish_sample(candidates: Highest, mean_loss: float) -> Records:
    """The sample's records, given the mean finite loss of the whole table.

    Each row stands for `copies` rows, the inverse of its inclusion probability. Its `weight`
    includes that factor, and the weights sum to 1.
    """
    records = candidates.records()
    threshold = records["key"].min() if len(records["key"]) == candidates.k else 0.0
    kept = np.flatnonzero(records["key"] > threshold)
    records = {name: values.take(kept, axis=0) for name, values in records.items()}
    copies = np.maximum(threshold / _size(records["loss"], records["weight"]), 1)
    weights = _match_mean(records["weight"] * copies, records["loss"] - mean_loss, copies > 1)
    return records | {"copies": copies, "weight": weights / weights.sum()}


def _match_mean(weights: Floats, residuals: Floats, by_chance: NDArray[np.bool_]) -> Floats:
    """Adjust the weights of the rows drawn `by_chance`, so that the mean residual is 0.

    This is the regression estimator of survey sampling. The table's mean loss is known exactly,
    and matching it removes most of the sampling error from whatever is correlated with the loss.
    """
    residuals = np.where(residuals < np.inf, residuals, 0)
    squares = np.sum(weights * residuals**2, where=by_chance)
    if not squares:
        return weights
    factors = 1 - by_chance * residuals * np.sum(weights * residuals) / squares
    return weights * np.clip(factors, 0.5, 2)


def _size(loss: Any, weight: Any) -> Any:
    """For one row or an array of them, as is `_priority`."""
    return np.minimum(np.maximum(loss, _MIN_SIZE), _MAX_SIZE) * weight


def _priority(row: Any, size: Any) -> Any:
    # 52 bits of the hash, made odd, give a uniform number strictly between 0 and 1.
    return size / (np.int64(hash64(row) >> np.uint64(12) | np.uint64(1)) * 2.0**-52)


def _priorities(rows: NDArray[np.int64], losses: Floats, weights: Floats | None) -> Floats:
    if not is_compiled(len(rows)):
        return np.asarray(_priority(rows, _size(losses, 1.0 if weights is None else weights)))
    _compiled_priorities()(priorities := np.empty(len(rows)), rows, losses, weights)
    return priorities


@cache
def _compiled_priorities() -> Callable[..., None]:
    """One pass over the batch, where NumPy takes a dozen. Numba loads late."""
    from numba.extending import register_jitable

    from crossent.internals.numba import jit

    def fill(priorities: Floats, rows: NDArray[np.int64], losses: Floats, weights: Any) -> None:
        for index in range(len(priorities)):
            weight = 1.0 if weights is None else weights[index]
            priorities[index] = _priority(rows[index], _size(losses[index], weight))

    helpers = hash64, _priority, _size
    for helper in helpers:
        register_jitable(error_model="numpy")(helper)
    compiled: Callable[..., None] = jit(fill, calls=helpers)
    return compiled
