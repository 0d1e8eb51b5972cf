"""The columns that could be the truth, and those that could be the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from crossent.scoring.columns import roles
from crossent.scoring.columns.classes import classes_of, plain
from crossent.scoring.columns.layout import Part
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.scoring.columns.spelling import Spelling, dict_keys
from crossent.scoring.columns.survey import Survey


def truth_candidates(survey: Survey, true_probabilities: bool) -> Iterator[list[Part]]:
    """What could be the truth, the likelier kind first. The model's pick never counts."""
    columns = [column for column in survey.truths if column not in survey.picks]
    hinted = [column for column in columns if roles.hints_truth(survey.title(column))]
    if true_probabilities and any(map(survey.is_soft, hinted)):
        chances = [c for c in hinted if survey.is_soft(c) or not roles.names_truth(survey.title(c))]
        yield [survey.part(chances)]
        return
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
    if not labels.keys() - {"0.5"} or roles.names_probability(title):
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


def find_spelling(survey: Survey, typed: Sequence[str]) -> Spelling:
    """The dicts and bare percentages that may be the model: those typed or, failing one, any."""
    columns = typed or survey.models
    keys = {c: found for c in columns if len(found := dict_keys(survey.head[c])) > 1}
    marked = [c for c in columns if "%" in survey.title(c) and not survey.logits]
    marked = [c for c in marked if not np.isnan(survey.numbers(c)).all()]
    # A spreadsheet keeps 80% as 0.8, under the same header. Only values above 1 tell them apart.
    large = [c for c in marked if (survey.numbers(c) > 1).any()]
    others = [c for c in columns if c not in marked]
    if not (keys or large) or (not typed and _has_model(survey, others)):
        return Spelling()
    is_whole = large and survey.gap(marked, total=100) <= 100 * MAX_ROUNDING
    return Spelling(keys, marked if is_whole else large)


def _has_model(survey: Survey, columns: list[str]) -> bool:
    named = [column for column in columns if roles.names_model(survey.title(column))]
    whole = [part for part in survey.families(columns) if survey.is_whole(part)]
    return (
        any(survey.is_forecast(column) and survey.is_fractional(column) for column in named)
        or any(not _is_truth(survey, part) for part in whole)
        or any(map(survey.holds_probabilities, survey.lists(columns)))
    )


def model_candidates(survey: Survey, truth: Part) -> list[Part]:
    """What could be the model, for one truth. A value for each class beats a single column."""
    return next(filter(None, _models_by_kind(survey, truth)), [])


def _models_by_kind(survey: Survey, truth: Part) -> Iterator[list[Part]]:
    """The likelier kind first. What may as well be features, such as dummies, comes last."""
    columns = [column for column in survey.models if column not in truth.columns]
    labels = survey.labels(truth.name) if truth.form == "single" else {}
    families, lists = survey.families(columns, labels), survey.lists(columns)
    whole = _widest(survey, [*filter(survey.is_whole, families)])
    likely = [part for part in lists if _is_named(survey, part) or _is_as_asked(survey, part)]
    complete = ([] if survey.logits else whole) + _likeliest(survey, likely)
    yield [part for part in complete if not _is_truth(survey, part)]
    if truth.form == "single":
        singles = [Part((c,), "single") for c in columns if _is_single(survey, c, truth.name)]
        named = [part for part in families if _is_named_by_labels(survey, part, truth)]
        if any(_is_named(survey, part) for part in singles):
            named = [part for part in named if not _are_dummies(survey, part)]
        yield _widest(survey, _preferring(_is_as_asked, survey, named) if survey.logits else named)
        # One of several classes' logits is not the log-odds.
        bare = {*map(plain, columns)} & {*map(plain, labels)} if survey.logits else set()
        yield _likeliest(survey, [p for p in singles if len(bare) < 2 or plain(p.name) not in bare])
    elif survey.logits or not complete:
        wide = [part for part in families if len(part.columns) == survey.width(truth)]
        yield _preferring(_is_as_asked, survey, wide)
    yield whole + lists


def _likeliest(survey: Survey, parts: list[Part]) -> list[Part]:
    return _preferring(_is_as_asked, survey, _preferring(_is_named, survey, parts))


def _preferring(
    test: Callable[[Survey, Part], bool], survey: Survey, parts: list[Part]
) -> list[Part]:
    return [part for part in parts if test(survey, part)] or parts


def _is_named(survey: Survey, part: Part) -> bool:
    title = survey.title(part.name)
    return roles.names_probability(title) or "model" in roles.words(title)


def _is_as_asked(survey: Survey, part: Part) -> bool:
    """Whether the values look like probabilities or, if logits were asked for, do not."""
    return survey.holds_probabilities(part) != survey.logits


def _are_dummies(survey: Survey, part: Part) -> bool:
    return survey.is_whole(part) and _is_truth(survey, part)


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
    if any(survey.is_fractional(column) or survey.comes_late(column) for column in others):
        return False
    return len(classes) == classes.named_by(
        labels if named == len(classes) else [*survey.table.distinct(truth.name)]
    )


def _is_single(survey: Survey, column: str, truth: str) -> bool:
    """Whether a column could give the probability of one outcome, the same in every row."""
    title = survey.title(column)
    words = {*roles.words(title)}
    if not survey.is_forecast(column) or column in survey.picks or words & {"weight", "weights"}:
        return False
    # The chance of the model's pick is not that of one outcome, unless that is "it was right".
    if roles.words(survey.title(truth))[-1:] != ["correct"]:
        if words & {"confidence", "conf"}:
            return False
        if np.nanmin(survey.numbers(column)) >= 0.5 and not survey.logits:
            has_pick = any(len(survey.labels(pick)) > 1 for pick in survey.picks)
            # Pipelines write their pick as `label`, and its chance as `score`.
            piped = words == {"score"} and len(survey.labels(truth)) > 1 and len(survey.head) >= 20
            return not (has_pick or piped)
    return survey.is_fractional(column) or roles.names_probability(title)
