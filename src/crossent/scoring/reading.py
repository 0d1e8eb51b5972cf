"""A batch's cells as checked arrays of truth and forecast. Every fault names its row."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import sum_tolerance
from crossent.errors import DistributionError, LabelError, TableError
from crossent.literals import is_missing
from crossent.report import listed
from crossent.scoring.columns.classes import MISSING, UNKNOWN, chance
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.rounding import Rounding
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column, Table, listing

Truth = NDArray[Any]
"""The position of each row's class or, for soft labels, a row of chances for each."""

RowNumbers = NDArray[np.int64]

_PLAIN_SUM = sum_tolerance("", 0)


@dataclass(frozen=True)
class Outcomes:
    """The truth in the rows that have one. `scored` marks those rows, unless they are all."""

    truth: Truth
    scored: NDArray[np.bool_] | None
    rescaled: RowNumbers | tuple[()] = ()


@dataclass(frozen=True)
class Forecast:
    """The model's probabilities, or its logits, with a column for each class."""

    values: Floats
    logits: bool
    rescaled: RowNumbers | tuple[()] = ()


@dataclass(frozen=True)
class Reader:
    """All that it takes to read any batch of a table, settled before the first."""

    table: Table
    layout: Layout
    logits: bool
    roundings: dict[Part, Rounding]

    @classmethod
    def of(cls, table: Table, layout: Layout, logits: bool, head: Batch) -> Self:
        """A reader that takes the table's rounding from its first rows."""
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
        scored = _unless_all(~np.isnan(values).all(axis=1))
        if scored is not None:
            batch, values = batch.select(scored), values[scored]
        truth, rescaled = self._distributions(batch, part, values)
        one_hot = np.count_nonzero(truth) == len(truth)
        return Outcomes(truth.argmax(axis=1) if one_hot else truth, scored, rescaled)

    def forecast(self, batch: Batch) -> Forecast:
        """What the model said, in a batch whose rows all have an outcome."""
        part = self.layout.model
        batch = self.layout.spelling.undone(batch, part.columns)
        if part.form == "single":
            return Forecast(self._two_columns(batch), self.logits)
        values = self._matrix(batch, part)
        if not self.logits:
            probabilities, rescaled = self._distributions(batch, part, values)
            return Forecast(probabilities, False, rescaled)
        if not (sound := np.isfinite(values.max(axis=1))).all():
            self._refuse(batch, part, values, int(sound.argmin()))
        return Forecast(values, True)

    def _labels(self, column: Column) -> Outcomes:
        classes = self.layout.classes
        if classes.yes is None or not _is_continuous(column):
            labels = column.labels()
            places = [classes.index(name) for name in labels.names]
            if places == [*range(len(places))]:
                return Outcomes(labels.codes, None)
            codes = np.array(places).take(labels.codes)
            if (lowest := codes.min()) > UNKNOWN:
                scored = None if lowest > MISSING else codes > MISSING
                return Outcomes(codes if scored is None else codes[scored], scored)
            if classes.yes is None:
                raise self._unknown(column, int(codes.argmin()))
        yes, unknown = chances(column)
        if unknown.any():
            raise self._unknown(column, int(unknown.argmax()))
        scored = _unless_all(~np.isnan(yes))
        yes = yes if scored is None else yes[scored]
        return Outcomes(np.array([1 - yes, yes] if classes.yes else [yes, 1 - yes]).T, scored)

    def _unknown(self, column: Column, index: int) -> LabelError:
        layout = self.layout
        if layout.model.form == "single":
            advice = "One probability covers two labels; --positive says which it is for"
        elif layout.model.form == "list":
            advice = "If the positions in the list have names, give them with --classes"
        else:
            advice = "Is a class's column missing? To name the columns' classes, use --classes"
        return LabelError(
            f"{column.where(index)}: unknown label {column.text_at(index)!r} "
            f"in {column.name!r}. The classes are {listing(layout.classes.names)}. {advice}"
        )

    def _matrix(self, batch: Batch, part: Part) -> Floats:
        if part.form == "columns":
            return batch.matrix(part.columns)
        values = batch[part.name].lists(len(self.layout.classes))
        # NumPy reduces short rows several times faster when they are stored by column.
        return np.asfortranarray(values) if values.shape[1] < 32 else values

    def _two_columns(self, batch: Batch) -> Floats:
        part = self.layout.model
        values = batch[part.name].numbers()
        least, most = (-np.inf, np.inf) if self.logits else (0, 1)
        if not (values.min() >= least and values.max() <= most):
            sound = (values >= least) & (values <= most)
            self._refuse(batch, part, values[:, None], int(sound.argmin()))
        if self.logits:  # Neither logit is +∞, even where the log-odds are.
            return np.minimum([-values, values], 0).T
        columns = np.empty((2, len(values)))
        np.subtract(1, values, out=columns[0])
        columns[1] = values
        return columns.T

    def _distributions(self, batch: Batch, part: Part, values: Floats) -> tuple[Floats, RowNumbers]:
        """Rows whose sums the kernels accept, and the rows that were further off by rounding."""
        with np.errstate(invalid="ignore", over="ignore"):
            totals = values.sum(axis=1)
        signs_fit = values.min(initial=0) >= 0
        ends = totals.min(initial=1), totals.max(initial=1)
        # The kernels divide the model's rows by their sums.
        if part is self.layout.model and signs_fit and np.allclose(ends, 1, 0, _PLAIN_SUM / 2):
            return values, batch.rows[:0]
        gaps = np.abs(totals - 1)
        if not signs_fit:
            gaps[~(values.min(axis=1) >= 0)] = np.inf
        off = np.flatnonzero(gaps > _PLAIN_SUM)
        if len(off):
            wrong = self.roundings[part].unexplained(values.T.take(off, axis=1).T, gaps[off])
            if len(wrong):
                self._refuse(batch, part, values, int(off[wrong[0]]))
        return values / totals[:, None], batch.rows[off]

    def _refuse(self, batch: Batch, part: Part, values: Floats, index: int) -> NoReturn:
        """Say what is wrong with a row."""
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
        raise DistributionError(f"{column.where(index)} {problem}")


def chances(column: Column) -> tuple[Floats, NDArray[np.bool_]]:
    """The chance of yes in each cell, NaN where there is none, and the cells that make no sense."""
    if _is_continuous(column):
        values, unreadable = column.try_numbers()
        if unreadable is None or not unreadable.any():
            return values, (values < 0) | (values > 1)
    labels = column.labels()
    values = np.array([chance(name) for name in labels.names], float)
    unknown = np.isnan(values) & ~np.array([is_missing(name) for name in labels.names])
    return values[labels.codes], unknown[labels.codes]


def _is_continuous(column: Column) -> bool:
    """Whether so many cells differ that reading them as numbers beats looking each one up."""
    return not column.is_whole and len(column[:1000].labels().texts) > 120


def _out_of_range_advice(row: Floats) -> str:
    if (row >= 0).all() and (abs(row.sum() - 100) <= 2 or (len(row) == 1 and 1.02 < row[0] <= 100)):
        return ". Percentages need a % sign; for logits, add --logits"
    return ". If these are logits or log-probabilities, add --logits"


def _first_rows(head: Batch, part: Part) -> Floats:
    """As many of the first rows as can be read: faults are reported when their turn comes."""
    try:
        if part.form == "list":
            return head[part.name].lists()
        return np.array([head[name].try_numbers()[0] for name in part.columns]).T
    except TableError:
        return np.empty((0, 1))


def _unless_all(mask: Any) -> NDArray[np.bool_] | None:
    return None if mask.all() else mask
