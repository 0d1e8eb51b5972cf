"""The columns that could be the truth, and those that could be the model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crossent.scoring.layouts import roles
from crossent.scoring.layouts.classes import classes_of
from crossent.scoring.layouts.layout import Part
from crossent.scoring.layouts.survey import Survey


def truth_candidates(survey: Survey) -> Iterator[list[Part]]:
    """What could be the truth, the likelier kind first. The model's pick never counts."""
    columns = [column for column in survey.truths if column not in survey.picks]
    named = [column for column in columns if roles.names_truth(survey.title(column))]
    if named or (survey.separate and len(columns) == 1):
        yield [survey.part([column]) for column in named or columns]
        return
    whole = [*filter(survey.is_whole, replace(survey, logits=False).families(columns))]
    sets = _widest(survey, whole) + survey.lists(columns)
    sets = [part for part in sets if survey.separate or _is_truth(survey, part)]
    if sets:
        yield sets
    yield [Part((column,), "single") for column in columns if _could_be_labels(survey, column)]


def _could_be_labels(survey: Survey, column: str) -> bool:
    """Whether a column is neither a measurement nor an id."""
    title, labels = survey.title(column), survey.labels(column)
    if not labels or roles.names_probability(title):
        return False
    repeats = max(labels.values()) > 1 or len(labels) <= 10
    return roles.hints_truth(title) or (repeats and not survey.is_fractional(column))


def _is_truth(survey: Survey, part: Part) -> bool:
    """Whether columns or lists that cover the classes hold outcomes rather than forecasts."""
    titles = [survey.title(column) for column in part.columns]
    if all(map(roles.hints_truth, titles)):
        return True
    if any(map(roles.names_probability, titles)):
        return False
    if part.form == "list":
        values = survey.head[part.name].lists()
        return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())
    return not any(map(survey.is_fractional, part.columns))


def model_candidates(survey: Survey, truth: Part) -> list[Part]:
    """What could be the model, for one truth. A value for each class beats a single column."""
    columns = [column for column in survey.models if column not in truth.columns]
    labels = survey.labels(truth.name) if truth.form == "single" else {}
    families = survey.families(columns, labels)
    whole = _widest(survey, [*filter(survey.is_whole, families)])
    complete = whole + _preferring_named(survey, survey.lists(columns))
    if forecasts := [part for part in complete if not _is_truth(survey, part)] or complete:
        return forecasts
    if truth.form != "single":
        return [part for part in families if len(part.columns) == survey.width(truth)]
    if named := [part for part in families if _is_named_by_labels(survey, part, truth)]:
        return _widest(survey, named)
    singles = [Part((column,), "single") for column in columns if _is_single(survey, column)]
    return _preferring_named(survey, singles)


def _preferring_named(survey: Survey, parts: list[Part]) -> list[Part]:
    return [part for part in parts if roles.names_probability(survey.title(part.name))] or parts


def _widest(survey: Survey, parts: list[Part]) -> list[Part]:
    """Of sets that overlap, the one that sums best to 1, or else the largest."""

    def rank(part: Part) -> tuple[float, int]:
        if survey.logits:
            return 0, -len(part.columns)
        values = np.sum([survey.numbers(column) for column in part.columns], axis=0)
        return round(float(np.fmin(np.abs(values - 1), 1).mean()), 9), -len(part.columns)

    kept: list[Part] = []
    for part in sorted(parts, key=rank):
        if all(set(part.columns).isdisjoint(other.columns) for other in kept):
            kept.append(part)
    return sorted(kept, key=lambda part: survey.table.columns.index(part.name))


def _is_named_by_labels(survey: Survey, part: Part, truth: Part) -> bool:
    """Whether columns that do not sum to 1, being logits or faulty, are still the classes."""
    labels = survey.labels(truth.name)
    classes = classes_of(part.columns, labels)
    named = classes.named_by(labels)
    if classes.names != part.columns:
        return named >= (1 if survey.logits and len(labels) == 1 else 2)
    if not survey.logits or not named:
        return named >= 2
    # With no sum to check and no prefix to go by, every column must be accounted for.
    others = set(survey.models) - {*part.columns, *truth.columns}
    return not any(map(survey.is_fractional, others)) and len(classes) == classes.named_by(
        labels if named == len(classes) else [*survey.table.distinct(truth.name)]
    )


def _is_single(survey: Survey, column: str) -> bool:
    """Whether a column could give the probability of one outcome, the same in every row."""
    title = survey.title(column)
    if not survey.is_forecast(column) or column in survey.picks:
        return False
    if {"confidence", "conf", "weight", "weights"} & {*roles.words(title)}:
        return False
    # Beside a pick, values that are never below a half are the chance of that pick.
    if np.nanmin(survey.numbers(column)) >= 0.5 and not survey.logits:
        return not any(len(survey.labels(pick)) > 1 for pick in survey.picks)
    return survey.is_fractional(column) or roles.names_probability(title)
