"""What `planning` settles before the rows are streamed: what to read, and how to score it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from crossent.errors import Message
from crossent.scoring.columns.layout import Part
from crossent.scoring.grouping import Grouping
from crossent.scoring.long_form import LongForm
from crossent.scoring.options import Options, Where
from crossent.scoring.reader import Reader
from crossent.tables import Batch, Table


@dataclass(frozen=True)
class Model:
    """One of a job's models.

    Attributes:
        name: What reports call it.
        reader: The reader of its forecast, and of the truth in the order of its classes.
        keys: For each column that the reader takes, its name in the job's table.
        offer: Lists the readings of its table that do without a refused part.
        has_truth: Whether it came with outcomes of its own, which must equal the first model's.
        absent_rows: How many ids it lacks among those that the job's table lacks too.
    """

    name: str
    reader: Reader
    keys: dict[str, str]
    offer: Callable[[Part], Message] | None = field(compare=False)
    has_truth: bool = False
    absent_rows: int = 0

    def view(self, batch: Batch) -> Batch:
        """Its columns of a batch, under the reader's names for them."""
        return Batch(batch.rows, {column: batch[key] for column, key in self.keys.items()})


@dataclass(frozen=True)
class Stacking:
    """Several models in the same columns: a row for each id and each name in `column`."""

    column: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    """What to read, and how to score it.

    Attributes:
        table: The rows, with the columns of every model and of the truth.
        models: The model to score, and then those to compare it with.
        options: What was asked for.
        extras: The column for each of `weight` and `cluster` that is in use.
        ids: The columns of the id.
        where: The conditions that are left to apply to each batch.
        long_form: The columns by which the table was pivoted, if it was in the long form.
        doubtful_logits: Whether the values are read as logits, but look like probabilities.
        by: The groupings, which are crossed.
        excluded_rows: The rows of the long form that `where` left out before the pivot.
        missing_rows: The ids that other tables have, and the first model's lacks.
        stacking: How the one reader's rows divide among several models, if they do.
    """

    table: Table
    models: tuple[Model, ...]
    options: Options
    extras: dict[str, str]
    ids: tuple[str, ...]
    where: Where
    long_form: LongForm | None
    doubtful_logits: bool
    by: tuple[Grouping, ...] = ()
    excluded_rows: int = 0
    missing_rows: int = 0
    stacking: Stacking | None = None

    @property
    def model(self) -> Reader:
        """The first model's reader."""
        return self.models[0].reader

    @property
    def against(self) -> Reader | None:
        """The second model's reader."""
        return self.models[1].reader if len(self.models) > 1 else None

    @property
    def names(self) -> tuple[str, ...]:
        """What reports call each model."""
        return self.stacking.names if self.stacking else tuple(each.name for each in self.models)

    @property
    def positive(self) -> int:
        """Of two classes, the one that charts, ECE and average precision are of."""
        classes, typed = self.model.layout.classes, self.options.positive
        if typed is not None and classes.index(typed) >= 0:
            return classes.index(typed)
        return 1 if classes.yes is None else classes.yes

    @property
    def judged_outcome(self) -> str:
        """What the reliability diagram and the ECE judge the probability of."""
        classes = self.model.layout.classes
        return classes.names[self.positive] if len(classes) == 2 else "the pick"

    @property
    def clip(self) -> float | None:
        return self.options.clip or None

    @property
    def has_distributions(self) -> bool:
        """Whether each row gives one distribution over the classes, as calibration needs."""
        return not (self.options.multilabel or self.options.log_likelihood)

    @property
    def columns(self) -> list[str]:
        """The columns to read."""
        columns = [
            *(key for model in self.models for key in model.keys.values()),
            *self.extras.values(),
            *(grouping.column for grouping in self.by),
            *self.ids,
            *self.where.columns,
        ]
        return list(dict.fromkeys([*columns, self.stacking.column] if self.stacking else columns))

    def batches(self) -> Iterator[Batch]:
        """Stream the rows."""
        return self.table.batches(self.columns)

    def without_rows(self) -> Self:
        """The job with only its table's header, which can be pickled for a worker."""
        header = self.table.without_rows()
        models = (
            replace(model, reader=replace(model.reader, table=header), offer=None)
            for model in self.models
        )
        return replace(self, table=header, models=tuple(models))
