"""Find the one sensible reading of a table's columns, or list the readings to choose from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice

from crossent.errors import CrossentError, Message, TableError, parameter
from crossent.scoring.columns import doubts, roles
from crossent.scoring.columns.candidates import find_spelling, model_candidates, truth_candidates
from crossent.scoring.columns.classes import Classes, chance, classes_of, plain
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.pairing import PositiveNeededError, in_order, pair
from crossent.scoring.columns.survey import MOSTLY, Survey
from crossent.tables import fold, listing


def find_layout(survey: Survey, options: Options) -> Layout:
    """The reading that the options ask for, with whatever they leave open filled in."""
    spelling = find_spelling(survey, _expand(survey, options.prob, survey.models))
    survey = survey.respelled(spelling)
    layout = _find(survey, options)
    doubts.refuse_shifted(survey, layout, options)
    return replace(layout, spelling=spelling)


def _find(survey: Survey, options: Options) -> Layout:
    truth = _select(survey, options.label, survey.truths)
    model = _select(survey, options.prob, survey.models)
    if truth and model:
        # A pattern has no order, so the columns that it stands for are paired by their names.
        typed = len(truth.columns + model.columns) == len(options.label + options.prob)
        return (pair if typed else _pair_by_name)(survey, truth, model, options)
    extras = {survey.table.lookup(name) for name in options.extras.values()}
    extras = {column for column in extras if column and not roles.names_truth(column)}
    taken = {*_expand(survey, options.against_prob, survey.models)}
    taken |= {column for part in (truth, model) if part for column in part.columns}
    truths = [column for column in survey.truths if column not in taken]
    models = [column for column in survey.models if column not in taken | extras]
    survey = replace(survey, truths=[c for c in truths if c not in extras], models=models)
    # A column with another job, such as `by`, is the second choice for the truth.
    aside = [] if truth else [column for column in truths if column in extras]
    try:
        layout = _search(survey, truth, model, options)
    except CrossentError:
        if not aside:
            raise
        layout = _search(replace(survey, truths=truths), truth, model, options)
    else:
        if others := [*_other_truths(survey, layout, aside)]:
            raise _undecided(survey, [*others, layout], has_truth=True, paired=True)
    if not model:
        doubts.refuse_feature(survey, layout)
    return layout


def _other_truths(survey: Survey, layout: Layout, columns: list[str]) -> Iterator[Layout]:
    """Readings with one of `columns` for the truth, unless names or the model's skill say no."""
    truth, model = layout.truth, layout.model
    named = roles.names_truth(survey.title(truth.name)) or _are_namesakes(survey, layout)
    for column in [] if named or truth.form != "single" else columns:
        other = replace(layout, truth=Part((column,), "single"))
        ways = [other]
        if not _is_plausible(survey, other.truth, model):
            continue
        if model.form == "single" and not survey.is_yes_no(column):
            names = tuple({plain(label): label for label in survey.labels(column)}.values())
            ways = [replace(other, classes=Classes(way)) for way in (names, names[::-1])]
            other = replace(other, classes=Classes(()))
        elif model.form == "single" and layout.classes.yes is None:
            ways = [replace(other, classes=Classes(("0", "1")))]
        if not (_fits(survey, ways[0]) and doubts.could_be_outcomes(survey, column)):
            continue
        ours, *theirs = (doubts.beats_base_rates(survey, way) for way in (layout, *ways))
        if any(theirs) or not ours:
            yield other


def _search(survey: Survey, truth: Part | None, model: Part | None, options: Options) -> Layout:
    errors = []
    for truths in [[truth]] if truth else truth_candidates(survey, options.true_probabilities):
        pairs = [
            (t, m) for t in truths for m in ([model] if model else model_candidates(survey, t))
        ]
        try:
            layout = _only_reading(survey, pairs, options, bool(truths))
            return layout if truth else _unless_pick(survey, layout)
        except CrossentError as error:
            errors.append((bool(pairs), error))
    raise next((error for paired, error in errors if paired), errors[-1][1])


def _select(survey: Survey, names: Sequence[str], among: Sequence[str]) -> Part | None:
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


