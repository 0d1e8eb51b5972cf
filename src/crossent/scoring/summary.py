"""A batch of rows, reduced to a summary of bounded size. Summaries add."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.kernels import is_compiled
from crossent.scoring.calibration.sampling import draw
from crossent.scoring.metrics import entropy_and_kl
from crossent.scoring.scored import Scored
from crossent.stats.intervals import Floats, Moments
from crossent.stats.mergeable import Tally, Top, highest
from crossent.tables import Column
from crossent.tables.buffers import from_numpy

WORST_ROWS = 20
MOST_CLUSTERS = 1 << 16


class Floors(NamedTuple):
    """The ranks to pass, given the earlier rows, to be in the sample or among the worst."""

    sample: float = 0.0
    worst: float = 0.0


@dataclass(frozen=True)
class Summary:
    """Counts of rows, then sums in which each row counts as much as its weight.

    `classes` and `groups` have the sums of rows, weight, loss, hits and the rival's loss, and
    `clusters` those of weight, loss and the difference from the rival.
    """

    rows: int = 0
    unscored: int = 0
    rescaled: int = 0
    impossible: int = 0
    weightless: int = 0
    rival_impossible: int = 0
    wins: int = 0
    defeats: int = 0

    weight: float = 0.0
    loss: float = 0.0
    possible_weight: float = 0.0
    possible_loss: float = 0.0
    hits: float = 0.0
    brier: float = 0.0
    entropy: float = 0.0
    kl: float = 0.0
    rival_loss: float = 0.0

    moments: Moments = field(default_factory=Moments)
    difference_moments: Moments = field(default_factory=Moments)
    classes: Any = 0.0
    groups: Tally = field(default_factory=Tally)
    clusters: Tally = field(default_factory=Tally)
    worst: Top = field(default_factory=Top)
    sample: Top = field(default_factory=Top)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def floors(self) -> Floors:
        return Floors(self.sample.floor, self.worst.floor)

    def compacted(self) -> "Summary":
        """The same summary in the least room, for sending."""
        names = "groups", "clusters", "worst", "sample"
        return replace(self, **{name: getattr(self, name).compacted() for name in names})


def summarise(scored: Scored, floors: Floors) -> Summary:
    """Reduce a batch. The `floors` only save work."""
    batch, judgement, extras = scored.batch, scored.judgement, scored.job.extras
    weights = np.broadcast_to(1.0, len(batch)) if scored.weights is None else scored.weights
    summary = _totals(scored, weights)
    sums = [scored.cost, scored.weighted(judgement.hit)]
    by_cluster = [weights, scored.cost]
    if scored.rival is not None:
        sums.append(scored.weighted(scored.rival))
        with np.errstate(invalid="ignore"):  # Where both losses are infinite, neither wins.
            by_cluster.append(scored.cost - sums[-1])
            summary = _with_rival(summary, scored, sums[-1], by_cluster[-1])
    if "by" in extras:
        groups = batch[extras["by"]].labels()
        by_group = _sums_by(groups.codes, len(groups.texts), scored.weights, sums)
        summary = replace(summary, groups=Tally(((groups.texts, by_group),)))
    clusters = None
    if "cluster" in extras:
        clusters, tally = _clusters(batch[extras["cluster"]], by_cluster)
        summary = replace(summary, clusters=tally)
    values, surprise = scored.forecast.values, judgement.surprise
    return replace(
        summary,
        classes=_by_class(scored, weights, sums),
        worst=_worst(scored, floors.worst),
        sample=draw(
            batch.rows, scored.truth, values, surprise, scored.weights, clusters, floors.sample
        ),
    )


def _totals(scored: Scored, weights: Floats) -> Summary:
    judgement, cost = scored.judgement, scored.cost
    weight, loss = float(len(cost) if scored.weights is None else weights.sum()), float(cost.sum())
    summary = Summary(
        rows=len(cost),
        rescaled=scored.rescaled,
        weightless=0 if scored.weights is None else _count(weights == 0),
        weight=weight,
        loss=loss,
        possible_weight=weight,
        possible_loss=loss,
        hits=float(scored.weighted(judgement.hit).sum()),
        brier=float(scored.weighted(judgement.brier).sum()),
        moments=Moments.of(scored.weights, cost),
    )
    if loss == np.inf:
        possible = cost < np.inf
        summary = replace(
            summary,
            impossible=_count(~possible),
            possible_weight=float(weights[possible].sum()),
            possible_loss=float(cost[possible].sum()),
        )
    if scored.job.true_probabilities:
        entropy, kl = map(scored.weighted, entropy_and_kl(scored.truth, scored.forecast))
        summary = replace(summary, entropy=float(entropy.sum()), kl=float(kl.sum()))
    return summary


def _with_rival(summary: Summary, scored: Scored, cost: Floats, difference: Floats) -> Summary:
    return replace(
        summary,
        rival_loss=float(cost.sum()),
        rival_impossible=_count(cost == np.inf),
        wins=_count(difference < 0),
        defeats=_count(difference > 0),
        difference_moments=Moments.of(scored.weights, difference),
    )


def _count(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask))


def _sums_by(codes: NDArray[Any], size: int, weights: Floats | None, sums: list[Floats]) -> Floats:
    """For each code: its rows, its weight, and each of the sums."""
    columns = sums if weights is None else [weights, *sums]
    if is_compiled(len(codes)):
        from crossent.scoring.loops import add_by_code

        # A tuple that Numba can index holds arrays of one kind.
        alike = tuple(np.require(each, float, ["C", "W"]) for each in columns)
        add_by_code(totals := np.zeros((size, 1 + len(columns))), codes, alike)
        found: list[NDArray[Any]] = list(totals.T)
    else:
        found = [np.bincount(codes, each, size) for each in (None, *columns)]
    return np.array([found[0], *found] if weights is None else found, float)


def _by_class(scored: Scored, weights: Floats, sums: list[Floats]) -> Floats:
    """A row with a soft label is shared out among the classes."""
    truth = scored.truth
    if truth.ndim == 1:
        return _sums_by(truth, scored.forecast.values.shape[1], scored.weights, sums)
    shared = [truth.sum(axis=0)]
    for each in (weights, *sums):
        infinite = each == np.inf
        finite = np.einsum("nk,n->k", truth, np.where(infinite, 0, each))
        shared.append(np.where(truth[infinite].any(axis=0), np.inf, finite))
    return np.array(shared)


def _clusters(column: Column, sums: list[Floats]) -> tuple[NDArray[np.uint64], Tally]:
    """The hash of each row's cluster, and the sums by that."""
    labels = column.labels()
    hashes, codes = labels.hashes(), labels.codes
    of_rows = hashes[codes]
    if not of_rows.all():  # Only the empty text has the hash 0.
        raise TableError(f"{column.where(of_rows.argmin())} has no cluster in {column.name!r}")
    totals = np.array([np.bincount(codes, each, len(hashes)) for each in sums], float)
    used = np.bincount(codes, minlength=len(hashes)) > 0
    return of_rows, Tally(((from_numpy(hashes[used]), totals[:, used]),), most=MOST_CLUSTERS)


def _worst(scored: Scored, floor: float) -> Top:
    if floor and scored.cost.max() <= floor:
        return Top()
    rows = highest(scored.cost, WORST_ROWS)
    labels, probability = scored.happened(rows)
    key = scored.job.extras.get("id")
    ids = scored.batch[key].take(rows).texts() if key else [None] * len(rows)
    records = {
        "rank": scored.cost[rows],
        "row": scored.batch.rows[rows],
        "id": np.array(ids, object),
        "label": np.array(labels.to_pylist(), object),
        "probability": probability,
        "pick": scored.forecast.values[rows].argmax(axis=1),
        "surprise": scored.judgement.surprise[rows],
    }
    return Top(WORST_ROWS, (records,))
