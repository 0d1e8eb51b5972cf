"""The kernels behind the measures. Each gives nats, and NaN for a row that is no distribution."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from crossent.distributions import Rows
from crossent.kernels.backends.protocol import Labels, Operations, Value
from crossent.kernels.formulas import divergences, estimates
from crossent.kernels.formulas.probabilities import (
    Beliefs,
    Clipped,
    Coin,
    Weights,
    checked,
    cost,
    normalise,
)
from crossent.kernels.formulas.softmax import Softmax
from crossent.kernels.kernel import per_outcome, per_row


def _surprise(xp: Operations, q: Beliefs, y: Value) -> Value:
    return xp.where(q.possible(y), q.surprise(y), inf)


def surprise_at(
    xp: Operations, q: Weights | Softmax, label: Labels, most: Value | None = None
) -> Value:
    y = xp.pick(q.values, label)
    return checked(xp, xp.where(y == y, _surprise(xp, _clipped(xp, q, most), y), nan), q)


def _entropy(xp: Operations, p: Weights | Softmax) -> Value:
    return xp.sum(lambda x: p.probability(x) * p.surprise(x), p.values)


def _clipped(xp: Operations, q: Beliefs, most: Value | None) -> Beliefs:
    return q if most is None else Clipped(xp, q, most)


@per_row()
def entropy(xp: Operations, truth: Rows) -> Value:
    def full() -> Value:
        p = normalise(xp, truth)
        return checked(xp, _entropy(xp, p), p)

    return xp.shortcut(lambda: estimates.entropy(xp, truth), full)


@per_row()
def cross_entropy(xp: Operations, truth: Rows, model: Rows, most: Value | None = None) -> Value:
    def full() -> Value:
        p, q = normalise(xp, truth), normalise(xp, model)
        beliefs = _clipped(xp, q, most)
        nats = xp.sum(lambda x, y: cost(xp, p, beliefs, x, y), p.values, q.values)
        return checked(xp, nats, p, q)

    if most is not None:
        return full()
    return xp.shortcut(lambda: estimates.cross_entropy(xp, truth, model), full)


@per_row()
def kl(xp: Operations, truth: Rows, model: Rows) -> Value:
    def full() -> Value:
        p, q = normalise(xp, truth), normalise(xp, model)
        return checked(xp, divergences.kl(xp, p, q), p, q)

    return xp.shortcut(lambda: estimates.kl(xp, truth, model), full)


@per_row()
def js(xp: Operations, truth: Rows, model: Rows) -> Value:
    p, q = normalise(xp, truth), normalise(xp, model)
    return checked(xp, divergences.js(xp, p, q), p, q)


@per_row(outputs=2)
def entropy_and_kl(xp: Operations, truth: Rows, model: Rows) -> tuple[Value, Value]:
    return entropy.program(xp, truth), kl.program(xp, truth, model)


@per_row()
def nll(xp: Operations, label: Labels, model: Rows, most: Value | None = None) -> Value:
    return surprise_at(xp, normalise(xp, model), label, most)


@per_row()
def binary_cross_entropy(
    xp: Operations,
    truth: Value,
    truth_is_log_odds: bool,
    model: Value,
    model_is_log_odds: bool,
    most: Value | None = None,
) -> Value:
    def full() -> Value:
        p, q = Coin(xp, truth, truth_is_log_odds), Coin(xp, model, model_is_log_odds)
        beliefs = _clipped(xp, q, most)
        yes, no = (cost(xp, p, beliefs, outcome, outcome) for outcome in (True, False))
        return checked(xp, yes + no, p, q)

    if truth_is_log_odds or model_is_log_odds or most is not None:
        return full()
    return xp.shortcut(lambda: estimates.binary_cross_entropy(xp, truth, model), full)


@per_row()
def weight(xp: Operations, value: Value) -> Value:
    """The value, or NaN if it cannot be the weight of a row."""
    return xp.where((value >= 0) & (value < inf), value, nan)


@per_row()
def surprise_of_event(xp: Operations, probability: Value) -> Value:
    event = Coin(xp, probability, log_odds=False)
    return checked(xp, _surprise(xp, event, True), event)


@per_outcome
def surprises(xp: Operations, rows: Rows) -> Any:
    p = normalise(xp, rows)
    return xp.each(lambda x: checked(xp, _surprise(xp, p, x), p), p.values)


@per_outcome
def probabilities(xp: Operations, rows: Rows) -> Any:
    p = normalise(xp, rows)
    return xp.each(lambda x: checked(xp, p.probability(x), p), p.values)


@per_outcome
def cross_entropy_terms(xp: Operations, truth: Rows, model: Rows) -> Any:
    p, q = normalise(xp, truth), normalise(xp, model)
    return xp.each(lambda x, y: checked(xp, cost(xp, p, q, x, y), p, q), p.values, q.values)


@per_outcome
def kl_terms(xp: Operations, truth: Rows, model: Rows) -> Any:
    """p·log(p/q), which is negative where q is too high."""
    p, q = normalise(xp, truth), normalise(xp, model)
    compare = divergences.comparison(xp, p, q)

    def term(x: Value, y: Value) -> Value:
        it = compare(x, y)
        ruled_out = xp.where(p.possible(x), inf, 0.0)
        return checked(xp, xp.where(it.shared, 0.0 - it.p * it.t, ruled_out), p, q)

    return xp.each(term, p.values, q.values)


# The rows of a joint table may be empty, so these leave the checks to `expectation`: a bad value
# makes the mass of its row NaN.


@per_row()
def mass(xp: Operations, rows: Rows) -> Value:
    """The sum of the weights, or the log-sum-exp of the logits."""
    return normalise(xp, rows).mass


@per_row(outputs=2)
def mass_and_entropy(xp: Operations, rows: Rows) -> tuple[Value, Value]:
    p = normalise(xp, rows)
    return p.mass, _entropy(xp, p)


@per_row(outputs=2)
def mass_and_kl(xp: Operations, rows: Rows, marginal: Rows) -> tuple[Value, Value]:
    p = normalise(xp, rows)
    return p.mass, divergences.kl(xp, p, normalise(xp, marginal))


@per_row()
def expectation(xp: Operations, rows: Rows, values: Rows) -> Value:
    """The mean of the values under the distribution."""
    p = normalise(xp, rows)

    def term(x: Value, value: Value) -> Value:
        return p.probability(x) * xp.where(p.possible(x), value, 0.0)

    return checked(xp, xp.sum(term, p.values, values.values), p)
