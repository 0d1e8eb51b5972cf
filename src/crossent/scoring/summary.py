"""Reduce a scored batch to a summary of bounded size. Summaries merge with `+`."""

from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.scoring.batch import ScoredBatch
from crossent.scoring.columns.evidence import Evidence, gather
from crossent.scoring.metrics import GROUP_METRICS, as_distributions
from crossent.stats.intervals import Floats, Moments
from crossent.stats.mergeable import NamedSums, Tally, sum_by_code
from crossent.stats.rankings import Highest, Records, highest
from crossent.stats.sampling import draw_candidates
from crossent.tables import Column
from crossent.tables.buffers import from_numpy
from crossent.tables.joins import ids_of

WORST_ROWS = 20
MAX_CLUSTERS = 1 << 16
# The sample for the calibration and the charts is bounded in rows, and in rows × classes.
MAX_SAMPLED_ROWS, MAX_SAMPLED_VALUES = 50_000, 2_000_000

_SUMMED_BY_GROUP = {"loss", "against_loss", *(metric.name for metric in GROUP_METRICS)}


class Thresholds(NamedTuple):
    """What a row must reach, given the earlier rows, to enter the sample or the worst rows."""

    sample: float = 0.0
    worst: float = 0.0


@dataclass(frozen=True)
class Summary:
    """All that is kept of some rows. Sums are weighted, and losses are in nats.

    Attributes:
        totals: The `weight`, and the sum of each of `ScoredBatch.metrics`.
        possible: The `weight` and `loss` of the rows whose loss is finite.
        by_class: For each class: `rows`, `weight`, `loss`, any `against_loss`, and `GROUP_METRICS`.
        by_group: The same for each group.
        by_cluster: For each cluster: `weight`, `loss`, and any `difference` from the other model.
        moments: For the variance of the mean loss, as `difference_moments` for the difference.
        worst: The rows with the highest weighted loss.
        sample: The candidates for a priority sample, as `Sample.of` takes them.
        evidence: What may refuse a guessed reading, as `against_evidence` may the other model's.
    """

    rows: int = 0
    unscored_rows: int = 0
    excluded_rows: int = 0
    missing_rows: int = 0
    rescaled_rows: int = 0
    impossible_rows: int = 0
    zero_weight_rows: int = 0
    against_impossible_rows: int = 0
    wins: int = 0
    defeats: int = 0

    totals: NamedSums = field(default_factory=NamedSums)
    possible: NamedSums = field(default_factory=NamedSums)
    by_class: NamedSums = field(default_factory=NamedSums)
    by_group: Tally = field(default_factory=Tally)
    by_cluster: Tally = field(default_factory=Tally)
    moments: Moments = field(default_factory=Moments)
    difference_moments: Moments = field(default_factory=Moments)
    worst: Highest = field(default_factory=Highest)
    sample: Highest = field(default_factory=Highest)
    evidence: Evidence = field(default_factory=Evidence)
    against_evidence: Evidence = field(default_factory=Evidence)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def rows_read(self) -> int:
        return self.rows + self.unscored_rows + self.excluded_rows + self.missing_rows

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.sample.threshold, self.worst.threshold)

    def mean(self, metric: str) -> float:
        """The weighted mean of a metric over all the rows."""
        return float(self.totals[metric] / self.totals["weight"])

    def compacted(self) -> "Summary":
        """The same summary at its smallest, to send between processes."""
        names = "by_group", "by_cluster", "worst", "sample"
        return replace(self, **{name: getattr(self, name).compacted() for name in names})


def summarise(scored: ScoredBatch, thresholds: Thresholds) -> Summary:
    """Reduce a batch. The `thresholds` only save work."""
    batch, extras, losses = scored.batch, scored.job.extras, scored.weighted["loss"]
    weights = np.broadcast_to(1.0, len(batch)) if scored.weights is None else scored.weights
    summary = _overall(scored, weights)
    cluster_terms = {"weight": weights, "loss": losses}
    if scored.job.against:
        with np.errstate(invalid="ignore"):  # Where both losses are infinite, neither wins.
            cluster_terms["difference"] = losses - scored.weighted["against_loss"]
            summary = _with_comparison(summary, scored, cluster_terms["difference"])
    if "by" in extras:
        groups = batch[extras["by"]].labels()
        sums = _group_sums(scored, groups.codes, len(groups.texts))
        summary = replace(summary, by_group=Tally.of(groups.texts, sums))
    clusters = None
    if "cluster" in extras:
        clusters, tally = _cluster_sums(batch[extras["cluster"]], cluster_terms)
        summary = replace(summary, by_cluster=tally)
    summary, job = replace(summary, worst=_worst_rows(scored, thresholds.worst)), scored.job
    if not job.has_distributions:
        return replace(summary, by_class=_label_sums(scored, weights))
    if job.against and scored.against:
        summary = replace(summary, against_evidence=gather(job.against.layout, *scored.against))
    return replace(
        summary,
        by_class=_class_sums(scored, weights),
        sample=_sample(scored, clusters, thresholds.sample),
        evidence=gather(job.model.layout, scored.truth, scored.forecast),
    )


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
        rescaled_rows=scored.rescaled_rows,
        impossible_rows=impossible_rows,
        zero_weight_rows=0 if scored.weights is None else _count(weights == 0),
        totals=totals,
        possible=possible,
        moments=Moments.of(scored.weights, losses),
    )


def _with_comparison(summary: Summary, scored: ScoredBatch, differences: Floats) -> Summary:
    return replace(
        summary,
        against_impossible_rows=_count(scored.weighted["against_loss"] == np.inf),
        wins=_count(differences < 0),
        defeats=_count(differences > 0),
        difference_moments=Moments.of(scored.weights, differences),
    )


def _count(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask))


def _group_terms(scored: ScoredBatch) -> dict[str, Floats]:
    return {name: values for name, values in scored.weighted.items() if name in _SUMMED_BY_GROUP}


def _group_sums(scored: ScoredBatch, codes: NDArray[np.intp], size: int) -> NamedSums:
    weights = {} if scored.weights is None else {"weight": scored.weights}
    sums = sum_by_code(codes, size, weights | _group_terms(scored))
    sums.setdefault("weight", sums["rows"])
    return sums


def _class_sums(scored: ScoredBatch, weights: Floats) -> NamedSums:
    """A row with a soft label is divided among the classes."""
    truth = scored.truth
    if truth.ndim == 1:
        return _group_sums(scored, truth, scored.forecast.values.shape[1])
    sums = NamedSums(rows=truth.sum(axis=0))
    for name, values in ({"weight": weights} | _group_terms(scored)).items():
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
    terms = {name: each for name, each in scored.by_label.items() if name in _SUMMED_BY_GROUP}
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
