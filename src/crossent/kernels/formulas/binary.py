"""The training loss of yes-or-no outcomes, on logits, with targets and weights taken as given.

The kernels work by the outcome, on rows of one, so that no result is saved for the gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import Arguments
from crossent.kernels.backends.protocol import Formula, Operations, Row, Value
from crossent.kernels.formulas.gradients import is_logits
from crossent.kernels.formulas.probabilities import Bernoulli, nan_unless_valid
from crossent.kernels.kernel import Kernel, per_outcome


def _each_element(
    xp: Operations,
    term: Callable[[Bernoulli, Value, Value], Value],
    logits: Rows,
    target: Rows,
    weight: Rows | None,
    pos_weight: Rows | None,
) -> Row:
    """`term` of each prediction, and of how much a yes and a no count there."""

    def times(row: Row, factor: Rows | None) -> Row:
        return row if factor is None else xp.each(lambda a, b: a * b, row, factor.values)

    def element(z: Value, yes: Value, no: Value) -> Value:
        q = Bernoulli(xp, z, log_odds=True)
        return nan_unless_valid(xp, term(q, yes, no), q)

    yes, no = times(target.values, pos_weight), xp.each(lambda t: 1 - t, target.values)
    return xp.each(element, logits.values, times(yes, weight), times(no, weight))


def _losses(xp: Operations, *arguments: Rows) -> Row:
    def cost(q: Bernoulli, outcome: bool, count: Value) -> Value:
        return count * xp.where(q.possible(outcome) | (count == 0), q.surprise(outcome), inf)

    return _each_element(xp, lambda q, yes, no: cost(q, True, yes) + cost(q, False, no), *arguments)


@per_outcome
def _gradient(xp: Operations, grads: Rows, *arguments: Rows) -> Row:
    def slope(q: Bernoulli, yes: Value, no: Value) -> Value:
        return no * q.probability(True) - yes * q.probability(False)

    return xp.each(lambda a, b: a * b, grads.values, _each_element(xp, slope, *arguments))


def _gradient_rule(
    arguments: Arguments, wanted: object, grads: Arguments, values: Arguments
) -> tuple[Formula, Arguments] | None:
    return (_gradient, (Rows(grads[0]), *arguments)) if is_logits(arguments[0], wanted) else None


losses = Kernel(_losses, per_outcome=True, gradient=_gradient_rule)
"""Of the logits, the targets, the weights or None, and the weights of a yes or None."""
