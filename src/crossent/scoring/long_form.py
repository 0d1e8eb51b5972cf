"""Recognise the long form, which has a row for each id and class."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pyarrow.compute as pc

from crossent.errors import TableError, parameter
from crossent.scoring.columns import names
from crossent.scoring.columns.classes import chance
from crossent.scoring.columns.names import follows
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.scoring.columns.survey import MAX_LABELS, Survey, scan
from crossent.tables import Batch, listing
from crossent.tables.buffers import from_texts, to_numpy
from crossent.tables.joins import ids_of

MAX_COLUMNS = 30
# The rows of this many ids are gathered from the whole table, to see if they make forecasts.
_GATHERED_IDS = 50

Rows = dict[str, np.ndarray]
# Where `Rows` keeps the ids. No column has an empty name.
_ID = ""


@dataclass(frozen=True)
class LongForm:
    """The columns that say which forecast a row belongs to, and the one that names its class."""

    id: tuple[str, ...]
    class_column: str


def find_long_form(survey: Survey, truth_elsewhere: bool) -> LongForm | None:
    """How a table is in the long form, if it is."""
    table, options = survey.table, survey.options
    typed = tuple(map(table.find, options.id))
    named: list[tuple[str, ...]] = [
        (column,) for column in table.columns if follows(names.ID, column)
    ]
    if options.class_column:
        if sum(fnmatchcase(column, options.class_column) for column in table.columns) > 1:
            return None
        column = table.find(options.class_column)
        if survey.head[column].is_nested or survey.head[column].texts()[0].startswith("["):
            return None
        if not (ids := typed or next((key for key in named if key != (column,)), ())):
            problem = ", the column that says which rows belong together"
            raise TableError(parameter("class_column") + " needs " + parameter("id") + problem)
        return LongForm(ids, column)
    label = table.lookup(options.label[0]) if options.label else None
    is_yes_no = label and options.prob and not typed and _is_yes_no(survey, label)
    is_other = options.pick or options.log_likelihood or options.multilabel or options.odds
    if len(table.columns) > MAX_COLUMNS or len(options.prob) > 1 or is_yes_no or is_other:
        return None
    columns = [column for column in table.columns if survey[column].labels]
    values = [c for c in columns if survey[c].fractions or follows(names.PROBABILITY, c)]
    values = [column for column in values if survey[column].is_numeric]
    plain = [column for column in columns if column not in values]
    for key in [typed] if typed else named or [(column,) for column in plain]:
        others = [c for c in plain if c not in (*key, label)]
        has_truth = label or truth_elsewhere or len(others) > 1
        if values and has_truth and (found := _class_columns(survey, key, others, values)):
            if len(found) > 1:
                raise TableError(
                    f"{table.name} has several rows for each {listing(key)}. Say which column "
                    "names their classes, with " + parameter("class_column") + f": {listing(found)}"
                )
            return LongForm(key, found[0])
    return None


def _is_yes_no(survey: Survey, column: str) -> bool:
    return all(chance(label) is not None for label in survey[column].labels)


def _class_columns(
    survey: Survey, key: Sequence[str], others: list[str], values: list[str]
) -> list[str]:
    """The columns that differ between the rows of an id, if those rows make one forecast."""
    logits = survey.options.logits
    usual = [column for column in others if follows(names.CLASS, column)]
    few = [c for c in others if len(survey[c].labels) <= MAX_LABELS and not _is_yes_no(survey, c)]
    columns = usual if logits else usual + [column for column in few if column not in usual]
    if not columns or not len(survey.sample) or (logits and len(values) > 1):
        return []
    rows = _rows([survey.sample], key, columns, values)
    ids, sizes, sums = _by_id(rows, values)
    # An id's rows may lie anywhere. The first rows rule the form out, or show where to look.
    is_open = logits or (sums <= 1 + MAX_ROUNDING + 1e-9).mean(axis=1).max() > 0.9
    across = np.sum([rows[column] for column in values], axis=0)
    is_wide = len(values) > 1 and np.median(abs(across - 1)) <= MAX_ROUNDING
    is_constant = any(len(survey[column].labels) == 1 for column in columns)
    is_id = survey.options.id or follows(names.ID, key[0])
    if is_open and not is_wide and (sizes.max() > 1 or is_constant) and (is_id or usual):
        wanted, where = rows[_ID][:_GATHERED_IDS], survey.options.where.on(survey.table)
        read = [*key, *columns, *values, *where.columns]
        parts = [*scan(survey.table, _gather, read, key, columns, values, wanted, where.select)]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in rows}
        ids, sizes, sums = _by_id(rows, values)
    is_whole = (sizes > 1) & (logits or (abs(sums - 1) <= MAX_ROUNDING + 1e-9))
    if np.atleast_2d(is_whole).mean(axis=1).max() < 0.5:
        return []
    differ = [c for c in columns if len({*zip(ids, rows[c], strict=True)}) > 0.85 * len(ids)]
    return [c for c in differ if c in usual] or [
        c for c in differ if len({*rows[c]}) <= sizes.max()
    ]


def _by_id(rows: Rows, values: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's id as a code, and for each id its number of rows and each column's sum."""
    ids = np.unique(rows[_ID], return_inverse=True)[1]
    return ids, np.bincount(ids), np.array([np.bincount(ids, rows[column]) for column in values])


def _rows(batches: list[Batch], key: Sequence[str], columns: list[str], values: list[str]) -> Rows:
    rows = {c: np.array([x for each in batches for x in each[c].texts()], object) for c in columns}
    rows[_ID] = np.array([x for each in batches for x in ids_of(each, key).texts()], object)
    numbers = {c: [each[c].try_numbers()[0] for each in batches] for c in values}
    return rows | {column: np.concatenate([[], *parts]) for column, parts in numbers.items()}


def _gather(
    batches: Iterator[Batch],
    key: Sequence[str],
    columns: list[str],
    values: list[str],
    wanted: np.ndarray,
    select: Callable[[Batch], Batch],
) -> Rows:
    """The rows of some ids, up to a number that no set of forecasts would reach."""
    found, ids = list[Batch](), from_texts(wanted.tolist())
    for batch in filter(len, map(select, batches)):
        found.append(batch.select(to_numpy(pc.is_in(ids_of(batch, key).text(), ids), bool)))
        if sum(map(len, found)) > _GATHERED_IDS * 2000:
            break
    return _rows([*filter(len, found)], key, columns, values)
