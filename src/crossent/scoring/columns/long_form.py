"""Recognise the long form, which has a row for each id and class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crossent.errors import TableError, parameter
from crossent.scoring.columns import roles
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.scoring.columns.survey import Survey
from crossent.tables import Table, listing

MAX_COLUMNS = 30


@dataclass(frozen=True)
class LongForm:
    """The column that says which prediction a row belongs to, and the one that names its class."""

    id: str
    class_column: str


def find_long_form(survey: Survey, options: Options, truth_elsewhere: bool) -> LongForm | None:
    """How a table is in the long form, if it is."""
    table = survey.table
    if (len(table.columns) > MAX_COLUMNS or len(options.prob) > 1) and not options.class_column:
        return None
    label = table.lookup(options.label[0]) if options.label else None
    yes_no = label is not None and survey.is_yes_no(label)
    if yes_no and options.prob and not (options.id or options.class_column):
        return None
    plain_columns = [c for c in table.columns if not survey.is_fractional(c) and survey.labels(c)]
    ids = (
        [table.find(options.id)]
        if options.id
        else [c for c in plain_columns if _could_be_id(survey, c)]
    )
    ids = [column for column in ids if roles.names_id(column)] or ids
    if options.class_column:
        if not options.id and not any(map(roles.names_id, ids[:1])):
            raise TableError(
                parameter("class_column")
                + " needs "
                + parameter("id")
                + ", the column that says which rows belong together"
            )
        return LongForm(ids[0], table.find(options.class_column))
    for key in ids:
        others = [c for c in plain_columns if c not in (key, label) and _differs(survey, key, c)]
        if others and _sums_to_one(survey, key):
            found = [c for c in others if roles.names_class(c) or _is_complete(survey, key, c)]
        elif options.id or roles.names_id(key):
            found = [c for c in others if roles.names_class(c)]
            has_truth = label or truth_elsewhere or _has_other_truth(table, found)
            found = found if found and has_truth and _is_scattered(survey, key, found[0]) else []
        else:
            found = []
        if found:
            return LongForm(key, _class_column(survey, key, found))
    return None


def _could_be_id(survey: Survey, column: str) -> bool:
    """Forecasts of only 0, ½ and 1 repeat as ids do, but are none."""
    is_forecast = roles.names_probability(column) or (survey.numbers(column) == 0.5).any()
    return roles.names_id(column) or not is_forecast


def _codes(survey: Survey, column: str) -> NDArray[np.intp]:
    return survey.head[column].labels().codes


def _differs(survey: Survey, key: str, column: str) -> bool:
    """Whether a column's value differs between nearly all the rows of each id."""
    pairs = _codes(survey, key) << 32 | _codes(survey, column)
    return len(np.unique(pairs)) > 0.85 * len(pairs)


def _is_complete(survey: Survey, key: str, column: str) -> bool:
    """Whether some id has a row for each of a column's values, which are not just yes and no."""
    if survey.is_yes_no(column) and not roles.names_class(column):
        return False
    return len(survey.labels(column)) <= int(np.bincount(_codes(survey, key)).max())


def _sums_to_one(survey: Survey, key: str) -> bool:
    """Whether most ids have several rows, over which some column's fractions sum to 1."""
    ids = _codes(survey, key)
    several = np.bincount(ids) > 1
    sums = (
        np.bincount(ids, survey.numbers(column))
        for column in survey.table.columns
        if survey.is_fractional(column) or roles.names_probability(column)
    )
    return any(np.mean(several & (abs(total - 1) <= MAX_ROUNDING + 1e-9)) >= 0.5 for total in sums)


def _is_scattered(survey: Survey, key: str, class_column: str) -> bool:
    """Whether the first id's rows, wherever they are in the table, make one prediction.

    This takes a pass over the table, so plainly wide tables and yes-or-no ones are spared it.
    """
    table, classes = survey.table, _codes(survey, class_column)
    values = [column for column in table.columns if survey.is_fractional(column)]
    in_runs = np.count_nonzero(np.diff(classes)) < len(np.unique(classes))
    repeats = len(survey.labels(key)) < len(classes)
    yes_no = any(survey.is_yes_no(c) for c in table.columns if roles.names_truth(c))
    wide = any(map(survey.is_whole, survey.families(values))) or survey.lists(table.columns)
    if wide or not values or (yes_no and not (in_runs or repeats)):
        return False
    first, rows = survey.head[key].texts()[0], []
    for batch in table.batches([key, *values]):
        own = batch.select(batch[key].equals(first))
        rows.append([own[column].try_numbers()[0] for column in values])
    found = np.concatenate(rows, axis=1)
    whole = (abs(found.sum(axis=1) - 1) <= MAX_ROUNDING + 1e-9).any()
    return found.shape[1] > 1 and bool(len(values) == 1 if survey.logits else whole)


def _has_other_truth(table: Table, found: list[str]) -> bool:
    return any(
        roles.names_truth(c) or roles.hints_truth(c) for c in table.columns if c not in found
    )


def _class_column(survey: Survey, key: str, found: list[str]) -> str:
    found = [c for c in found if roles.names_class(c)] or found
    found = [c for c in found if not survey.is_yes_no(c)] or found
    if len(found) > 1:
        raise TableError(
            f"{survey.table.name} has several rows for each {key!r}. Say which column names "
            "their classes, with " + parameter("class_column") + f": {listing(found)}"
        )
    return found[0]
