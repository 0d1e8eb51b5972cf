"""Rules 1 and 3: take the reading that is typed, alone or conventional, or else ask."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from crossent.errors import CrossentError, TableError, parameter
from crossent.scoring.columns import names
from crossent.scoring.columns.advice import choices, no_reading, scale_advice
from crossent.scoring.columns.candidates import (
    gaps_from_one,
    is_high,
    is_sound,
)
from crossent.scoring.columns.classes import Classes
from crossent.scoring.columns.doubt import FEATURE_LIKE, guessed_from, is_in_doubt
from crossent.scoring.columns.evidence import MIN_ROWS
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.names import Name, follows
from crossent.scoring.columns.readings import Readings, list_readings
from crossent.scoring.columns.survey import MAX_LABELS, Survey
from crossent.tables import fold, listing

_AMBIGUOUS = "can be read in more than one way"
_ANY_CONVENTION = f"{names.TRUTH}|{names.PROBABILITY}|{names.LOGIT}"


def find_layout(survey: Survey) -> tuple[Layout, Survey]:
    """The reading that the options ask for, and the survey that settled what they left open."""
    options = survey.options
    if options.log_likelihood:
        model = Part((survey.table.find(options.log_likelihood),), "likelihood")
        return Layout(Part((), "likelihood"), model, Classes(())), survey
    survey = narrowed(survey)
    layout = _take(survey, readings := list_readings(survey)) if _may_settle(survey) else None
    if layout is None or not _is_settled(survey, layout):
        survey = completed(survey)
        layout = _take(survey, readings := list_readings(survey))
    if layout is None:
        raise _refusal(survey, readings)
    if options.multilabel and layout.model.form == "single":
        raise TableError(f"{layout.model} is of one label. Drop " + parameter("multilabel", True))
    if is_in_doubt(survey, layout, _without_other_jobs(survey, readings.layouts)):
        offered = choices(survey, readings.layouts, readings.is_cut, by_names=False)
        raise TableError(f"{survey.table.name} {_AMBIGUOUS}. Add one of:" + offered)
    if guessed_from(names.EVERYDAY, survey, layout)[0]:  # The rows may still refuse it.
        layout = replace(layout, names=(min(layout.names[0], Name.WEAK), layout.names[1]))
    return _with_scale(survey, layout), survey


def completed(survey: Survey) -> Survey:
    """The survey of all the rows of the columns that are in question."""
    return survey.completed([*survey.truths, *survey.models])


def narrowed(survey: Survey) -> Survey:
    """Rule 1: a typed column has that role and no other, and its role needs no other column."""
    options, table = survey.options, survey.table
    truths = expand(survey, options.label, survey.truths)
    models = expand(survey, options.prob or options.pick_and_confidence, survey.models)
    taken = {*truths, *models, *expand(survey, options.against_prob, survey.models)}
    # A column of groups may well be the truth too, but not the model.
    extras = {table.lookup(name) for name in options.reserved}
    return replace(
        survey,
        truths=truths or [c for c in survey.truths if c not in taken],
        models=models or [c for c in survey.models if c not in taken | extras],
    )


def expand(survey: Survey, typed: Sequence[str], among: Sequence[str]) -> list[str]:
    """The columns that names or patterns such as `p_*` mean, looked for `among` some first."""
    titles = {survey.title(column): column for column in among}
    scope = replace(survey.table, columns=tuple(titles))
    columns = []
    for name in typed:
        found = [title] if (title := scope.lookup(name)) else []
        found = found or [title for title in titles if fnmatchcase(fold(title), fold(name))]
        columns += [titles[title] for title in found] or [survey.table.find(name)]
    if len(set(columns)) < len(columns):
        raise TableError(f"a column is named twice among {listing(typed)}")
    return columns


def _beats(layout: Layout, other: Layout) -> bool:
    """Whether a reading's names are no worse than another's, and better where the two differ."""
    differs = layout.truth != other.truth, layout.model != other.model
    sides = [*zip(layout.names, other.names, differs, strict=True)]
    return all(a >= b for a, b, _ in sides) and any(a > b and differ for a, b, differ in sides)


def _take(survey: Survey, readings: Readings) -> Layout | None:
    """Rule 3. How well a reading scores plays no part."""
    if not (layouts := _without_other_jobs(survey, readings.layouts)):
        return None
    best = max(layouts, key=lambda layout: sum(layout.names))
    ties = [each for each in layouts if each is not best and not _beats(best, each)]
    if ties and not any(is_sound(survey, each.model) for each in (best, *ties)):
        # None can be scored. Reading the nearest gives an error that names the row and the cause.
        return min((best, *ties), key=partial(_distance, survey))
    passed_over = any(
        ours < theirs
        for misfit, _ in readings.misfits
        for ours, theirs in zip(best.names, misfit.names, strict=True)
        if theirs >= Name.USUAL
    )
    is_sure = not readings.is_cut or min(best.names) >= Name.USUAL
    return best if is_sure and not (ties or passed_over or best.needs) else None


def _distance(survey: Survey, layout: Layout) -> tuple[int, float]:
    """How far a reading is from one that can be scored: in classes, and then in its sums."""
    named = layout.classes.named_by(survey[layout.truth.name].labels)
    return -named, gaps_from_one(survey, layout.model).sum()


def _without_other_jobs(survey: Survey, layouts: list[Layout]) -> list[Layout]:
    """Drop an unnamed truth that was typed for `by` or the like, given rows to check another."""
    typed = {*map(survey.table.lookup, survey.options.reserved)}
    busy = {column for column in typed if column and survey[column].filled >= MIN_ROWS}
    return [each for each in layouts if each.names[0] or each.truth.name not in busy] or layouts


def _has_convention(survey: Survey, column: str) -> bool:
    return any(follows(_ANY_CONVENTION, word) for word in names.words(survey.title(column)))


def _may_settle(survey: Survey) -> bool:
    """Whether to try the first rows alone. A table of many flags seldom repays that."""
    is_named = any(follows(names.TRUTH, title) for title in survey.titles(survey.truths))
    return is_named or bool(survey.options.label) or len(survey.truths) <= 100


def _is_settled(survey: Survey, layout: Layout) -> bool:
    """Whether no later row could change a reading, so that the first rows are enough.

    Under usual names only a column that is constant so far could, and only if it has such a name
    or a name is feature-like. Under odd names any column could, until it has more values
    than there are classes.
    """
    truth, model = survey[layout.truth.name], layout.model
    if model.form == "pick" or any("%" in title for title in survey.titles(model.columns)):
        return False
    if layout.truth.form == "single" and len(truth.labels) < 2:
        return False
    others = {*survey.truths, *survey.models} - {*layout.columns}
    if min(layout.names) < Name.USUAL:
        width = len(layout.classes)
        has_all = layout.truth.form == "single" and len(truth.labels) == width
        # Columns that are named after the labels so far need no later label to vouch for them.
        is_named = model.form == "columns" and layout.truth.form == "single"
        is_named = is_named and layout.names[0] >= Name.USUAL and layout.names[1] == Name.WEAK
        most = min(width, MAX_LABELS)
        return (has_all or is_named) and all(len(survey[c].labels) > most for c in others)
    # No sum would show that a logit is missing, so any column that is empty so far may be one.
    late = {c for c in others if survey.options.logits and not survey[c].filled}
    is_open = any(guessed_from(FEATURE_LIKE, survey, layout))
    named = [c for c in others if is_open or c in late or _has_convention(survey, c)]
    return all(len(survey[column].labels) > 1 or survey[column].width for column in named)


def _with_scale(survey: Survey, layout: Layout) -> Layout:
    columns, scale = layout.model.columns, survey.scale(layout.model)
    if scale == "odds" and layout.model.form == "single":
        raise TableError(f"the margin in {layout.model} is unknown without every outcome's odds")
    if scale != "percent":
        return replace(layout, scale=scale)
    highs = [item for column in columns for item in survey[column].highs.items()]
    large = {file for file, high in highs if high > 1}
    if small := {file for file, high in highs if high > 0} - large:
        raise TableError(
            f"{layout.model} holds percentages in {min(large)}, but may hold fractions in "
            f"{min(small)}, where it is never over 1. Score the files apart, or add % signs"
        )
    return replace(layout, scale="percent")


def _refusal(survey: Survey, readings: Readings) -> CrossentError:
    # A pick under its usual name says best what is wrong, and its confidence is no other model.
    picks = {m.model for m, _ in readings.misfits if m.model.form == "pick" and m.names[1]}
    confidences = {pick.columns for pick in picks}
    layouts = [x for x in readings.layouts if x.model.keys or x.model.columns not in confidences]
    offered = choices(survey, layouts, readings.is_cut)
    misfits = sorted(readings.misfits, key=lambda m: (m[0].model not in picks, -sum(m[0].names)))
    best = max((sum(layout.names) for layout in layouts), default=-1)
    if misfits and (not offered or sum(misfits[0][0].names) > best):
        error = misfits[0][1]
        return type(error)(error.message + ".\nOr add one of:" + offered) if offered else error
    if not offered:
        return no_reading(survey, has_model=bool(readings.models))
    problem = f"{_AMBIGUOUS}. Add one of:"
    if len(layouts) == 1:
        problem = "has names that leave its reading open. Add:"
    elif len(several_models(survey, readings)) > 1:
        problem = f"{_AMBIGUOUS} (crossent compare ranks its models). Add one of:"
    sets = (m for m, name in readings.models.items() if name == Name.USUAL and m.form == "columns")
    widest = max(sets, key=survey.width, default=None)
    if widest and (hint := scale_advice(survey, widest)):
        offered += f"\n{widest} do not sum to 1" + hint
    return TableError(f"{survey.table.name} {problem}" + offered)


def several_models(survey: Survey, readings: Readings) -> list[Layout]:
    """The readings of separate models, if the best names leave only one truth for them."""
    sound = [each for each in readings.layouts if not each.needs and is_sound(survey, each.model)]
    best = max((each.names[0] for each in sound), default=0)
    sound = [each for each in sound if each.names[0] == best and each.model.form != "pick"]
    columns = [column for each in sound for column in each.model.columns]
    is_clear = len({each.truth for each in sound}) == 1 and len({*columns}) == len(columns)
    return sorted(sound, key=lambda each: survey.models.index(each.model.name)) if is_clear else []


def other_readings(survey: Survey, refused: Part) -> list[Layout]:
    """The readings without a part. A confidence that is never under a half is no model either."""
    survey = completed(survey)
    gone = [refused]
    if refused.form == "pick" and is_high(survey, refused):
        gone.append(Part(refused.columns, "single"))
    return [x for x in list_readings(survey).layouts if x.truth != refused and x.model not in gone]
