"""KL and Jensen–Shannon divergence, summed from terms that are never negative.

Cross-entropy minus entropy cancels to noise for close distributions. Both divergences are
instead written in t = log(q/p), which comes from the difference of the inputs and so keeps its
digits as it nears 0.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log, log1p
from typing import Any, NamedTuple, TypeAlias

from crossent.kernels.backends.arguments import argument_group
from crossent.kernels.backends.protocol import Number, Operations, Term, Terms, Value
from crossent.kernels.formulas.probabilities import SMALLEST_NORMAL, Probabilities
from crossent.kernels.formulas.softmax import Softmax
from crossent.kernels.series import NEAR, expm1mx

Side: TypeAlias = Any
"""`Probabilities` or `Softmax`, or the unnormalised kind of either in `one_pass.py`."""


class OutcomePair(NamedTuple):
    """One outcome, under two distributions."""

    p: Value
    q: Value
    t: Value
    """log(q/p), or 0 where one of them rules the outcome out."""
    shared: Value
    """Whether both allow the outcome."""
    near: Value
    """Whether both allow it and |t| is small."""


@argument_group
class Mixture(NamedTuple):
    """The weights of p and q in m = β·p + (1 − β)·q. Each is rounded apart, as is its logarithm."""

    p: Number
    q: Number
    log_p: Number
    log_q: Number

    @staticmethod
    def of(beta: float) -> Mixture:
        return Mixture(beta, 1 - beta, log(beta), log1p(-beta))

    def swapped(self) -> Mixture:
        return Mixture(self.q, self.p, self.log_q, self.log_p)


EVEN = Mixture.of(0.5)


class MixedOutcome(NamedTuple):
    """One outcome's part in a Jensen–Shannon divergence."""

    term: Value
    gain: Value
    """q − p."""
    q: Value
    log_ratio: Value
    """log(q/m), or some finite number where q is 0."""


def kl_terms(xp: Operations, p: Side, q: Side) -> Terms:
    """A function that gives p·log(p/q) − p + q for an outcome, and q − p."""
    compare = comparison(xp, p, q)

    def terms(x: Value, y: Value) -> tuple[Value, Value]:
        pair = compare(x, y)
        near = pair.p * expm1mx(xp.where(pair.near, pair.t, 0.0), xp.bits)
        gain = xp.where(pair.near, pair.p * pair.t + near, pair.q - pair.p)
        term = xp.where(pair.near, near, gain - pair.p * pair.t)
        return xp.where(pair.shared, term, xp.where(p.possible(x), inf, term)), gain

    return terms


def kl(xp: Operations, p: Probabilities | Softmax, q: Probabilities | Softmax) -> Value:
    """KL(p ‖ q)."""
    return _without_drift(xp, xp.sum(kl_terms(xp, p, q), p.values, q.values), curvature=1 / 2)


def mixing(
    xp: Operations, p: Side, q: Side, mixture: Mixture
) -> Callable[[Value, Value], MixedOutcome]:
    """A function that compares an element of p, and the same of q, with their mixture."""
    compare = comparison(xp, p, q)
    balance = mixture.log_p - mixture.log_q

    def mix(x: Value, y: Value) -> MixedOutcome:
        pair = compare(x, y)
        # The major side gives more to m. Ratios to it cannot overflow, whatever the weights.
        lead = xp.where(pair.shared, pair.t - balance, pair.q - pair.p)
        q_leads = lead > 0
        major, minor = xp.where(q_leads, pair.q, pair.p), xp.where(q_leads, pair.p, pair.q)
        weight, t = xp.where(q_leads, mixture.p, mixture.q), xp.where(q_leads, -pair.t, pair.t)
        # Now t is log(minor/major), `weight` is the minor's, and `level` will be log(m/major).
        small = xp.where(pair.near, t, 0.0)
        curve = expm1mx(small, xp.bits)
        rise = small + curve
        odds = xp.where(pair.shared, xp.exp(xp.where(q_leads, -lead, lead)), 0.0)
        logarithm = xp.log1p(xp.where(pair.near, weight * rise, odds))
        far_level = logarithm + xp.where(q_leads, mixture.log_q, mixture.log_p)
        level = xp.where(pair.near, logarithm, far_level)
        far = weight * minor * t - (mixture.p * pair.p + mixture.q * pair.q) * level
        # This is the same, with the parts that are linear in t cancelled by hand.
        bend = expm1mx(xp.where(pair.near, logarithm, 0.0), xp.bits)
        near = major * (weight * (rise * (small - logarithm) - curve) + bend)
        gain = xp.where(pair.near, major * xp.where(q_leads, -rise, rise), pair.q - pair.p)
        log_ratio = xp.where(q_leads, 0.0, t) - level
        return MixedOutcome(xp.where(pair.near, near, far), gain, pair.q, log_ratio)

    return mix


