"""Which columns hold the truth and the model, and how to read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from crossent.errors import Message, parameter
from crossent.report import listed
from crossent.scoring.columns.classes import Classes, shared_start
from crossent.scoring.columns.names import Name

Form = Literal["single", "columns", "list", "named", "pick", "likelihood"]
Scale = Literal["percent", "odds"]


@dataclass(frozen=True)
class Part:
    """The truth's or the model's columns.

    Attributes:
        columns: The columns of values.
        form: `single` is a label, or the chance of one outcome; `columns` and `list` have a value
            for each class; `named` has the classes' names in each row too; `pick` is a confidence
            in the model's pick; `likelihood` is log q(what happened).
        keys: The columns that name the values' classes: the pick, or those of a `named` form.
    """

    columns: tuple[str, ...]
    form: Form
    keys: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The first column."""
        return self.columns[0]

    def __str__(self) -> str:
        return listed(self.columns)


@dataclass(frozen=True)
class Layout:
    """One reading of a table. A model in a single column gives the chance of the second class.

    Attributes:
        names: How far the names of the truth and of the model vouch for them.
        needs: An option that must be typed before this reading may be taken, and its value.
        scale: What the model's values are, where they are neither probabilities nor logits.
        from_zero: Whether labels are taken for positions that count from 0.
    """

    truth: Part
    model: Part
    classes: Classes
    names: tuple[Name, Name] = (Name.TYPED, Name.TYPED)
    needs: tuple[str, str | tuple[str, ...]] | None = None
    scale: Scale | None = None
    from_zero: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of both parts."""
        return self.truth.columns + self.model.columns + self.model.keys

    @property
    def outcome(self) -> str | None:
        """The outcome whose probability a single column gives."""
        return self.classes.names[1] if self.model.form == "single" else None

    def typed(self, among: tuple[str, ...] = (), given: Sequence[str] = ()) -> Message:
        """The parameters that ask for this reading, ready to paste.

        Many columns are written as a pattern, if it selects no others from `among`. Parameters
        that are already `given` are left out, since to repeat one would name its column twice.
        """
        model = self.model
        values = {"label": _selection(self.truth, among)}
        if model.form == "pick":
            values |= {"pick": model.keys[0], "confidence": model.name}
        else:
            values["prob"] = _selection(model, among)
        if self.needs:
            keyword, value = self.needs
            values[keyword] = value if isinstance(value, str) else list(value)
        *first, last = [each for each in values.items() if each[0] not in given] or values.items()
        start = (parameter(k, v, python=f"{k}={v!r},") + " " for k, v in first)
        return Message.of(*start, parameter(*last))


def pattern(columns: tuple[str, ...]) -> str:
    """What some columns start and end with, such as `option_*`. One column is its own pattern."""
    end = shared_start([column[::-1] for column in columns])[::-1]
    return f"{shared_start(columns)}*{end}" if len(columns) > 1 else columns[0]


def _selection(part: Part, among: tuple[str, ...]) -> str | list[str]:
    if len(part.columns) == 1:
        return part.name
    start = shared_start(part.columns)
    matched = tuple(column for column in among if column.startswith(start))
    is_pattern = len(part.columns) > 12 and matched == part.columns and "[" not in start
    return f"{start}*" if is_pattern else list(part.columns)
