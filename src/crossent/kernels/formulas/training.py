"""The statistics of a row of logits that training losses are made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import Arguments, Labels, argument_group
from crossent.kernels.backends.protocol import Formula, Number, Operations, Row, Value
from crossent.kernels.formulas import divergences, gradients, statistics
from crossent.kernels.formulas.probabilities import nan_unless_valid
from crossent.kernels.formulas.softmax import Softmax, logits_of
from crossent.kernels.kernel import per_outcome, per_row

DIVERGENCES = {"kl": "reverse_kl", "reverse_kl": "kl", "js": "js"}
"""The statistics that need a teacher, and what each is from the teacher's side."""

_FOR_JS_GRADIENT = ("kl_to_mixture", "teacher_top", "teacher_rest", "student_top", "student_rest")


@argument_group
class SoftTargets(NamedTuple):
    """Soft targets and smoothing: outcome j counts class_weights[j]·(factor·p[j] + offset)."""

    p: Rows | None
    factor: Number
    offset: Number
    class_weights: Rows | None


@argument_group
class Teacher(NamedTuple):
    """The other side of a divergence, and the temperature for both sides."""

    logits: Rows
    inverse_temperature: Number
    remainder: Any
    """Where the logits are NaN for the outcomes that it does not list: the log of their mass."""
    mixture: divergences.Mixture | None = None
    """For "js": the weights of the teacher and the student."""


def with_saved(wanted: Sequence[str]) -> tuple[str, ...]:
    """The names of some statistics, and then of those that their gradient needs."""
    names = list(wanted)
    if any(name not in DIVERGENCES for name in wanted):
        names += ["top", "rest"] + ["soft_mass"] * ("soft" in wanted)
    return (*names, *(_FOR_JS_GRADIENT if "js" in wanted else ()))


def _gradient_rule(
    arguments: Arguments, wanted: object, grads: Arguments, values: Arguments
) -> tuple[Formula, Arguments] | None:
    _, logits, _, _, teacher = arguments
    of_teacher = not gradients.is_logits(logits, wanted)
    if of_teacher and not (teacher is not None and gradients.is_logits(teacher.logits, wanted)):
        return None
    return _token_gradient, (of_teacher, grads, values, *arguments)


@per_row(outputs=None, gradient=_gradient_rule)
def token_statistics(
    xp: Operations,
    names: tuple[str, ...],
    logits: Rows,
    label: Labels | None,
    soft: SoftTargets | None,
    teacher: Teacher | None,
) -> tuple[Value, ...]:
    """The statistics that are named, by `with_saved`."""
    found: dict[str, Value] = {}
    if "rest" in names:
        q = Softmax(xp, logits, with_entropy="entropy" in names)
        logsumexp = nan_unless_valid(xp, q.mass, q)
        found.update(top=q.top, rest=q.rest, logsumexp=logsumexp, z_loss=logsumexp * logsumexp)
        if "entropy" in names:
            found["entropy"] = nan_unless_valid(xp, q.entropy, q)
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
        if teacher.mixture is not None:
            a, b = Softmax(xp, p), Softmax(xp, student)
            js, kl = divergences.js(xp, a, b, teacher.mixture, with_kl=True)
            found["js"] = nan_unless_valid(xp, js, a, b)
            found.update(zip(_FOR_JS_GRADIENT, (kl, a.top, a.rest, b.top, b.rest), strict=True))
    return tuple(found[name] for name in names)


