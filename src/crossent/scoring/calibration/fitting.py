"""Fit the recalibrations, from none through a temperature and biases to curves, on folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, log

import numpy as np

from crossent.scoring.calibration.curves import MIN_SLOPE, SLOPE_VARIANCE, Basis
from crossent.scoring.calibration.linear import Singles
from crossent.scoring.calibration.recalibration import MIN_FLOOR, SMOOTHING, Recalibration, log_odds
from crossent.scoring.calibration.regression import (
    Fit,
    Fold,
    Parameters,
    Prior,
    fit,
    fit_without_each,
)
from crossent.stats.intervals import Floats


@dataclass(frozen=True)
class Candidate:
    """A recalibration, and its forecasts for each fold when it was fitted to the others."""

    recalibration: Recalibration
    held_out: list[Singles]
    loss: float


class Problem:
    """The rows to fit, in folds.

    Args:
        classes: Their names.
        log_q: For each fold, the log-probabilities, of shape (classes, rows), as is `truth`.
        weight: For each fold, on a scale where 1 is as much evidence as an independent row.
    """

    def __init__(
        self,
        classes: tuple[str, ...],
        log_q: Sequence[Floats],
        truth: Sequence[Singles],
        weight: Sequence[Floats],
    ) -> None:
        self.classes, self.floor = classes, _floor(log_q)
        self.log_q = [np.maximum(part, log(self.floor)) for part in log_q]
        self.folds = []
        for values, y, w in zip(self.log_q, truth, weight, strict=True):
            offset, none = values.astype(np.float32), np.empty((len(y), 0, len(w)), np.float32)
            self.folds.append(Fold(y, w.astype(np.float32), offset, offset[None], none))
        self.zeros = np.zeros(len(classes))

    @cached_property
    def temperature_only(self) -> Fit:
        """The fit of a temperature alone. Its coefficient is the inverse temperature less 1."""
        # From a very sharp start, the curvature would be too near 0 to go by.
        spread = np.mean([-fold.offset[:, :200].mean() for fold in self.folds])
        start = np.array([min(1.0, (2 + log(len(self.classes))) / float(spread + 1e-9)) - 1])
        # Forecasts that hardly differ from even chances may need any sharpening.
        contrast = np.mean([fold.offset[:, :200].var(axis=0).mean() for fold in self.folds])
        variance = SLOPE_VARIANCE / np.clip(10 * float(contrast), 1e-8, 1)
        prior = Prior(np.array([[variance]]), bias_variance=1e-12)
        return fit(self.folds, prior, Parameters(start, self.zeros))

    @cached_property
    def with_biases(self) -> Fit:
        """The fit of a temperature and biases."""
        first = self.temperature_only
        prior = replace(first.prior, bias_variance=_bias_variance(self.folds, first.parameters))
        return fit(self.folds, prior, first.last, first.derivatives)

    @property
    def slope(self) -> float:
        """The inverse of the best temperature, which is below 0 if the forecasts are backwards."""
        return 1 + float(self.with_biases.parameters.coefficients[0])

    def biases_only(self, slope: float = 1.0) -> tuple[list[Fold], Fit]:
        """The fit of biases alone, at a given inverse temperature."""
        folds = [replace(f, offset=slope * f.offset, shared=f.shared[:0]) for f in self.folds]
        start = Parameters(np.zeros(0), self.zeros)
        return folds, fit(folds, Prior(np.zeros((0, 0)), _bias_variance(folds, start)), start)

    def candidates(self) -> tuple[Candidate, Candidate, Candidate]:
        """No change, a temperature with biases, and those with curves. One fold allows no fit."""
        unchanged = self._unchanged()
        if len(self.folds) < 2:
            return unchanged, unchanged, unchanged
        scaled = self._scaled()
        return unchanged, scaled, self._curved(scaled.recalibration)

    def _unchanged(self) -> Candidate:
        """The forecasts as they are, but for the floor."""
        start = Parameters(np.zeros(1), self.zeros)
        return _candidate(self._scaling(1, self.zeros), self.folds, [start] * len(self.folds))

    def _scaled(self) -> Candidate:
        """A temperature, and a bias for each class."""
        slope, folds, found = self.slope, self.folds, self.with_biases
        if slope < MIN_SLOPE and (len(self.classes) == 2 or slope > -MIN_SLOPE):
            slope, (folds, found) = MIN_SLOPE, self.biases_only(MIN_SLOPE)
        scaling = self._scaling(slope, found.parameters.biases)
        return _candidate(scaling, folds, fit_without_each(folds, found))

    def _curved(self, scaling: Recalibration) -> Candidate:
        """Curves and terms between classes, added to a fitted `scaling`."""
        odds = [log_odds(part).astype(np.float32) for part in self.log_q]
        basis, slope = Basis.of(odds, self.folds), 1 / scaling.temperature
        folds = [basis.fold(f, x, slope) for f, x in zip(self.folds, odds, strict=True)]
        prior = basis.prior(max(self.with_biases.prior.bias_variance, 1e-12))
        found = fit(folds, prior, Parameters(np.zeros(len(prior.fixed)), np.array(scaling.biases)))
        fits = [found.parameters, *fit_without_each(folds, found)]
        if len(self.classes) == 2:
            fits = [basis.in_order(each, slope) for each in fits]
        return _candidate(basis.added_to(scaling, fits[0]), folds, fits[1:])

    def _scaling(self, slope: float, biases: Floats) -> Recalibration:
        return Recalibration(self.classes, 1 / slope, tuple(biases.tolist()), self.floor)


def _floor(log_q: Sequence[Floats]) -> float:
    """What a forecast of 0 is taken for: half the smallest other one, or less if none was 0."""
    least = log(MIN_FLOOR)
    lowest = min(float(part.min()) for part in log_q)
    if lowest > least:
        return min(exp(lowest), SMOOTHING)
    lowest = min(float(part.min(where=part > least, initial=-log(2))) for part in log_q)
    return max(exp(lowest) / 2, MIN_FLOOR)


def _bias_variance(folds: Sequence[Fold], parameters: Parameters) -> float:
    """The biases' prior variance, from how far the classes' total residuals exceed chance.

    With many classes and few rows for each, free biases would overfit.
    """
    sums = np.zeros((3, len(parameters.biases)))
    for fold in folds:
        q, _ = fold.predict(parameters)
        residuals = fold.truth - q
        sums += [np.einsum("kn,n", x, fold.weight) for x in (residuals, residuals**2, q * (1 - q))]
    totals, chance, curvature = sums
    excess = totals @ totals - chance.sum()
    return float(np.clip(excess / max(curvature @ curvature, 1e-12), 1e-12, 25.0))


def _candidate(whole: Recalibration, folds: Sequence[Fold], fits: list[Parameters]) -> Candidate:
    held_out = [fold.predict(each)[0] for fold, each in zip(folds, fits, strict=True)]
    loss = sum(
        -np.sum(np.einsum("kn,kn->n", fold.truth, np.log(q)) * fold.weight, dtype=float)
        for fold, q in zip(folds, held_out, strict=True)
    )
    return Candidate(whole, held_out, float(loss))
