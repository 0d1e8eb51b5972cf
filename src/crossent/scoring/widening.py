"""Turn the long form into a row for each id, whose values for the classes are a list."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.errors import LabelError, TableError
from crossent.literals import parse_number
from crossent.scoring.columns import names
from crossent.scoring.columns.classes import Classes, chance, chances, plain
from crossent.scoring.columns.survey import Survey
from crossent.scoring.long_form import LongForm
from crossent.scoring.options import Options
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column, Table, group_by_id
from crossent.tables.buffers import from_numpy
from crossent.tables.joins import ids_of
from crossent.tables.table import batch_rows


@dataclass(frozen=True)
class Places:
    """For each long row its wide row (`ids`) and class, and where each wide row `starts`."""

    starts: NDArray[np.intp]
    ids: NDArray[np.intp]
    classes: NDArray[np.intp]
    width: int


def widen(table: Table, form: LongForm, options: Options) -> tuple[Table, Classes]:
    """The table with a row for each id, numbered as its first long row was, and the classes."""
    table = group_by_id(table, form.id)
    survey = Survey.of(table, options)
    classes = _classes(table, form, survey)
    typed = {table.lookup(name) for name in options.prob + options.against_prob}
    varying = [c for c in table.columns if c != form.class_column and _varies(survey, form.id, c)]
    answers = {c for c in varying if _holds_answers(survey, c)}
    spread = {
        column
        for column in table.columns
        if column not in (*form.id, form.class_column)
        and (column in typed or column in answers or _is_value(survey, column, column in varying))
    }
    kept = [
        column
        for column in table.columns
        if column != form.class_column
        and (column in spread or column not in varying or names.follows(names.TRUTH, column))
    ]

    def read(columns: Sequence[str]) -> Iterator[Batch]:
        for batch in _pieces(table, form, columns, batch_rows(len(classes))):
            places = _places(batch, form, classes)
            wide = {}
            for name in columns:
                if name in spread:
                    is_answer = name in answers and name not in typed
                    values = _answers(batch[name]) if is_answer else batch[name].numbers()
                    absent = np.nan if options.logits and not is_answer else 0.0
                    wide[name] = _spread(batch[name], values, places, absent)
                else:
                    wide[name] = _shared(batch[name], places)
            yield Batch(batch.rows[places.starts], wide)

    return Table(table.name, tuple(kept), read, table.files), classes


def _classes(table: Table, form: LongForm, survey: Survey) -> Classes:
    """The classes. Two spellings are one class, unless some id has a row for each."""
    found = list(table.counts(form.class_column))
    ids, labels = ids_of(survey.head, form.id).texts(), survey.head[form.class_column].texts()
    rows = Counter((key, plain(label)) for key, label in set(zip(ids, labels, strict=True)))
    if max(rows.values()) == 1:
        found = list({plain(name): name for name in reversed(found)}.values())[::-1]
    if all(parse_number(name) is not None for name in found):
        found.sort(key=float)
    return Classes(tuple(found))


def _varies(survey: Survey, key: Sequence[str], column: str) -> bool:
    """Whether a column's value differs within most ids."""
    if not survey[column].labels:
        return False
    ids, codes = ids_of(survey.head, key).labels().codes, survey.head[column].labels().codes
    changes = (np.diff(ids) == 0) & (np.diff(codes) != 0)
    return len(np.unique(ids[1:][changes])) > 0.3 * len(np.unique(ids))


def _is_value(survey: Survey, column: str, varies: bool) -> bool:
    return bool(survey[column].fractions) and (varies or names.follows(names.PROBABILITY, column))


def _holds_answers(survey: Survey, column: str) -> bool:
    """Whether a column marks the rows of what happened, a few bad cells aside."""
    labels = survey[column].labels
    others = sum(count for label, count in labels.items() if chance(label) is None)
    return not survey[column].fractions and others <= labels.total() // 10


def _pieces(table: Table, form: LongForm, columns: Sequence[str], size: int) -> Iterator[Batch]:
    """Batches of at most `size` ids, since a sparse table grows as it widens."""
    for batch in table.batches([*form.id, form.class_column, *columns]):
        cuts = np.flatnonzero(np.diff(ids_of(batch, form.id).labels().codes, prepend=-1))[
            ::size
        ].tolist()
        yield from map(batch.slice, cuts, [*cuts[1:], len(batch)])


def _places(batch: Batch, form: LongForm, classes: Classes) -> Places:
    fresh = np.diff(ids_of(batch, form.id).labels().codes, prepend=-1) != 0
    column = batch[form.class_column]
    labels = column.labels()
    positions = np.array([classes.index(name) for name in labels.names])[labels.codes]
    if positions.min() < 0:
        raise LabelError(f"{column.where(positions.argmin())} has no class in {column.name!r}")
    ids = fresh.cumsum() - 1
    cells = ids * len(classes) + positions
    if len(twice := np.flatnonzero(np.bincount(cells)[cells] > 1)):
        index = int(twice[cells[twice] == cells[twice[0]]][1])
        raise TableError(
            f"{column.where(index)} repeats the class {column.text_at(index)!r} "
            f"for the id {ids_of(batch, form.id).text_at(index)!r}"
        )
    return Places(np.flatnonzero(fresh), ids, positions, len(classes))


def _answers(column: Column) -> Floats:
    values, unknown = chances(column)
    if unknown.any():
        index = int(unknown.argmax())
        raise LabelError(
            f"{column.where(index)}: {column.text_at(index)!r} in {column.name!r} is not yes or no"
        )
    return values


def _spread(column: Column, values: Floats, places: Places, absent: float) -> Column:
    """A list for each id. An id with no values at all stays empty."""
    matrix = np.full((len(places.starts), places.width), absent)
    matrix[places.ids, places.classes] = values
    matrix[np.logical_and.reduceat(np.isnan(values), places.starts)] = np.nan
    cells = pa.FixedSizeListArray.from_arrays(from_numpy(matrix.reshape(-1)), places.width)
    return replace(column, cells=cells, rows=column.rows[places.starts])


def _shared(column: Column, places: Places) -> Column:
    """The one value that all the rows of each id have."""
    labels = column.labels()
    first = places.starts[places.ids]
    for index in np.flatnonzero(labels.codes != labels.codes[first]).tolist():
        if plain(labels.names[labels.codes[index]]) != plain(
            labels.names[labels.codes[first[index]]]
        ):
            raise TableError(
                f"{column.where(index)} has {column.text_at(index)!r} in {column.name!r}, but row "
                f"{column.rows[first[index]]} has {column.text_at(first[index])!r} for the same id"
            )
    return column.take(places.starts)
