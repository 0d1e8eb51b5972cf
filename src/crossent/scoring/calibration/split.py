"""How much of a loss is miscalibration: what a recalibration saves on rows that it never saw."""

from dataclasses import dataclass, replace
from math import exp, inf, isfinite, log
from typing import Literal

import numpy as np

from crossent.distributions import Logits
from crossent.measures import cross_entropy, surprise
from crossent.scoring.calibration.fitting import Regression
from crossent.scoring.calibration.recalibration import LEAST_LOGARITHM, Recalibration, with_doubt
from crossent.scoring.calibration.sampling import Sample
from crossent.scoring.reading import Forecast
from crossent.stats.intervals import Floats
from crossent.tables.columns import scramble

FOLDS = 5
# Standard deviations of the priors, wide enough to matter only when the rows are few.
_SLOPE_PRIOR, _SHIFT_PRIOR = 2.0, 3.0
# The share of the rows that must have the very lowest forecast for it to be a step of a scale.
_LUMP = 0.02
# A fault is named when it saves 2 nats over the held-out rows, and is not a sliver of the loss.
_EVIDENCE, _SLIVER = 2.0, 0.002

Verdict = Literal["calibrated", "overconfident", "underconfident", "biased", "backwards"]


@dataclass(frozen=True)
class Calibration:
    """The cross-entropy, split into `miscalibration` and what remains `after` recalibration."""

    miscalibration: float
    after: float
    verdict: Verdict
    recalibration: Recalibration
    sampled_rows: int


def calibrate(
    sample: Sample, forecast: Forecast, classes: tuple[str, ...], loss: float
) -> tuple[Calibration, Floats]:
    """Split a `loss`, in nats. Also gives each sampled row's held-out recalibrated forecast."""
    costs = surprise(Logits(forecast.values) if forecast.logits else forecast.values)
    logarithms = np.ascontiguousarray(-costs.T)
    floor, stand_in = _floor(logarithms)
    regression, parameters = _fit(_regression(sample, logarithms, floor, stand_in))
    held_out = with_doubt(_held_out(regression, parameters, sample).T)

    after = sample.mean(cross_entropy(sample.truth, held_out))
    if isfinite(loss):
        # As a ratio, the sample's luck in the rows that it drew cancels.
        before = sample.mean(sample.surprise)
        after = loss * min(after / before, 1.0) if before else loss
    slope, shift = parameters[0], parameters[1] if len(regression.features) > 1 else 0.0
    biases = parameters[len(regression.features) :]
    recalibration = Recalibration(
        classes,
        temperature=float(1 / slope) if slope else inf,
        biases=tuple((biases - biases.mean()).tolist()),
        floor=exp(floor),
        floor_logit=float(slope * stand_in + shift),
    )
    independent = min(regression.weight.sum(), len(np.unique(sample.unit)))
    verdict = _verdict(loss, after, slope, independent)
    return Calibration(loss - after, after, verdict, recalibration, len(sample)), held_out


def _floor(logarithms: Floats) -> tuple[float, float]:
    """The logarithm at or below which forecasts are one lump, and the value to take for it.

    A forecast of 0, or the lowest step of a coarse scale, stands for everything below some point,
    so a temperature does not suit it. Zero is taken as half the smallest other forecast.
    """
    least = float(logarithms.min())
    if least > -inf and np.mean((logarithms <= least + 1e-6).any(axis=0)) > max(
        _LUMP, 10 / logarithms.shape[1]
    ):
        return least + 1e-6, max(least, LEAST_LOGARITHM)
    smallest = logarithms.min(where=logarithms > -inf, initial=-log(2))
    return -inf, max(smallest - log(2), LEAST_LOGARITHM)


def _regression(sample: Sample, logarithms: Floats, floor: float, stand_in: float) -> Regression:
    """The problem to solve, with the biases held at 0. Forecasts at the floor get a shift."""
    lump = logarithms <= floor
    features = np.array([np.maximum(logarithms, stand_in), lump][: 1 + lump.any()], dtype=float)
    priors = np.array([_SLOPE_PRIOR, _SHIFT_PRIOR][: len(features)])
    precision = np.append(priors**-2, np.full(len(logarithms), 1e12))
    centre = np.zeros(len(precision))
    centre[0] = 1
    # Scaled to sum to the number of equally weighted rows that would say as much.
    weight = sample.weight / np.sum(sample.weight**2)
    return Regression(features, sample.truth.T, weight, centre, precision)


def _fit(regression: Regression) -> tuple[Regression, Floats]:
    """Fit the temperature, then free the biases as far as the classes' errors exceed chance.

    With many classes and few rows for each, free biases would cost more than they save.
    """
    start = regression.centre.copy()
    start[0] = 1 / max(1.0, regression.predict(start)[1] / regression.weight.sum() / 10)
    parameters = regression.fit(start)
    q, _ = regression.predict(parameters)
    errors = (regression.truth - q) * regression.weight
    excess = np.sum(errors.sum(axis=1) ** 2) - np.sum(errors**2)
    curvature = np.sum(np.einsum("kn,n->k", q * (1 - q), regression.weight) ** 2)
    variance = np.clip(excess / max(curvature, 1e-12), 1e-12, 25.0)
    precision = regression.precision.copy()
    precision[len(regression.features) :] = 1 / variance
    regression = replace(regression, precision=precision)
    return regression, regression.fit(parameters)


def _held_out(regression: Regression, parameters: Floats, sample: Sample) -> Floats:
    """Each row's probabilities under a fit to the other folds. A cluster stays in one fold."""
    _, order = np.unique(scramble(~sample.unit), return_inverse=True)
    folds = order % FOLDS
    held_out = np.empty_like(regression.truth)
    for fold in range(min(FOLDS, order.max() + 1)):
        inside, outside = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        fitted = regression.of_rows(outside).fit(parameters)
        held_out[:, inside], _ = regression.of_rows(inside).predict(fitted)
    return held_out


def _verdict(loss: float, after: float, slope: float, rows: float) -> Verdict:
    saving = loss - after
    if isfinite(loss) and (saving * rows < _EVIDENCE or saving < _SLIVER * loss):
        return "calibrated"
    if slope < -0.1:
        return "backwards"
    if slope < 0.93 or not isfinite(loss):
        return "overconfident"
    return "underconfident" if slope > 1.07 else "biased"
