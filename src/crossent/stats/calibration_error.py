"""The expected calibration error (ECE), from sums by bin that merge across batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

BINS = 10


@dataclass(frozen=True)
class CalibrationError:
    """The mean gap between forecast and frequency, over `BINS` bins of equal width.

    Attributes:
        weight: That of all the rows.
        gaps: For each bin, the weighted sum of what happened less what was forecast.

    Examples:
        >>> CalibrationError.of(np.array([0.9, 0.9, 0.2, 0.2]), np.array([1, 0, 0, 0])).value
        0.3
    """

    weight: float = 0.0
    gaps: Any = 0.0

    @classmethod
    def of(
        cls, predicted: Floats, observed: NDArray[Any], weights: Floats | None = None
    ) -> "CalibrationError":
        """The sums of a batch, from the two results of `judged_class` and any weights."""
        gaps = observed - predicted
        if weights is not None:
            gaps *= weights
        weight = len(gaps) if weights is None else weights.sum()
        return cls(float(weight), np.bincount(bin_of(predicted), gaps, BINS))

    def __add__(self, other: "CalibrationError") -> "CalibrationError":
        return CalibrationError(self.weight + other.weight, self.gaps + other.gaps)

    @property
    def value(self) -> float:
        return float(np.abs(self.gaps).sum() / self.weight)


def bin_of(predicted: Floats) -> NDArray[np.intp]:
    """Each probability's bin. One on an edge, as 0.3 or 1 − 0.7 is, goes in the bin above."""
    scaled = predicted * (BINS + 1e-9)
    return np.minimum(scaled, BINS - 1, out=scaled).astype(np.intp)


def judged_class(q: Floats, truth: NDArray[Any], yes: int = 1) -> tuple[Floats, NDArray[Any]]:
    """The probability of one of two classes, or else of the likeliest, and its outcome.

    Args:
        q: Probabilities, of shape (rows, classes).
        truth: Each row's class, of shape (rows,), or its true probabilities, shaped like `q`.
        yes: Which of two classes.
    """
    if q.shape[1] == 2:
        return q[:, yes], truth == yes if truth.ndim == 1 else truth[:, yes]
    rows, pick = np.arange(len(q)), q.argmax(axis=1)
    return q[rows, pick], truth == pick if truth.ndim == 1 else truth[rows, pick]
