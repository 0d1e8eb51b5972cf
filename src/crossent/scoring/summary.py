"""Reduce a scored batch to a summary of bounded size. Summaries merge with `+`."""

from dataclasses import dataclass, field, fields, replace
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.scoring.batch import SLICED, ScoredBatch
from crossent.scoring.columns.evidence import Evidence, gather
from crossent.scoring.groups import GroupSums
from crossent.scoring.metrics import as_distributions, probabilities_of
from crossent.stats.calibration_error import CalibrationError, judged_class
from crossent.stats.comparison import PairedSums
from crossent.stats.discrimination import Discrimination
from crossent.stats.intervals import Floats, Moments
from crossent.stats.mergeable import NamedSums, Tally
from crossent.stats.rankings import Highest, Records, highest
from crossent.stats.sampling import draw_candidates
from crossent.tables import Column
from crossent.tables.buffers import from_numpy
from crossent.tables.joins import ids_of

WORST_ROWS = 20
MAX_CLUSTERS = 1 << 16
# The sample for the calibration and the charts is bounded in rows, and in rows × classes.
MAX_SAMPLED_ROWS, MAX_SAMPLED_VALUES = 50_000, 2_000_000


class Thresholds(NamedTuple):
    """What a row must reach, given the earlier rows, to enter the sample or the worst rows."""

    sample: float = 0.0
    worst: float = 0.0
    others: tuple["Thresholds", ...] = ()


class Summaries(tuple["Summary", ...]):
    """A summary for each of several models. They add model by model."""

    def __add__(self, other: Any) -> "Summaries":
        return Summaries(a + b for a, b in zip_longest(self, other, fillvalue=Summary()))


@dataclass(frozen=True)
class Summary:
    """All that is kept of some rows. Sums are weighted, and losses are in nats.

    Attributes:
        lacking: For each model, the `missing_rows` for which it has no forecast.
        totals: The `weight`, the sum of each of `ScoredBatch.metrics`, and any `expected`: the sum
            of each class's probabilities.
        possible: The `weight` and `loss` of the rows whose loss is finite.
        by_class: For each class, `ScoredBatch.sums_by`.
        by_group: The sums of each group.
        by_cluster: For each cluster: `weight`, and each model's loss under its number.
        moments: For the variance of the mean loss, as `paired` for the models' differences.
        worst: The rows with the highest weighted loss.
        sample: The candidates for a priority sample, as `Sample.of` takes them.
        evidence: What may refuse a guessed reading.
        others: For each further model: its totals, moments, sample and evidence.
    """

    rows: int = 0
    unscored_rows: int = 0
    excluded_rows: int = 0
    missing_rows: int = 0
    rescaled_rows: int = 0
    impossible_rows: int = 0
    zero_weight_rows: int = 0
    wins: int = 0
    defeats: int = 0
    lacking: Any = 0

    totals: NamedSums = field(default_factory=NamedSums)
    possible: NamedSums = field(default_factory=NamedSums)
    by_class: NamedSums = field(default_factory=NamedSums)
    by_group: GroupSums = field(default_factory=GroupSums)
    by_cluster: Tally = field(default_factory=Tally)
    moments: Moments = field(default_factory=Moments)
    paired: PairedSums = field(default_factory=PairedSums)
    discrimination: Discrimination = field(default_factory=Discrimination)
    calibration_error: CalibrationError = field(default_factory=CalibrationError)
    worst: Highest = field(default_factory=Highest)
    sample: Highest = field(default_factory=Highest)
    evidence: Evidence = field(default_factory=Evidence)
    others: Summaries = field(default_factory=Summaries)

    @classmethod
    def starting_at(cls, thresholds: Thresholds) -> "Summary":
        """An empty summary that knows what other rows have reached."""
        return cls(
            sample=Highest(threshold=thresholds.sample),
            worst=Highest(threshold=thresholds.worst),
            others=Summaries(map(cls.starting_at, thresholds.others)),
        )

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def rows_read(self) -> int:
        return self.rows + self.unscored_rows + self.excluded_rows + self.missing_rows

    @property
    def thresholds(self) -> Thresholds:
        others = tuple(other.thresholds for other in self.others)
        return Thresholds(self.sample.threshold, self.worst.threshold, others)

    @property
    def models(self) -> tuple["Summary", ...]:
        """The summary of each model."""
        return self, *self.others

    def mean(self, metric: str) -> float:
        """The weighted mean of a metric over all the rows."""
        return float(self.totals[metric] / self.totals["weight"])

    def compacted(self) -> "Summary":
        """The same summary at its smallest, to send between processes."""
        names = "by_group", "by_cluster", "discrimination", "worst", "sample"
        parts = {name: getattr(self, name).compacted() for name in names}
        return replace(self, **parts, others=Summaries(map(Summary.compacted, self.others)))


