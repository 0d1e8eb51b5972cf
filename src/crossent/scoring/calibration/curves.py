"""The curves and the terms between classes, as features of a regression, with their prior.

A curve is a sum of ramps, one between each two knots, so that its coefficients are its increments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from crossent.scoring.calibration.linear import Singles
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.calibration.regression import Fold, Parameters, Prior
from crossent.stats.intervals import Floats

# The prior variance of the inverse temperature: wide enough to matter only when the rows are few.
SLOPE_VARIANCE = 4.0
# With two classes the order is kept, so the slope is at least this.
MIN_SLOPE = 1e-4
# The lowest or highest forecast is a lump, free of the curve, if this share of the rows has it.
_LUMP_SHARE = 0.01
# With more classes than these, the terms between classes, or each one's curve, take too long.
_MAX_MIXED_CLASSES, _MAX_CURVED_CLASSES = 12, 30


@dataclass(frozen=True)
class Basis:
    """The features of the curves.

    Attributes:
        knots: Those of the curve that all classes share. With two, only the second has a curve.
        own_knots: Some of them, for each class's departure from that curve.
        mixers: The number of classes whose log-odds enter the others' logits: all or none.
        lumps: Whether many rows lie on the first knot, and on the last.
        mass: The weight of the rows near each knot.
    """

    classes: int
    knots: Floats
    own_knots: Floats
    mixers: int
    lumps: tuple[bool, bool]
    mass: Floats

    @classmethod
    def of(cls, odds: Sequence[Singles], folds: Sequence[Fold]) -> "Basis":
        classes = len(odds[0])
        ramps = 24 if classes == 2 else 12 if classes <= _MAX_MIXED_CLASSES else 6
        # Knots go where the evidence is: among the forecasts of what happened, and of the rest.
        if classes == 2:
            x = np.concatenate([part[1] for part in odds])
            evidence = np.concatenate([f.truth * f.weight for f in folds], axis=1)
            weight = evidence.sum(axis=0)
            density = (evidence / np.maximum(evidence.sum(axis=1, keepdims=True), 1e-9)).sum(axis=0)
        else:
            picks = [(x, f.truth.argmax(axis=0)) for x, f in zip(odds, folds, strict=True)]
            x = np.concatenate(
                [x[(y + by) % classes, np.arange(len(y))] for by in (0, 1) for x, y in picks]
            )
            weight = density = np.tile(np.concatenate([f.weight for f in folds]), 2)
        knots, lumps = _knots(x.astype(float), density, ramps)
        own = 0 if classes == 2 or classes > _MAX_CURVED_CLASSES else ramps // 2
        places = np.unique(np.linspace(0, len(knots) - 1, own + 1).round().astype(int))
        mixers = classes if 2 < classes <= _MAX_MIXED_CLASSES else 0
        nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, x)
        mass = np.asarray(np.bincount(nearest, weight, len(knots)) + 1e-3, np.float64)
        return cls(classes, knots, knots[places], mixers, lumps, mass)

    def fold(self, fold: Fold, x: Singles, slope: float) -> Fold:
        shared = _ramps(x, self.knots)
        if self.classes == 2:
            shared[:, 0] = 0
        mixers = np.arcsinh(x[: self.mixers])
        own = np.concatenate(
            [
                _ramps(x, self.own_knots).transpose(1, 0, 2),
                np.broadcast_to(mixers, (self.classes, *mixers.shape)),
            ],
            axis=1,
        )
        return replace(fold, offset=slope * fold.offset, shared=shared, own=own)

    def prior(self, bias_variance: float) -> Prior:
        """Any temperature is cheap. How rough the curves may be is left to the rows."""
        count, curved = len(self.knots) - 1, len(self.own_knots) - 1
        widths = np.diff(self.knots)
        tilt = widths if self.classes == 2 else np.diff(-np.logaddexp(0, -self.knots))
        free = np.zeros(count)
        free[:1] += self.lumps[0]
        free[-1:] += self.lumps[1]
        fixed = SLOPE_VARIANCE * np.outer(tilt, tilt) + np.diag(free * (1 + widths**2))
        own = np.zeros((2, curved + self.mixers, curved + self.mixers))
        own[0, :curved, :curved] = _smooth(self.own_knots, 0.3) + _smooth(self.own_knots, 0.01) / 4
        own[1, curved:, curved:] = np.eye(self.mixers)

        def embedded(block: Floats, is_own: bool = False) -> Floats:
            whole = np.zeros((count + self.classes * own.shape[1],) * 2)
            place = slice(count, None) if is_own else slice(count)
            whole[place, place] = np.kron(np.eye(self.classes), block) if is_own else block
            return whole

        shared = *(_smooth(self.knots, length) for length in (0.3, 0.08)), np.diag(widths**2)
        parts = [*map(embedded, shared), *(embedded(block, True) for block in own if block.any())]
        # A class's own terms shift its logits, which its bias must be free to undo.
        variance = 4.0 if self.classes <= _MAX_CURVED_CLASSES else bias_variance
        scales = (0.1, 0.02, 0.001, 0.02, 0.01)[: len(parts)]
        return Prior(embedded(fixed), variance, tuple(parts), scales)

    def in_order(self, parameters: Parameters, slope: float) -> Parameters:
        """With two classes, the nearest curve that rises: adjacent violators are pooled."""
        logits = slope * self.knots + _curve(parameters.coefficients) + np.diff(parameters.biases)
        chances = np.log(self.mass)[:, None] - np.logaddexp(0, np.outer(logits, [1, -1]))
        pools: list[tuple[Floats, int]] = []
        for pool in chances:
            size = 1
            while pools and pools[-1][0][1] - pools[-1][0][0] > pool[1] - pool[0]:
                last, more = pools.pop()
                pool, size = np.logaddexp(last, pool), size + more
            pools.append((pool, size))
        logits = np.repeat([yes - no for (no, yes), _ in pools], [size for _, size in pools])
        logits += MIN_SLOPE * np.arcsinh(self.knots)
        curve = logits - slope * self.knots
        return Parameters(np.diff(curve), np.array([0, (curve[0] + curve[-1]) / 2]))

    def added_to(self, scaling: Recalibration, parameters: Parameters) -> Recalibration:
        """The map of some parameters. The scaling's own temperature and biases are kept."""
        shared, own = np.split(parameters.coefficients, [len(self.knots) - 1])
        steps, mixing = np.split(own.reshape(self.classes, -1), [len(self.own_knots) - 1], axis=1)
        curved = replace(scaling, knots=tuple(self.knots.tolist()))
        if self.classes > _MAX_CURVED_CLASSES:
            curves = (tuple(_curve(shared).tolist()),)
            return replace(curved, curves=curves, biases=tuple(parameters.biases.tolist()))
        values = np.array([np.interp(self.knots, self.own_knots, _curve(row)) for row in steps])
        values[int(self.classes == 2) :] += _curve(shared)
        values += (parameters.biases - scaling.biases)[:, None]
        return replace(
            curved, curves=_tuples(values), mixing=_tuples(mixing) if self.mixers else ()
        )