@per_outcome
def _token_gradient(
    xp: Operations,
    of_teacher: bool,
    given: tuple[Value | None, ...],
    values: tuple[Value, ...],
    names: tuple[str, ...],
    logits: Rows,
    label: Labels | None,
    soft: SoftTargets | None,
    teacher: Teacher | None,
) -> Row:
    """The gradient of `token_statistics` for the student's logits, or for the teacher's."""
    saved = dict(zip(names, values, strict=True))
    grads: gradients.Grads = {
        n: (g, saved[n]) for n, g in zip(names, given, strict=True) if g is not None
    }
    compared = {name: grads.pop(name) for name in DIVERGENCES if name in grads}
    parts = []
    if grads and not of_teacher:
        q = Softmax(xp, logits, known=(saved["top"], saved["rest"]))
        parts.append(gradients.own_terms(xp, q, grads, label, saved.get("soft_mass", 0.0)))
        if soft is not None and "soft" in grads:
            targets = soft_targets(xp, soft, logits.values)
            parts.append(xp.each(lambda target: -grads["soft"][0] * target, targets))
    if teacher is not None and compared:
        parts.append(_divergence_terms(xp, of_teacher, compared, saved, logits, teacher))
    of = teacher.logits if of_teacher and teacher is not None else logits
    return gradients.through_transform(xp, of, grads | compared, parts)


def _divergence_terms(
    xp: Operations,
    of_teacher: bool,
    grads: gradients.Grads,
    saved: dict[str, Value],
    logits: Rows,
    teacher: Teacher,
) -> Row:
    theirs, ours = tempered(xp, teacher, logits)
    grads = {n: (grad * teacher.inverse_temperature, value) for n, (grad, value) in grads.items()}
    if teacher.mixture is not None:
        kl, p_top, p_rest, q_top, q_rest = (saved[name] for name in _FOR_JS_GRADIENT)
        p, q = Softmax(xp, theirs, (p_top, p_rest)), Softmax(xp, ours, (q_top, q_rest))
        if of_teacher:
            return gradients.js_terms(xp, p, q, teacher.mixture.swapped(), grads["js"][0])
        return gradients.js_terms(xp, q, p, teacher.mixture, grads["js"][0], kl)
    p, q = Softmax(xp, theirs), Softmax(xp, ours)
    if of_teacher:
        return gradients.divergence_terms(xp, p, q, {DIVERGENCES[n]: grads[n] for n in grads})
    return gradients.divergence_terms(xp, q, p, grads)


def soft_targets(xp: Operations, soft: SoftTargets, like: Row) -> Row:
    targets, factor, offset, weights = soft
    if targets is None:
        # The same for every outcome, but in the shape of the row.
        row = xp.each(lambda z: xp.where(z == z, offset, offset), like)
    else:
        row = xp.each(lambda p: factor * p + offset, targets.values)
    return row if weights is None else xp.each(lambda t, w: t * w, row, weights.values)


def _soft_loss(xp: Operations, q: Softmax, soft: SoftTargets, logits: Row) -> tuple[Value, Value]:
    def terms(z: Value, target: Value) -> tuple[Value, Value]:
        impossible = xp.where(target == 0, 0.0, inf)
        return xp.where(q.possible(z), target * q.surprise(z), impossible), target

    loss, mass = xp.sum(terms, q.values, soft_targets(xp, soft, logits))
    return nan_unless_valid(xp, loss, q), mass


def tempered(xp: Operations, teacher: Teacher, logits: Rows) -> tuple[Rows, Rows]:
    """The teacher's logits and the student's, at the temperature.

    Outcomes that the teacher does not list count as one. Both sides spread that one outcome over
    them as the student does, which leaves the divergence, and its gradient, those of the pool.
    """
    theirs, inverse_temperature, remainder, _ = teacher
    p, q = logits_of(xp, theirs), logits_of(xp, logits)
    if remainder is None:
        rows = [xp.each(lambda z: z * inverse_temperature, row) for row in (p, q)]
        return Rows(rows[0], "logits"), Rows(rows[1], "logits")

    tail = Softmax(xp, Rows(xp.each(lambda x, z: xp.where(x == x, -inf, z), p, q), "logits"))
    pool = xp.where(tail.valid, tail.mass, 0.0)

    def pooled_logits(listed: Callable[[Value, Value], Value], pooled: Value) -> Rows:
        def logit(x: Value, z: Value) -> Value:
            return xp.where(
                x == x,
                listed(x, z) * inverse_temperature,
                (z - pool) + pooled * inverse_temperature,
            )

        return Rows(xp.each(logit, p, q), "logits")

    return pooled_logits(lambda x, z: x, remainder), pooled_logits(lambda x, z: z, pool)
