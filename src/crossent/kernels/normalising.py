"""One row of each form, normalised: what it says of each outcome, accurate at the edges.

Each class reads its row as it is made, and then answers for one element `x` at a time. Nothing
here gives an infinity or a NaN: `possible` and `valid` say where the answers apply. That keeps
0·log 0 out of the sums, and out of their derivatives.
"""

from __future__ import annotations

from math import inf, log, nan
from typing import Protocol

from crossent.distributions import Rows, sum_tolerance
from crossent.kernels.operations import Operations, Row, Value

SMALLEST_NORMAL = {32: 2.0**-126, 64: 2.0**-1022}

# At most one outcome has more than this share. Its surprise comes from the sum of the others,
# because its own probability, rounded to nearly 1, has lost those digits.
_DOMINANT = 0.75


class Beliefs(Protocol):
    """What a distribution says of an outcome."""

    valid: Value
    """Whether the row is a distribution at all."""

    def possible(self, x: Value) -> Value:
        """Whether the probability is above 0, even if it underflows."""

    def surprise(self, x: Value) -> Value:
        """−log of the probability; some finite number where the outcome is not possible."""


class Weights:
    """Probabilities or counts, divided by their sum."""

    def __init__(self, xp: Operations, rows: Rows) -> None:
        self.xp = xp
        self.values: Row = rows.values
        self.counted = rows.form == "counts"
        self.total: Value = 1.0
        """The sum of the shares."""
        rest = self._sum_counts() if self.counted else self._sum_probabilities(rows.precision)
        self._dominant_surprise = -xp.log1p(-xp.where(rest < 0.5, rest, 0.0))

    def _sum_probabilities(self, precision: str) -> Value:
        xp, self._bar = self.xp, _DOMINANT
        self.mass, rest = xp.sum(lambda x: (self._checked(x), self._minor(x)), self.values)
        tolerance = sum_tolerance(precision, xp.length(self.values))
        self.valid = (self.mass >= 1 - tolerance) & (self.mass <= 1 + tolerance)
        self.total = xp.where(self.valid, self.mass, 1.0)
        self._scale = 1 / self.total
        self._log_mass = self.total - 1  # Only ever added to a surprise above 87.
        return rest * self._scale

    def _sum_counts(self) -> Value:
        xp = self.xp
        self.mass = xp.sum(self._checked, self.values)
        self._bar = _DOMINANT * self.mass
        # Finite counts may still overflow their sum.
        self._scale = scale = xp.where(self.mass < inf, 1.0, 2.0**-60)
        unit, rest = xp.sum(lambda x: (x * scale, self._minor(x) * scale), self.values)
        self.valid = (self.mass > 0) & (unit < inf)
        self._unit = xp.where(self.valid, unit, 1.0)
        self._log_mass = xp.log(self._unit) + xp.where(self.mass < inf, 0.0, 60 * log(2))
        return rest / self._unit

    def _checked(self, x: Value) -> Value:
        return self.xp.where(x >= 0, x, nan)

    def _minor(self, x: Value) -> Value:
        return self.xp.where(x > self._bar, 0.0, x)

    def share(self, x: Value) -> Value:
        """The probability times `total`: given probabilities stay free of rounding."""
        return self.probability(x) if self.counted else x

    def probability(self, x: Value) -> Value:
        return x * self._scale / self._unit if self.counted else x * self._scale

    def possible(self, x: Value) -> Value:
        return x > 0

    def surprise(self, x: Value) -> Value:
        xp, p = self.xp, self.probability(x)
        # Below the normal range the quotient has lost digits that x itself still has.
        normal = p >= SMALLEST_NORMAL[xp.bits]
        logarithm = xp.log(xp.where(normal, p, xp.where(x > 0, x, 1.0)))
        surprise = xp.where(normal, 0.0, self._log_mass) - logarithm
        return xp.where(x > self._bar, self._dominant_surprise, surprise)


