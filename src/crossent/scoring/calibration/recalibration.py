"""The map from a model's probabilities to calibrated ones."""

from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from crossent.distributions import Logits
from crossent.errors import LabelError, ShapeError
from crossent.measures import binary_cross_entropy, surprise
from crossent.scoring.columns.classes import classes_of
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.stats.intervals import Floats

# This much of every recalibrated forecast is spread evenly, so that none is ever 0 or 1.
SMOOTHING = 1e-12
# Logits of -1e9 are a common mask. Clipped to this, they still rule a class out.
MIN_LOG_PROBABILITY = -1000.0


@dataclass(frozen=True)
class Recalibration:
    """A map from a model's probabilities to calibrated ones: temperature scaling with biases.

        q' = softmax(log q / temperature + biases)

    Where q ≤ `floor`, `floor_logit` takes the place of log q / temperature. `score` fits one as
    `Score.recalibration`: call it on new predictions of the same model.

    Attributes:
        classes: The names of the classes, in the order of the model's columns.
        temperature: Above 1 it softens the forecasts, and below 1 it sharpens them.
        biases: What is added to each class's logit.
        floor: 0, or the lowest step of a coarse scale of forecasts.
        floor_logit: The logit of a forecast at or below the floor.

    Examples:
        >>> soften = Recalibration(("no", "yes"), 2, biases=(0, 0), floor=0, floor_logit=-3)
        >>> soften([0.9, 0.5, 1.0])
        array([0.75 , 0.5  , 0.9526])

    References:
        Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks. ICML.
    """

    classes: tuple[str, ...]
    temperature: float
    biases: tuple[float, ...]
    floor: float
    floor_logit: float

    def __call__(self, predictions: Any) -> Floats:
        """Recalibrate predictions.

        Args:
            predictions: Probabilities or `Logits` of shape (..., classes). A data frame's columns
                are matched to `classes` by name. With two classes, a number or an array of shape
                (rows,) gives the probability or log-odds of the second.

        Returns:
            Probabilities of the same shape and column order, none of them 0 or 1.

        Raises:
            ShapeError: If the last axis does not have a value for each class.
            LabelError: If a data frame's columns do not name the classes.
            DistributionError: If a row is not a distribution, rounding aside.
        """
        logits = isinstance(predictions, Logits)
        given = predictions.values if logits else predictions
        values = np.asarray(given, dtype=np.float64)
        if len(self.classes) == 2 and values.ndim < 2:
            q = Logits(values) if logits else values
            losses = [binary_cross_entropy(np.full(values.shape, y), q) for y in (0.0, 1.0)]
            return self._apply(-np.stack(losses, axis=-1), [0, 1])[..., 1]
        if values.shape[-1:] != (len(self.classes),):
            raise ShapeError(
                f"the predictions have shape {values.shape}, but there are {len(self.classes)} "
                "classes. Give each a column"
            )
        order = self._column_classes(getattr(given, "columns", None))
        return self._apply(-surprise(Logits(values) if logits else _renormalised(values)), order)

    def _column_classes(self, columns: Any) -> list[int]:
        """The class that each column belongs to."""
        if columns is None:
            return list(range(len(self.classes)))
        named = classes_of([str(column) for column in columns], self.classes)
        positions = [named.index(name) for name in self.classes]
        if sorted(positions) != list(range(len(positions))):
            raise LabelError(f"the columns {list(columns)} do not name the classes {self.classes}")
        return [int(index) for index in np.argsort(positions)]

    def _apply(self, log_q: Floats, order: list[int]) -> Floats:
        scaled = np.maximum(log_q, MIN_LOG_PROBABILITY) / self.temperature
        log_floor = log(self.floor) if self.floor else -np.inf
        logits = np.where(log_q > log_floor, scaled, self.floor_logit)
        return smoothed(np.exp(-surprise(Logits(logits + np.take(self.biases, order)))))


def smoothed(probabilities: Floats) -> Floats:
    """Probabilities mixed with a trace of the uniform distribution, to keep them off 0 and 1."""
    return np.asarray(probabilities * (1 - SMOOTHING) + SMOOTHING / probabilities.shape[-1])


def _renormalised(values: Floats) -> Floats:
    """Rows divided by their sum, if that is as near to 1 as `score` would accept."""
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(np.abs(totals - 1) <= MAX_ROUNDING + 1e-6, totals, 1)