def summarise(scored: ScoredBatch, thresholds: Thresholds) -> Summary:
    """Reduce a batch. The `thresholds` only save work."""
    job, weights = scored.job, _weights(scored)
    losses = [model.weighted["loss"] for model in (scored, *scored.others)]
    parts: dict[str, Any] = {"worst": _worst_rows(scored, thresholds.worst)}
    clusters = None
    if "cluster" in job.extras:
        terms = {"weight": weights} | {str(model): each for model, each in enumerate(losses)}
        clusters, parts["by_cluster"] = _cluster_sums(scored.batch[job.extras["cluster"]], terms)
    if job.by:
        parts["by_group"] = GroupSums.of(scored, clusters)
    if scored.others:
        reached = chain(thresholds.others, repeat(Thresholds()))
        parts |= {
            "others": Summaries(map(_of_model, scored.others, repeat(clusters), reached)),
            "paired": PairedSums.of(scored.weights, np.array(losses)),
            "wins": _count(scored.differences < 0),
            "defeats": _count(scored.differences > 0),
        }
    summary = replace(_of_model(scored, clusters, thresholds), **parts)
    if not job.has_distributions:
        return replace(summary, by_class=_label_sums(scored, weights))
    return _with_forecasts(replace(summary, by_class=_class_sums(scored, weights)), scored)


def _weights(scored: ScoredBatch) -> Floats:
    return np.broadcast_to(1.0, len(scored.batch)) if scored.weights is None else scored.weights


def _of_model(
    scored: ScoredBatch, clusters: NDArray[np.uint64] | None, thresholds: Thresholds
) -> Summary:
    """What is kept of every model."""
    summary = _overall(scored, _weights(scored))
    if not scored.job.has_distributions:
        return summary
    return replace(
        summary,
        sample=_sample(scored, clusters, thresholds.sample),
        evidence=gather(scored.reader.layout, scored.truth, scored.forecast),
    )


def _with_forecasts(summary: Summary, scored: ScoredBatch) -> Summary:
    """Add the sums for the ECE, for each class's expected count and, of two, for the AUC."""
    forecast, truth, weights = scored.forecast, scored.truth, scored.weights
    q = None if forecast.logits else forecast.values
    judged = scored.metrics["confidence"], scored.metrics["accuracy"]
    if forecast.values.shape[1] == 2:
        q = probabilities_of(forecast) if q is None else q
        yes = scored.job.positive
        judged = judged_class(q, truth, yes)
        scores = judged[0]
        if forecast.logits:  # Probabilities would round the surest forecasts into a tie.
            scores = forecast.values[:, yes] - forecast.values[:, 1 - yes]
        areas = Discrimination.of(scores, judged[1], weights, log_odds=forecast.logits)
        summary = replace(summary, discrimination=areas)
    if q is not None:
        expected = q.sum(axis=0) if weights is None else np.einsum("nk,n->k", q, weights)
        summary = replace(summary, totals=NamedSums(summary.totals, expected=expected))
    return replace(summary, calibration_error=CalibrationError.of(*judged, weights))


