"""The statistics of a row of logits that training losses are made of."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from crossent.distributions import Rows
from crossent.kernels.backends.protocol import Labels, Operations, Row, Value
from crossent.kernels.formulas import statistics
from crossent.kernels.formulas.probabilities import checked
from crossent.kernels.formulas.softmax import Softmax, logits_of
from crossent.kernels.kernel import per_row

DIVERGENCES = {"kl": "reverse_kl", "reverse_kl": "kl"}
"""The statistics that need a teacher, and what each is from the teacher's side."""


class Soft(NamedTuple):
    """Soft targets and smoothing: outcome j counts class_weights[j]·(factor·p[j] + offset)."""

    p: Rows | None
    factor: Value
    offset: Value
    class_weights: Rows | None


class Teacher(NamedTuple):
    logits: Rows
    cooling: Value
    """1/temperature."""
    remainder: Value | None
    """Where the logits are NaN for the outcomes that it does not list: the log of their mass."""


@per_row(outputs=None)
def token_statistics(
    xp: Operations,
    names: tuple[str, ...],
    logits: Rows,
    label: Labels | None,
    soft: Soft | None,
    teacher: Teacher | None,
) -> tuple[Value, ...]:
    """The statistics that are named. `top`, `rest` and `soft_mass` are for the gradient."""
    found: dict[str, Value] = {}
    if "rest" in names:
        q = Softmax(xp, logits, with_entropy="entropy" in names)
        logsumexp = checked(xp, q.mass, q)
        found.update(top=q.top, rest=q.rest, logsumexp=logsumexp, z_loss=logsumexp * logsumexp)
        if "entropy" in names:
            found["entropy"] = checked(xp, q.entropy, q)
        if label is not None:
            found["nll"] = statistics.surprise_at(xp, q, label)
        if soft is not None:
            found["soft"], found["soft_mass"] = _soft_loss(xp, q, soft, logits.values)
    if teacher is not None:
        p, student = tempered(xp, teacher, logits)
        if "kl" in names:
            found["kl"] = statistics.kl.program(xp, p, student)
        if "reverse_kl" in names:
            found["reverse_kl"] = statistics.kl.program(xp, student, p)
    return tuple(found[name] for name in names)


def soft_targets(xp: Operations, soft: Soft, like: Row) -> Row:
    targets, factor, offset, weights = soft
    if targets is None:
        # The same for every outcome, but in the shape of the row.
        row = xp.each(lambda z: xp.where(z == z, offset, offset), like)
    else:
        row = xp.each(lambda p: factor * p + offset, targets.values)
    return row if weights is None else xp.each(lambda t, w: t * w, row, weights.values)


def _soft_loss(xp: Operations, q: Softmax, soft: Soft, logits: Row) -> tuple[Value, Value]:
    def terms(z: Value, target: Value) -> tuple[Value, Value]:
        ruled_out = xp.where(target == 0, 0.0, inf)
        return xp.where(q.possible(z), target * q.surprise(z), ruled_out), target

    loss, mass = xp.sum(terms, q.values, soft_targets(xp, soft, logits))
    return checked(xp, loss, q), mass


def tempered(xp: Operations, teacher: Teacher, logits: Rows) -> tuple[Rows, Rows]:
    """The teacher's logits and the student's, at the temperature.

    Outcomes that the teacher does not list count as one. Both sides spread that one outcome over
    them as the student does, which leaves the divergence, and its gradient, those of the pool.
    """
    theirs, cooling, remainder = teacher
    p, q = logits_of(xp, theirs), logits_of(xp, logits)
    if remainder is None:
        rows = [xp.each(lambda z: z * cooling, row) for row in (p, q)]
        return Rows(rows[0], "logits"), Rows(rows[1], "logits")

    tail = Softmax(xp, Rows(xp.each(lambda x, z: xp.where(x == x, -inf, z), p, q), "logits"))
    pool = xp.where(tail.valid, tail.mass, 0.0)

    def spread(listed: Callable[[Value, Value], Value], pooled: Value) -> Rows:
        def logit(x: Value, z: Value) -> Value:
            return xp.where(x == x, listed(x, z) * cooling, (z - pool) + pooled * cooling)

        return Rows(xp.each(logit, p, q), "logits")

    return spread(lambda x, z: x, remainder), spread(lambda x, z: z, pool)
