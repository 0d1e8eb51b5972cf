"""Rule 2: list each possible truth with each possible model, and rank their names."""

from dataclasses import dataclass, replace
from itertools import islice, product

from crossent.errors import CrossentError
from crossent.scoring.columns import names
from crossent.scoring.columns.candidates import (
    are_vouched,
    is_high,
    is_sound,
    model_candidates,
    model_name,
    truth_candidates,
    truth_name,
    with_keys,
)
from crossent.scoring.columns.classes import Classes
from crossent.scoring.columns.layout import Layout, Part, pattern
from crossent.scoring.columns.names import Name, follows, stem, without
from crossent.scoring.columns.pairing import pair
from crossent.scoring.columns.survey import Survey, scan
from crossent.scoring.entries import class_names, entry_sums

# Pairs of a truth and a model are tried in the order of their names, and only this many.
MAX_PAIRS = 3000


@dataclass(frozen=True)
class Readings:
    """The `layouts` that fit, and the `misfits` that have a usual name, with their errors.

    `models` has every candidate for the model, whether or not a truth fits it.
    """

    layouts: list[Layout]
    misfits: list[tuple[Layout, CrossentError]]
    models: dict[Part, Name]
    is_cut: bool


def list_readings(survey: Survey) -> Readings:
    """Rule 2: each possible truth with each possible model."""
    truths, models = _candidates(survey)
    classes = {model: _classes_in_rows(survey, model) for model in models}
    pairs = (
        Layout(truth, model, classes[model], ranks)
        for ranks in sorted(product(Name, Name), key=lambda ranks: -sum(ranks))
        for model in models
        if models[model] == ranks[1]
        for truth in truths
        if truths[truth] == ranks[0]
    )
    layouts, misfits = [], []
    for start in islice(pairs, MAX_PAIRS):
        try:
            layouts += [_with_names(survey, each) for each in pair(survey, start)]
        except CrossentError as error:
            overlap = len({*start.columns}) < len(start.columns) and min(start.names) < Name.TYPED
            misfits += [(start, error)] if _usual_parts(start) and not overlap else []
    layouts = _without_fragments(survey, layouts)
    used = {column for layout in layouts for column in layout.columns}
    # A misfit counts where a column with a usual name would otherwise go unused.
    misfits = [m for m in misfits if any(used.isdisjoint(p.columns) for p in _usual_parts(m[0]))]
    return Readings(layouts, misfits, models, is_cut=next(pairs, None) is not None)


def _candidates(survey: Survey) -> tuple[dict[Part, Name], dict[Part, Name]]:
    options, columns = survey.options, survey.models
    if options.label:
        truths = {survey.part(survey.truths): Name.TYPED}
    else:
        truths = {part: truth_name(survey, part) for part in truth_candidates(survey)}
    if options.multilabel:
        truths = {p: name for p, name in truths.items() if p.form != "single"} or truths
    if options.pick:
        return truths, {Part((columns[1],), "pick", (columns[0],)): Name.TYPED}
    if not options.prob:
        return truths, {part: model_name(survey, part) for part in model_candidates(survey)}
    model = survey.part(columns)
    named = Part(model.columns, "named") if len(entry_sums(survey.head[model.name])) else None
    parts = [named] if named else [with_keys(survey, model), model]
    return truths, {part: Name.TYPED for part in parts if part}


def _usual_parts(layout: Layout) -> list[Part]:
    parts = zip((layout.truth, layout.model), layout.names, strict=True)
    return [part for part, name in parts if name >= Name.USUAL or (name and part.form == "pick")]


def _classes_in_rows(survey: Survey, model: Part) -> Classes:
    """The classes that a model names row by row, which takes a pass over its columns."""
    if model.form != "named":
        return Classes(())
    parts = scan(survey.table, class_names, model.columns + model.keys, model.columns, model.keys)
    return Classes.sorted(set().union(*parts))


def _with_names(survey: Survey, layout: Layout) -> Layout:
    """Add the conventions that relate two names: `x_outcome`, `x_prob`, `p_cat`, plain `cat`."""
    (ours, theirs), truth, model = layout.names, layout.truth, layout.model
    outcomes, forecasts = survey.titles(truth.columns), survey.titles(model.columns)
    if model.form == "named" and model.keys and not are_vouched(survey, model, model.keys):
        return replace(layout, names=(ours, Name.ODD), needs=("class_column", pattern(model.keys)))
    if (
        [*map(without, outcomes, forecasts)] == ["outcome"] * len(forecasts)
        or (survey.separate and outcomes == forecasts)
        or (follows(names.CORRECT, outcomes[0]) and follows(names.CONFIDENCE, forecasts[0]))
        or (model.form == "single" and model_name(survey, model, outcomes[0]) == Name.USUAL)
    ):
        ours, theirs = max(ours, Name.USUAL), max(theirs, Name.USUAL)
    elif model.form == "single" and not layout.needs:
        theirs = max(theirs, model_name(survey, model, layout.classes.names[1]))
    elif survey.options.classes and not survey.options.logits and is_sound(survey, model):
        theirs = max(theirs, Name.USUAL)
    elif model.form == "columns" and not layout.needs:
        if stem(forecasts) in ("", "class"):
            theirs = max(theirs, Name.USUAL)
        elif layout.classes.are_words and truth.form == "single":
            theirs = max(theirs, Name.WEAK)
    if theirs == Name.USUAL and model.form == "single" and not is_sound(survey, model):
        theirs = Name.WEAK
    return replace(layout, names=(ours, theirs))


def _without_fragments(survey: Survey, layouts: list[Layout]) -> list[Layout]:
    """Drop what is only part of another reading, and what would be one only for want of others."""
    layouts = [each for each in layouts if each.names[1] or is_sound(survey, each.model)]
    wholes = [each for each in layouts if each.model.form != "single" and not each.needs]
    kept = []
    for layout in layouts:
        covering = [whole for whole in wholes if _covers(whole, layout)]
        if any(whole.model.form != "pick" for whole in covering):
            continue
        # A column that may be the confidence in a pick has a name for that role too.
        if covering and layout.names[1] < Name.TYPED and _is_likely_confidence(survey, covering):
            layout = replace(layout, names=(layout.names[0], Name.ODD))
        kept.append(layout)
    # A constant column is no truth, while another one could be.
    varied = [
        each
        for each in kept
        if each.names[0] or each.truth.form != "single" or len(survey[each.truth.name].labels) > 1
    ]
    return varied or kept


def _is_likely_confidence(survey: Survey, picks: list[Layout]) -> bool:
    """Under odd names, a few values over a half are no sign of a confidence."""
    return any(
        pick.names[1] or (is_high(survey, pick.model) and survey[pick.model.name].filled >= 20)
        for pick in picks
    )


def _covers(whole: Layout, piece: Layout) -> bool:
    """Whether a reading accounts for the columns of another, and for more."""
    ours, theirs = whole.model, piece.model
    if ours.form == "named" and piece.truth.columns == ours.keys:
        return True
    if ours == theirs:  # Classes that one column's labels name are not those of another.
        return bool(piece.needs) and whole.classes.are_words and not piece.names[0]
    if theirs.form not in ("single", "pick") and (ours.form, ours.columns) != (
        "named",
        theirs.columns,
    ):
        return False
    if ours.form == "pick" and whole.names[1] and theirs == Part(ours.columns, "single"):
        return True
    same_truth = whole.truth == piece.truth or (
        whole.names[0] >= Name.USUAL and piece.truth.name in whole.truth.columns
    )
    return same_truth and theirs.name in ours.columns and not ours.form == theirs.form == "pick"
