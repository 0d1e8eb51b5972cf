"""Readings that nothing contradicts, but that the names and the first rows do not bear out."""

from itertools import islice

import numpy as np

from crossent.errors import LabelError, Message, TableError, parameter
from crossent.scoring.columns import roles
from crossent.scoring.columns.classes import chance, plain
from crossent.scoring.columns.layout import Layout
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.survey import Survey

# A column of whole numbers with no more values than this may be a fold, a month or a group.
MAX_GROUPS = 12


def refuse_feature(survey: Survey, layout: Layout) -> None:
    """Raise unless a lone column has more to show for being the model than lying from 0 to 1."""
    if layout.model.form != "single" or survey.logits:
        return
    title, truth = survey.title(layout.model.name), survey.title(layout.truth.name)
    words, outcomes = roles.words(title), [*map(roles.words, (truth, *layout.classes.names))]
    if roles.names_model(title) or words in outcomes:
        return
    others = (column for column in survey.models if column not in layout.columns)
    if roles.names_measurement(title):
        doubt = "is named like a measurement"
    elif other := next((column for column in others if _is_measurement(survey, column)), None):
        doubt = f"may be a measurement, like {other!r}"
    elif not (survey.separate or roles.names_truth(truth) or beats_base_rates(survey, layout)):
        doubt = f"predicts {truth!r} no better than its base rate, and may be a measurement"
    else:
        return
    raise TableError(
        f"{title!r} in {survey.table.name} lies from 0 to 1, but {doubt}. "
        "If it is the model's probability, add " + parameter("prob", title)
    )


def _is_measurement(survey: Survey, column: str) -> bool:
    title, values = survey.title(column), survey.numbers(column)
    if roles.names_model(title) or roles.names_bookkeeping(title) or np.isnan(values).all():
        return False
    counts_rows = bool((np.diff(values) == 1).all())
    varied = len(survey.labels(column)) > MAX_GROUPS
    return survey.is_fractional(column) or (varied and not counts_rows)


def beats_base_rates(survey: Survey, layout: Layout) -> bool:
    """Whether the first rows' Brier score is below that of the class frequencies.

    A sorted file may show one outcome only, which is then compared with even chances.
    """
    classes, labels = layout.classes, survey.head[layout.truth.name].labels()
    outcomes = np.zeros((len(labels.names), len(classes)))
    for outcome, label in zip(outcomes, labels.names, strict=True):
        if (index := classes.index(label)) >= 0:
            outcome[index] = 1
        elif classes.yes is not None and (yes := chance(label)) is not None:
            outcome[[classes.yes, 1 - classes.yes]] = yes, 1 - yes
    truth, model = outcomes[labels.codes], survey.forecasts(layout.model)
    scored = truth.any(axis=1) & ~np.isnan(model).any(axis=1)
    if not scored.any():
        return True
    truth, model = truth[scored], model[scored]
    baseline = truth.var(axis=0).sum() or 1 - 1 / len(classes)
    return bool(np.square(truth - model).sum(axis=1).mean() < baseline)


def could_be_outcomes(survey: Survey, column: str) -> bool:
    """Whether a column has several labels. One that starts with only one must have two in all."""
    if column in survey.picks or survey.is_soft(column):
        return False
    return len(survey.labels(column)) > 1 or len([*islice(survey.table.distinct(column), 3)]) == 2


def refuse_shifted(survey: Survey, layout: Layout, options: Options) -> None:
    """Raise if labels that are read as positions from 0 may well count from 1."""
    if not _are_positions(survey, layout, options):
        return
    column, width = layout.truth.name, len(layout.classes)
    labels = survey.numbers(column)
    rows = np.flatnonzero(np.isin(labels, np.arange(1, width)))
    if (labels == 0).any() or not len(rows):
        return
    model, places = survey.forecasts(layout.model), labels[rows].astype(int)
    votes = np.nan_to_num(np.sign(model[rows, places - 1] - model[rows, places]))
    # A sign test. While rows are few for so many classes, a missing 0 is no surprise and counting
    # from 1 must prove itself. With many rows, it is counting from 0 that must.
    bar = np.clip(1 + np.log(width) - len(rows) / width, -2, 3)
    if votes.sum() <= bar * np.sqrt(np.count_nonzero(votes)):
        return
    if {"0", str(width)}.isdisjoint(map(plain, survey.table.distinct(column))):
        raise LabelError(
            f"{survey.title(column)!r} is never 0, so it may count from 1 or from 0 through the "
            f"{width} classes. Say which, with "
            + _counting(range(1, width + 1))
            + " or "
            + _counting(range(width))
        )


def _are_positions(survey: Survey, layout: Layout, options: Options) -> bool:
    """Whether numbers for labels would go by the classes' order, for want of names that match."""
    model = layout.model
    if layout.truth.form != "single" or model.form == "single" or model.name in survey.keys:
        return False
    if options.classes:
        return layout.classes.yes is None and not any(map(str.isdigit, options.classes))
    places = [*map(str, range(len(model.columns)))]
    return model.form == "list" or [*map(survey.title, model.columns)] == places


def _counting(numbers: range) -> Message:
    if len(numbers) <= 20:
        return parameter("classes", list(numbers))
    return parameter("classes", [*numbers[:2], "...", numbers[-1]], python=f"classes={numbers}")