class Softmax:
    """Logits, through softmax."""

    def __init__(self, xp: Operations, rows: Rows) -> None:
        self.xp = xp
        self.values: Row = rows.values
        top = xp.max(lambda z: z, self.values)
        self.top = top = xp.where(top > -inf, top, 0.0)

        def terms(z: Value) -> tuple[Value, Value]:
            at_top = xp.where(z == top, 1.0, 0.0)
            return xp.exp(z - top) - at_top, at_top

        # The top logit's own term, 1, stays out of the sum, where it would swallow a small rest.
        below, ties = xp.sum(terms, self.values)
        rest = below + (ties - 1)
        self.valid = rest >= 0
        self.log_norm = xp.log1p(xp.where(self.valid, rest, 0.0))
        self._scale = 1 / (1 + xp.where(self.valid, rest, 0.0))
        self.mass = xp.where(self.valid, top + self.log_norm, xp.where(rest < 0, -inf, nan))
        """The log-sum-exp."""

    def probability(self, z: Value) -> Value:
        return self.xp.exp(z - self.top) * self._scale

    def possible(self, z: Value) -> Value:
        return z - self.top > -inf

    def surprise(self, z: Value) -> Value:
        return self.log_norm - self.xp.where(self.possible(z), z - self.top, 0.0)


class Coin:
    """A yes-or-no outcome, from P(yes) or its log-odds. Its elements are True and False."""

    def __init__(self, xp: Operations, value: Value, log_odds: bool) -> None:
        self.xp, self.value, self.log_odds = xp, value, log_odds
        self.valid = value == value if log_odds else (value >= 0) & (value <= 1)
        if log_odds:
            self._likely = value >= 0
            margin = xp.where(self._likely, value, -value)
            self._odds = xp.exp(-margin)
            self._margin = xp.where(margin < inf, margin, 0.0)
            self._log_norm = xp.log1p(self._odds)

    def _favouring(self, yes: bool, favoured: Value, otherwise: Value) -> Value:
        choices = (favoured, otherwise) if yes else (otherwise, favoured)
        return self.xp.where(self._likely, *choices)

    def probability(self, yes: bool) -> Value:
        if self.log_odds:
            return self._favouring(yes, 1.0, self._odds) / (1 + self._odds)
        return self.value if yes else 1 - self.value

    def possible(self, yes: bool) -> Value:
        never, always = (-inf, inf) if self.log_odds else (0.0, 1.0)
        return self.value > never if yes else self.value < always

    def surprise(self, yes: bool) -> Value:
        xp = self.xp
        if self.log_odds:
            return self._log_norm + self._favouring(yes, 0.0, self._margin)
        value = xp.where(self.possible(yes), self.value, 0.5)
        return 0.0 - (xp.log(value) if yes else xp.log1p(-value))


class Clipped:
    """Beliefs whose probabilities are held between `floor` and 1 − `floor`."""

    def __init__(self, xp: Operations, beliefs: Beliefs, floor: Value) -> None:
        self.xp, self.beliefs, self.valid = xp, beliefs, beliefs.valid
        self._least, self._most = -xp.log1p(-floor), -xp.log(floor)

    def possible(self, x: Value) -> Value:
        return self._most < inf

    def surprise(self, x: Value) -> Value:
        xp, surprise = self.xp, self.beliefs.surprise(x)
        below_most = self.beliefs.possible(x) & (surprise < self._most)
        return xp.where(
            below_most, xp.where(surprise > self._least, surprise, self._least), self._most
        )


def normalise(xp: Operations, rows: Rows) -> Weights | Softmax:
    return Softmax(xp, rows) if rows.form == "logits" else Weights(xp, rows)


def checked(xp: Operations, value: Value, *beliefs: Beliefs) -> Value:
    """The value, or NaN (with a NaN derivative) if a row behind it is not a distribution."""
    valid = beliefs[0].valid
    for other in beliefs[1:]:
        valid = valid & other.valid
    return value * xp.where(valid, 1.0, nan)
