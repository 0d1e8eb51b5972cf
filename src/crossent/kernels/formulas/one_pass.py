"""Entropy, cross-entropy and KL in one pass, for the rows where that loses nothing.

Normalising a row takes a pass of its own. These sum the terms of rows as they are
given, sum their masses in the same pass, and correct at the end. That correction can cancel,
so each estimate also says whether it is accurate; where it is not, the row is normalised first.
"""

from __future__ import annotations

from math import inf, nan

from crossent.distributions import Rows
from crossent.kernels import series
from crossent.kernels.backends.protocol import Operations, Value
from crossent.kernels.formulas import divergences
from crossent.kernels.formulas.probabilities import SMALLEST_NORMAL, cross_entropy_term, is_one
from crossent.kernels.formulas.softmax import largest, logits_of

# The least share of its parts that may survive a subtraction.
_MIN_AFTER_CANCELLATION = {32: 1 / 8, 64: 1 / 256}

Attempt = tuple[Value, Value]
"""Whether the value is accurate, and the value."""


class UnnormalisedProbabilities:
    """Probabilities as they are given, or counts over their sum."""

    logits = False
    total = 1.0

    def __init__(self, xp: Operations, rows: Rows) -> None:
        self.xp, self.rows, self.values = xp, rows, rows.values
        self._unit = None
        if rows.form == "counts":
            unit = xp.sum(lambda x: x, self.values)
            self._unit = xp.where(unit > 0, unit, nan)

    def probability(self, x: Value) -> Value:
        return x if self._unit is None else x / self._unit

    share = probability

    def possible(self, x: Value) -> Value:
        return x != 0

    def surprise(self, x: Value) -> Value:
        return -self.xp.log(self.xp.where(self.possible(x), self.probability(x), 1.0))

    def mass(self, x: Value) -> Value:
        """The probability, or NaN for one that is negative or too small to use as it is."""
        p = self.probability(x)
        return self.xp.where(self.possible(x) & (p < SMALLEST_NORMAL[self.xp.bits]), nan, p)

    def is_accurate(self, mass: Value) -> Value:
        return is_one(self.xp, self.rows, mass)


class UnnormalisedSoftmax:
    """Logits, with the largest at 0."""

    logits = True
    log_norm = 0.0

    def __init__(self, xp: Operations, rows: Rows) -> None:
        self.xp, self.values = xp, logits_of(xp, rows)
        self.top = largest(xp, self.values)

    def probability(self, z: Value) -> Value:
        return self.xp.exp(z - self.top)

    mass = probability

    def possible(self, z: Value) -> Value:
        return z - self.top > -inf

    def surprise(self, z: Value) -> Value:
        return self.xp.where(self.possible(z), self.top - z, 0.0)

    def is_accurate(self, mass: Value) -> Value:
        return mass >= 1


def _unnormalised(xp: Operations, rows: Rows) -> UnnormalisedProbabilities | UnnormalisedSoftmax:
    return (
        UnnormalisedSoftmax(xp, rows)
        if rows.form == "logits"
        else UnnormalisedProbabilities(xp, rows)
    )


def entropy(xp: Operations, truth: Rows) -> Attempt:
    p = _unnormalised(xp, truth)
    mass, term_sum = xp.sum(lambda x: (p.mass(x), p.probability(x) * p.surprise(x)), p.values)
    # The logarithm of a rounded mass is off by the rounding of 1, however small the result is.
    nats = xp.log(mass) + term_sum / mass
    return p.is_accurate(mass) & (nats > _MIN_AFTER_CANCELLATION[xp.bits] / 2), nats


def cross_entropy(xp: Operations, truth: Rows, model: Rows) -> Attempt:
    p, q = _unnormalised(xp, truth), _unnormalised(xp, model)
    p_mass, q_mass, term_sum = xp.sum(
        lambda x, y: (p.mass(x), q.mass(y), cross_entropy_term(xp, p, q, x, y)), p.values, q.values
    )
    nats = xp.log(q_mass) + term_sum / p_mass
    accurate = p.is_accurate(p_mass) & q.is_accurate(q_mass)
    if not q.logits:
        # A model that is only proportional to the truth is divided first, to give its very bits.
        accurate = accurate & (q_mass > 1 - 1e-5) & (q_mass < 1 + 1e-5)
    return accurate & (nats > _MIN_AFTER_CANCELLATION[xp.bits] / 2) & (nats < inf), nats


def kl(xp: Operations, truth: Rows, model: Rows) -> Attempt:
    p, q = _unnormalised(xp, truth), _unnormalised(xp, model)
    terms = divergences.kl_terms(xp, p, q)
    p_mass, q_mass, total, gain = xp.sum(
        lambda x, y: (p.mass(x), q.mass(y), *terms(x, y)), p.values, q.values
    )
    # Masses in the ratio e^shift add e^shift − 1 − shift to the sum of the terms.
    total, gain = total / p_mass, gain / p_mass
    near = (gain < 0.25) & (gain > -0.25)
    shift = xp.where(near, xp.log1p(xp.where(near, gain, 0.0)), xp.log(q_mass / p_mass))
    nats = total - xp.where(near, series.expm1mx(shift, xp.bits), gain - shift)
    accurate = p.is_accurate(p_mass) & q.is_accurate(q_mass)
    return accurate & (nats >= _MIN_AFTER_CANCELLATION[xp.bits] * total) & (nats < inf), nats


def binary_cross_entropy(xp: Operations, truth: Value, model: Value) -> Attempt:
    """A label of 0 or 1 needs only one logarithm."""
    yes = truth == 1
    hit = xp.where(yes, model, 1 - model)
    lost_to_rounding = xp.where(yes, 0.0, model - (1 - hit))
    accurate = (
        (yes | (truth == 0)) & (hit >= SMALLEST_NORMAL[xp.bits]) & (model >= 0) & (model <= 1)
    )
    return accurate, lost_to_rounding - xp.log(hit)
