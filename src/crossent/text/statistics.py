"""What the models say of each token, in one kernel that runs on a `Head` and on logits alike."""

from math import inf

from crossent.distributions import Rows
from crossent.kernels import Labels, Operations, Value, per_row
from crossent.kernels.formulas.divergences import kl
from crossent.kernels.formulas.softmax import Softmax
from crossent.kernels.formulas.statistics import surprise_at


@per_row(outputs=None)
def predictions(
    xp: Operations,
    names: tuple[str, ...],
    label: Labels,
    model: Rows,
    rival: Rows | None,
    ids: Rows,
    boundaries: Rows | None,
) -> tuple[Value, ...]:
    """The named fields of a token's record. `ids` numbers the outcomes; `boundaries` flags some."""
    q = Softmax(xp, model, with_entropy=True)
    found = {
        "surprise": surprise_at(xp, q, label),
        "entropy": q.entropy,
        "guess": _guess(xp, q, ids),
    }
    if boundaries is not None:
        flagged = xp.each(lambda z, flag: xp.where(flag > 0, z, -inf), q.values, boundaries.values)
        part = Softmax(xp, Rows(flagged, "logits"))
        found["boundary"] = xp.where(
            part.valid, (q.top - part.top) + (q.log_norm - part.log_norm), inf
        )
    if rival is not None:
        # With its entropy too, the arithmetic is the model's, and a model equals itself exactly.
        p = Softmax(xp, rival, with_entropy=True)
        found["rival_surprise"] = surprise_at(xp, p, label)
        found["rival_guess"] = _guess(xp, p, ids)
        found["kl"] = kl(xp, p, q)
    return tuple(found[name] for name in names)


def _guess(xp: Operations, q: Softmax, ids: Rows) -> Value:
    """The likeliest outcome. The first wins a tie."""
    return -xp.max(lambda z, number: xp.where(z == q.top, -number, -inf), q.values, ids.values)