def _overall(scored: ScoredBatch, weights: Floats) -> Summary:
    losses = scored.weighted["loss"]
    totals = NamedSums({name: float(values.sum()) for name, values in scored.weighted.items()})
    totals["weight"] = float(len(losses) if scored.weights is None else weights.sum())
    possible, impossible_rows = NamedSums(weight=totals["weight"], loss=totals["loss"]), 0
    if totals["loss"] == np.inf:
        finite = losses < np.inf
        possible = NamedSums(weight=float(weights[finite].sum()), loss=float(losses[finite].sum()))
        impossible_rows = _count(~finite)
    return Summary(
        rows=len(losses),
        rescaled_rows=len(scored.rescaled),
        impossible_rows=impossible_rows,
        zero_weight_rows=0 if scored.weights is None else _count(weights == 0),
        totals=totals,
        possible=possible,
        moments=Moments.of(scored.weights, losses),
    )


def _count(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask))


def _class_sums(scored: ScoredBatch, weights: Floats) -> NamedSums:
    """A row with a soft label is divided among the classes."""
    truth = scored.truth
    if truth.ndim == 1:
        return scored.sums_by(truth, scored.forecast.values.shape[1])
    sums = NamedSums(rows=truth.sum(axis=0))
    for name, values in ({"weight": weights} | scored.sliced).items():
        # Infinity is kept out of the product, where 0 × ∞ would be NaN.
        infinite = values == np.inf
        finite = np.einsum("nk,n->k", truth, np.where(infinite, 0, values))
        sums[name] = np.where(truth[infinite].any(axis=0), np.inf, finite)
    return sums


def _label_sums(scored: ScoredBatch, weights: Floats) -> NamedSums:
    """Each of several independent labels has all the rows, of which `yes` is the weight with it."""
    if not scored.by_label:
        return NamedSums()
    counted, ones = weights > 0, np.ones(scored.truth.shape[1])
    terms = {name: each for name, each in scored.by_label.items() if name in SLICED}
    sums = {
        name: (weights[counted, None] * values[counted]).sum(axis=0)
        for name, values in (terms | {"yes": scored.truth}).items()
    }
    return NamedSums(sums, rows=len(weights) * ones, weight=weights.sum() * ones)


def _cluster_sums(column: Column, terms: dict[str, Floats]) -> tuple[NDArray[np.uint64], Tally]:
    """The hash of each row's cluster, and the sums by hash."""
    labels = column.labels()
    hashes, codes = labels.hashes(), labels.codes
    row_hashes = hashes[codes]
    if not row_hashes.all():  # Only the empty text has the hash 0.
        raise TableError(f"{column.where(row_hashes.argmin())} has no cluster in {column.name!r}")
    used = np.bincount(codes, minlength=len(hashes)) > 0
    sums = NamedSums({name: np.bincount(codes, terms[name], len(hashes))[used] for name in terms})
    return row_hashes, Tally.of(from_numpy(hashes[used]), sums, MAX_CLUSTERS)


def _worst_rows(scored: ScoredBatch, threshold: float) -> Highest:
    weighted_losses = scored.weighted["loss"]
    if threshold and weighted_losses.max() <= threshold:
        return Highest()
    worst = highest(weighted_losses, WORST_ROWS)
    labels, probability = scored.labels_and_probabilities(worst)
    key = scored.job.ids
    ids = ids_of(scored.batch, key).take(worst).texts() if key else [None] * len(worst)
    records = {
        "key": weighted_losses[worst],
        "row": scored.batch.rows[worst],
        "id": np.array(ids, object),
        "label": np.array(labels.to_pylist(), object),
        "probability": probability,
        "pick": scored.forecast.values[worst].argmax(axis=1),
        "loss": scored.metrics["loss"][worst],
    }
    return Highest(WORST_ROWS, (records,))


def _sample(scored: ScoredBatch, clusters: NDArray[np.uint64] | None, threshold: float) -> Highest:
    rows, forecast = scored.batch.rows, scored.forecast.values
    classes = forecast.shape[1]

    def payload(kept: NDArray[np.intp]) -> Records:
        return {
            "truth": as_distributions(scored.truth[kept], classes),
            "forecast": forecast[kept],
            "cluster": rows[kept].astype(np.uint64) if clusters is None else clusters[kept],
        }

    return draw_candidates(
        rows,
        scored.metrics["loss"],
        scored.weights,
        capacity=max(min(MAX_SAMPLED_ROWS, MAX_SAMPLED_VALUES // classes), 20),
        threshold=threshold,
        payload=payload,
    )
