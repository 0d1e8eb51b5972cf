"""AUC and average precision, from a summary of bounded size that merges across batches.

The rows with the highest scores are kept as they are, since average precision turns on their exact
order. The rest go into a fine histogram of log-odds, whose bins widen by powers of two until they
span the scores. Both depend only on the set of rows, so neither batches nor their order matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.kernels import is_compiled
from crossent.stats.intervals import Floats

Keys = NDArray[np.int64]
# The weight of positives is the real part and that of negatives the imaginary, to add both at once.
Masses = NDArray[np.complex128]

_EXACT_ROWS, _MAX_PENDING_ROWS, _MAX_BINS = 1 << 16, 1 << 20, 1 << 17
# The keys of the probabilities 1 and 0 are this and its negative.
_END = int(np.float64(1).view(np.int64))


class _Rows(NamedTuple):
    keys: Keys
    truth: NDArray[Any]
    weights: Floats | None

    def take(self, rows: NDArray[np.intp]) -> "_Rows":
        weights = None if self.weights is None else self.weights[rows]
        return _Rows(self.keys[rows], self.truth[rows], weights)

    def masses(self) -> Masses:
        masses = np.empty(len(self.keys), complex)
        masses.real = self.truth if self.weights is None else self.truth * self.weights
        np.subtract(1.0 if self.weights is None else self.weights, masses.real, out=masses.imag)
        return masses


@dataclass(frozen=True)
class _Histogram:
    """Masses by bin, for keys from `low` to `high`. The first and last bins are for 0 and 1."""

    low: int = _END
    high: int = -_END
    masses: Masses = field(default_factory=lambda: np.zeros(2, complex))

    @property
    def shift(self) -> int:
        """How many low bits of a key the bins ignore."""
        return (max(self.high - self.low, 0) // _MAX_BINS).bit_length()

    def widened(self, low: int, high: int) -> "_Histogram":
        """A copy that also spans these keys."""
        low, high = min(low, self.low), max(high, self.high)
        shift = _Histogram(low, high).shift
        masses = np.zeros(max((high >> shift) - (low >> shift) + 3, 2), complex)
        masses[[0, -1]] = self.masses[[0, -1]]
        if len(self.masses) > 2:
            bins = np.arange(len(self.masses) - 2) + (self.low >> self.shift)
            np.add.at(masses, (bins >> shift - self.shift) - (low >> shift) + 1, self.masses[1:-1])
        return _Histogram(low, high, masses)

    def __add__(self, other: "_Histogram") -> "_Histogram":
        if len(other.masses) == 2 and not other.masses.any():
            return self
        both = self.widened(other.low, other.high)
        both.masses[:] += other.widened(self.low, self.high).masses
        return both

    def with_rows(self, pieces: tuple[_Rows, ...], cutoff: int) -> "_Histogram":
        """A copy that spans all these rows, and also holds those whose key is at most `cutoff`."""
        spans = [_inner_span(piece.keys) for piece in pieces]
        wide = self.widened(min(low for low, _ in spans), max(high for _, high in spans))
        scale = wide.shift, wide.low, len(wide.masses) - 1
        for piece in pieces:
            if is_compiled(len(piece.keys)):
                _compiled_fill()(wide.masses, *piece, cutoff, *scale)
            else:
                below = piece.take(np.flatnonzero(piece.keys <= cutoff))
                np.add.at(wide.masses, _bin(below.keys, *scale), below.masses())
        return wide


def _bin(key: Any, shift: int, low: int, last: int) -> Any:
    """For one key or an array of them."""
    return ((key >> shift) - (low >> shift) + 1) * (abs(key) < _END) + last * (key == _END)


@cache
def _compiled_fill() -> Callable[..., None]:
    """One pass over the rows, where NumPy takes a dozen. Numba loads late."""
    from numba.extending import register_jitable

    from crossent.internals.numba import jit

    def fill(
        masses: Masses, keys: Keys, truth: Any, weights: Any, cutoff: int, *scale: int
    ) -> None:
        for row in range(len(keys)):
            if keys[row] <= cutoff:
                weight = 1.0 if weights is None else weights[row]
                positive = truth[row] * weight
                masses[np.uintp(_bin(keys[row], *scale))] += complex(positive, weight - positive)

    register_jitable(_bin)
    compiled: Callable[..., None] = jit(fill)
    return compiled


def _inner_span(keys: Keys) -> tuple[int, int]:
    """The lowest and highest key, but for those of 0 and 1, which would waste most of the bins."""
    low, high = int(keys.min(initial=_END)), int(keys.max(initial=-_END))
    return _inner_span(keys[np.abs(keys) < _END]) if low == -_END or high == _END else (low, high)


@dataclass(frozen=True)
class Discrimination:
    """How well scores order two classes. Exact up to 65,536 rows, and under 30 MB for any number.

    Attributes:
        pieces: Rows that are not in the histogram. Adding collects them until they are many.
        cutoff: The highest key in the histogram. After compacting, the pieces have those above it.

    Examples:
        >>> first = Discrimination.of(np.array([0.1, 0.4]), np.array([0, 0]))
        >>> (first + Discrimination.of(np.array([0.35, 0.8]), np.array([1, 1]))).areas()
        (0.75, 0.8333)
    """

    pieces: tuple[_Rows, ...] = ()
    histogram: _Histogram = field(default_factory=_Histogram)
    cutoff: int = -_END - 1

    @classmethod
    def of(
        cls,
        scores: Floats,
        truth: NDArray[Any],
        weights: Floats | None = None,
        *,
        log_odds: bool = False,
    ) -> "Discrimination":
        """The summary of a batch. It holds on to `truth` and `weights`, so do not change them.

        Args:
            scores: Each row's probability of the positive class, or with `log_odds` its log-odds.
            truth: 1 for the positive class and 0 for the other. A soft label counts for both.
            weights: Each row's weight, or None for 1.
        """
        scores = np.asarray(scores, np.float64)
        if log_odds:
            # On the scale of the keys below, with its ends at ±709, where exp overflows.
            keys = np.clip(scores * (2.0**52 / log(2)), -_END, _END).astype(np.int64)
        else:
            # A float's bits rise as its logarithm does, so this rises as the log-odds do.
            keys = np.abs(scores).view(np.int64)  # −0.0 has other bits than 0.
            keys -= np.maximum(rest := 1 - scores, 0, out=rest).view(np.int64)
            np.minimum(keys, _END, out=keys)
        return cls((_Rows(keys, truth, weights),))

    def __add__(self, other: "Discrimination") -> "Discrimination":
        cutoff = max(self.cutoff, other.cutoff)
        both = Discrimination(self.pieces + other.pieces, self.histogram + other.histogram, cutoff)
        pending = sum(len(piece.keys) for piece in both.pieces)
        return both if pending <= _MAX_PENDING_ROWS else both.compacted()

    def compacted(self) -> "Discrimination":
        """The same summary at its smallest: 4 MB at most."""
        if not self.pieces:
            return self
        cutoff = self.cutoff
        above = [piece.take(np.flatnonzero(piece.keys > cutoff)) for piece in self.pieces]
        keys = np.concatenate([piece.keys for piece in above])
        if len(keys) > _EXACT_ROWS:
            cutoff = int(np.partition(keys, -_EXACT_ROWS - 1)[-_EXACT_ROWS - 1])
            above = [piece.take(np.flatnonzero(piece.keys > cutoff)) for piece in above]
        masses = np.concatenate([piece.masses() for piece in above])
        weights = masses.real + masses.imag
        truth = np.divide(masses.real, weights, out=np.zeros(len(weights)), where=weights > 0)
        exact = _Rows(np.concatenate([piece.keys for piece in above]), truth, weights)
        return Discrimination((exact,), self.histogram.with_rows(self.pieces, cutoff), cutoff)

    def areas(self) -> tuple[float | None, float | None]:
        """The AUC and the average precision, as scikit-learn defines them. None with one class."""
        summary = self.compacted()
        if not summary.pieces:
            return None, None
        keys, codes = np.unique(summary.pieces[0].keys, return_inverse=True)
        np.add.at(exact := np.zeros(len(keys), complex), codes, summary.pieces[0].masses())
        binned = summary.histogram.masses
        # A bin is a tie as far as it stands above its neighbours, and otherwise evenly spread.
        # The bins of 0 and 1 are no neighbours, as any gap may lie between them and the rest.
        weights = np.pad(binned.real[1:-1] + binned.imag[1:-1], 1)
        spread = np.zeros(len(binned) + len(exact))
        spread[1 : len(binned) - 1] = (weights[:-2] + weights[2:]) / 2
        masses, spread = np.append(binned, exact)[::-1], spread[::-1]
        masses, spread = masses[masses != 0], spread[masses != 0]
        positives, negatives, weights = masses.real, masses.imag, masses.real + masses.imag
        hits, alarms = np.cumsum(positives), np.cumsum(negatives)
        if not (len(masses) and hits[-1] > 0 and alarms[-1] > 0):
            return None, None
        auc = np.sum(negatives / alarms[-1] * (hits - positives / 2)) / hits[-1]
        back = np.minimum(spread / weights, 1) / 2
        precision = (hits - back * positives) / (hits + alarms - back * weights)
        return float(auc), float(np.sum(positives * precision) / hits[-1])
