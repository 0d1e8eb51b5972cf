"""Put a truth and a model together, and work out the classes that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from crossent.errors import CrossentError, LabelError, TableError, parameter
from crossent.literals import parse_number
from crossent.scoring.columns import names
from crossent.scoring.columns.advice import no_reading
from crossent.scoring.columns.candidates import is_ranked, is_sound
from crossent.scoring.columns.classes import (
    Classes,
    answer,
    chance,
    classes_of,
    in_sorted_order,
    opposite,
    plain,
)
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.names import Name, follows, words
from crossent.scoring.columns.survey import MAX_LABELS, Survey, values_of
from crossent.tables import listing

_NEGATIONS = frozenset(["not", "non", "no", "un"])


def pair(survey: Survey, start: Layout) -> list[Layout]:
    """The readings of a truth and a model, or an error that says why they do not fit.

    There are several where the names leave something open, which each then `needs` typed.
    """
    truth, model, options = start.truth, start.model, survey.options
    if shared := set(truth.columns) & {*model.columns, *model.keys}:
        raise TableError(f"{listing(sorted(shared))} cannot be both the truth and the model")
    if model.form in ("single", "pick"):
        if truth.form != "single":
            raise TableError(f"{truth} covers several classes, but {model} gives only one")
        return [_with_pick(survey, start)] if model.keys else _with_one_column(survey, start)
    if not (width := len(start.classes) or survey.width(model)):
        raise TableError(f"the lists in {model} of {survey.table.name} are empty")
    if options.classes and model.form != "named":
        if len(options.classes) != width or len(set(options.classes)) != width:
            problem = f" must give {width} different names, for {model}"
            raise LabelError(parameter("classes") + problem)
        model = _as_listed(survey, model, options.classes)
        start = replace(start, model=model, classes=Classes(options.classes, numbered=True))
    if truth.form == "single" and not options.multilabel:
        return _with_labels(survey, start, width)
    if survey.width(truth) != width:
        if truth.form == "list" and options.multilabel:
            raise TableError(
                f"{truth} must have a 0 or 1 for each of the {width} labels of {model}. If it "
                "lists the labels that apply, convert it with scikit-learn's MultiLabelBinarizer"
            )
        raise TableError(
            f"the truth ({truth}) has {survey.width(truth)} classes, "
            f"but the model ({model}) has {width}"
        )
    return [_with_distributions(survey, start, width)]


def _places(width: int) -> tuple[str, ...]:
    return tuple(map(str, range(width)))


def _in_order(survey: Survey, part: Part, order: Sequence[str]) -> Part | None:
    """A part's columns in the order of some classes, if they are named after just those."""
    if part.form != "columns":
        return None
    classes = classes_of(survey.titles(part.columns), order)
    positions = [classes.index(name) for name in order]
    if sorted(positions) != list(range(len(classes))):
        return None
    return replace(part, columns=tuple(part.columns[index] for index in positions))


def _as_listed(survey: Survey, part: Part, order: Sequence[str]) -> Part:
    """As `_in_order`, or else as they stand. Plain 0, 1, 2… are no names."""
    is_bare = tuple(survey.titles(part.columns)) == _places(len(order))
    return part if is_bare else _in_order(survey, part, order) or part


def _with_distributions(survey: Survey, start: Layout, width: int) -> Layout:
    """Sets of columns pair by name, unless both were typed one by one. Lists pair by position."""
    truth, model, options = start.truth, start.model, survey.options
    own = [
        classes_of(survey.titles(part.columns)) for part in (model, truth) if part.form == "columns"
    ]
    classes = start.classes or (own[0] if own else Classes(_places(width)))
    if len(options.label) == len(options.prob) == width:
        return replace(start, classes=classes)
    if "list" in (truth.form, model.form) and model.form != "named":
        order = options.classes or _places(width)
        truth, model = (_as_listed(survey, part, order) for part in (truth, model))
        named = [survey.titles(part.columns) for part in (model, truth) if part.form == "columns"]
        classes = start.classes or (classes_of(named[0]) if named else classes)
        return replace(start, truth=truth, model=model, classes=classes)
    if model.form == "columns":
        theirs = classes_of(survey.titles(truth.columns), classes.names).names
        classes = classes_of(survey.titles(model.columns), theirs)
    if ordered := _in_order(survey, truth, classes.names):
        return replace(start, truth=ordered, classes=start.classes or classes)
    raise TableError(
        f"the names of {truth} do not match the classes of {model}. Type the columns in pairs, "
        "with " + parameter("label") + " and " + parameter("prob") + " for each class"
    )


