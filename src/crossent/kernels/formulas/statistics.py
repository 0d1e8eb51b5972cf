"""The formulas behind the measures. Each gives nats, and NaN for a row that is no distribution."""

from __future__ import annotations

from math import inf, nan
from typing import Any

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import Labels
from crossent.kernels.backends.protocol import Operations, Row, Value
from crossent.kernels.formulas import divergences, gradients, one_pass
from crossent.kernels.formulas.probabilities import (
    Bernoulli,
    Clipped,
    Normalised,
    Probabilities,
    cross_entropy_term,
    nan_unless_valid,
    normalise,
)
from crossent.kernels.formulas.softmax import Softmax
from crossent.kernels.kernel import per_outcome, per_row


def _surprise(xp: Operations, q: Normalised, y: Any) -> Value:
    return xp.where(q.possible(y), q.surprise(y), inf)


def surprise_at(
    xp: Operations, q: Probabilities | Softmax, label: Labels, max_surprise: Value | None = None
) -> Value:
    """−log q(label), and no more than `max_surprise`."""
    y = xp.pick(q.values, label)
    surprise = _surprise(xp, _clipped(xp, q, max_surprise), y)
    return nan_unless_valid(xp, xp.where(y == y, surprise, nan), q)


def _entropy(xp: Operations, p: Probabilities | Softmax) -> Value:
    return xp.sum(lambda x: p.probability(x) * p.surprise(x), p.values)


def _clipped(xp: Operations, q: Normalised, max_surprise: Value | None) -> Normalised:
    return q if max_surprise is None else Clipped(xp, q, max_surprise)


@per_row(gradient=gradients.from_terms(("entropy",)))
def entropy(xp: Operations, truth: Rows) -> Value:
    def full() -> Value:
        p = normalise(xp, truth)
        return nan_unless_valid(xp, _entropy(xp, p), p)

    return xp.fast_path(lambda: one_pass.entropy(xp, truth), full)


@per_row(gradient=gradients.from_terms(("entropy", "reverse_kl"), ("kl",)))
def cross_entropy(
    xp: Operations, truth: Rows, model: Rows, max_surprise: Value | None = None
) -> Value:
    def full() -> Value:
        p, q = normalise(xp, truth), normalise(xp, model)
        normalised = _clipped(xp, q, max_surprise)
        nats = xp.sum(lambda x, y: cross_entropy_term(xp, p, normalised, x, y), p.values, q.values)
        return nan_unless_valid(xp, nats, p, q)

    if max_surprise is not None:
        return full()
    return xp.fast_path(lambda: one_pass.cross_entropy(xp, truth, model), full)


@per_row(gradient=gradients.from_terms(("reverse_kl",), ("kl",)))
def kl(xp: Operations, truth: Rows, model: Rows) -> Value:
    def full() -> Value:
        p, q = normalise(xp, truth), normalise(xp, model)
        return nan_unless_valid(xp, divergences.kl(xp, p, q), p, q)

    def close() -> Value:
        return xp.fast_path(lambda: one_pass.kl(xp, truth, model), full)

    if "logits" in (truth.form, model.form):
        return close()
    return xp.fast_path(lambda: one_pass.distant_kl(xp, truth, model), close)


@per_row(gradient=gradients.from_terms(("js",), ("js",)))
def js(xp: Operations, truth: Rows, model: Rows) -> Value:
    def full() -> Value:
        p, q = normalise(xp, truth), normalise(xp, model)
        return nan_unless_valid(xp, divergences.js(xp, p, q)[0], p, q)

    if "logits" in (truth.form, model.form):
        return full()
    return xp.fast_path(lambda: one_pass.distant_js(xp, truth, model), full)


@per_row(outputs=2)
def entropy_and_kl(xp: Operations, truth: Rows, model: Rows) -> tuple[Value, Value]:
    return entropy.program(xp, truth), kl.program(xp, truth, model)


@per_row(gradient=gradients.from_terms((), ("nll",)))
def nll(xp: Operations, label: Labels, model: Rows, max_surprise: Value | None = None) -> Value:
    return surprise_at(xp, normalise(xp, model), label, max_surprise)


@per_row(gradient=gradients.of_log_odds)
def binary_cross_entropy(
    xp: Operations,
    truth: Value,
    truth_is_log_odds: bool,
    model: Value,
    model_is_log_odds: bool,
    max_surprise: Value | None = None,
) -> Value:
    def full() -> Value:
        p, q = Bernoulli(xp, truth, truth_is_log_odds), Bernoulli(xp, model, model_is_log_odds)
        normalised = _clipped(xp, q, max_surprise)
        yes, no = (
            cross_entropy_term(xp, p, normalised, outcome, outcome) for outcome in (True, False)
        )
        return nan_unless_valid(xp, yes + no, p, q)

    if truth_is_log_odds or model_is_log_odds or max_surprise is not None:
        return full()
    return xp.fast_path(lambda: one_pass.binary_cross_entropy(xp, truth, model), full)


@per_row()
def weight(xp: Operations, value: Value) -> Value:
    """The value, or NaN if it cannot be the weight of a row."""
    return xp.where((value >= 0) & (value < inf), value, nan)


@per_row()
def surprise_of_event(xp: Operations, probability: Value) -> Value:
    event = Bernoulli(xp, probability, log_odds=False)
    return nan_unless_valid(xp, _surprise(xp, event, True), event)


@per_outcome
def surprises(xp: Operations, rows: Rows) -> Row:
    p = normalise(xp, rows)
    return xp.each(lambda x: nan_unless_valid(xp, _surprise(xp, p, x), p), p.values)


@per_outcome
def probabilities(xp: Operations, rows: Rows) -> Row:
    p = normalise(xp, rows)
    return xp.each(lambda x: nan_unless_valid(xp, p.probability(x), p), p.values)


@per_outcome
def cross_entropy_terms(xp: Operations, truth: Rows, model: Rows) -> Row:
    p, q = normalise(xp, truth), normalise(xp, model)
    return xp.each(
        lambda x, y: nan_unless_valid(xp, cross_entropy_term(xp, p, q, x, y), p, q),
        p.values,
        q.values,
    )


@per_outcome
def kl_terms(xp: Operations, truth: Rows, model: Rows) -> Row:
    """p·log(p/q), which is negative where q is too high."""
    p, q = normalise(xp, truth), normalise(xp, model)
    compare = divergences.comparison(xp, p, q)

    def term(x: Value, y: Value) -> Value:
        pair = compare(x, y)
        impossible = xp.where(p.possible(x), inf, 0.0)
        return nan_unless_valid(xp, xp.where(pair.shared, 0.0 - pair.p * pair.t, impossible), p, q)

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

    return nan_unless_valid(xp, xp.sum(term, p.values, values.values), p)
