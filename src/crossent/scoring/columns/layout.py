"""Which columns hold the truth and the model, and how to read them."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

from crossent.report import listed
from crossent.scoring.columns.classes import Classes
from crossent.scoring.columns.spelling import Spelling

Form = Literal["single", "columns", "list"]


@dataclass(frozen=True)
class Part:
    """The truth's or the model's columns: one of single values, one per class, or one of lists."""

    columns: tuple[str, ...]
    form: Form

    @property
    def name(self) -> str:
        """The first column."""
        return self.columns[0]

    def typed(self, option: str) -> str:
        """The options that select these columns, as someone would type them."""
        if len(self.columns) > 12:
            return f"{option} {shlex.quote(self.name)} … {option} {shlex.quote(self.columns[-1])}"
        return " ".join(f"{option} {shlex.quote(column)}" for column in self.columns)

    def __str__(self) -> str:
        return listed(self.columns)


@dataclass(frozen=True)
class Layout:
    """One reading of a table. A model in a single column gives the chance of the second class."""

    truth: Part
    model: Part
    classes: Classes
    spelling: Spelling = field(default_factory=Spelling)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of both parts."""
        return self.truth.columns + self.model.columns

    @property
    def outcome(self) -> str | None:
        """The outcome whose probability a single column gives."""
        return self.classes.names[1] if self.model.form == "single" else None

    def typed(self) -> str:
        """The options that ask for this reading."""
        unsettled = "" if self.classes else " --positive LABEL"
        return f"{self.truth.typed('--label')} {self.model.typed('--prob')}{unsettled}"