def _with_labels(survey: Survey, start: Layout, width: int) -> list[Layout]:
    """A column of labels beside a value for each class."""
    truth, model, labels = start.truth, start.model, survey[start.truth.name].labels
    titles = tuple(survey.titles(model.columns))
    by_position = model.form == "list" or titles == _places(width)
    classes = start.classes or (
        Classes(_places(width)) if model.form == "list" else classes_of(titles, labels)
    )
    if _fits(start, classes, labels):
        typed = survey.options.classes
        from_zero = not any(map(str.isdigit, typed)) and not classes.yes if typed else by_position
        from_one = _fits(start, Classes(_places(width + 1)[1:]), labels)
        if not (by_position and not typed and from_one and str(width) in map(plain, labels)):
            return [replace(start, classes=classes, from_zero=from_zero and model.form != "named")]
    # Names are never matched to positions unasked, but the likely orders can be offered.
    orders = [in_sorted_order(labels)] if len(labels) == width else []
    if by_position and labels and {*map(plain, labels)} <= {*_places(width + 1)[1:]}:
        orders = [_places(width + 1)[1:]]
    elif orders and model.form != "named":
        orders.append(_order_that_fits(survey, start, orders[0]))
    is_open = not start.classes and is_sound(survey, model)
    if orders and is_open and (width == 2 or not is_ranked(survey, model) or len(survey.head) < 30):
        return [
            replace(start, classes=Classes(order), needs=("classes", order))
            for order in dict.fromkeys(orders)
        ]
    unknown = [label for label in labels if classes.index(label) < 0]
    problem = (
        f"unknown label {listing(unknown, 3)} in {survey.title(truth.name)!r}. "
        f"The classes of {model} are {listing(classes.names)}"
    )
    if is_open and is_ranked(survey, model):
        raise LabelError(
            f"{problem}, but its values are ranked in each row, and nothing names them"
        )
    advice = ". If those are positions, name each in order with " + parameter("classes")
    raise LabelError(problem + advice if is_open and by_position else problem)


def _order_that_fits(survey: Survey, start: Layout, order: tuple[str, ...]) -> tuple[str, ...]:
    """Each value's class, by the label under which it is highest. This is only ever offered."""
    rows, model = survey.rows(start.columns), start.model
    try:
        values = values_of(rows, model)
    except TableError:
        return order
    values = 1 / values.clip(1) if survey.scale(model) == "odds" else values.clip(-50, 50)
    texts, values = np.array(rows[start.truth.name].texts()), np.nan_to_num(values)
    means = [values[texts == name].sum(axis=0) / max(np.sum(texts == name), 1) for name in order]
    found = tuple(order[index] for index in np.argmax(means, axis=0))
    return found if len(set(found)) == len(order) else order


def _fits(start: Layout, classes: Classes, labels: Mapping[str, int]) -> bool:
    """Whether most labels name a class. An unnamed truth may hold no other number, as folds do."""
    soft = classes.yes is not None
    unknown = [x for x in labels if classes.index(x) < 0 and not (soft and chance(x) is not None)]
    # As many labels as classes, but other numbers, are another way of counting.
    is_strict = start.names[0] == Name.ODD or len(labels) == len(classes)
    if is_strict and any(parse_number(label) is not None for label in unknown):
        return False
    return not unknown or 2 * sum(labels[label] for label in unknown) < sum(labels.values())


