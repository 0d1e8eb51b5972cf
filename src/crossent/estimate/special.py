"""The digamma function and the hypergeometric distribution, without SciPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

Integers = NDArray[np.int64]

MAX_MEAN = 20
"""The largest mean for which `hypergeometric` has all but 10⁻¹⁴ of the probability."""
_SUPPORT = 64
_TABLE = np.concatenate([[0, 0], np.cumsum(1 / np.arange(1, 1023))]) - np.euler_gamma


def digamma(counts: Any) -> Floats:
    """ψ of whole numbers, which is to a count what the logarithm is to its mean. ψ(0) is finite.

    >>> digamma(np.array([1, 2, 10**6]))
    array([-0.57721566,  0.42278434, 13.81551006])
    """
    counts = np.asarray(counts, np.int64)
    values = np.asarray(_TABLE.take(counts, mode="clip"))
    if (is_large := counts >= len(_TABLE)).any():
        large = counts[is_large].astype(float)
        values[is_large] = np.log(large) - 1 / (2 * large) - 1 / (12 * large**2)
    return values


def hypergeometric(total: int, marked: Integers, drawn: Any) -> tuple[Integers, Floats]:
    """How many marked items a draw may hold, and the probabilities, of shape (draws, outcomes).

    >>> hypergeometric(4, np.array([2]), 2)
    (array([[0, 1, 2]]), array([[0.16666667, 0.66666667, 0.16666667]]))
    """
    a, b = marked[:, None], np.reshape(drawn, (-1, 1))
    most = np.minimum(a, b)
    k = np.minimum(np.maximum(a + b - total, 0) + np.arange(min(_SUPPORT, most.max() + 1)), most)
    weights = np.ones(k.shape)
    ratios = (a - k) / (k + 1) * (b - k) / (total - a - b + k + 1)
    np.cumprod(ratios[:, :-1], axis=1, out=weights[:, 1:])
    return k, weights / weights.sum(axis=1, keepdims=True)
