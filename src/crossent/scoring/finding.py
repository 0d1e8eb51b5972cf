"""Find the one sensible reading of a table's columns, or list the readings to choose from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

import numpy as np

from crossent.errors import CrossentError, TableError
from crossent.scoring import roles
from crossent.scoring.classes import Classes, chance, classes_of, plain
from crossent.scoring.layout import Layout, Part
from crossent.scoring.options import Options
from crossent.scoring.pairing import PositiveNeededError, pair
from crossent.scoring.survey import Survey
from crossent.tables import fold, listing


def find_layout(survey: Survey, options: Options) -> Layout:
    """The reading that the options ask for, with whatever they leave open filled in."""
    truth = select(survey, options.label, survey.truths)
    model = select(survey, options.prob, survey.models)
    if truth and model:
        return pair(survey, truth, model, options)
    taken = {survey.table.lookup(name) for name in options.extras.values()}
    taken = {column for column in taken if column and not roles.names_truth(column)}
    taken |= {*_expand(survey, options.against_prob, survey.models)}
    taken |= {column for part in (truth, model) if part for column in part.columns}
    survey = replace(
        survey,
        truths=[column for column in survey.truths if column not in taken],
        models=[column for column in survey.models if column not in taken],
    )
    errors = []
    for truths in [[truth]] if truth else _truths(survey):
        pairs = [(t, m) for t in truths for m in ([model] if model else _models(survey, t))]
        try:
            return _only_reading(survey, pairs, options, bool(truths))
        except CrossentError as error:
            errors.append((bool(pairs), error))
    raise next((error for paired, error in errors if paired), errors[-1][1])


def select(survey: Survey, names: Sequence[str], among: Sequence[str]) -> Part | None:
    """The part made of the columns typed, if any were."""
    return survey.part(_expand(survey, names, among)) if names else None


def _expand(survey: Survey, names: Sequence[str], among: Sequence[str]) -> list[str]:
    """The columns that names or patterns such as `p_*` mean, looked for `among` some first."""
    titles = {survey.title(column): column for column in among}
    scope = replace(survey.table, columns=tuple(titles))
    columns = []
    for name in names:
        found = [title] if (title := scope.lookup(name)) else []
        found = found or [title for title in titles if fnmatchcase(fold(title), fold(name))]
        columns += [titles[title] for title in found] or [survey.table.find(name)]
    if len(set(columns)) < len(columns):
        raise TableError(f"a column is named twice among {listing(names)}")
    return columns


def _truths(survey: Survey) -> Iterator[list[Part]]:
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
    yield [
        Part((column,), "single")
        for column in columns
        if (not survey.is_fractional(column) or roles.hints_truth(survey.title(column)))
        and not roles.names_probability(survey.title(column))
        and survey.labels(column)
    ]


def _is_truth(survey: Survey, part: Part) -> bool:
    """Whether columns or lists that cover the classes hold outcomes rather than forecasts."""
    titles = [survey.title(column) for column in part.columns]
    if all(map(roles.hints_truth, titles)):
        return True
    if any(map(roles.names_probability, titles)):
        return False
    if part.form == "list":
        values = survey.head[part.name].lists()
        return not np.nansum(values % 1) and bool((np.nansum(values, axis=1) <= 1).all())
    return not any(map(survey.is_fractional, part.columns))


def _models(survey: Survey, truth: Part) -> list[Part]:
    """What could be the model, for one truth. A value for each class beats a single column."""
    columns = [column for column in survey.models if column not in truth.columns]
    labels = survey.labels(truth.name) if truth.form == "single" else {}
    families = survey.families(columns, labels)
    whole = _widest(survey, [*filter(survey.is_whole, families)])
    lists = survey.lists(columns)
    complete = whole + (_preferring_named(survey, lists) if len(lists) > 1 else lists)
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
        return named == len(classes)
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


def _only_reading(
    survey: Survey, pairs: list[tuple[Part, Part]], options: Options, has_truth: bool
) -> Layout:
    if len(pairs) == 1:
        truth, model = pairs[0]
        trusted = options.label or roles.names_truth(survey.title(truth.name))
        if trusted or survey.separate:
            return _checked(survey, pair(survey, truth, model, options), options)
    readings: list[Layout] = []
    failures: list[CrossentError] = []
    for truth, model in islice((p for p in pairs if _is_plausible(survey, *p)), 500):
        try:
            layout = _checked(survey, pair(survey, truth, model, options), options)
        except PositiveNeededError as error:
            readings.append(Layout(truth, model, Classes(())))
            failures.append(error)
        except CrossentError as error:
            failures.append(error)
        else:
            readings += [layout] if _fits(survey, layout) else []
    if len(readings) == 1 and readings[0].classes:
        return readings[0]
    if len(readings) <= 1 and len(failures) == 1:
        raise failures[0]
    raise _undecided(survey, readings, has_truth, bool(pairs))


def _is_plausible(survey: Survey, truth: Part, model: Part) -> bool:
    """Whether the labels are few enough for the model, which is quick to see."""
    if truth.form != "single" or model.form != "single":
        return True
    return survey.is_yes_no(truth.name) or len({*map(plain, survey.labels(truth.name))}) == 2


def _fits(survey: Survey, layout: Layout) -> bool:
    """Whether most of the first labels name one of the classes."""
    if layout.truth.form != "single":
        return True
    labels, classes = survey.labels(layout.truth.name), layout.classes
    soft = classes.yes is not None
    known = sum(
        count
        for label, count in labels.items()
        if classes.index(label) >= 0 or (soft and chance(label) is not None)
    )
    return known > sum(labels.values()) * 0.6


def _checked(survey: Survey, layout: Layout, options: Options) -> Layout:
    """Columns of truth and model that nobody paired are paired by their names."""
    if (layout.truth.form, layout.model.form) != ("columns", "columns"):
        return layout
    names = classes_of([survey.title(c) for c in layout.truth.columns], layout.classes.names).names
    classes = classes_of([survey.title(c) for c in layout.model.columns], names)
    order = [classes.index(name) for name in names]
    if sorted(order) != list(range(len(classes))):
        raise TableError(
            "the names of the label columns do not match those of the probability columns. "
            f"Type them in pairs, in the right order: {layout.typed()}"
        )
    columns = tuple(column for _, column in sorted(zip(order, layout.truth.columns, strict=True)))
    return Layout(
        Part(columns, "columns"), layout.model, layout.classes if options.classes else classes
    )


def _undecided(survey: Survey, readings: list[Layout], has_truth: bool, paired: bool) -> TableError:
    table = survey.table
    if readings:
        readings.sort(key=lambda layout: not roles.hints_truth(layout.truth.name))
        choices = "".join(f"\n  {layout.typed()}" for layout in readings[:12])
        return TableError(f"{table.name} can be read in more than one way. Add one of:{choices}")
    columns = f"The columns are {listing(table.columns, 20)}."
    if has_truth and not paired:
        return TableError(
            f"cannot tell which columns of {table.name} hold the model's "
            f"{'logits' if survey.logits else 'probabilities'}. {columns}\n"
            f"Name them with --prob COL, once for each class{_logits_hint(survey)}"
        )
    return TableError(
        f"cannot tell which column of {table.name} holds what really happened. {columns}\n"
        "Name it with --label COL and the probabilities with --prob COL, "
        "or give the outcomes with --truth FILE"
    )


def _logits_hint(survey: Survey) -> str:
    negative = any((survey.numbers(column) < 0).any() for column in survey.models)
    return (
        ". For logits or log-probabilities, add --logits" if negative and not survey.logits else ""
    )
