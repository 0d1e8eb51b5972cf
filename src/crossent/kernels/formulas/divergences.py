"""KL and Jensen–Shannon divergence, summed from terms that are never negative.

Cross-entropy minus entropy cancels to noise for close distributions. Both divergences are
instead written in t = log(q/p), which comes from the difference of the inputs and so keeps its
digits as it nears 0.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log
from typing import Any, NamedTuple, TypeAlias

from crossent.kernels.backends.protocol import Operations, Term, Terms, Value
from crossent.kernels.formulas.probabilities import SMALLEST_NORMAL, Probabilities
from crossent.kernels.formulas.softmax import Softmax, half_tanh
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


def js(xp: Operations, p: Probabilities | Softmax, q: Probabilities | Softmax) -> Value:
    """The mean KL of p and of q to their average."""
    compare = comparison(xp, p, q)

    def terms(x: Value, y: Value) -> tuple[Value, Value]:
        pair = compare(x, y)
        rises = pair.t > 0
        gap = xp.where(rises, pair.t, -pair.t)
        # The smaller probability is r times the larger, and s is (1 − r)/(1 + r).
        s = half_tanh(xp, gap)
        r = xp.where(pair.shared, xp.exp(-gap), 0.0)
        logarithm = xp.log1p(xp.where(pair.near, -s * s, r))
        mass = pair.p + pair.q
        near = mass * (s * gap + logarithm) * 0.5
        far = mass * (log(2) - logarithm) - xp.where(rises, pair.p, pair.q) * gap
        gain = xp.where(pair.near, mass * xp.where(rises, s, -s), pair.q - pair.p)
        return xp.where(pair.near, near, far) * 0.5, gain

    total = _without_drift(xp, xp.sum(terms, p.values, q.values), curvature=1 / 8)
    return xp.where(total > log(2), log(2), total)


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


def _without_drift(xp: Operations, sums: tuple[Value, ...], curvature: float) -> Value:
    """Take out what the rounding of the two normalisers adds to a divergence.

    That rounding moves every t by the same amount, which shows as `drift`, the sum of q − p.
    """
    total, drift = sums
    corrected = total - curvature * drift * drift
    return xp.where(corrected < 1e-5 * total, 0.0, corrected)
