"""What each row costs the model: its surprise, and the other figures that are averaged."""

from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Rows
from crossent.kernels import Labels, Operations, Value, per_row
from crossent.kernels.formulas import statistics
from crossent.kernels.formulas.probabilities import normalise
from crossent.scoring.reading import Forecast, Truth
from crossent.stats.intervals import Floats


@dataclass(frozen=True)
class Judgement:
    """A model's figures for each row. Classes that tie for its pick share the `hit`."""

    surprise: Floats
    hit: Floats
    brier: Floats


@per_row(outputs=3)
def _judgement(
    xp: Operations, truth: Labels | Rows, model: Rows, most: Value | None
) -> tuple[Value, Value, Value]:
    q = normalise(xp, model)
    top = xp.max(lambda y: y, q.values)
    if isinstance(truth, Labels):
        surprise = statistics.surprise_at(xp, q, label=truth, most=most)
        chances = xp.each(lambda mark: xp.where(mark, 1.0, 0.0), xp.marks(q.values, truth))
    else:
        surprise = statistics.cross_entropy.program(xp, truth, model, most)
        chances = truth.values

    def terms(chance: Value, y: Value) -> tuple[Value, Value, Value]:
        picked, error = xp.where(y == top, 1.0, 0.0), q.probability(y) - chance
        return picked, picked * chance, error * error

    ties, hits, squares = xp.sum(terms, chances, q.values)
    return surprise, hits / ties, squares


def judge(truth: Truth, forecast: Forecast, clip: float | None) -> Judgement:
    """Compare a forecast with the truth, row by row."""
    given = Rows(truth) if truth.ndim == 2 else Labels(truth)
    surprise, hit, squares = _judgement(given, _rows(forecast), -log(clip) if clip else None)
    # With two classes the custom is to count the error of one of them.
    if forecast.values.shape[1] == 2:
        squares *= 0.5
    return Judgement(surprise, hit, squares)


def probabilities_of(forecast: Forecast) -> Floats:
    """The forecast as probabilities that sum to 1."""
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
    """One element of each row."""
    return np.asarray(matrix[np.arange(len(matrix)), columns])


def _rows(forecast: Forecast) -> Rows:
    return Rows(forecast.values, "logits" if forecast.logits else "probabilities")
