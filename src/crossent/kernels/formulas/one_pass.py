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


def distant_kl(xp: Operations, truth: Rows, model: Rows) -> Attempt:
    """Σ p·log(p/q) as it stands. Its error is a few ulps of 1 + KL, so KL must not be small."""
    p, q = UnnormalisedProbabilities(xp, truth), UnnormalisedProbabilities(xp, model)

    def terms(x: Value, y: Value) -> tuple[Value, Value, Value]:
        a, b = p.mass(x), q.mass(y)
        term = xp.where(b > 0, _relative_entropy(xp, a, b), xp.where(a > 0, inf, a + b))
        # The term carries the NaN of a bad element, so that XLA sums the masses without a copy.
        return p.probability(x), q.probability(y), term

    p_mass, q_mass, total = xp.sum(terms, p.values, q.values)
    accurate = p.is_accurate(p_mass) & q.is_accurate(q_mass)
    nats = total / p_mass + xp.log(q_mass / p_mass)
    return accurate & (nats > _MIN_AFTER_CANCELLATION[xp.bits] / 2) & (nats < inf), nats


def distant_js(xp: Operations, truth: Rows, model: Rows) -> Attempt:
    """The mean KL to m = (p + q)/2 as it stands, where that is not small."""
    p, q = UnnormalisedProbabilities(xp, truth), UnnormalisedProbabilities(xp, model)

    def terms(x: Value, y: Value) -> tuple[Value, Value, Value, Value]:
        a, b = p.mass(x), q.mass(y)
        mean = (a + b) * 0.5
        from_p, from_q = _relative_entropy(xp, a, mean), _relative_entropy(xp, b, mean)
        return p.probability(x), q.probability(y), from_p, from_q

    p_mass, q_mass, from_p, from_q = xp.sum(terms, p.values, q.values)
    nats = (from_p / p_mass + from_q / q_mass) * 0.5
    # Masses that miss 1 leave an error of the square of that miss, which must be under an ulp.
    squared_miss = (p_mass - 1) * (p_mass - 1) + (q_mass - 1) * (q_mass - 1)
    accurate = squared_miss < {32: 1e-8, 64: 1e-16}[xp.bits]
    # Just short of log 2, which rounding must not pass.
    return accurate & (nats > _MIN_AFTER_CANCELLATION[xp.bits] / 4) & (nats < 0.69), nats


def _relative_entropy(xp: Operations, a: Value, b: Value) -> Value:
    """a·log(a/b), for normal numbers up to 1. It is 0 where a is."""
    return a * xp.log(xp.where((a > 0) & (b > 0), a / b, 1.0))


def binary_cross_entropy(xp: Operations, truth: Value, model: Value) -> Attempt:
    """A label of 0 or 1 needs only one logarithm."""
    yes = truth == 1
    hit = xp.where(yes, model, 1 - model)
    lost_to_rounding = xp.where(yes, 0.0, model - (1 - hit))
    accurate = (
        (yes | (truth == 0)) & (hit >= SMALLEST_NORMAL[xp.bits]) & (model >= 0) & (model <= 1)
    )
    return accurate, lost_to_rounding - xp.log(hit)