def _knots(x: Floats, density: Singles, ramps: int) -> tuple[Floats, tuple[bool, bool]]:
    """Knots halfway between the quantiles of `x` and an even spacing, and which ends are lumps."""
    values, codes = np.unique(x, return_inverse=True)
    counts = np.bincount(codes)
    low, high = (counts[[0, -1]] >= max(_LUMP_SHARE * len(x), 3)).tolist()
    if len(values) <= 4:
        return values, (low, high)
    inner = slice(int(low), len(values) - high)
    quantiles = np.cumsum(np.minimum(np.bincount(codes, density), density.sum() / ramps)[inner])
    even = np.arcsinh(values[inner] / 2)
    place = 2 * quantiles / max(quantiles[-1], 1e-30) + (even - even[0]) / (even[-1] - even[0])
    chosen = np.searchsorted(place, np.linspace(place[0], place[-1], ramps + 1 - low - high))
    return np.union1d(values[inner][chosen], values[[0, -1]]), (low, high)


def _ramps(x: Singles, knots: Floats) -> Singles:
    """For each two knots, a feature that rises from −½ to ½ between them."""
    ramps = np.empty((len(knots) - 1, *x.shape), np.float32)
    for ramp, (start, end) in zip(ramps, pairwise(knots.tolist()), strict=True):
        np.subtract(x, (start + end) / 2, out=ramp)
        ramp /= max(end - start, 1e-30)
        np.clip(ramp, -0.5, 0.5, out=ramp)
    return ramps


def _curve(increments: Floats) -> Floats:
    """The sum of the ramps, times their coefficients, at each knot."""
    return np.asarray(np.append(0, np.cumsum(increments)) - increments.sum() / 2)


def _smooth(knots: Floats, length: float) -> Floats:
    """The covariance of increments whose slope varies smoothly, over a share of the knots."""
    place = np.linspace(0, 1, len(knots) - 1)
    # The truth may change with the forecast's size, or with its rank where forecasts are crowded.
    widths = np.diff(np.arcsinh(knots / 2))
    widths = widths + max(float(widths.sum()), 4) / max(len(widths), 1)
    correlation = np.exp(-(((place[:, None] - place) / length) ** 2) / 2)
    return np.asarray(np.outer(widths, widths) * correlation)


def _tuples(matrix: Floats) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))
