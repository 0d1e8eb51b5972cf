"""The map from a model's probabilities to calibrated ones."""

from dataclasses import dataclass
from math import log
from typing import Any, Self

import numpy as np

from crossent.distributions import Logits
from crossent.errors import DistributionError, ShapeError
from crossent.files import PathLike
from crossent.measures import binary_cross_entropy, surprise
from crossent.scoring.calibration import storage
from crossent.scoring.calibration.frames import find_columns, lazily
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.stats.intervals import Floats
from crossent.tables.frames import is_dask_frame

# This much of every recalibrated forecast is spread evenly, so that none is ever 0 or 1.
SMOOTHING = 1e-12
# Smaller probabilities, as of the common mask of -1e9 in logits, count as 0.
MIN_FLOOR = 1e-300


@dataclass(frozen=True)
class Recalibration:
    """A map from a model's probabilities to calibrated ones, as `Score.recalibration` has it.

    Each probability q is first raised to at least `floor`. With x the log-odds of each class,

        q' = softmax(log q / temperature + biases + curve(x) + mixing · asinh x)

    Attributes:
        classes: The names of the classes, in the order of the model's columns.
        temperature: Above 1 it softens the forecasts, and below 1 it sharpens them. It is the
            best for use without the curves.
        biases: What is added to each class's logit.
        floor: What a probability of 0 is taken for.
        knots: Rising log-odds, between which the curves are straight and beyond which level.
        curves: The values at the knots: a row for each class, one row for all, or none.
        mixing: The terms between classes: a row for each class's logit, or none.
        columns: The name of each class's column in the fitted table, or None if it had none.

    Examples:
        >>> soften = Recalibration(("no", "yes"), temperature=2, biases=(0, 0), floor=0.0025)
        >>> soften([0.9, 0.5, 1.0])
        array([0.75 , 0.5  , 0.9524])

    References:
        Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks. ICML.
    """

    classes: tuple[str, ...]
    temperature: float
    biases: tuple[float, ...]
    floor: float = SMOOTHING
    knots: tuple[float, ...] = ()
    curves: tuple[tuple[float, ...], ...] = ()
    mixing: tuple[tuple[float, ...], ...] = ()
    columns: tuple[str | None, ...] = ()

    def __call__(self, predictions: Any) -> Any:
        """Recalibrate predictions.

        Args:
            predictions: Probabilities or `Logits` of shape (..., classes), or a pandas, Polars,
                Arrow or Dask table, whose columns are matched to `classes` by name. With two
                classes, one value a row will do: for the class that a column or Series is named
                after, and otherwise for the second.

        Returns:
            Probabilities in the same form, none of them 0 or 1. A table keeps its other columns.

        Raises:
            ShapeError: If the last axis does not have a value for each class.
            LabelError: If the names of columns do not tell which class is which.
            DistributionError: If a row is not a distribution, rounding aside.
        """
        logits = isinstance(predictions, Logits)
        given = predictions.values if logits else predictions
        if is_dask_frame(given) and not logits:
            return lazily(self, given, self.classes, self.columns)
        found = find_columns(given, self.classes, self.columns)
        try:
            values = np.asarray(found.values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise DistributionError(f"the predictions must be numbers: {error}") from None
        if np.ma.is_masked(given):
            raise DistributionError("some predictions are masked. Drop or fill them")
        is_bare_column = not found.named and values.ndim < 2 and len(self.classes) == 2
        if is_bare_column or found.single is not None:
            own = 1 if found.single is None else found.single
            q = Logits(values) if logits else values
            losses = [
                binary_cross_entropy(np.full(values.shape, float(k == own)), q) for k in (0, 1)
            ]
            return found.rebuild(self._apply(-np.stack(losses, axis=-1))[..., own])
        if values.shape[-1:] != (len(self.classes),):
            raise ShapeError(
                f"the predictions have shape {values.shape}, but there are {len(self.classes)} "
                "classes. Give each a column"
            )
        log_q = -surprise(Logits(values) if logits else _renormalised(values))
        return found.rebuild(self._apply(log_q))

    def save(self, path: PathLike) -> None:
        """Write the map as versioned JSON, which every later release can load.

        Raises:
            CrossentError: If the file cannot be written.
        """
        storage.write(path, vars(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a map that `save` wrote.

        Raises:
            CrossentError: If the file is missing, damaged, of another kind or of a later version.
        """
        return cls(**storage.read(path))

    def _apply(self, log_q: Floats) -> Floats:
        """The map, on log-probabilities of shape (..., classes)."""
        floored = np.maximum(log_q.reshape(-1, len(self.classes)).T, log(self.floor), order="C")
        logits = floored / self.temperature + np.array(self.biases)[:, None]
        if self.curves or self.mixing:
            x = log_odds(floored)
            for index in range(len(x) if self.curves else 0):
                curve = self.curves[index % len(self.curves)]
                logits[index] += np.interp(x[index], self.knots, curve)
            if self.mixing:
                logits += np.einsum("kj,jn->kn", self.mixing, np.arcsinh(x))
        q = np.exp(logits - logits.max(axis=0))
        return smoothed((q / q.sum(axis=0)).T).reshape(log_q.shape)


def log_odds(log_q: Floats) -> Floats:
    """Each class against the sum of the others, from finite values of shape (classes, rows)."""
    if len(log_q) == 2:
        return log_q - log_q[::-1]
    q = np.exp(log_q)
    # Taking a probability near 1 from the total would cancel, so the small ones are summed apart.
    large = np.where(q > 0.75, q, 0)
    q -= large
    others = (q.sum(axis=0) - q) + (large.sum(axis=0) - large)
    return np.asarray(log_q - np.log(others))


def smoothed(probabilities: Floats) -> Floats:
    """Probabilities mixed with a trace of the uniform distribution, to keep them off 0 and 1."""
    return np.asarray(probabilities * (1 - SMOOTHING) + SMOOTHING / probabilities.shape[-1])


def _renormalised(values: Floats) -> Floats:
    """Rows divided by their sum, if that is as near to 1 as `score` would accept."""
    totals = values.sum(axis=-1, keepdims=True)
    return values / np.where(np.abs(totals - 1) <= MAX_ROUNDING + 1e-6, totals, 1)