def js(
    xp: Operations,
    p: Probabilities | Softmax,
    q: Probabilities | Softmax,
    mixture: Mixture = EVEN,
    with_kl: bool = False,
) -> tuple[Value, ...]:
    """β·KL(p ‖ m) + (1 − β)·KL(q ‖ m) and, on request, KL(q ‖ m) as the gradient needs it."""
    mix = mixing(xp, p, q, mixture)

    def terms(x: Value, y: Value) -> tuple[Value, ...]:
        outcome = mix(x, y)
        return outcome.term, outcome.gain, *([outcome.q * outcome.log_ratio] if with_kl else [])

    total, drift, *to_mixture = xp.sum(terms, p.values, q.values)
    total = _without_drift(xp, (total, drift), curvature=mixture.p * mixture.q / 2)
    disjoint = -(mixture.p * mixture.log_p + mixture.q * mixture.log_q)
    return xp.where(total > disjoint, disjoint, total), *to_mixture


def comparison(xp: Operations, p: Side, q: Side) -> Callable[[Value, Value], OutcomePair]:
    """A function that compares an element of p with the same element of q."""
    ways = {(True, True): _log_ratio_of_logits, (False, False): _log_ratio_of_probabilities}
    log_ratio = ways.get((p.logits, q.logits), _log_ratio_of_mixed_forms)(xp, p, q)

    def compare(x: Value, y: Value) -> OutcomePair:
        shared = p.possible(x) & q.possible(y)
        t = xp.where(shared, log_ratio(x, y, shared), 0.0)
        near = shared & (t < NEAR) & (t > -NEAR)
        return OutcomePair(p.probability(x), q.probability(y), t, shared, near)

    return compare


def _log_ratio_of_mixed_forms(xp: Operations, p: Side, q: Side) -> Term:
    return lambda x, y, shared: p.surprise(x) - q.surprise(y)


def _log_ratio_of_logits(xp: Operations, p: Side, q: Side) -> Term:
    # Close logits subtract exactly. Rows at different levels are first brought to the same one.
    rise = q.top - p.top
    level = (rise < 1) & (rise > -1)
    p_level, q_level = xp.where(level, 0.0, p.top), xp.where(level, 0.0, q.top)
    shift = xp.where(level, rise, 0.0) + (q.log_norm - p.log_norm)
    return lambda x, y, shared: ((y - q_level) - (x - p_level)) - shift


def _log_ratio_of_probabilities(xp: Operations, p: Side, q: Side) -> Term:
    tiny = SMALLEST_NORMAL[xp.bits]
    mismatch = (q.total - p.total) / p.total
    shift = 0.0 if isinstance(mismatch, float) else xp.log1p(mismatch)

    def log_ratio(x: Value, y: Value, shared: Value) -> Value:
        a, b = xp.where(shared, p.share(x), 1.0), xp.where(shared, q.share(y), 1.0)

        def fast() -> tuple[Value, Value]:
            rises = b > a
            low, high = xp.where(rises, a, b), xp.where(rises, b, a)
            size = xp.log1p((high - low) / low)
            return low >= tiny, xp.where(rises, size, -size) - shift

        def full() -> Value:
            # The quotient above can overflow, and its derivative does so much sooner.
            close = (a < 2 * b) & (b < 2 * a)
            lift = xp.where(a < tiny**0.4, tiny**-0.6, 1.0)
            rise, base = xp.where(close, b - a, 0.0) * lift, xp.where(close, a, 1.0) * lift
            return xp.where(close, xp.log1p(rise / base) - shift, p.surprise(x) - q.surprise(y))

        return xp.fast_path(fast, full)

    return log_ratio


def _without_drift(xp: Operations, sums: tuple[Value, ...], curvature: Number) -> Value:
    """Take out what the rounding of the two normalisers adds to a divergence.

    That rounding moves every t by the same amount, which shows as `drift`, the sum of q − p.
    """
    total, drift = sums
    corrected = total - curvature * drift * drift
    return xp.where(corrected < 1e-5 * total, 0.0, corrected)
