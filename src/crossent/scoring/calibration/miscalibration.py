"""Split a loss into what a recalibration saves on held-out rows, and what remains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isfinite, sqrt
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Logits
from crossent.measures import surprise
from crossent.scoring.calibration.fitting import Problem
from crossent.scoring.calibration.recalibration import smoothed
from crossent.scoring.calibration.verdict import (
    MIN_ROWS,
    Calibration,
    Evidence,
    find_miscount,
    judge,
)
from crossent.stats.intervals import Floats
from crossent.stats.rankings import Highest
from crossent.stats.sampling import finish_sample
from crossent.tables.columns import hash64

__all__ = ["Calibration", "Sample", "measure_calibration"]

FOLDS = 5
# On few rows the luck of the split matters, so it is repeated, for up to this many probabilities.
_REPEATED_VALUES, _MAX_REPEATS = 12_000, 4
# Curves are used only if they save this many nats more than a temperature, over all held-out rows.
_MIN_CURVE_SAVING = 1.0


@dataclass(frozen=True)
class Sample:
    """A weighted sample of the rows that stands for the whole table.

    Attributes:
        truth: The true probabilities or one-hot labels, of shape (rows, classes).
        forecast: The model's probabilities or logits, of shape (rows, classes).
        loss: Each row's loss in nats.
        weight: Each row's weight, `copies` included. The weights sum to 1.
        copies: How many of the table's rows each stands for.
        cluster: A number that dependent rows share.
    """

    truth: Floats
    forecast: Floats
    loss: Floats
    weight: Floats
    copies: Floats
    cluster: NDArray[np.uint64]

    @classmethod
    def of(cls, candidates: Highest, mean_loss: float) -> Self:
        """Finish a priority sample whose payload is `truth`, `forecast` and `cluster`."""
        records = finish_sample(candidates, mean_loss)
        return cls(
            np.asfortranarray(records["truth"]),
            np.asfortranarray(records["forecast"]),
            records["loss"],
            records["weight"],
            records["copies"],
            records["cluster"],
        )

    def __len__(self) -> int:
        return len(self.weight)

    def mean(self, values: Floats) -> float:
        """An estimate of the mean over the whole table, from a value for each sampled row."""
        return float(np.sum(self.weight * values))


def measure_calibration(
    sample: Sample,
    forecast: Floats | Logits,
    classes: tuple[str, ...],
    loss: float,
    *,
    columns: tuple[str | None, ...] = (),
    counts: tuple[Floats, Floats] | None = None,
) -> tuple[Calibration, Floats]:
    """Split the table's mean loss, and say what is wrong.

    Args:
        sample: The rows to fit and to hold out.
        forecast: Their probabilities or logits, of shape (rows, classes).
        classes: The names of the classes.
        loss: The whole table's mean loss, in nats.
        columns: The name of each class's column, or None if it has none, for the map to remember.
        counts: How many rows of each class the model expects, and how many there are, in the whole
            table and by weight. Without these, they are estimated from the sample.

    Returns:
        The split, in nats, and the sampled rows' held-out recalibrated probabilities.
    """
    log_q = -surprise(forecast)
    q = np.exp(log_q)
    _, cluster = np.unique(sample.cluster, return_inverse=True)
    rows, variances = _effective_rows(sample, q, cluster)
    repeats = []
    for folds in _splits(sample, q, cluster, classes):
        problem = Problem(
            classes,
            [log_q.T.take(fold, axis=1) for fold in folds],
            [sample.truth.T.take(fold, axis=1).astype(np.float32) for fold in folds],
            [rows * sample.weight[fold] for fold in folds],
        )
        repeats.append(problem.candidates())
    unchanged, scaled, curved = (
        replace(each[-1], loss=fmean(candidate.loss for candidate in each))
        for each in zip(*repeats, strict=True)
    )
    best = min(unchanged, scaled, key=lambda candidate: candidate.loss)
    best = curved if curved.loss < best.loss - _MIN_CURVE_SAVING else best
    held_out = np.empty(q.shape)
    for fold, probabilities in zip(folds, best.held_out, strict=True):
        held_out[fold] = probabilities.T

    after = best.loss / rows
    if isfinite(loss):
        # A ratio estimator: the sampling errors of `after` and `before` largely cancel.
        before = sample.mean(sample.loss)
        is_same = not before or best is unchanged
        after = loss if is_same else loss * min(after / before, 1.0)
    shares = np.einsum("nk,n", q, sample.weight), np.einsum("nk,n", sample.truth, sample.weight)
    miscount = find_miscount(classes, shares, variances / rows, float(sample.copies.sum()), counts)
    evidence = Evidence(
        loss,
        after,
        rows=min(rows, len(sample)) if len(folds) == FOLDS else 0,
        rare_rows=rows * (1 - shares[1].max()),
        saving=(loss - after) * rows,
        needs_curves=scaled.loss - best.loss > unchanged.loss - scaled.loss,
    )
    verdict = judge(evidence, problem, miscount)
    calibration = Calibration(
        loss - after,
        after,
        verdict,
        replace(best.recalibration, columns=columns),
        len(sample),
        None if verdict in ("calibrated", "unknown") else miscount,
    )
    return calibration, smoothed(held_out)


def _splits(
    sample: Sample, q: Floats, cluster: NDArray[np.intp], classes: tuple[str, ...]
) -> Iterator[list[NDArray[np.intp]]]:
    """Splits into folds. A cluster stays in one, and the order of the rows plays no part."""
    mix = np.sqrt(np.argsort(np.argsort(classes)) + 2.0)
    content = np.einsum("nk,k", q, mix) + sqrt(2) * np.einsum("nk,k", sample.truth, mix)
    order = np.argsort(content + np.minimum(sample.loss, 1e3) / np.pi + sample.weight * len(q))
    # Each cluster is numbered by the place of its first row in that order, and then shuffled.
    _, first = np.unique(cluster[order], return_index=True)
    fold_of = np.empty(len(first), np.intp)
    repeats = min(_REPEATED_VALUES // q.size, _MAX_REPEATS) if len(q) >= MIN_ROWS else 0
    for repeat in range(max(repeats, 1)):
        fold_of[np.argsort(hash64(first + repeat * len(q)))] = np.arange(len(first)) % FOLDS
        folds = fold_of[cluster[order]]
        yield [order[folds == fold] for fold in range(min(FOLDS, len(first)))]


def _effective_rows(sample: Sample, q: Floats, cluster: NDArray[np.intp]) -> tuple[float, Floats]:
    """How many independent rows of equal weight would tell as much, and each class's variance.

    This is Kish's formula with each row counted by its residual, since the sample keeps the costly
    rows for certain, divided by the clusters' design effect.
    """
    weight, residuals = sample.weight, sample.truth - q
    squares = np.einsum("nk,nk->n", residuals, residuals) + 1e-9
    rows = float(np.sum(weight * squares) / np.sum(weight**2 * squares))
    variances = np.maximum(
        np.einsum("nk,nk,n->k", residuals, residuals, weight), np.einsum("nk,n", q - q * q, weight)
    )
    if cluster.max() + 1 < len(cluster):
        centred = (residuals - np.einsum("nk,n", residuals, weight)) * weight[:, None]
        together = sum(np.sum(np.bincount(cluster, column) ** 2) for column in centred.T)
        rows /= max(1.0, together / max(np.sum(centred**2), 1e-300))
    return rows, variances
