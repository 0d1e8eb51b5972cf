"""The gradients of the kernels with respect to logits.

With q = softmax(z) and another distribution p, every one of them is a sum of these terms:

    nll          q − [j = label]
    logsumexp    q
    soft         q·Σt − t, for targets t
    entropy      q·(−log q − H)
    kl           q − p
    reverse_kl   q·(log(q/p) − KL)

A gradient that has no rule here comes from differentiating the reference.
"""

from __future__ import annotations

from functools import reduce
from math import nan
from operator import add, or_
from typing import Any

from crossent.distributions import Rows
from crossent.kernels.backends.protocol import Labels, Operations, Row, Value
from crossent.kernels.formulas import divergences, statistics, training
from crossent.kernels.formulas.probabilities import Coin, Weights, checked, normalise
from crossent.kernels.formulas.softmax import Softmax, steepness
from crossent.kernels.kernel import Kernel, per_outcome, per_row

Slopes = dict[str, tuple[Value, Value]]
"""For each statistic that the loss depends on: its slope, and its value."""


def _own_terms(
    xp: Operations, q: Softmax, slopes: Slopes, label: Labels | None, soft_mass: Value = None
) -> Row:
    """The terms that need no other distribution."""
    level: Value = 0.0
    if "logsumexp" in slopes:
        level = slopes["logsumexp"][0]
    if "z_loss" in slopes:
        level = level + 2 * slopes["z_loss"][0] * q.mass
    if "soft" in slopes:
        level = level + slopes["soft"][0] * soft_mass
    level = checked(xp, level, q)

    def factor(z: Value) -> Value:
        if "entropy" not in slopes:
            return level
        slope, entropy = slopes["entropy"]
        return level + slope * (q.surprise(z) - entropy)

    if label is None or "nll" not in slopes:
        return xp.each(lambda z: q.probability(z) * factor(z), q.values)
    # 1 − q at the label is the sum of the others, which keeps its digits as q nears 1.
    picked = xp.pick(q.values, label)
    slope, miss = xp.where(picked == picked, slopes["nll"][0], nan), q.complement(picked)

    def term(z: Value, is_label: Value) -> Value:
        probability = q.probability(z)
        return probability * factor(z) + slope * xp.where(is_label, -miss, probability)

    return xp.each(term, q.values, xp.marks(q.values, label))


def _divergence_terms(xp: Operations, q: Softmax, p: Weights | Softmax, slopes: Slopes) -> Row:
    compare = divergences.comparison(xp, p, q)
    one = checked(xp, 1.0, p, q)

    def term(x: Value, z: Value) -> Value:
        total: Value = 0.0
        if "kl" in slopes:
            total = slopes["kl"][0] * one * (q.probability(z) - p.probability(x))
        if "reverse_kl" in slopes:
            slope, kl = slopes["reverse_kl"]
            it = compare(x, z)
            counts = q.possible(z) & (slope != 0)
            total = total + slope * one * xp.where(counts, it.q * (it.t - kl), 0.0)
        return total

    return xp.each(term, p.values, q.values)


def _through_transform(xp: Operations, logits: Rows, slopes: Slopes, parts: list[Row]) -> Any:
    """Add the parts, and go back through the scale and soft cap. No slope means no gradient."""
    active = reduce(or_, [slope != 0 for slope, _ in slopes.values()])

    def term(z: Value, *terms: Value) -> Value:
        total = reduce(add, terms) * steepness(xp, logits, z) if terms else xp.where(z == z, 0.0, z)
        return xp.where(active, total, 0.0)

    return xp.each(term, logits.values, *parts)


@per_outcome
def _of_measure(
    xp: Operations,
    terms: tuple[str, ...],
    slope: Value,
    value: Value,
    logits: Rows,
    other: Rows | Labels | None,
) -> Any:
    q = Softmax(xp, logits)
    # The terms of a sum, such as entropy + KL, need only the value of that sum between them.
    slopes = {name: (slope, 0.0 if n else value) for n, name in enumerate(terms)}
    parts = []
    if "entropy" in terms or "nll" in terms:
        parts.append(_own_terms(xp, q, slopes, other if isinstance(other, Labels) else None))
    if isinstance(other, Rows):
        parts.append(_divergence_terms(xp, q, normalise(xp, other), slopes))
    return _through_transform(xp, logits, slopes, parts)


