"""What someone may say about their predictions. `crossent.score` documents each option."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from crossent.errors import CrossentError, parameter
from crossent.literals import is_missing
from crossent.measures.predictions import check_clip
from crossent.scoring.columns.classes import counted_out, plain
from crossent.tables import Batch, Table

# Each option, and those that contradict it.
_CONFLICTS = {
    "true_probabilities": ("clip", "multilabel"),
    "odds": ("logits", "multilabel", "pick"),
    "pick": ("prob", "logits", "multilabel", "classes", "class_column"),
    "log_likelihood": (
        *("label", "prob", "logits", "odds", "multilabel", "pick", "positive", "classes"),
        *("class_column", "true_probabilities", "clip"),
    ),
}


@dataclass(frozen=True)
class Where:
    """Conditions that a row must all meet: a column, whether it must be equal, and a value."""

    conditions: tuple[tuple[str, bool, str], ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        """Read conditions such as `split=test` and `resolution!=CANCEL`."""
        conditions = []
        for text in texts:
            if not (found := re.fullmatch(r"(.+?)(!=|(?<![<>])==?)(.*)", text, re.DOTALL)):
                problem = f" takes COL=VALUE or COL!=VALUE, not {text!r}"
                raise CrossentError(parameter("where") + problem)
            conditions.append((found[1].strip(), found[2] != "!=", found[3]))
        return cls(tuple(conditions))

    def __bool__(self) -> bool:
        return bool(self.conditions)

    @property
    def columns(self) -> list[str]:
        return [column for column, _, _ in self.conditions]

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(f"{c}{'=' if equal else '!='}{value}" for c, equal, value in self.conditions)

    def on(self, table: Table) -> Self:
        """The conditions on the columns that a table has, under its own names for them."""
        found = ((table.lookup(column), *rest) for column, *rest in self.conditions)
        return replace(self, conditions=tuple(each for each in found if each[0]))  # type: ignore[misc]

    def mask(self, batch: Batch) -> NDArray[np.bool_]:
        """Which rows meet the conditions. Values are compared as labels are."""
        kept = np.ones(len(batch), bool)
        for column, equal, value in self.conditions:
            labels, wanted = batch[column].labels(), plain(value)
            same = [plain(x) == wanted or (not wanted and is_missing(x)) for x in labels.names]
            kept &= np.array(same, bool)[labels.codes] == equal
        return kept

    def select(self, batch: Batch) -> Batch:
        """The rows that meet the conditions."""
        return batch.select(self.mask(batch)) if self else batch


@dataclass(frozen=True)
class Options:
    """Columns by the names typed, and how to read them. What is left out is found or unused."""

    label: tuple[str, ...] = ()
    prob: tuple[str, ...] = ()
    against_prob: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    class_column: str | None = None
    positive: str | None = None
    pick: str | None = None
    confidence: str | None = None
    log_likelihood: str | None = None
    id: tuple[str, ...] = ()
    weight: str | None = None
    by: tuple[str, ...] = ()
    cluster: str | None = None
    where: Where = field(default_factory=Where)
    logits: bool = False
    odds: bool = False
    multilabel: bool = False
    skip_missing: bool = False
    true_probabilities: bool = False
    clip: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", counted_out(self.classes))
        if any(len({*names}) < len(names) for names in (self.label, self.prob)):
            raise CrossentError(
                "a column is named twice in "
                + parameter("label")
                + " or "
                + parameter("prob")
                + ", which take names and not values. "
                "Give outcomes that are not in the table with " + parameter("truth")
            )
        check_clip(self.clip or None)
        if (self.pick is None) != (self.confidence is None):
            raise CrossentError(
                parameter("pick") + " and " + parameter("confidence") + " go together"
            )
        for name, others in _CONFLICTS.items():
            for other in others:
                if getattr(self, name) and getattr(self, other):
                    problem = parameter(name) + " cannot be used with " + parameter(other)
                    raise CrossentError(problem + ". Drop one")

    @property
    def pick_and_confidence(self) -> tuple[str, ...]:
        return (self.pick, self.confidence) if self.pick and self.confidence else ()

    @property
    def extras(self) -> dict[str, str]:
        """The columns of weights and clusters, by their role."""
        roles = {"weight": self.weight, "cluster": self.cluster}
        return {role: column for role, column in roles.items() if column is not None}

    @property
    def reserved(self) -> tuple[str, ...]:
        """The columns that were named for another job than the truth's or the model's."""
        return *self.id, *self.by, *self.extras.values()