def _only_reading(
    survey: Survey, pairs: list[tuple[Part, Part]], options: Options, has_truth: bool
) -> Layout:
    if len(pairs) == 1:
        truth, model = pairs[0]
        trusted = options.label or roles.names_truth(survey.title(truth.name))
        if trusted or survey.separate:
            return _pair_by_name(survey, truth, model, options)
    readings: list[Layout] = []
    failures: list[CrossentError] = []
    for truth, model in islice((p for p in pairs if _is_plausible(survey, *p)), 500):
        try:
            layout = _pair_by_name(survey, truth, model, options)
        except PositiveNeededError as error:
            readings.append(Layout(truth, model, Classes(())))
            failures.append(error)
        except CrossentError as error:
            failures.append(error)
        else:
            vouched = options.label or roles.hints_truth(truth.name)
            if _fits(survey, layout) and (vouched or not _is_pick(survey, layout)):
                readings.append(layout)
    readings = [layout for layout in readings if _are_namesakes(survey, layout)] or readings
    if len(readings) == 1 and readings[0].classes:
        return readings[0]
    if len(readings) <= 1 and len(failures) == 1:
        raise failures[0]
    raise _undecided(survey, readings, has_truth, bool(pairs))


def _unless_pick(survey: Survey, layout: Layout) -> Layout:
    """A `label` that repeats the likeliest class is in doubt if another column fits the classes."""
    if survey.separate or not _is_pick(survey, layout):
        return layout
    columns = [c for c in survey.truths if c not in (*layout.columns, *survey.picks)]
    columns = [c for c in columns if len(survey.labels(c)) > 1 and not survey.is_fractional(c)]
    others = [replace(layout, truth=Part((column,), "single")) for column in columns]
    others = [other for other in others if _fits(survey, other) and not _is_pick(survey, other)]
    if others and len(survey.labels(layout.truth.name)) > 1:
        raise _undecided(survey, [layout, *others], has_truth=True, paired=True)
    return layout


def _are_namesakes(survey: Survey, layout: Layout) -> bool:
    """Whether the model is named after the truth, as `churn_prob` is after `churn`."""
    truth, model = (roles.words(survey.title(part.name)) for part in (layout.truth, layout.model))
    return bool(truth) and {*truth} <= {*model}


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
    return known > sum(labels.values()) * MOSTLY


def _is_pick(survey: Survey, layout: Layout) -> bool:
    """Whether the labels repeat the likeliest class."""
    truth, model = layout.truth, layout.model
    if truth.form != "single" or len(survey.head) < 20:
        return False
    picks = survey.forecasts(model).argmax(axis=1)
    return [layout.classes.index(text) for text in survey.head[truth.name].texts()] == [*picks]


def _pair_by_name(survey: Survey, truth: Part, model: Part, options: Options) -> Layout:
    """Columns of truth and model that nobody paired are paired by their names."""
    layout = pair(survey, truth, model, options)
    if (truth.form, model.form) != ("columns", "columns"):
        return layout
    names = classes_of([survey.title(c) for c in truth.columns], layout.classes.names).names
    classes = classes_of([survey.title(c) for c in model.columns], names)
    ordered = in_order(survey, truth, classes.names)
    if ordered is None:
        raise TableError(
            "the names of the label columns do not match those of the probability columns. "
            "Type them in pairs, in the right order: " + layout.typed()
        )
    return Layout(ordered, model, layout.classes if options.classes else classes)


def _undecided(survey: Survey, readings: list[Layout], has_truth: bool, paired: bool) -> TableError:
    table = survey.table
    if readings:
        readings.sort(key=lambda layout: not roles.hints_truth(layout.truth.name))
        choices = Message.of(*("\n  " + layout.typed() for layout in readings[:12]))
        return TableError(f"{table.name} can be read in more than one way. Add one of:" + choices)
    columns = f"The columns are {listing(table.columns, 20)}."
    if has_truth and not paired:
        return TableError(
            f"cannot tell which columns of {table.name} hold the model's "
            f"{'logits' if survey.logits else 'probabilities'}. {columns}\n"
            "Name them with "
            + parameter("prob", "COL", python="prob=[...]")
            + ", once for each class"
            + _range_hint(survey)
        )
    return TableError(
        f"cannot tell which column of {table.name} holds what really happened. {columns}\n"
        "Name it with "
        + parameter("label", "COL")
        + " and the probabilities with "
        + parameter("prob", "COL")
        + ", or give the outcomes with "
        + parameter("truth", "FILE")
    )


def _range_hint(survey: Survey) -> str:
    """Advice for values that are not probabilities as they stand."""
    if survey.logits:
        return ""
    if any((survey.numbers(column) < 0).any() for column in survey.models):
        return ". For logits or log-probabilities, add " + parameter("logits", True)
    return ". Their values must lie from 0 to 1, or have a % sign in the cells or the header"
