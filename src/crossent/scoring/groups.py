"""The sums of each group of `by`, and the figures that they give: baseline, skill and intervals."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.measures import binary_cross_entropy
from crossent.scoring.batch import ScoredBatch
from crossent.scoring.grouping import crossed
from crossent.stats.intervals import Estimate, Floats, Moments, from_clusters, from_rows
from crossent.stats.mergeable import NamedSums, Tally, pair_keys, split_pairs
from crossent.tables import DictionaryEncoded

Hashes = NDArray[np.uint64]

# Past this many pairs of a group and a cluster, each group's clusters are pooled into a few.
_MAX_PAIRS, _POOLS = 1 << 21, 1 << 8


@dataclass(frozen=True)
class GroupSums:
    """Sums by group, which merge with `+`.

    Attributes:
        totals: By the group's name: `ScoredBatch.sums_by`, and the `Moments` of each mean.
        by_class: By the group's hash and the class: `rows` and `weight`.
        by_cluster: By the group's hash and the cluster's: `weight`, `loss` and any `difference`.
    """

    totals: Tally = field(default_factory=Tally)
    by_class: Tally = field(default_factory=Tally)
    by_cluster: Tally = field(default_factory=Tally)

    @classmethod
    def of(cls, scored: ScoredBatch, clusters: Hashes | None) -> "GroupSums":
        """The sums of a batch, given the hash of each row's cluster."""
        groups, weights = crossed(scored.job.by, scored.batch), scored.weights
        hashes, means = groups.hashes(), {"loss": scored.weighted["loss"]}
        if scored.others:
            means["difference"] = scored.differences
        terms, by_cluster = dict[str, Floats](), Tally()
        if clusters is None:
            for name, values in means.items():
                terms |= Moments.terms(name, weights, values)
            terms |= {} if weights is None else {"counted": (weights > 0).astype(float)}
        else:
            sums = {"weight": np.ones(len(clusters)) if weights is None else weights, **means}
            by_cluster = Tally.of(
                pair_keys(hashes[groups.codes], clusters), sums, _MAX_PAIRS, _POOLS
            )
        totals = Tally.of(groups.texts, scored.sums_by(groups.codes, len(hashes), terms))
        return cls(totals, _class_sums(scored, groups.codes, hashes), by_cluster.compacted())

    def __add__(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def compacted(self) -> "GroupSums":
        """The same sums at their smallest."""
        return GroupSums(*(getattr(self, f.name).compacted() for f in fields(self)))


def _class_sums(scored: ScoredBatch, groups: NDArray[np.intp], hashes: Hashes) -> Tally:
    """Only the pairs that occur are kept, since groups times classes can be vast."""
    truth, weights, width = scored.truth, scored.weights, len(scored.reader.layout.classes)
    if not width:
        return Tally()
    classes, shares = truth, None
    if truth.ndim == 2:
        rows, classes = np.nonzero(truth)
        groups, shares = groups[rows], truth[rows, classes]
        weights = shares if weights is None else shares * weights[rows]
    codes, cells = groups * width + classes, np.arange(0)
    if len(hashes) * width > 4 * len(codes):
        cells, codes = np.unique(codes, return_inverse=True)
    counts = np.bincount(codes, shares)
    used = np.flatnonzero(counts)
    group, label = np.divmod(cells[used] if len(cells) else used, width)
    totals = counts if weights is None else np.bincount(codes, weights)
    return Tally.of(pair_keys(hashes[group], label), {"rows": counts[used], "weight": totals[used]})


@dataclass(frozen=True)
class GroupFigures:
    """What the sums give for each group, in nats and in the order of `keys`.

    Attributes:
        keys: The groups' names, with `SEPARATOR` between the parts of crossed ones.
        sums: As `ScoredBatch.sums_by` gives them.
        baselines: The loss of always predicting the group's own class frequencies, or NaN.
        commonest: How many rows have the group's commonest outcome, or 0 if that does not apply.
        clusters: The sums of each group's clusters, if there are any.
    """

    keys: pa.Array
    sums: NamedSums
    baselines: Floats
    commonest: Floats
    clusters: list[NamedSums] | None

    @classmethod
    def of(cls, summed: GroupSums, labels: int) -> "GroupFigures":
        """`labels` is the number of independent labels in a row, or 0 if it has one class."""
        keys, sums = summed.totals.totals()
        hashes = DictionaryEncoded(np.arange(0), keys).hashes()
        order = hashes.argsort()

        def by_group(tally: Tally) -> tuple[NDArray[np.intp], NamedSums]:
            pairs, found = tally.totals()
            return order[hashes[order].searchsorted(split_pairs(pairs)[0])], found

        baselines, commonest = np.full(len(keys), np.nan), np.zeros(len(keys))
        if summed.by_class.pieces:
            group, cells = by_group(summed.by_class)
            baselines = _entropies(group, cells["weight"], sums["weight"], labels)
            np.maximum.at(commonest, group, 0 if labels else cells["rows"])
        clusters = None
        if summed.by_cluster.pieces:
            group, cells = by_group(summed.by_cluster)
            ends = np.bincount(group, minlength=len(keys)).cumsum()[:-1]
            clusters = [
                NamedSums({name: values[rows] for name, values in cells.items()})
                for rows in np.split(group.argsort(kind="stable"), ends)
            ]
        return cls(keys, sums, baselines, commonest, clusters)

    def estimates(self, name: str, totals: Floats) -> Iterator[Estimate]:
        """Each group's mean `loss` or `difference`, given its weighted sum."""
        sums = self.sums
        with np.errstate(invalid="ignore", divide="ignore"):
            means = (totals / sums["weight"]).tolist()
        if self.clusters is not None:
            for mean, cells in zip(means, self.clusters, strict=True):
                yield from_clusters(mean, cells["weight"], cells[name])
            return
        moments = Moments.from_terms(name, sums, totals)
        columns: list[Any] = [each.tolist() for each in vars(moments).values()]
        counts = sums.get("counted", sums["rows"]).astype(int).tolist()
        yield from map(from_rows, means, sums["weight"].tolist(), map(Moments, *columns), counts)


def _entropies(group: NDArray[np.intp], weights: Floats, totals: Floats, labels: int) -> Floats:
    """The entropy of each group's outcomes, from the weight of each that occurs."""
    used = weights > 0
    group, shares = group[used], np.minimum(weights[used] / totals[group[used]], 1)
    if labels:
        terms = binary_cross_entropy(shares, shares) / labels if len(shares) else shares
    else:
        # A lone class's share can miss 1 by rounding, which would give an absurd skill.
        terms = -shares * np.log(shares) * (np.bincount(group)[group] > 1)
    return np.where(totals > 0, np.bincount(group, terms, len(totals)), np.nan)
