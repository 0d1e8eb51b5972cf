"""One row of logits, through its scale, its soft cap and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, nan

from crossent.distributions import Rows
from crossent.kernels.backends.protocol import Number, OnlineSoftmax, Operations, Row, Value
from crossent.kernels.series import NEAR, expm1mx


class Softmax:
    """A row of logits as a distribution, in the manner of `probabilities.Normalised`.

    `top` is the largest logit, and `rest` the sum of e^(z − top) over the others.
    """

    logits = True

    def __init__(
        self,
        xp: Operations,
        rows: Rows,
        known: tuple[Value, Value] | None = None,
        with_entropy: bool = False,
    ) -> None:
        """`known` is the `top` and `rest` of an earlier reading of the same row."""
        self.xp = xp
        self.values: Row = logits_of(xp, rows)
        self.top, self.rest, *moment = known or _read_logits(xp, self.values, with_entropy)
        self.valid = self.rest >= 0
        rest = xp.where(self.valid, self.rest, 0.0)
        self.log_norm, self._scale = xp.log1p(rest), 1 / (1 + rest)
        otherwise = xp.where(self.rest < 0, -inf, nan)
        self.mass = xp.where(self.valid, self.top + self.log_norm, otherwise)
        """The log-sum-exp."""
        if with_entropy:
            self.entropy = self.log_norm - moment[0] * self._scale

    def complement(self, z: Value) -> Value:
        """1 − the probability."""
        return (self.rest + (1 - self.xp.exp(z - self.top))) * self._scale

    def probability(self, z: Value) -> Value:
        return self.xp.exp(z - self.top) * self._scale

    def possible(self, z: Value) -> Value:
        return z - self.top > -inf

    def surprise(self, z: Value) -> Value:
        return self.log_norm - self.xp.where(self.possible(z), z - self.top, 0.0)


def _read_logits(xp: Operations, logits: Row, with_moment: bool) -> tuple[Value, ...]:
    """The top logit, Σ e^(z − top) − 1 and, on request, Σ e^(z − top)·(z − top)."""

    def terms(z: Value, top: Value) -> tuple[Value, ...]:
        weight, at_top = xp.exp(z - top), z == top
        moment = [weight * xp.where(z - top > -inf, z - top, 0.0)] if with_moment else []
        return xp.where(at_top, 0.0, weight), xp.where(at_top, weight, 0.0), *moment

    def rescale(sums: Sequence[Value], old_top: Value, top: Value) -> tuple[Value, ...]:
        """The online softmax's step: restate sums taken at `old_top` for a `top` at least as high.

        Each is multiplied by e^(old_top − top). Logits that tied at the old top move to `below`,
        unless the top is unchanged.
        """
        (below, ties, *moment), (fallen, tied, *drop) = sums, terms(old_top, top)
        weight = fallen + tied
        moment = [moment[0] * weight + (below + ties) * drop[0]] if with_moment else []
        return below * weight + ties * fallen, ties * tied, *moment

    if isinstance(xp, OnlineSoftmax):
        top, (below, ties, *moment) = xp.max_and_sums(terms, rescale, logits)
    else:
        top = largest(xp, logits)
        below, ties, *moment = xp.sum(lambda z: terms(z, top), logits)
    # The top logit's own term, 1, stays out of the sum, where it would swallow a small rest.
    return top, below + (ties - 1), *moment


def logits_of(xp: Operations, rows: Rows) -> Row:
    """The logits, after their scale and soft cap."""
    if rows.softcap is not None:
        return xp.each(lambda z: rows.softcap * _tanh(xp, rows, z), rows.values)
    return rows.values if rows.scale is None else xp.each(lambda z: z * rows.scale, rows.values)


def logits_derivative(xp: Operations, rows: Rows, z: Value) -> Number:
    """The derivative of `logits_of`."""
    scale: Number = 1.0 if rows.scale is None else rows.scale
    if rows.softcap is None:
        return scale
    tanh = _tanh(xp, rows, z)
    return scale * (1 - tanh * tanh)


def _tanh(xp: Operations, rows: Rows, z: Value) -> Value:
    """tanh(scale·z/softcap)."""
    x = z * ((1.0 if rows.scale is None else rows.scale) / rows.softcap)
    rises = x > 0
    size = _half_tanh(xp, xp.where(rises, x, -x) * 2)
    # The cap must not hide an overflow from a gradient scaler.
    return xp.where(z < inf, xp.where(rises, size, -size), nan)


def _half_tanh(xp: Operations, gap: Value) -> Value:
    """tanh(gap/2), which is (1 − e^−gap)/(1 + e^−gap), for a gap of at least 0."""
    near = gap < NEAR
    small = xp.where(near, gap, 0.0)
    shortfall = xp.where(near, small - expm1mx(-small, xp.bits), 1 - xp.exp(-gap))
    return shortfall / (2 - shortfall)


def largest(xp: Operations, logits: Row) -> Value:
    """The top logit, or 0 if every outcome is ruled out."""
    top = xp.max(lambda z: z, logits)
    return xp.where(top > -inf, top, 0.0)
