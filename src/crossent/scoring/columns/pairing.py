"""Put a truth and a model together, and work out the classes that they share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from crossent.errors import LabelError, TableError, parameter
from crossent.scoring.columns import roles
from crossent.scoring.columns.classes import (
    Classes,
    answer,
    chance,
    classes_of,
    opposite,
    plain,
)
from crossent.scoring.columns.layout import Layout, Part
from crossent.scoring.columns.options import Options
from crossent.scoring.columns.survey import Survey
from crossent.tables import listing

_NEGATIONS = frozenset(["not", "non", "no", "un"])


class PositiveNeededError(LabelError):
    """A reading that lacks only the outcome whose probability the model gives."""


def pair(survey: Survey, truth: Part, model: Part, options: Options) -> Layout:
    """The layout of a truth and a model, or an error that says why they do not fit."""
    if shared := set(truth.columns) & set(model.columns):
        raise TableError(f"{listing(sorted(shared))} cannot be both the truth and the model")
    if model.form == "single":
        if truth.form != "single":
            raise TableError(f"{truth} covers several classes, but {model} gives only one")
        return Layout(truth, model, _two_outcomes(survey, truth.name, model.name, options))
    if survey.keys.keys() & {truth.name, model.name}:
        return _by_keys(survey, truth, model)
    width = survey.width(model)
    if truth.form != "single" and survey.width(truth) != width:
        raise TableError(
            f"the truth ({truth}) has {survey.width(truth)} classes, "
            f"but the model ({model}) has {width}"
        )
    if truth.form != model.form and (options.classes or "list" in (truth.form, model.form)):
        truth, model = (_as_listed(survey, part, options, width) for part in (truth, model))
    return Layout(truth, model, _classes(survey, truth, model, options, width))


def _by_keys(survey: Survey, truth: Part, model: Part) -> Layout:
    """The keys of a model's dicts are its classes, and their order means nothing."""
    keys = survey.keys.get(model.name)
    ordered = keys and (truth if truth.form == "single" else in_order(survey, truth, keys))
    if not (keys and ordered):
        raise TableError(
            f"cannot match the classes of {truth} and {model}. Dicts in text are read for the "
            "model only, beside labels or columns that are named after their keys"
        )
    return Layout(ordered, model, Classes(keys))


def _as_listed(survey: Survey, part: Part, options: Options, width: int) -> Part:
    """Columns in the order of `classes`, or of a list's places. Plain 0, 1, 2… are no names."""
    places = [*map(str, range(width))]
    if [*map(survey.title, part.columns)] == places:
        return part
    return in_order(survey, part, options.classes or places) or part


def in_order(survey: Survey, part: Part, names: Sequence[str]) -> Part | None:
    """A part's columns in the order of some classes, if they are named after just those."""
    if part.form != "columns":
        return None
    classes = classes_of([survey.title(column) for column in part.columns], names)
    order = [classes.index(name) for name in names]
    if sorted(order) != list(range(len(classes))):
        return None
    return replace(part, columns=tuple(part.columns[index] for index in order))


def _classes(survey: Survey, truth: Part, model: Part, options: Options, width: int) -> Classes:
    if options.classes:
        if len(options.classes) != width or len(set(options.classes)) != width:
            raise LabelError(
                parameter("classes") + f" must give {width} different names, for {model}"
            )
        return Classes(options.classes, numbered=True)
    named = next((part for part in (model, truth) if part.form == "columns"), None)
    if named is None:
        return Classes(tuple(map(str, range(width))))
    labels = survey.labels(truth.name) if truth.form == "single" else ()
    return classes_of([survey.title(column) for column in named.columns], labels)


