"""Softmax regression with a normal prior, by Newton's method, and its cross-validation.

Arrays have the rows on their last axis, which is faster than the reverse for few classes. They
are float32, whose rounding is far below the noise of any sample; sums over folds are float64.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add, mul
from typing import NamedTuple, Self

import numpy as np

from crossent.scoring.calibration.linear import Singles, products, solve, times
from crossent.stats.intervals import Floats

# Past this many classes, the biases' block of the Hessian is approximated by its diagonal.
_MAX_FULL_HESSIAN_CLASSES = 40
_MAX_STEPS = 40
# A step is the last if it promises less than this share of the loss. It leaves far less.
_TOLERANCE, _FOLD_TOLERANCE = 3e-4, 1.5e-3
# After a step that promises less than this share, a fold with so many values keeps its Hessian.
_SHORT_STEP, _COSTLY_FEATURES = 0.03, 600_000
# Added to the Hessian's diagonal, in proportion, so that rounding cannot make it indefinite.
_DAMPING = 1e-5


class Parameters(NamedTuple):
    """The coefficients of the shared features and then of each class's own, and the biases."""

    coefficients: Floats
    biases: Floats

    def moved(self, step: "Parameters", length: float = 1.0) -> "Parameters":
        return Parameters(*(at + length * by for at, by in zip(self, step, strict=True)))


