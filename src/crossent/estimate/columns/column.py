"""The figures of one column."""

from dataclasses import dataclass, field
from typing import NamedTuple

from crossent.stats.intervals import Interval


class Breakdown(NamedTuple):
    """A column's distribution, for a chart: each series has a share for each label."""

    labels: list[str]
    series: dict[str, list[float]]


@dataclass(frozen=True)
class Move:
    """A value or range whose share of the rows differs between two tables.

    Attributes:
        value: The value or range, in words.
        before: Its share of the first table.
        after: Its share of the second.
    """

    value: str
    before: float
    after: float


@dataclass(frozen=True)
class ColumnSummary:
    """One column's figures, in the unit of its `TableSummary`. Those not asked for are None.

    Attributes:
        name: The column's name.
        kind: `numbers`, `dates` or `booleans`, perhaps with ` and text`; `text`; `id`; or `empty`.
        distinct: The number of different values, missing ones aside.
        exact: Whether `distinct` was counted, and not estimated.
        missing: The share of the rows that have no value.
        entropy: The estimated entropy, with missing cells as a category.
        bins: The number of bins, if the entropy is that of bins.
        pooled: Whether it has so many texts that they were pooled, which lowers `gain` and `js`.
        caveat: How its cells were read, if they can be read in two ways.
        gain: Its mutual information with the target, or 0 if that is within noise.
        share: The gain, as a share of the target's entropy.
        leak: Whether that share is 95% or more.
        ordered: Whether it is an id whose order tells about the target.
        js: The JS divergence between the two tables, or 0 if that is within noise.
        psi: The population stability index, which by convention is always in nats.
        drifted: Whether the two tables differ beyond noise.
        other_missing: The share of the second table's rows that have no value.
        moves: The values or ranges that moved most.
        interval: The 95% interval of `gain` or `js`. An id has none.
        p_value: That of no gain or no drift, before allowing for the number of columns.
    """

    name: str
    kind: str
    distinct: int
    exact: bool
    missing: float
    entropy: float
    bins: int | None
    pooled: bool
    caveat: str | None = None
    gain: float | None = None
    share: float | None = None
    leak: bool | None = None
    ordered: bool | None = None
    js: float | None = None
    psi: float | None = None
    drifted: bool | None = None
    other_missing: float | None = None
    moves: tuple[Move, ...] = ()
    interval: Interval | None = None
    p_value: float | None = None
    _breakdown: Breakdown | None = field(default=None, repr=False)
