"""What `score` returns. Amounts of surprise are in the score's `unit`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from crossent.report import Block, Result
from crossent.report.result import as_data
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.calibration.split import Calibration
from crossent.stats.intervals import Interval


@dataclass(frozen=True, slots=True)
class Slice:
    """The rows of one class or group. `share` is their part of the total loss.

    `difference` is their cross-entropy minus the rival's. A class that never happened has no
    figures.
    """

    name: str
    rows: float
    cross_entropy: float | None
    accuracy: float | None
    share: float | None
    difference: float | None


@dataclass(frozen=True)
class WorstRow:
    """A costly row: what happened, the `probability` it was given, and the model's `pick`."""

    row: int
    id: str | None
    label: str
    probability: float
    pick: str
    surprise: float
    share: float | None


@dataclass(frozen=True)
class Comparison:
    """A rival on the same rows. A `difference` below 0 means that this model is the better one.

    `wins` and `defeats` count the rows in which this model is less, and more, surprised.
    """

    name: str
    cross_entropy: float
    difference: float | None
    standard_error: float | None
    interval: Interval | None
    wins: int
    defeats: int
    impossible_rows: int


@dataclass(frozen=True)
class Columns:
    """The columns that were used. A single probability was read as that of `outcome`."""

    label: tuple[str, ...]
    prob: tuple[str, ...]
    outcome: str | None
    logits: bool
    id: str | None = None
    class_column: str | None = None
    weight: str | None = None
    by: str | None = None
    cluster: str | None = None
    against_prob: tuple[str, ...] = ()
    against_outcome: str | None = None


@dataclass(frozen=True, repr=False)
class Score(Result):
    """How good a model's predictions are, and where and why they lose.

    The attributes are the keys of the command's JSON, which docs/score.md explains. A figure that
    the rows cannot give, such as the interval of one row, is None.
    """

    title = "Cross-entropy of a model's predictions"

    unit: str
    rows: int
    unscored_rows: int
    rescaled_rows: int
    classes: tuple[str, ...]
    columns: Columns
    cross_entropy: float
    standard_error: float | None
    interval: Interval | None
    clusters: int | None
    perplexity: float
    baseline: float
    skill: float | None
    accuracy: float
    brier: float
    entropy: float | None
    kl: float | None
    clip: float | None
    impossible_rows: int
    first_impossible_rows: tuple[int, ...]
    cross_entropy_of_possible_rows: float | None
    calibration: Calibration
    per_class: tuple[Slice, ...]
    groups: tuple[Slice, ...]
    worst_rows: tuple[WorstRow, ...]
    against: Comparison | None
    warnings: tuple[str, ...]
    _charts: tuple[Block, ...] = field(compare=False)

    @property
    def recalibration(self) -> Recalibration:
        """The fitted map, to call on new predictions of the same model."""
        return self.calibration.recalibration

    def blocks(self) -> Iterable[Block]:
        from crossent.scoring.report import verdict

        return verdict(self, self._charts)

    def to_dict(self) -> dict[str, Any]:
        data = {key: as_data(value) for key, value in vars(self).items() if key != "_charts"}
        for key, name in (("per_class", "class"), ("groups", "group")):
            data[key] = [{name: each.pop("name")} | each for each in data[key]]
        return data