@per_row()
def _of_log_odds(xp: Operations, slope: Value, truth: Value, soft: bool, model: Value) -> Value:
    p, q = Coin(xp, truth, soft), Coin(xp, model, log_odds=True)
    # This is q − p, in a form that does not cancel where both are near 1.
    gap = q.probability(True) * p.probability(False) - q.probability(False) * p.probability(True)
    return checked(xp, slope * gap, p, q)


@per_outcome
def _of_token_statistics(
    xp: Operations,
    of_teacher: bool,
    given: tuple[Value | None, ...],
    values: tuple[Value, ...],
    names: tuple[str, ...],
    logits: Rows,
    label: Labels | None,
    soft: training.Soft | None,
    teacher: training.Teacher | None,
) -> Any:
    saved = dict(zip(names, values, strict=True))
    slopes = {n: (g, saved[n]) for n, g in zip(names, given, strict=True) if g is not None}
    compared = {name: slopes.pop(name) for name in training.DIVERGENCES if name in slopes}
    parts = []
    if slopes and not of_teacher:
        q = Softmax(xp, logits, known=(saved["top"], saved["rest"]))
        parts.append(_own_terms(xp, q, slopes, label, saved.get("soft_mass")))
        if soft is not None and "soft" in slopes:
            targets = training.soft_targets(xp, soft, logits.values)
            parts.append(xp.each(lambda target: -slopes["soft"][0] * target, targets))
    if teacher is not None and compared:
        p, student = (Softmax(xp, rows) for rows in training.tempered(xp, teacher, logits))
        cooled = {
            name: (slope * teacher.cooling, value) for name, (slope, value) in compared.items()
        }
        if of_teacher:
            p, student = student, p
            cooled = {training.DIVERGENCES[name]: cooled[name] for name in cooled}
        parts.append(_divergence_terms(xp, student, p, cooled))
    of = teacher.logits if of_teacher and teacher is not None else logits
    return _through_transform(xp, of, slopes | compared, parts)


# For each measure and the position of its logits: the terms of its gradient.
_TERMS = {
    (statistics.entropy, 0): ("entropy",),
    (statistics.nll, 1): ("nll",),
    (statistics.cross_entropy, 0): ("entropy", "reverse_kl"),
    (statistics.cross_entropy, 1): ("kl",),
    (statistics.kl, 0): ("reverse_kl",),
    (statistics.kl, 1): ("kl",),
}


def rule(
    kernel: Kernel,
    arguments: tuple[Any, ...],
    wanted: Any,
    slopes: tuple[Any, ...],
    values: tuple[Any, ...],
) -> tuple[Kernel, tuple[Any, ...]] | None:
    """The kernel call that gives the gradient of one array among the arguments, if there is one."""

    def is_wanted(rows: Any) -> bool:
        return isinstance(rows, Rows) and rows.form == "logits" and rows.values is wanted

    if kernel is training.token_statistics:
        _, logits, _, _, teacher = arguments
        if is_wanted(logits) or (teacher is not None and is_wanted(teacher.logits)):
            return _of_token_statistics, (not is_wanted(logits), slopes, values, *arguments)
    elif kernel is statistics.binary_cross_entropy:
        truth, soft, model, log_odds, *clip = arguments
        if model is wanted and log_odds and clip in ([], [None]):
            return _of_log_odds, (slopes[0], truth, soft, model)
    elif all(clip is None for clip in arguments[2:]):
        for position, logits in enumerate(arguments[:2]):
            if is_wanted(logits) and (kernel, position) in _TERMS:
                other = arguments[1 - position] if len(arguments) > 1 else None
                return _of_measure, (_TERMS[kernel, position], slopes[0], values[0], logits, other)
    return None
