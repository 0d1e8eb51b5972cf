"""Split a loss into what a recalibration saves on held-out rows, and what remains."""

from dataclasses import dataclass, replace
from math import exp, inf, isfinite, log
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Logits
from crossent.measures import cross_entropy, surprise
from crossent.scoring.calibration.recalibration import MIN_LOG_PROBABILITY, Recalibration, smoothed
from crossent.scoring.calibration.regression import SoftmaxRegression
from crossent.stats.intervals import Floats
from crossent.stats.rankings import Highest
from crossent.stats.sampling import finish_sample
from crossent.tables.columns import hash64

FOLDS = 5
# Standard deviations of the priors, wide enough to matter only when the rows are few.
_INVERSE_TEMPERATURE_PRIOR, _FLOOR_SHIFT_PRIOR = 2.0, 3.0
# The lowest forecast is taken for a step of a coarse scale if this share of the rows has it.
_MIN_FLOOR_SHARE = 0.02
# A model is called miscalibrated if recalibration saves this many nats over all held-out rows,
# and this share of the loss.
_MIN_TOTAL_SAVING, _MIN_RELATIVE_SAVING = 2.0, 0.002

Verdict = Literal["calibrated", "overconfident", "underconfident", "biased", "backwards"]


@dataclass(frozen=True)
class Calibration:
    """The split of the loss: cross-entropy = `miscalibration` + `after`, in the score's unit.

    Each row is recalibrated by a fit to the other four of five folds, so that a calibrated model is
    not blamed for noise.

    Attributes:
        miscalibration: What recalibration saves, which is never below 0.
        after: The loss that remains after recalibration.
        verdict: `"calibrated"` if the saving is under 0.2% of the loss, or under 2 nats over all
            held-out rows. Otherwise `"overconfident"` (temperature above 1), `"underconfident"`,
            `"biased"` (the biases matter but the temperature does not) or `"backwards"`.
        recalibration: The map, fitted to all the sampled rows.
        sampled_rows: How many rows were used: at most 50,000, or 2 million probabilities.
    """

    miscalibration: float
    after: float
    verdict: Verdict
    recalibration: Recalibration
    sampled_rows: int


@dataclass(frozen=True)
class Sample:
    """A weighted sample of the rows that stands for the whole table.

    Attributes:
        truth: The true probabilities or one-hot labels, of shape (rows, classes).
        forecast: The model's probabilities or logits, of shape (rows, classes).
        loss: Each row's loss in nats.
        weight: Each row's weight, `copies` included. The weights sum to 1.
        copies: How many of the table's rows each stands for.
        cluster: A number that dependent rows share.
    """

    truth: Floats
    forecast: Floats
    loss: Floats
    weight: Floats
    copies: Floats
    cluster: NDArray[np.uint64]

    @classmethod
    def of(cls, candidates: Highest, mean_loss: float) -> Self:
        """Finish a priority sample whose payload is `truth`, `forecast` and `cluster`."""
        records = finish_sample(candidates, mean_loss)
        return cls(
            np.asfortranarray(records["truth"]),
            np.asfortranarray(records["forecast"]),
            records["loss"],
            records["weight"],
            records["copies"],
            records["cluster"],
        )

    def __len__(self) -> int:
        return len(self.weight)

    def mean(self, values: Floats) -> float:
        """An estimate of the mean over the whole table, from a value for each sampled row."""
        return float(np.sum(self.weight * values))


def measure_calibration(
    sample: Sample, forecast: Floats | Logits, classes: tuple[str, ...], loss: float
) -> tuple[Calibration, Floats]:
    """Split the table's mean `loss`, in nats, given the `forecast` for the sampled rows.

    The second result has those rows' held-out recalibrated probabilities, of shape (rows, classes).
    """
    log_q = np.ascontiguousarray(-surprise(forecast).T)
    log_floor, imputed = _find_floor(log_q)
    regression, parameters = _fit(_regression(sample, log_q, log_floor, imputed))
    held_out = smoothed(_cross_validate(regression, parameters, sample).T)

    after = sample.mean(cross_entropy(sample.truth, held_out))
    if isfinite(loss):
        # A ratio estimator: the sampling errors of `after` and `before` largely cancel.
        before = sample.mean(sample.loss)
        after = loss * min(after / before, 1.0) if before else loss
    inverse_temperature = parameters[0]
    floor_shift = parameters[1] if len(regression.features) > 1 else 0.0
    biases = parameters[len(regression.features) :]
    recalibration = Recalibration(
        classes,
        temperature=float(1 / inverse_temperature) if inverse_temperature else inf,
        biases=tuple((biases - biases.mean()).tolist()),
        floor=exp(log_floor),
        floor_logit=float(inverse_temperature * imputed + floor_shift),
    )
    effective_rows = min(regression.weight.sum(), len(np.unique(sample.cluster)))
    verdict = _verdict(loss, after, inverse_temperature, effective_rows)
    return Calibration(loss - after, after, verdict, recalibration, len(sample)), held_out


