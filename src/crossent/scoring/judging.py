"""What each row costs the model: its surprise, and the other figures that are averaged."""

from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Rows
from crossent.kernels import Labels, compile_from, statistics
from crossent.scoring.reading import Floats, Forecast, Truth

# Above this probability, the digits of the surprise are in the other classes' probabilities.
_NEAR_CERTAIN = 1 - 1e-6


@dataclass(frozen=True)
class Judgement:
    """A model's figures for each row. Classes that tie for its pick share the `hit`."""

    probabilities: Floats
    surprise: Floats
    hit: Floats
    brier: Floats


def judge(truth: Truth, forecast: Forecast, clip: float | None) -> Judgement:
    """Compare a forecast with the truth, row by row."""
    q = probabilities_of(forecast)
    top = q.max(axis=1)
    picked = q == top[:, None]
    ties = 1.0 if np.count_nonzero(picked) == len(q) else picked.sum(axis=1, dtype=np.int32)
    if truth.ndim == 1:
        given = pick(q, truth)
        hit = (given == top) / ties
        brier = np.maximum(_dot(q, q) - 2 * given + 1, 0)
    else:
        given = None
        hit = _dot(truth, picked) / ties
        brier = _dot(q - truth, q - truth)
    # With two classes the custom is to count the error of one of them.
    brier = brier / 2 if q.shape[1] == 2 else brier
    return Judgement(q, surprise_at(truth, forecast, clip, given), hit, brier)


def surprise_at(
    truth: Truth, forecast: Forecast, clip: float | None, given: Floats | None = None
) -> Floats:
    """The cross-entropy of each row. `given` is the probability of each label, if it is at hand."""
    most = -log(clip) if clip else None
    if truth.ndim == 2:
        surprise = statistics.cross_entropy(Rows(truth), _rows(forecast), most)
    elif forecast.logits or clip:
        surprise = statistics.nll(Labels(truth), _rows(forecast), most)
    else:
        # One logarithm a row is so little work that a compiler would never repay its loading.
        given = pick(forecast.values, truth) if given is None else given
        with compile_from(np.inf):
            surprise = statistics.surprise_of_event(given)
        sure = np.flatnonzero(given > _NEAR_CERTAIN)
        if len(sure):
            surprise[sure] = statistics.nll(Labels(truth[sure]), Rows(forecast.values[sure]))
    return np.asarray(surprise)


def probabilities_of(forecast: Forecast) -> Floats:
    """The forecast as probabilities."""
    if not forecast.logits:
        return forecast.values
    return np.asarray(statistics.probabilities(_rows(forecast)))


def entropy_and_kl(truth: Truth, forecast: Forecast) -> tuple[Floats, Floats]:
    """The two parts of each row's cross-entropy, where the truth gives the real chances."""
    chances = as_chances(truth, forecast.values.shape[1])
    entropy, kl = statistics.entropy_and_kl(Rows(chances), _rows(forecast))
    return entropy, kl


def as_chances(truth: Truth, classes: int) -> Floats:
    """The truth with a column for each class."""
    return truth if truth.ndim == 2 else (np.arange(classes)[:, None] == truth).astype(float).T


def pick(matrix: Floats, columns: NDArray[np.intp]) -> Floats:
    """One element of each row. A flat index is three times as fast as a pair of indices."""
    rows = np.arange(len(matrix))
    by_column = matrix.flags.f_contiguous
    places = columns * len(matrix) + rows if by_column else rows * matrix.shape[1] + columns
    return np.asarray(matrix.ravel("F" if by_column else "C").take(places))


def _rows(forecast: Forecast) -> Rows:
    return Rows(forecast.values, "logits" if forecast.logits else "probabilities")


def _dot(left: Floats, right: Floats | NDArray[np.bool_]) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", left, right))
