"""The measures in high-precision arithmetic, straight from their definitions."""

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 400  # Enough to tell 1 from 1 plus the smallest subnormal.


def normalised(row, form):
    """Each outcome's probability and its logarithm."""
    values = [mp.mpf(float(value)) for value in row]
    if form == "logits":
        top = max(values)
        log_total = mp.log(mp.fsum(mp.exp(value - top) for value in values))
        logs = [value - top - log_total for value in values]
        return [(mp.exp(log), log) for log in logs]
    total = mp.fsum(values)
    return [(value / total, mp.log(value / total)) for value in values]


def cross_entropy(p, q):
    return -mp.fsum(a * log_b for (a, _), (_, log_b) in zip(p, q, strict=True) if a)


def kl_divergence(p, q):
    return mp.fsum(a * (log_a - log_b) for (a, log_a), (_, log_b) in zip(p, q, strict=True) if a)


def js_divergence(p, q):
    mean = [((a + b) / 2, mp.log((a + b) / 2)) for (a, _), (b, _) in zip(p, q, strict=True)]
    return (kl_divergence(p, mean) + kl_divergence(q, mean)) / 2


def assert_accurate(found, formula, *rows):
    """`found` is within the promised relative error, or what four ulps of each input can cause."""
    kind = np.finfo(rows[0].dtype)
    exact = formula(*rows)
    if abs(exact) > kind.max:
        assert found == np.inf, rows
        return
    error = abs(mp.mpf(float(found)) - exact)
    allowed = (1e-12 if kind.bits == 64 else 1e-5) * abs(exact)
    # A subnormal probability is rounded to a whole step, and then multiplied by its surprise.
    step = float(kind.smallest_subnormal)
    allowed += len(rows[0]) * step * -np.log(step)
    for side, row in enumerate(rows):
        for n in np.flatnonzero(np.isfinite(row) & (row != 0)):
            if error <= allowed:
                return
            moved = row.copy()
            moved[n] += 4 * np.spacing(row[n])
            allowed += abs(formula(*rows[:side], moved, *rows[side + 1 :]) - exact)
    assert error <= allowed, f"{found} is not {mp.nstr(exact, 17)} for {[r.tolist() for r in rows]}"