@dataclass(frozen=True)
class Derivatives:
    """The loss of some rows, its gradient and its Hessian, in blocks. They add over rows."""

    loss: float
    gradient: Floats
    bias_gradient: Floats
    hessian: Floats
    cross_hessian: Floats
    bias_hessian: Floats

    def __add__(self, other: "Derivatives") -> "Derivatives":
        return Derivatives(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Fold:
    """Some rows of the problem: logits = offset + features · coefficients + biases.

    Attributes:
        truth: Of shape (classes, rows), as is `offset`.
        weight: Of shape (rows,), on a scale where 1 is as much evidence as an independent row.
        shared: Features with one coefficient for all classes, of shape (features, classes, rows).
        own: Features with a coefficient for each class, of shape (classes, features, rows).
    """

    truth: Singles
    weight: Singles
    offset: Singles
    shared: Singles
    own: Singles

    def predict(self, parameters: Parameters) -> tuple[Singles, float]:
        """The probabilities that some parameters give, and their total loss."""
        shared, own = np.split(parameters.coefficients.astype(np.float32), [len(self.shared)])
        logits = self.offset + parameters.biases.astype(np.float32)[:, None]
        logits += np.einsum("f,fkn->kn", shared, self.shared)
        if own.size:
            logits += np.einsum("kf,kfn->kn", own.reshape(self.own.shape[:2]), self.own)
        logits -= logits.max(axis=0)
        at_truth = np.einsum("kn,kn->n", self.truth, logits)
        # Products of smaller probabilities would be subnormal, and so very slow.
        q = np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals = q.sum(axis=0)
        q /= totals
        return q, float(np.sum(self.weight * (np.log(totals) - at_truth), dtype=float))

    def derivatives(self, parameters: Parameters, near: Derivatives | None = None) -> Derivatives:
        """The derivatives. Where the Hessian is costly, that of a point `near` by is kept."""
        q, loss = self.predict(parameters)
        weighted = q * self.weight
        residuals = weighted - self.truth * self.weight
        # Centring the features within each row spares the Hessian a cancellation.
        centred = self.shared - np.einsum("fkn,kn->fn", self.shared, q)[:, None]
        gradient = np.append(
            np.einsum("fkn,kn->f", centred, residuals), np.einsum("kfn,kn->kf", self.own, residuals)
        )
        first = loss, gradient.astype(float), residuals.sum(axis=1, dtype=float)
        if near and self.own.size + self.shared.size > _COSTLY_FEATURES:
            return Derivatives(*first, near.hessian, near.cross_hessian, near.bias_hessian)
        return Derivatives(*first, *self._hessian(q, weighted, centred))

    def _hessian(self, q: Singles, weighted: Singles, centred: Singles) -> tuple[Floats, ...]:
        """Its blocks: coefficients by coefficients, by biases, and biases by biases."""
        (classes, width, _), count = self.own.shape, len(self.shared)
        curvature = weighted * (1 - q)
        scaled = centred * weighted
        hessian = products(scaled.reshape(count, q.size), centred.reshape(count, q.size))
        cross = np.einsum("fkn->fk", scaled)
        if width:
            means, curved = self.own * q[:, None], self.own * curvature[:, None]
            own = np.empty((classes, classes, width, width))
            for k in range(classes):
                own[k, k] = products(curved[k], self.own[k])
                own[k, :k] = -products(means[k] * self.weight, means[:k])
                own[:k, k] = own[k, :k].swapaxes(1, 2)
            own_cross = -products(means, weighted)
            own_cross[range(classes), :, range(classes)] = np.einsum("kfn->kf", curved)
            between = np.hstack(list(products(scaled.swapaxes(0, 1), self.own)))
            square = own.swapaxes(1, 2).reshape(classes * width, -1)
            hessian = np.block([[hessian, between], [between.T, square]])
            cross = np.vstack([cross, *own_cross])
        if classes <= _MAX_FULL_HESSIAN_CLASSES:
            bias_hessian = -products(weighted, q)
            np.fill_diagonal(bias_hessian, curvature.sum(axis=1))
        else:
            bias_hessian = weighted.sum(axis=1)  # An upper bound, which keeps the steps short.
        return hessian, cross.astype(float), bias_hessian.astype(float)


@dataclass(frozen=True)
class Prior:
    """A normal prior with mean 0.

    Attributes:
        fixed: The coefficients' covariance is this, plus each of `components` times its scale.
        scales: These are learnt from the rows, by marginal likelihood.
        bias_variance: The variance of each bias.
    """

    fixed: Floats
    bias_variance: float
    components: tuple[Floats, ...] = ()
    scales: tuple[float, ...] = ()

    @property
    def covariance(self) -> Floats:
        return sum(map(mul, self.scales, self.components), self.fixed)

    @cached_property
    def precision(self) -> Floats:
        identity = np.eye(len(self.fixed))
        return solve(self.covariance + 1e-7 * identity, identity)

    def penalty(self, at: Parameters) -> float:
        coefficients = at.coefficients @ self.precision @ at.coefficients
        return float(coefficients + at.biases @ at.biases / self.bias_variance) / 2

    def tuned(self, found: Derivatives, at: Parameters) -> Self:
        """The prior after some of MacKay's fixed-point updates, on the loss's quadratic model."""
        if not self.components:
            return self
        gradient, hessian, *_ = self._without_biases(found, at)
        # The rows amount to one noisy measurement of the coefficients.
        identity, parts, prior = np.eye(len(hessian)), np.array(self.components), self
        noise = solve(hessian + 1e-3 * identity, identity)
        sides = np.column_stack([at.coefficients - noise @ gradient, identity])
        for _ in range(3):
            solved = solve(prior.covariance + noise, sides)
            seen = parts @ solved[:, 0] @ solved[:, 0]
            expected = np.einsum("cij,ij->c", parts, solved[:, 1:])
            ratios = np.clip(seen / np.maximum(expected, 1e-12), 0.1, 10)
            prior = replace(prior, scales=tuple(np.clip(ratios * prior.scales, 1e-6, 25)))
        return prior

    def step(self, found: Derivatives, at: Parameters) -> tuple[Parameters, float]:
        """Newton's step for the posterior, and the decrease that it promises."""
        gradient, hessian, bias_gradient, solved = self._without_biases(found, at)
        gradient = gradient + self.precision @ at.coefficients
        step = -solve(hessian + self.precision, gradient[:, None])[:, 0]
        decrease = float(bias_gradient @ solved[:, 0] - gradient @ step) / 2
        return Parameters(step, -solved[:, 0] - solved[:, 1:] @ step), decrease

    def _without_biases(self, found: Derivatives, at: Parameters) -> tuple[Floats, ...]:
        """The coefficients' gradient and Hessian when the biases follow: the Schur complement."""
        bias_gradient = found.bias_gradient + at.biases / self.bias_variance
        sides = np.column_stack([bias_gradient, found.cross_hessian.T])
        if found.bias_hessian.ndim == 1:
            solved = sides / (found.bias_hessian + 1 / self.bias_variance)[:, None]
        else:
            ridge = np.eye(len(sides)) / self.bias_variance
            solved = solve(_damped(found.bias_hessian) + ridge, sides)
        gradient = found.gradient - found.cross_hessian @ solved[:, 0]
        hessian = _damped(found.hessian) - times(found.cross_hessian, solved[:, 1:])
        return gradient, hessian, bias_gradient, solved


def _damped(hessian: Floats) -> Floats:
    return hessian + _DAMPING * np.diag(np.diag(hessian))


@dataclass(frozen=True)
class Fit:
    """The posterior mode, with its `loss` in all, the prior's penalty included.

    Attributes:
        last: Where the final step began, and `derivatives` has those of each fold there.
    """

    parameters: Parameters
    loss: float
    prior: Prior
    last: Parameters
    derivatives: Sequence[Derivatives]


def fit(
    folds: Sequence[Fold],
    prior: Prior,
    at: Parameters,
    known: Sequence[Derivatives] = (),
    tolerance: float = _TOLERANCE,
) -> Fit:
    """Fit all the folds together, from a first guess, at which their derivatives may be `known`."""
    each = known or [fold.derivatives(at) for fold in folds]
    for steps in range(_MAX_STEPS):
        found = reduce(add, each)
        prior = prior.tuned(found, at)
        step, decrease = prior.step(found, at)
        loss = found.loss + prior.penalty(at)
        is_tuned = steps > 0 or not prior.components
        if is_tuned and decrease < tolerance * loss + 1e-3:
            return Fit(at.moved(step), loss - decrease, prior, at, each)
        # Far from the optimum the curvature can be nearly 0, and the step far too long.
        length = min(1.0, loss / max(decrease, 1e-9))
        for _ in range(12):
            there = at.moved(step, length)
            tried = [
                fold.derivatives(there, part if decrease < _SHORT_STEP * loss else None)
                for fold, part in zip(folds, each, strict=True)
            ]
            if sum(part.loss for part in tried) + prior.penalty(there) < loss + 1e-3:
                break
            length /= 3
        else:
            break
        at, each = there, tried
    return Fit(at, loss, prior, at, each)


def fit_without_each(folds: Sequence[Fold], whole: Fit) -> list[Parameters]:
    """For each fold, the fit to the others. On many rows it is one step from the whole fit."""
    prior = Prior(whole.prior.covariance, whole.prior.bias_variance)
    fits = []
    for left_out in range(len(folds)):
        kept = [index for index in range(len(folds)) if index != left_out]
        known = [whole.derivatives[index] for index in kept]
        others = [folds[index] for index in kept]
        fits.append(fit(others, prior, whole.last, known, _FOLD_TOLERANCE).parameters)
    return fits
