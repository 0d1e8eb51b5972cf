"""Which columns hold the truth and the model, and how to read them."""

from dataclasses import dataclass, field
from typing import Literal

from crossent.errors import Message, parameter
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

    def typed(self, keyword: str, comma: str = "") -> Message:
        """The parameter that selects these columns. In Python, `comma` follows it."""
        if len(self.columns) > 12:
            first, last = self.name, self.columns[-1]
            start = parameter(keyword, first, python=f"{keyword}=[{first!r},")
            return start + " … " + parameter(keyword, last, python=f"{last!r}]{comma}")
        value = list(self.columns) if len(self.columns) > 1 else self.name
        return parameter(keyword, value, python=f"{keyword}={value!r}{comma}")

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

    def typed(self) -> Message:
        """The parameters that ask for this reading, ready to paste."""
        label = self.truth.typed("label", ",") + " "
        if self.classes:
            return label + self.model.typed("prob")
        return label + self.model.typed("prob", ",") + " " + parameter("positive", "LABEL")
