"""A row of probabilities or counts, normalised, and accurate near 0 and near 1.

Each class reads its row as it is made, and then answers for one element `x` at a time. Nothing
here gives an infinity or a NaN: `possible` and `valid` say where the answers apply. That keeps
0·log 0 out of the sums, and out of their derivatives.
"""

from __future__ import annotations

from math import inf, log, nan
from typing import Any, Protocol

from crossent.distributions import Rows, sum_tolerance
from crossent.kernels.backends.protocol import Number, Operations, Row, Value
from crossent.kernels.formulas.softmax import Softmax

SMALLEST_NORMAL = {32: 2.0**-126, 64: 2.0**-1022}

# At most one outcome has more than this share. Its surprise comes from the sum of the others,
# because its own probability, rounded to nearly 1, has lost those digits.
_DOMINANT = 0.75
# Times this, any subnormal number is normal.
_SUBNORMAL_SCALE = 2.0**60


class Normalised(Protocol):
    """A distribution, asked about one element of its row."""

    def probability(self, x: Any, /) -> Value: ...

    def possible(self, x: Any, /) -> Value:
        """Whether the probability is above 0, even if it underflows."""

    def surprise(self, x: Any, /) -> Value:
        """−log of the probability; some finite number where the outcome is not possible."""


class Probabilities:
    """Probabilities or counts, divided by their sum."""

    logits = False

    def __init__(self, xp: Operations, rows: Rows) -> None:
        self.xp = xp
        self.values: Row = rows.values
        self.counted = rows.form == "counts"
        self.total: Any = 1.0
        """The sum of the `share` of every outcome."""
        rest = self._sum_counts() if self.counted else self._sum_probabilities(rows)
        self._dominant_surprise = -xp.log1p(-xp.where(rest < 0.5, rest, 0.0))

    def _sum_probabilities(self, rows: Rows) -> Value:
        xp = self.xp
        self._dominant_above: Number = _DOMINANT
        self.mass, rest = xp.sum(lambda x: (self._nan_if_negative(x), self._minor(x)), self.values)
        self.valid = is_one(xp, rows, self.mass)
        self.total = xp.where(self.valid, self.mass, 1.0)
        self._log_mass: Value = self.total - 1  # Only ever added to a surprise above 87.
        total: Value = self.total
        return rest / total

    def _sum_counts(self) -> Value:
        xp = self.xp
        self.mass = xp.sum(self._nan_if_negative, self.values)
        self._dominant_above = _DOMINANT * self.mass
        # Finite counts may still overflow their sum.
        self._scale = scale = xp.where(self.mass < inf, 1.0, 1 / _SUBNORMAL_SCALE)
        unit, rest = xp.sum(lambda x: (x * scale, self._minor(x) * scale), self.values)
        self.valid = (self.mass > 0) & (unit < inf)
        self._unit = xp.where(self.valid, unit, 1.0)
        self._log_mass = xp.log(self._unit) + xp.where(self.mass < inf, 0.0, log(_SUBNORMAL_SCALE))
        return rest / self._unit

    def _nan_if_negative(self, x: Value) -> Value:
        return self.xp.where(x >= 0, x, nan)

    def _minor(self, x: Value) -> Value:
        return self.xp.where(x > self._dominant_above, 0.0, x)

    def share(self, x: Value) -> Value:
        """The probability times `total`: given probabilities stay free of rounding."""
        return self.probability(x) if self.counted else x

    def probability(self, x: Value) -> Value:
        return x * self._scale / self._unit if self.counted else x / self.total

    def possible(self, x: Value) -> Value:
        return x > 0

    def surprise(self, x: Value) -> Value:
        xp, p = self.xp, self.probability(x)
        # Below the normal range the quotient has lost digits that x itself still has.
        normal = p >= SMALLEST_NORMAL[xp.bits]
        logarithm = xp.log(xp.where(normal, p, xp.where(x > 0, x * _SUBNORMAL_SCALE, 1.0)))
        surprise = xp.where(normal, 0.0, self._log_mass + log(_SUBNORMAL_SCALE)) - logarithm
        return xp.where(x > self._dominant_above, self._dominant_surprise, surprise)


class Bernoulli:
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

    def _favouring(self, yes: bool, favoured: Number, otherwise: Number) -> Value:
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
        if not yes:
            return 0.0 - xp.log1p(-value)
        normal = value >= SMALLEST_NORMAL[xp.bits]
        return xp.where(normal, 0.0, log(_SUBNORMAL_SCALE)) - xp.log(
            xp.where(normal, value, value * _SUBNORMAL_SCALE)
        )


class Clipped:
    """A distribution whose probabilities are clipped to [ε, 1 − ε], with −log ε `max_surprise`."""

    def __init__(self, xp: Operations, normalised: Normalised, max_surprise: Value) -> None:
        self.xp, self.normalised = xp, normalised
        self._min_surprise, self._max_surprise = -xp.log1p(-xp.exp(-max_surprise)), max_surprise

    def probability(self, x: Value) -> Value:
        return self.xp.exp(-self.surprise(x))

    def possible(self, x: Value) -> Value:
        return self._max_surprise < inf

    def surprise(self, x: Value) -> Value:
        xp, surprise = self.xp, self.normalised.surprise(x)
        unclipped = self.normalised.possible(x) & (surprise < self._max_surprise)
        return xp.where(
            unclipped,
            xp.where(surprise > self._min_surprise, surprise, self._min_surprise),
            self._max_surprise,
        )


def normalise(xp: Operations, rows: Rows) -> Probabilities | Softmax:
    return Softmax(xp, rows) if rows.form == "logits" else Probabilities(xp, rows)


def is_one(xp: Operations, rows: Rows, total: Value) -> Value:
    """Whether a sum of probabilities is close enough to 1."""
    tolerance: Number = sum_tolerance(rows.precision, xp.length(rows.values))
    return (total >= 1 - tolerance) & (total <= 1 + tolerance)


def cross_entropy_term(xp: Operations, p: Normalised, q: Normalised, x: Any, y: Any) -> Value:
    """−p·log q, which is 0 where p is."""
    impossible = xp.where(p.possible(x), inf, 0.0)
    return xp.where(q.possible(y), p.probability(x) * q.surprise(y), impossible)


def nan_unless_valid(
    xp: Operations, value: Number, *normalised: Probabilities | Softmax | Bernoulli
) -> Value:
    """The value, or NaN (with a NaN derivative) if a row behind it is not a distribution."""
    valid = normalised[0].valid
    for other in normalised[1:]:
        valid = valid & other.valid
    return value * xp.where(valid, 1.0, nan)