def _two_outcomes(survey: Survey, start: Layout) -> Classes:
    """The two outcomes among the labels, and those of any pick."""
    labels, positive = survey[start.truth.name].labels, survey.options.positive
    if survey[start.truth.name].has_many and not survey[start.truth.name].fractions:
        raise _too_many(survey, start, labels)
    for column in start.model.keys:
        labels = labels + survey[column].labels
    said = {answer(label): plain(label) for label in sorted(labels, key=len)}
    word = said.get(True) or said.get(False) or "1"
    yes_no = Classes((opposite(word), word) if answer(word) else (word, opposite(word)))
    distinct = [*{plain(label): label for label, _ in labels.most_common()}.values()]
    is_other_pair = len(distinct) == 2 and any(chance(label) is None for label in distinct)
    has_both = {True, False} <= said.keys()
    is_lone = len(distinct) == 1 and positive is not None and yes_no.index(positive) < 0
    # A third word may mark a void outcome. A third number that is not rare is a third class.
    odd = [label for label in labels if chance(label) is None]
    third = sum(labels[label] for label in odd if parse_number(label) is not None)
    is_yes_no = not odd or (has_both and third <= labels.total() // 10)
    own = survey[start.truth.name].labels
    if any(len({*map(plain, survey[column].labels)}) > 2 for column in start.model.keys):
        raise _too_many(survey, start, labels)
    if is_yes_no and not (is_other_pair or is_lone) and _fits(start, yes_no, own):
        return yes_no
    if len(distinct) == 1:
        other = positive if positive and plain(positive) != plain(distinct[0]) else None
        distinct.append(other or opposite(distinct[0]))
    outcomes = Classes(in_sorted_order(distinct[:2]))
    others = sum(count for label, count in labels.items() if outcomes.index(label) < 0)
    if others <= labels.total() // 10 and _fits(start, outcomes, own):
        return outcomes
    raise _too_many(survey, start, labels)


def _too_many(survey: Survey, start: Layout, labels: Mapping[str, int]) -> CrossentError:
    column = max([start.truth.name, *start.model.keys], key=lambda c: len(survey[c].labels))
    held = f"{survey.title(column)!r} holds more than two labels ({listing(labels, 5)})"
    if survey[start.truth.name].fractions:
        advice = ". To score a model of a continuous outcome, give its log-density with "
        return LabelError(held + advice + parameter("log_likelihood"))
    if max(labels.values(), default=0) == 1 and not (start.names[0] or start.model.keys):
        return no_reading(survey, has_model=True)
    if start.model.form == "pick":
        return LabelError(
            f"{held}. A pick and its confidence do not say how the rest of the probability was "
            "shared, so they give no cross-entropy. Save the probability of every class"
        )
    return LabelError(
        f"{held}, but {start.model} gives one probability. Give one for each class with "
        + parameter("prob")
        + "; for a row for each class, give "
        + parameter("id")
        + " and "
        + parameter("class_column")
        + "; or leave out void outcomes with "
        + parameter("where")
    )


def _with_pick(survey: Survey, start: Layout) -> Layout:
    outcomes = _two_outcomes(survey, start)
    picks = survey[start.model.keys[0]].labels
    if start.names[1] < Name.TYPED and outcomes.named_by(picks) < min(len(picks), MAX_LABELS):
        raise LabelError(f"{start.model.keys[0]!r} holds other labels than {start.truth}")
    return replace(start, classes=outcomes)


def _with_one_column(survey: Survey, start: Layout) -> list[Layout]:
    """The classes are the other outcome, then the one whose probability the column gives."""
    outcomes, positive = _two_outcomes(survey, start), survey.options.positive
    title, truth = survey.title(start.model.name), survey.title(start.truth.name)
    if (
        survey.options.logits
        and follows(names.LOGARITHM, title)
        and survey[start.model.name].high <= 0
    ):
        raise TableError(
            parameter("logits", True) + f" reads a single column as log-odds, but {title!r} looks "
            "like a log-probability. If it is that of what happened, use "
            + parameter("log_likelihood", title)
            + " instead. Otherwise give one for each outcome"
        )
    # The lone column of a file that has no header is called 0.
    named, is_sure = _named_after(
        "" if survey.separate and title == "0" else title, truth, outcomes
    )
    ways = [replace(start, classes=Classes(outcomes.names[::step])) for step in (-1, 1)]
    if positive is None:
        chosen = named if is_sure else outcomes.yes if named in (None, outcomes.yes) else None
        if chosen is None:
            return [replace(way, needs=("positive", way.classes.names[1])) for way in ways[::-1]]
    elif (chosen := outcomes.index(positive)) < 0:
        problem = f" is {positive!r}, but {truth!r} holds {listing(outcomes.names)}"
        raise LabelError(parameter("positive") + problem)
    elif is_sure and named != chosen:
        raise LabelError(
            f"{title!r} is named after the other outcome than "
            + parameter("positive", positive)
            + ". Drop "
            + parameter("positive")
            + " to read it by its name, or rename the column"
        )
    return [ways[chosen]]


def _named_after(column: str, truth: str, outcomes: Classes) -> tuple[int | None, bool]:
    """The outcome that a name such as `prob_0` or `spam_prob` starts or ends with, if any.

    It is sure if the word beside it says so: `model_0` may be the first model's chance of 1.
    """
    name, event = words(column), words(truth)
    denied = (w in _NEGATIONS and name[i:][: len(event)] == event for i, w in enumerate(name, 1))
    if outcomes.yes is not None and event and any(denied):  # p_no_rain, beside rain
        return 1 - outcomes.yes, True
    links = f"{names.PROBABILITY}|{names.LOGIT}|{names.SCORE}|{names.TRUTH}|of|is"
    for size in range(len(name), 0, -1):
        for label, rest, beside in (
            (name[-size:], name[:-size], name[-size - 1 : -size]),
            (name[:size], name[size:], name[size : size + 1]),
        ):
            index = _outcome_index(label, column, outcomes)
            if index is not None and _NEGATIONS.isdisjoint(rest):
                is_sure = column != "0" and all(w in event or follows(links, w) for w in beside)
                if is_sure or label == name[-size:]:
                    return index, is_sure
    return None, False


def _outcome_index(label: list[str], column: str, outcomes: Classes) -> int | None:
    phrase = " ".join(label)
    spelled = [" ".join(words(name)) for name in outcomes.names]
    if spelled.count(phrase) == 2:  # Only signs tell -1 from 1, or <=50K from >50K.
        spelled = [*outcomes.names]
        phrase = max((name for name in spelled if name in column), key=len, default=phrase)
    if phrase in spelled:
        return spelled.index(phrase)
    # One letter says too little: `prob_f` names no label, unless the label is spelled so.
    index = outcomes.index(phrase) if len(phrase) > 1 or phrase.isdigit() else -1
    return index if index >= 0 else None
