"""A smooth map from a model's probabilities to better ones, and how it is fitted."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from crossent.distributions import Logits
from crossent.errors import LabelError, ShapeError
from crossent.measures import binary_cross_entropy, surprise
from crossent.scoring.columns.classes import classes_of
from crossent.scoring.columns.rounding import MOST_ROUNDING
from crossent.stats.intervals import Floats

# This much of every recalibrated forecast is spread evenly, so that none is ever 0 or 1.
DOUBT = 1e-12
# Logits of -1e9 are a common mask. Held here, they still rule a class out.
LEAST_LOGARITHM = -1000.0


@dataclass(frozen=True)
class Recalibration:
    """softmax(log q / `temperature` + `biases`), with `floor_logit` wherever q ≤ `floor`.

    Call it on new predictions of the same model. It takes probabilities or `Logits`, with a column
    for each of `classes` (a data frame's are matched by name), or one value a row for the second
    of two classes. It returns probabilities of the same shape, none of them 0 or 1.

    >>> soften = Recalibration(("no", "yes"), temperature=2, biases=(0, 0), floor=0, floor_logit=-3)
    >>> soften([0.9, 0.5, 1.0])
    array([0.75 , 0.5  , 0.9526])
    """

    classes: tuple[str, ...]
    temperature: float
    biases: tuple[float, ...]
    floor: float
    floor_logit: float

    def __call__(self, predictions: Any) -> Floats:
        logits = isinstance(predictions, Logits)
        given = predictions.values if logits else predictions
        values = np.asarray(given, dtype=np.float64)
        if len(self.classes) == 2 and values.ndim < 2:
            q = Logits(values) if logits else values
            costs = [binary_cross_entropy(np.full(values.shape, y), q) for y in (0.0, 1.0)]
            return self._apply(-np.stack(costs, axis=-1), [0, 1])[..., 1]
        if values.shape[-1:] != (len(self.classes),):
            raise ShapeError(
                f"the predictions have shape {values.shape}, but there are {len(self.classes)} "
                "classes. Give each a column"
            )
        order = self._order(getattr(given, "columns", None))
        return self._apply(-surprise(Logits(values) if logits else _unrounded(values)), order)

    def _order(self, columns: Any) -> list[int]:
        """The class that each column belongs to."""
        if columns is None:
            return list(range(len(self.classes)))
        named = classes_of([str(column) for column in columns], self.classes)
        places = [named.index(name) for name in self.classes]
        if sorted(places) != list(range(len(places))):
            raise LabelError(f"the columns {list(columns)} do not name the classes {self.classes}")
        return [int(index) for index in np.argsort(places)]

    def _apply(self, logarithms: Floats, order: list[int]) -> Floats:
        scaled = np.maximum(logarithms, LEAST_LOGARITHM) / self.temperature
        lowest = log(self.floor) if self.floor else -np.inf
        logits = np.where(logarithms > lowest, scaled, self.floor_logit)
        return with_doubt(np.exp(-surprise(Logits(logits + np.take(self.biases, order)))))


def with_doubt(probabilities: Floats) -> Floats:
    """Probabilities kept away from 0 and 1."""
    return np.asarray(probabilities * (1 - DOUBT) + DOUBT / probabilities.shape[-1])


def _unrounded(values: Floats) -> Floats:
    """Rows divided by their sum, if that is as near to 1 as `score` would accept."""
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(np.abs(totals - 1) <= MOST_ROUNDING + 1e-6, totals, 1)
