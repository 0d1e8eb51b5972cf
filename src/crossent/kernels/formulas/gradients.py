"""The gradients of the formulas with respect to logits.

With q = softmax(z) and another distribution p, every one of them is a sum of these terms:

    nll          q − [j = label]
    logsumexp    q
    soft         q·Σt − t, for targets t
    entropy      q·(−log q − H)
    kl           q − p
    reverse_kl   q·(log(q/p) − KL)
    js           (1 − β)·q·(log(q/m) − KL(q ‖ m)), for m = β·p + (1 − β)·q

A gradient that has no rule here comes from differentiating the reference.
"""

from __future__ import annotations

from functools import reduce
from math import nan
from operator import add, or_
from typing import Any

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import Arguments, Labels
from crossent.kernels.backends.protocol import (
    Formula,
    GradientRule,
    Number,
    Operations,
    Row,
    Term,
    Value,
)
from crossent.kernels.formulas import divergences
from crossent.kernels.formulas.probabilities import (
    Bernoulli,
    Probabilities,
    nan_unless_valid,
    normalise,
)
from crossent.kernels.formulas.softmax import Softmax, logits_derivative
from crossent.kernels.kernel import per_outcome, per_row

Grads = dict[str, tuple[Value, Number]]
"""For each statistic that the loss depends on: the loss's derivative by it, and its value."""


def own_terms(
    xp: Operations, q: Softmax, grads: Grads, label: Labels | None, soft_mass: Number = 0.0
) -> Row:
    """The terms that need no other distribution."""
    constant: Number = 0.0
    if "logsumexp" in grads:
        constant = grads["logsumexp"][0]
    if "z_loss" in grads:
        constant = constant + 2 * grads["z_loss"][0] * q.mass
    if "soft" in grads:
        constant = constant + grads["soft"][0] * soft_mass
    level = nan_unless_valid(xp, constant, q)

    def factor(z: Value) -> Value:
        if "entropy" not in grads:
            return level
        grad, entropy = grads["entropy"]
        return level + grad * (q.surprise(z) - entropy)

    if label is None or "nll" not in grads:
        return xp.each(lambda z: q.probability(z) * factor(z), q.values)
    # 1 − q at the label is the sum of the others, which keeps its digits as q nears 1.
    picked = xp.pick(q.values, label)
    grad, miss = xp.where(picked == picked, grads["nll"][0], nan), q.complement(picked)

    def term(z: Value, is_label: Value) -> Value:
        probability = q.probability(z)
        return probability * factor(z) + grad * xp.where(is_label, -miss, probability)

    return xp.each(term, q.values, xp.one_hot(q.values, label))


def divergence_terms(xp: Operations, q: Softmax, p: Probabilities | Softmax, grads: Grads) -> Row:
    """The terms of the KL to or from p."""
    compare = divergences.comparison(xp, p, q)
    one = nan_unless_valid(xp, 1.0, p, q)

    def term(x: Value, z: Value) -> Any:
        total: Number = 0.0
        if "kl" in grads:
            total = grads["kl"][0] * one * (q.probability(z) - p.probability(x))
        if "reverse_kl" in grads:
            grad, kl = grads["reverse_kl"]
            pair = compare(x, z)
            counts = q.possible(z) & (grad != 0)
            total = total + grad * one * xp.where(counts, pair.q * (pair.t - kl), 0.0)
        return total

    return xp.each(term, p.values, q.values)


def js_terms(
    xp: Operations,
    q: Softmax,
    p: Probabilities | Softmax,
    mixture: divergences.Mixture,
    grad: Value,
    kl: Value | None = None,
) -> Row:
    """The terms of the Jensen–Shannon divergence. To know KL(q ‖ m) spares a pass."""
    mix = divergences.mixing(xp, p, q, mixture)
    factor = nan_unless_valid(xp, grad * mixture.q, p, q)

    def above(level: Number) -> Term:
        def term(x: Value, z: Value) -> Value:
            outcome = mix(x, z)
            return outcome.q * (outcome.log_ratio - level)

        return term

    centred = above(xp.sum(above(0.0), p.values, q.values) if kl is None else kl)
    return xp.each(lambda x, z: factor * centred(x, z), p.values, q.values)


def through_transform(xp: Operations, logits: Rows, grads: Grads, parts: list[Row]) -> Row:
    """Add the parts, and go back through the scale and soft cap. Ignored rows get exactly 0."""
    active = reduce(or_, [grad != 0 for grad, _ in grads.values()])

    def term(z: Value, *terms: Value) -> Value:
        total = (
            reduce(add, terms) * logits_derivative(xp, logits, z)
            if terms
            else xp.where(z == z, 0.0, z)
        )
        return xp.where(active, total, 0.0)

    return xp.each(term, logits.values, *parts)


@per_outcome
def _of_measure(
    xp: Operations,
    terms: tuple[str, ...],
    grad: Value,
    value: Value,
    logits: Rows,
    other: Rows | Labels | None,
) -> Row:
    q = Softmax(xp, logits)
    # The terms of a sum, such as entropy + KL, need only the value of that sum between them.
    grads: Grads = {name: (grad, 0.0 if n else value) for n, name in enumerate(terms)}
    parts = []
    if "entropy" in terms or "nll" in terms:
        parts.append(own_terms(xp, q, grads, other if isinstance(other, Labels) else None))
    if isinstance(other, Rows) and "js" in terms:
        parts.append(js_terms(xp, q, normalise(xp, other), divergences.EVEN, grad))
    elif isinstance(other, Rows):
        parts.append(divergence_terms(xp, q, normalise(xp, other), grads))
    return through_transform(xp, logits, grads, parts)


@per_row()
def _of_log_odds(xp: Operations, grad: Value, truth: Value, soft: bool, model: Value) -> Value:
    p, q = Bernoulli(xp, truth, soft), Bernoulli(xp, model, log_odds=True)
    # This is q − p, in a form that does not cancel where both are near 1.
    gap = q.probability(True) * p.probability(False) - q.probability(False) * p.probability(True)
    return nan_unless_valid(xp, grad * gap, p, q)


def is_logits(rows: object, wanted: object) -> bool:
    """Whether an argument holds the wanted array as logits."""
    return isinstance(rows, Rows) and rows.form == "logits" and rows.values is wanted


def from_terms(*terms: tuple[str, ...]) -> GradientRule:
    """The rule for a measure, given the terms of its gradient for each of its arguments."""

    def rule(
        arguments: Arguments, wanted: object, grads: Arguments, values: Arguments
    ) -> tuple[Formula, Arguments] | None:
        if any(clip is not None for clip in arguments[2:]):
            return None
        for position, names in enumerate(terms):
            if is_logits(arguments[position], wanted):
                other = arguments[1 - position] if len(terms) > 1 else None
                return _of_measure, (names, grads[0], values[0], arguments[position], other)
        return None

    return rule


def of_log_odds(
    arguments: Arguments, wanted: object, grads: Arguments, values: Arguments
) -> tuple[Formula, Arguments] | None:
    """The rule for binary cross-entropy."""
    truth, soft, model, log_odds, *clip = arguments
    if model is wanted and log_odds and clip in ([], [None]):
        return _of_log_odds, (grads[0], truth, soft, model)
    return None