def _find_floor(log_q: Floats) -> tuple[float, float]:
    """The log-probability at or below which forecasts are censored, and the one to impute there.

    A forecast of 0, or the lowest step of a coarse scale, stands for everything below some point,
    so a temperature does not suit it. Zero is imputed as half the smallest other forecast.
    """
    lowest = float(log_q.min())
    min_share = max(_MIN_FLOOR_SHARE, 10 / log_q.shape[1])
    if lowest > -inf and np.mean((log_q <= lowest + 1e-6).any(axis=0)) > min_share:
        return lowest + 1e-6, max(lowest, MIN_LOG_PROBABILITY)
    lowest_finite = log_q.min(where=log_q > -inf, initial=-log(2))
    return -inf, max(lowest_finite - log(2), MIN_LOG_PROBABILITY)


def _regression(
    sample: Sample, log_q: Floats, log_floor: float, imputed: float
) -> SoftmaxRegression:
    """The problem with its biases held at 0. Forecasts at the floor get an indicator feature."""
    at_floor = log_q <= log_floor
    features = np.array([np.maximum(log_q, imputed), at_floor][: 1 + at_floor.any()], dtype=float)
    deviations = np.array([_INVERSE_TEMPERATURE_PRIOR, _FLOOR_SHIFT_PRIOR][: len(features)])
    precision = np.append(deviations**-2, np.full(len(log_q), 1e12))
    prior_mean = np.zeros(len(precision))
    prior_mean[0] = 1
    # Scaled to sum to Kish's effective sample size, so that the prior gets its due weight.
    weight = sample.weight / np.sum(sample.weight**2)
    return SoftmaxRegression(features, sample.truth.T, weight, prior_mean, precision)


def _fit(regression: SoftmaxRegression) -> tuple[SoftmaxRegression, Floats]:
    """Fit the temperature, and then the biases too, under an empirical Bayes prior.

    With many classes and few rows for each, free biases would overfit. Their prior variance is
    estimated from how far the classes' total residuals exceed chance.
    """
    start = regression.prior_mean.copy()
    start[0] = 1 / max(1.0, regression.predict(start)[1] / regression.weight.sum() / 10)
    parameters = regression.fit(start)
    q, _ = regression.predict(parameters)
    residuals = (regression.truth - q) * regression.weight
    excess = np.sum(residuals.sum(axis=1) ** 2) - np.sum(residuals**2)
    curvature = np.sum(np.einsum("kn,n->k", q * (1 - q), regression.weight) ** 2)
    variance = np.clip(excess / max(curvature, 1e-12), 1e-12, 25.0)
    precision = regression.prior_precision.copy()
    precision[len(regression.features) :] = 1 / variance
    regression = replace(regression, prior_precision=precision)
    return regression, regression.fit(parameters)


def _cross_validate(regression: SoftmaxRegression, parameters: Floats, sample: Sample) -> Floats:
    """Each row's probabilities under a fit to the other folds. A cluster stays in one fold."""
    # Inverted, so that the folds are independent of the hash that drew the sample.
    _, order = np.unique(hash64(~sample.cluster), return_inverse=True)
    folds = order % FOLDS
    held_out = np.empty_like(regression.truth)
    for fold in range(min(FOLDS, order.max() + 1)):
        test, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        fitted = regression.subset(train).fit(parameters)
        held_out[:, test], _ = regression.subset(test).predict(fitted)
    return held_out


def _verdict(loss: float, after: float, inverse_temperature: float, rows: float) -> Verdict:
    saving = loss - after
    if isfinite(loss) and (
        saving * rows < _MIN_TOTAL_SAVING or saving < _MIN_RELATIVE_SAVING * loss
    ):
        return "calibrated"
    if inverse_temperature < -0.1:
        return "backwards"
    if inverse_temperature < 0.93 or not isfinite(loss):
        return "overconfident"
    return "underconfident" if inverse_temperature > 1.07 else "biased"
