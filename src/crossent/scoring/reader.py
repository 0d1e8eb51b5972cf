"""Read a batch's cells as validated arrays of truth and forecast. Every error names its row."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import sum_tolerance
from crossent.errors import DistributionError, LabelError, Message, TableError, parameter
from crossent.report import listed
from crossent.scoring.columns.classes import MISSING, UNKNOWN, chances, is_continuous
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.rounding import Rounding
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column, Table, listing

Truth = NDArray[Any]
"""Class indices of shape (rows,) or, for soft labels, probabilities of shape (rows, classes)."""

RowNumbers = NDArray[np.int64]

_SUM_TOLERANCE = sum_tolerance("", 0)


@dataclass(frozen=True)
class Outcomes:
    """The truth in the rows that have one.

    `has_outcome` marks those rows in the batch, and is None if all have one. `rescaled` has the
    numbers of the rows whose soft labels were off by rounding.
    """

    truth: Truth
    has_outcome: NDArray[np.bool_] | None
    rescaled: RowNumbers | tuple[()] = ()


@dataclass(frozen=True)
class Forecast:
    """The model's probabilities, or its logits, of shape (rows, classes)."""

    values: Floats
    logits: bool
    rescaled: RowNumbers | tuple[()] = ()


@dataclass(frozen=True)
class Reader:
    """How to read one model's batches. It is fixed from the first rows, so all batches agree."""

    table: Table
    layout: Layout
    logits: bool
    roundings: dict[Part, Rounding]

    @classmethod
    def of(cls, table: Table, layout: Layout, logits: bool, head: Batch) -> Self:
        """A reader that infers the table's rounding from its first rows."""
        parts = [part for part in (layout.truth, layout.model) if part.form != "single"]
        head = layout.spelling.undone(head, layout.columns)
        roundings = {part: Rounding.of(_first_rows(head, part)) for part in parts}
        return cls(table, layout, logits, roundings)

    def outcomes(self, batch: Batch) -> Outcomes:
        """What happened in each row."""
        part = self.layout.truth
        batch = self.layout.spelling.undone(batch, part.columns)
        if part.form == "single":
            return self._labels(batch[part.name])
        values = self._matrix(batch, part)
        has_outcome = _none_if_all(~np.isnan(values).all(axis=1))
        if has_outcome is not None:
            batch, values = batch.select(has_outcome), values[has_outcome]
        truth, rescaled = self._distributions(batch, part, values)
        one_hot = np.count_nonzero(truth) == len(truth)
        return Outcomes(truth.argmax(axis=1) if one_hot else truth, has_outcome, rescaled)

    def forecast(self, batch: Batch) -> Forecast:
        """What the model predicted, in a batch whose rows all have an outcome."""
        part = self.layout.model
        batch = self.layout.spelling.undone(batch, part.columns)
        if part.form == "single":
            return Forecast(self._binary_forecast(batch), self.logits)
        values = self._matrix(batch, part)
        if not self.logits:
            probabilities, rescaled = self._distributions(batch, part, values)
            return Forecast(probabilities, False, rescaled)
        if not (valid := np.isfinite(values.max(axis=1))).all():
            self._raise_for_row(batch, part, values, int(valid.argmin()))
        return Forecast(values, True)

    def _labels(self, column: Column) -> Outcomes:
        classes = self.layout.classes
        if classes.yes is None or not is_continuous(column):
            labels = column.labels()
            class_codes = [classes.index(name) for name in labels.names]
            if class_codes == [*range(len(class_codes))]:
                return Outcomes(labels.codes, None)
            codes = np.array(class_codes).take(labels.codes)
            if (lowest := codes.min()) > UNKNOWN:
                has_outcome = None if lowest > MISSING else codes > MISSING
                return Outcomes(codes if has_outcome is None else codes[has_outcome], has_outcome)
            if classes.yes is None:
                raise self._unknown_label(column, int(codes.argmin()))
        yes, unknown = chances(column)
        if unknown.any():
            raise self._unknown_label(column, int(unknown.argmax()))
        has_outcome = _none_if_all(~np.isnan(yes))
        yes = yes if has_outcome is None else yes[has_outcome]
        return Outcomes(np.array([1 - yes, yes] if classes.yes else [yes, 1 - yes]).T, has_outcome)

    def _unknown_label(self, column: Column, index: int) -> LabelError:
        layout = self.layout
        if layout.model.form == "single":
            advice = Message.of(
                "One probability covers two labels; ",
                parameter("positive"),
                " says which it is for",
            )
        elif layout.model.form == "list":
            advice = Message.of(
                "If the positions in the list have names, give them with ", parameter("classes")
            )
        else:
            advice = Message.of(
                "Is a class's column missing? To name the columns' classes, use ",
                parameter("classes"),
            )
        return LabelError(
            f"{column.where(index)}: unknown label {column.text_at(index)!r} "
            f"in {column.name!r}. The classes are {listing(layout.classes.names)}. " + advice
        )

    def _matrix(self, batch: Batch, part: Part) -> Floats:
        if part.form == "columns":
            return batch.matrix(part.columns)
        values = batch[part.name].lists(len(self.layout.classes))
        # NumPy reduces short rows several times faster when they are stored by column.
        return np.asfortranarray(values) if values.shape[1] < 32 else values

    def _binary_forecast(self, batch: Batch) -> Floats:
        part = self.layout.model
        values = batch[part.name].numbers()
        low, high = (-np.inf, np.inf) if self.logits else (0, 1)
        if not (values.min() >= low and values.max() <= high):
            valid = (values >= low) & (values <= high)
            self._raise_for_row(batch, part, values[:, None], int(valid.argmin()))
        if self.logits:  # Neither logit is +∞, even where the log-odds are.
            return np.minimum([-values, values], 0).T
        columns = np.empty((2, len(values)))
        np.subtract(1, values, out=columns[0])
        columns[1] = values
        return columns.T

    def _distributions(self, batch: Batch, part: Part, values: Floats) -> tuple[Floats, RowNumbers]:
        """Rows whose sums the kernels accept, and the numbers of those that were rounded."""
        with np.errstate(invalid="ignore", over="ignore"):
            totals = values.sum(axis=1)
        non_negative = values.min(initial=0) >= 0
        extremes = totals.min(initial=1), totals.max(initial=1)
        # The kernels normalise the model's rows, so those that are close need no division here.
        if (
            part is self.layout.model
            and non_negative
            and np.allclose(extremes, 1, 0, _SUM_TOLERANCE / 2)
        ):
            return values, batch.rows[:0]
        gaps = np.abs(totals - 1)
        if not non_negative:
            gaps[~(values.min(axis=1) >= 0)] = np.inf
        off = np.flatnonzero(gaps > _SUM_TOLERANCE)
        if len(off):
            wrong = self.roundings[part].unexplained(values.T.take(off, axis=1).T, gaps[off])
            if len(wrong):
                self._raise_for_row(batch, part, values, int(off[wrong[0]]))
        return values / totals[:, None], batch.rows[off]

    def _raise_for_row(self, batch: Batch, part: Part, values: Floats, index: int) -> NoReturn:
        """Raise an error that says what is wrong with the row at `index`."""
        row, is_model = values[index], part is self.layout.model
        logits = self.logits and is_model
        bad = np.isnan(row) | ((row == np.inf) if logits else (row < 0) | (row > 1.02))
        position = int(bad.argmax())
        column = batch[part.columns[position if part.form == "columns" else 0]]
        value = row[position]
        if np.isnan(value):
            wanted = "an outcome but no probability" if is_model else "an empty cell"
            problem = f"has {wanted} in {column.name!r}"
        elif logits:
            problem = f"has the logit {value:g} in {column.name!r}, which gives no probabilities"
        elif bad.any() or part.form == "single":
            problem = f"has {value:.10g} in {column.name!r}, which is not a probability"
            problem += _out_of_range_advice(row) if is_model else ""
        else:
            names = listed([batch[name].name for name in part.columns])
            problem = f"sums to {row.sum():.6g} over {names}, not 1, which rounding cannot explain"
            problem += ". Is a class's column missing?" if row.sum() < 1 else ""
        raise DistributionError(f"{column.where(index)} " + problem)


def _out_of_range_advice(row: Floats) -> str:
    if (row >= 0).all() and (abs(row.sum() - 100) <= 2 or (len(row) == 1 and 1.02 < row[0] <= 100)):
        return ". Percentages need a % sign; for logits, add " + parameter("logits", True)
    return ". If these are logits or log-probabilities, add " + parameter("logits", True)


def _first_rows(head: Batch, part: Part) -> Floats:
    """The first rows, unchecked: a bad cell is reported later, when its batch is read."""
    try:
        if part.form == "list":
            return head[part.name].lists()
        return np.array([head[name].try_numbers()[0] for name in part.columns]).T
    except TableError:
        return np.empty((0, 1))


def _none_if_all(mask: Any) -> NDArray[np.bool_] | None:
    return None if mask.all() else mask
