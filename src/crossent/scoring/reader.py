"""Read a batch's cells as validated arrays of truth and forecast. Every error names its row."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.distributions import sum_tolerance
from crossent.errors import DistributionError, LabelError, Message, TableError, parameter
from crossent.report import listed
from crossent.scoring.columns.classes import MISSING, UNKNOWN, chances, is_continuous
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.rounding import Rounding
from crossent.scoring.entries import as_matrix
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column, Table, listing
from crossent.tables.buffers import to_numpy

Truth = NDArray[Any]
"""Class indices of shape (rows,) or, for soft labels, probabilities of shape (rows, classes)."""

RowNumbers = NDArray[np.int64]

_SUMMING_FORMS = "columns", "list", "named"
_SUM_TOLERANCE = sum_tolerance("", 0)
# The chances that a book implies sum to a little over 1; the best of many books, to a little under.
_MIN_BOOK, _MAX_BOOK = 0.9, 1.8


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
    """The model's probabilities, or its logits, of shape (rows, classes), and any odds' margins."""

    values: Floats
    logits: bool
    rescaled: RowNumbers | tuple[()] = ()
    margins: Floats | None = None


@dataclass(frozen=True)
class Reader:
    """How to read one model's batches. It is fixed before any is read, so all batches agree.

    `advice` says what the model's values look like, if they are no probabilities.
    """

    table: Table
    layout: Layout
    logits: bool
    multilabel: bool = False
    advice: str = ""
    roundings: dict[Part, Rounding] = field(default_factory=dict)

    def with_rounding(self, rows: Batch) -> Self:
        """The reader with the table's rounding, which some of its rows show."""
        parts = [p for p in (self.layout.truth, self.layout.model) if p.form in _SUMMING_FORMS]
        return replace(self, roundings={p: Rounding.of(self._unchecked(rows, p)) for p in parts})

    def _unchecked(self, rows: Batch, part: Part) -> Floats:
        """A bad cell is reported later, when its batch is read."""
        try:
            return self._matrix(rows, part)
        except TableError:
            return np.empty((0, 1))

    def outcomes(self, batch: Batch) -> Outcomes:
        """What happened in each row. A log-likelihood says only that something did."""
        part = self.layout.truth
        if part.form == "likelihood":
            filled = ~np.isnan(batch[self.layout.model.name].numbers())
            return Outcomes(np.zeros(filled.sum(), np.intp), _none_if_all(filled))
        if part.form == "single":
            return self._labels(batch[part.name])
        values = self._matrix(batch, part)
        has_outcome = _none_if_all(~np.isnan(values).all(axis=1))
        if has_outcome is not None:
            batch, values = batch.select(has_outcome), values[has_outcome]
        if self.multilabel:
            return Outcomes(self._within(batch, part, values, 0, 1), has_outcome)
        truth, rescaled = self._distributions(batch, part, values)
        one_hot = np.count_nonzero(truth) == len(truth)
        return Outcomes(truth.argmax(axis=1) if one_hot else truth, has_outcome, rescaled)

    def values(self, batch: Batch) -> Floats:
        """The model's values for each class, unchecked, and NaN where they are missing."""
        part = self.layout.model
        values = self._matrix(batch, part)
        if part.form == "pick":
            picks = self._picks(batch[part.keys[0]])[:, None]
            return np.where(picks < 0, np.nan, np.where(picks == [0, 1], values, 1 - values))
        return as_two_classes(values[:, 0], self.logits) if part.form == "single" else values

    def forecast(self, batch: Batch) -> Forecast:
        """What the model predicted, in a batch whose rows all have an outcome."""
        part, values = self.layout.model, self._matrix(batch, self.layout.model)
        if part.form == "likelihood":
            return Forecast(self._within(batch, part, values, -np.inf, np.finfo(float).max), True)
        if part.form in ("single", "pick") or self.multilabel:
            self._within(batch, part, values, *((-np.inf, np.inf) if self.logits else (0, 1)))
            if part.form == "pick":
                values = self._within(batch, part, self.values(batch), 0, 1)
            is_single = part.form == "single"
            return Forecast(
                as_two_classes(values[:, 0], self.logits) if is_single else values, self.logits
            )
        if self.layout.scale == "odds":
            return self._from_odds(batch, values)
        if not self.logits:
            probabilities, rescaled = self._distributions(batch, part, values)
            return Forecast(probabilities, False, rescaled)
        if not (valid := np.isfinite(values.max(axis=1))).all():
            self._raise_for_row(batch, part, values, int(valid.argmin()))
        return Forecast(values, True)

    def _from_odds(self, batch: Batch, odds: Floats) -> Forecast:
        """The chances that decimal odds imply, with the margin taken off each in proportion."""
        part = self.layout.model
        implied = 1 / self._within(batch, part, odds, 1, np.inf)
        book = implied.sum(axis=1)
        if (off := (book < _MIN_BOOK) | (book > _MAX_BOOK)).any():
            raise DistributionError(
                f"{batch[part.name].where(off.argmax())} has odds in {part} whose chances sum to "
                f"{book[off][0]:.3g}. Give one bookmaker's odds, once for each outcome"
            )
        return Forecast(implied / book[:, None], False, margins=book - 1)

    def _picks(self, column: Column) -> NDArray[np.intp]:
        labels = column.labels()
        codes = np.array([self.layout.classes.index(name) for name in labels.names])[labels.codes]
        if (codes == UNKNOWN).any():
            raise self._unknown_label(column, int(codes.argmin()))
        return np.asarray(codes)

    def _within(self, batch: Batch, part: Part, values: Floats, low: float, high: float) -> Floats:
        if not (values.min(initial=high) >= low and values.max(initial=low) <= high):
            valid = (values >= low) & (values <= high)
            index = int(valid.all(axis=1).argmin())
            self._raise_for_cell(batch, part, values[index], index, int(valid[index].argmin()))
        return values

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
        label = column.text_at(index)
        return LabelError(
            f"{column.where(index)}: unknown label {label!r} in {column.name!r}. The classes are "
            f"{listing(self.layout.classes.names)}. If such rows are void, leave them out with "
            + parameter("where", f"{column.name}!={label}")
        )

    def _matrix(self, batch: Batch, part: Part) -> Floats:
        layout = self.layout
        if part.form == "named":
            absent = np.nan if self.logits else 0.0
            return as_matrix(batch, part.columns, part.keys, layout.classes, absent)
        if part.form == "list":
            values = batch[part.name].lists(len(layout.classes))
            # NumPy reduces short rows several times faster when they are stored by column.
            values = np.asfortranarray(values) if values.shape[1] < 32 else values
            return values / 100 if part is layout.model and layout.scale == "percent" else values
        if part is layout.model and layout.scale == "percent":
            return np.array([_as_fractions(batch[name]) for name in part.columns]).T
        if part is layout.truth and self.multilabel:
            return np.array([self._answers(batch[name]) for name in part.columns]).T
        return (
            batch.matrix(part.columns)
            if part.form == "columns"
            else batch[part.name].numbers()[:, None]
        )

    def _answers(self, column: Column) -> Floats:
        yes, unknown = chances(column)
        if unknown.any():
            where, text = column.where(unknown.argmax()), column.text_at(int(unknown.argmax()))
            raise LabelError(f"{where}: {text!r} in {column.name!r} is not yes or no")
        return yes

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
            wrong = self.roundings.get(part, Rounding(())).unexplained(
                values.T.take(off, axis=1).T, gaps[off]
            )
            if len(wrong):
                self._raise_for_row(batch, part, values, int(off[wrong[0]]))
        return values / totals[:, None], batch.rows[off]

    def _raise_for_row(self, batch: Batch, part: Part, values: Floats, index: int) -> NoReturn:
        """Raise an error that says what is wrong with the row at `index`."""
        row, is_model = values[index], part is self.layout.model
        logits = self.logits and is_model
        bad = np.isnan(row) | ((row == np.inf) if logits else (row < 0) | (row > 1.02))
        if bad.any() or logits:
            self._raise_for_cell(batch, part, row, index, int(bad.argmax()))
        names = listed([batch[name].name for name in part.columns])
        problem = f"sums to {row.sum():.6g} over {names}, not 1, which rounding cannot explain"
        advice = self.advice if is_model else ""
        if not (is_model or np.setdiff1d(row, (0, 1)).size):
            advice = ". If a row may have any number of labels, add " + parameter(
                "multilabel", True
            )
        advice = advice or (". Is a class's column missing?" if row.sum() < 1 else "")
        raise DistributionError(f"{batch[part.name].where(index)} {problem}" + advice)

    def _raise_for_cell(
        self, batch: Batch, part: Part, row: Floats, index: int, position: int
    ) -> NoReturn:
        column = batch[part.columns[position if part.form == "columns" else 0]]
        value, is_model, problem = row[position], part is self.layout.model, Message.of()
        if np.isnan(value) and is_model:
            problem += f"has an outcome but no probability in {column.name!r}. "
            problem += "To count such rows and leave them out, add " + parameter(
                "skip_missing", True
            )
        elif np.isnan(value):
            problem += f"has an empty cell in {column.name!r}"
        elif is_model and (self.logits or part.form == "likelihood"):
            kind = "logit" if self.logits else "log-likelihood"
            problem += f"has the {kind} {value:g} in {column.name!r}, which gives no probabilities"
        else:
            kind = "decimal odds" if is_model and self.layout.scale == "odds" else "a probability"
            problem += f"has {value:.10g} in {column.name!r}, which is not {kind}"
            problem += self.advice if is_model else ""
        raise DistributionError(f"{column.where(index)} " + problem)


def as_two_classes(values: Floats, logits: bool) -> Floats:
    """The chances of yes, or their log-odds, as a value for no and one for yes."""
    if logits:  # Neither logit is +∞, even where the log-odds are.
        return np.minimum([-values, values], 0).T
    columns = np.empty((2, len(values)))
    np.subtract(1, values, out=columns[0])
    columns[1] = values
    return columns.T


def _as_fractions(column: Column) -> Floats:
    """Percentages, of which those with a sign are read as fractions already."""
    is_text = not pa.types.is_primitive(column.cells.type)
    signed = to_numpy(pc.ends_with(column.text(), "%"), bool) if is_text else False
    return np.asarray(column.numbers() / np.where(signed, 1, 100))


def _none_if_all(mask: Any) -> NDArray[np.bool_] | None:
    return None if mask.all() else mask