def _two_outcomes(survey: Survey, truth: str, model: str, options: Options) -> Classes:
    """The other outcome, then the one whose probability the model's column gives."""
    outcomes = _outcomes(survey, truth, options.positive)
    title = survey.title(model)
    if survey.logits and roles.names_logarithm(title) and not (survey.numbers(model) > 0).any():
        raise TableError(
            parameter("logits", True)
            + f" reads a single column as log-odds, but {title!r} looks like a "
            "log-probability. Give one for each outcome, or give the probability itself"
        )
    # The lone column of a file that has no header is called 0.
    nameless = survey.separate and title == "0"
    named = (
        None if nameless else _named_after(title, survey.title(truth), outcomes, options.positive)
    )
    if options.positive is None:
        chosen = outcomes.yes if named is None else named
        if chosen is None:
            raise PositiveNeededError(
                f"{truth!r} holds {listing(outcomes.names)}. Say which of them {model!r} is the "
                "probability of, with " + parameter("positive")
            )
    else:
        chosen = outcomes.index(options.positive)
        if chosen < 0:
            raise LabelError(
                parameter("positive")
                + f" is {options.positive!r}, but {truth!r} holds {listing(outcomes.names)}"
            )
        if named not in (None, chosen):
            raise LabelError(
                f"{model!r} is named after the other outcome than "
                + parameter("positive", options.positive)
                + ". Drop "
                + parameter("positive")
                + " to read it by its name, or rename the column"
            )
    return Classes((outcomes.names[1 - chosen], outcomes.names[chosen]))


def _outcomes(survey: Survey, column: str, positive: str | None) -> Classes:
    """The two outcomes in a column, of which a sorted file shows only one at first."""
    counts = survey.labels(column)
    labels = sorted(counts, key=counts.__getitem__, reverse=True)
    if not labels or (survey.is_yes_no(column) and (not positive or _plainly_yes_no(labels))):
        word = next((plain(label) for label in labels if answer(label) is not None), "1")
        return Classes((opposite(word), word) if answer(word) else (word, opposite(word)))
    first = labels[0]
    later = chain(labels, survey.table.distinct(column), [positive or first, opposite(first)])
    second = next(label for label in later if plain(label) != plain(first))
    outcomes = Classes((first, second))
    others = sum(count for label, count in counts.items() if outcomes.index(label) < 0)
    if others > 0.1 * sum(counts.values()) + 1:
        raise LabelError(
            f"{column!r} holds more than two labels ({listing(labels, 5)}), which need a "
            "probability for each: name them all with "
            + parameter("prob")
            + " or, for the long form, give "
            + parameter("id")
            + " and "
            + parameter("class_column")
        )
    return outcomes


def _plainly_yes_no(labels: list[str]) -> bool:
    """Whether a yes and a no both show, or a tie does. A 1 alone might yet be followed by a 2."""
    chances = {chance(label) for label in labels} - {None}
    return chances not in ({0}, {1})


def _named_after(column: str, truth: str, outcomes: Classes, positive: str | None) -> int | None:
    """The outcome that a column such as `prob_0`, `.pred_no` or `spam_prob` is named after."""
    words, event = roles.words(column), roles.words(truth)
    denied = (
        word in _NEGATIONS and words[i:][: len(event)] == event for i, word in enumerate(words, 1)
    )
    if outcomes.yes is not None and event and any(denied):  # p_no_rain, beside rain
        return 1 - outcomes.yes
    for size in range(len(words), 0, -1):
        for label, rest, beside in (
            (words[-size:], words[:-size], words[-size - 1 : -size]),
            (words[:size], words[size:], words[size : size + 1]),
        ):
            index = _outcome_index(label, column, outcomes)
            if index is None or not _NEGATIONS.isdisjoint(rest):
                continue
            if column != "0" and all(_introduces_label(word, truth) for word in beside):
                return index
            # `model_0` may be the first model's chance of 1, and `0` a column with no name.
            if positive is None and label == words[-size:] and index != outcomes.yes:
                raise PositiveNeededError(
                    f"{column!r} may or may not be named after the label "
                    f"{outcomes.names[index]!r}. Say which outcome it is the probability of, with "
                    + parameter("positive", outcomes.names[1])
                    + " or "
                    + parameter("positive", outcomes.names[0])
                )
    return None


def _outcome_index(label: list[str], column: str, outcomes: Classes) -> int | None:
    phrase = " ".join(label)
    spelled = [" ".join(roles.words(name)) for name in outcomes.names]
    if spelled.count(phrase) == 2:  # Only signs tell -1 from 1, or <=50K from >50K.
        spelled = [*outcomes.names]
        phrase = max((name for name in spelled if name in column), key=len, default=phrase)
    if phrase in spelled:
        return spelled.index(phrase)
    # One letter says too little: `prob_f` names no label, unless the label is spelled so.
    index = outcomes.index(phrase) if len(phrase) > 1 or phrase.isdigit() else -1
    return index if index >= 0 else None


def _introduces_label(word: str, truth: str) -> bool:
    return (
        roles.names_probability(word)
        or roles.names_truth(word)
        or word in ("of", "is", *roles.words(truth))
    )
