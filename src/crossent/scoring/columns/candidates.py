"""Rule 2: the columns that could be the truth, and those that could be the model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from crossent.errors import TableError
from crossent.scoring.columns import names
from crossent.scoring.columns.classes import classes_of
from crossent.scoring.columns.layout import Part
from crossent.scoring.columns.names import Name, follows, stem, without
from crossent.scoring.columns.rounding import MAX_ROUNDING
from crossent.scoring.columns.survey import Survey, values_of
from crossent.scoring.entries import entry_sums, items
from crossent.tables import Batch, fold

# Sets of neighbours are tried among this many columns. Wider sets are found by their names.
_MAX_RUN = 60
_CUT = re.compile(r"(?<=[\W_])(?=.)|(?<=.)(?=[\W_])|(?<=\D)(?=\d)|(?<=[a-z])(?=[A-Z])|(?=[A-Z]$)")


def truth_name(survey: Survey, truth: Part) -> Name:
    """How far its name alone vouches for a truth."""
    title = stem(survey.titles(truth.columns))
    if survey.separate and len(truth.columns) == len(survey.truths):
        return Name.TYPED
    if survey.options.true_probabilities and follows(names.TEACHER, title):
        return Name.TYPED
    return Name.USUAL if follows(names.TRUTH, title) else Name.ODD


def model_name(survey: Survey, model: Part, cut: str | None = None) -> Name:
    """How far its name alone vouches for a model, or what is left of it once `cut` is taken off."""
    title: str | None = stem(survey.titles(model.columns))
    if survey.separate and len(model.columns + model.keys) == len(survey.models):
        return Name.TYPED
    if model.form == "named":
        return Name.USUAL
    if model.form == "pick":
        # The confidence in one of two picks is never under a half, unless its name insists.
        insists = len(survey[model.keys[0]].labels) > 2 or follows("prediction score", model.name)
        is_usual = _is_named_pick(survey, model) and (insists or is_high(survey, model))
        return Name.WEAK if is_usual else Name.ODD
    if cut is not None and (title := without(survey.title(model.name), cut)) is None:
        return Name.ODD
    title = re.sub(r" (class|label|of|is)$", "", title or "")
    usual = names.LOGIT if survey.options.logits else names.PROBABILITY
    if survey.options.logits and survey[model.name].low < 0:
        usual += f"|{names.PROBABILITY}"
    if follows(f"{usual}|{names.STUDENT}", title):
        return Name.USUAL
    return Name.WEAK if follows(names.SCORE, title) else Name.ODD


def is_pick(survey: Survey, column: str) -> bool:
    """Whether a column has the name of a model's pick: `pred`, or `x_pred` beside `x`.

    A pipeline writes its pick as `label`, with a `score` of at least a half, beside the truth.
    """
    title = survey.title(column)
    others = (other for other in survey.truths if other != column)
    if follows("label", title) and len(survey[column].labels) == 2:
        truths = (c for c in others if follows(names.TRUTH, survey.title(c)))
        has_truth = any(len(survey[c].labels) == 2 for c in truths)
        score = has_truth and survey.table.lookup("score")
        return bool(score and 0.5 <= survey[score].low <= survey[score].high <= 1)
    return follows(names.PICK, title) or (
        any(follows(names.PICK, word) for word in names.words(title))
        and any(follows(names.PICK, without(title, survey.title(c)) or "") for c in others)
    )


def truth_candidates(survey: Survey) -> list[Part]:
    """Columns of labels, sets of one-hot columns, and whatever has the truth's usual name."""
    columns = [c for c in survey.truths if not is_pick(survey, c)]
    inside = [c for c in columns if survey[c].is_in_range and not survey[c].width]
    parts = [survey.part([column]) for column in columns or survey.truths[: survey.separate]]
    sets = [*_by_affix(inside), inside, [c for c in inside if not survey[c].fractions]]
    parts += [part for part in _parts(sets) if survey.options.multilabel or is_whole(survey, part)]
    return [
        part
        for part in parts
        if truth_name(survey, part) or (survey[part.name].filled and _is_hard(survey, part))
    ]


def model_candidates(survey: Survey) -> list[Part]:
    """Columns of probabilities, sets and lists of them, and picks with their confidence."""
    options = survey.options
    parts = [survey.part([column]) for column in survey.models]
    # No sum would show that a logit is missing, so any column of numbers may be one.
    free = options.logits or options.odds
    numeric = [
        part.name
        for part in parts
        if part.form == "single"
        and (_is_soft(survey, part.name) or not is_pick(survey, part.name))
        and (survey[part.name].is_numeric if free else _is_in_range(survey, part))
    ]
    singles = [part for part in parts if _could_be_model(survey, part)]
    found = [*_sets(survey, numeric), *singles]
    found += [Part((c,), "named") for c in survey.models if _holds_forecasts(survey, c)]
    likely = [part for part in found if model_name(survey, part) or is_sound(survey, part)]
    found += [named for part in likely if (named := with_keys(survey, part))]
    return [*found, *_picks(survey, singles)]


def is_whole(survey: Survey, part: Part) -> bool:
    """Whether a typical row sums to 1 or, of columns whose names share nothing, nearly all do."""
    gaps = np.sort(gaps_from_one(survey, part))
    share = 0.5 if part.form == "list" or stem(survey.titles(part.columns)) else 0.99
    tolerance = 0.4 if survey.scale(part) == "odds" else MAX_ROUNDING
    return bool(len(gaps) and gaps[int((len(gaps) - 1) * share)] <= tolerance + 1e-9)


def is_sound(survey: Survey, model: Part) -> bool:
    """Whether a model's values can be scored as the options say, bad cells aside."""
    if survey.options.logits or model.form in ("named", "pick", "likelihood"):
        return True
    if model.form == "single" or survey.options.multilabel:
        return _is_in_range(survey, model)
    return is_whole(survey, model)


def gaps_from_one(survey: Survey, part: Part) -> np.ndarray:
    """How far from 1 some rows sum, up to 1."""
    values, scale = survey.values(part), survey.scale(part)
    with np.errstate(all="ignore"):
        values = 1 / values if scale == "odds" else values / (100 if scale else 1)
        return np.asarray(np.fmin(np.abs(values.sum(axis=1) - 1), 1))


def is_ranked(survey: Survey, part: Part) -> bool:
    """Whether the values fall from left to right in every sampled row."""
    values = survey.values(part)
    return len(values) > 0 and bool((values[:, :-1] >= values[:, 1:]).all())


def with_keys(survey: Survey, model: Part) -> Part | None:
    """The model with the lists or columns that name its classes row by row, if there are any."""
    if model.form not in ("list", "columns"):
        return None
    others = [c for c in survey.head.columns if c not in model.columns]
    if typed := survey.options.class_column:
        matched = tuple(column for column in others if fnmatchcase(column, typed))
        return Part(model.columns, "named", matched or (survey.table.find(typed),))
    sets = [[c] for c in others] if model.form == "list" else _by_affix(others)
    for keys in (tuple(each) for each in sets if len(each) == len(model.columns)):
        vouched = are_vouched(survey, model, keys)
        are_flags = model.form == "columns" and all(survey[key].is_in_range for key in keys)
        is_open = not (survey.options.classes or are_flags)
        if (vouched or is_open) and _are_keys(survey, keys, model, same_labels=not vouched):
            return Part(model.columns, "named", keys)
    return None


def are_vouched(survey: Survey, model: Part, keys: Sequence[str]) -> bool:
    """Whether an option, their names or ranked values say that `keys` name a model's classes."""
    if survey.options.class_column:
        return True
    is_named = follows(names.CLASS_NAMES, stem(survey.titles(keys)))
    ranked = is_ranked(survey, survey.part(model.columns))
    # Dummies and one-hot labels hold a 0 and a 1 too, beside a model that names its classes.
    if all(survey[key].is_in_range for key in keys):
        return is_named and ranked and classes_of(survey.titles(model.columns)).yes is None
    return is_named or ranked


def _are_keys(survey: Survey, columns: Sequence[str], model: Part, same_labels: bool) -> bool:
    """Whether some columns hold a different label for each of a model's values, in most rows."""
    head = survey.head.slice(0, 100)
    try:
        rows, labels = items(head, columns)
        pairs = [*zip(rows.tolist(), labels.texts(), strict=True)]
    except TableError:
        return False
    if same_labels and len({label for _, label in pairs if label}) != survey.width(model):
        return False
    sizes = np.bincount([row for row, label in {*pairs} if label], minlength=1)
    is_full = sizes.any() and np.mean(sizes[sizes > 0] == survey.width(model)) > 0.5
    has_fractions = any(survey[column].fractions for column in columns)
    return bool(is_full) and not (has_fractions or _is_ranking(head, model, dict(pairs[::-1])))


def _is_ranking(rows: Batch, model: Part, firsts: Mapping[int, str]) -> bool:
    """Whether each row's first label tells where its highest value is, as a top-k list does."""
    try:
        places = values_of(rows, model).argmax(axis=1)
    except TableError:
        return False
    pairs = {(label, places[row]) for row, label in firsts.items()}
    labels, positions = map(set, zip(*pairs, strict=True))
    return 1 < len(pairs) == len(labels) == len(positions) < len(firsts) / 2


def _holds_forecasts(survey: Survey, column: str) -> bool:
    """Whether a column's cells name classes and their values, which sum to 1 under an odd name."""
    sums = entry_sums(survey.head[column])
    vouched = survey.options.logits or model_name(survey, Part((column,), "list"))
    return len(sums) > 0 and bool(vouched or np.median(abs(sums - 1)) <= MAX_ROUNDING + 1e-9)


def _is_hard(survey: Survey, part: Part) -> bool:
    return not any(survey[column].fractions for column in part.columns)


def _is_soft(survey: Survey, column: str) -> bool:
    """Whether a column has numbers that are not whole, or are percentages."""
    profile = survey[column]
    has_halves = any(label.endswith(".5") for label in profile.labels)
    return bool(profile.fractions) or has_halves or survey.is_percent([column])


def _is_in_range(survey: Survey, part: Part) -> bool:
    profiles = [survey[column] for column in part.columns]
    if survey.is_percent(part.columns):
        return all(each.low >= 0 and each.high <= 100 for each in profiles)
    return all(each.is_in_range for each in profiles)


def _could_be_model(survey: Survey, part: Part) -> bool:
    """Under a usual name any numbers could be, so that a fault is named and not passed over."""
    profile, name = survey[part.name], model_name(survey, part)
    if name == Name.TYPED or (survey.options.logits and part.form == "list"):
        return True
    if _is_soft(survey, part.name):
        return profile.is_numeric and (name == Name.USUAL or is_sound(survey, part))
    if part.form == "single" and is_pick(survey, part.name):
        return False
    return name == Name.USUAL and (profile.is_numeric or not profile.filled)


def _picks(survey: Survey, parts: Sequence[Part]) -> Iterator[Part]:
    """A pick and a confidence under their usual names, or any two labels with a high value."""
    keys = [c for c in survey.models if survey[c].labels and not survey[c].fractions]
    named = [column for column in keys if is_pick(survey, column)]
    for part in parts:
        if part.form != "single" or survey.options.logits or not _is_in_range(survey, part):
            continue
        high = is_high(survey, part)
        for column in (c for c in (keys if high else named) if c != part.name):
            pick = Part(part.columns, "pick", (column,))
            is_named = _is_named_pick(survey, pick)
            if (high and len(survey[column].labels) == 2) or (
                is_named and (high or not _is_cut_from(survey, column, part.name))
            ):
                yield pick


def _is_cut_from(survey: Survey, pick: str, column: str) -> bool:
    """Whether one of two picks is made above some value, which is then that one's probability."""
    rows = survey.rows([pick, column])
    picks, values = np.array(rows[pick].texts()), rows[column].try_numbers()[0]
    groups = (values[(picks == label) & ~np.isnan(values)] for label in survey[pick].labels)
    spans = sorted((each.min(), each.max()) for each in groups if len(each))
    return len(spans) == 2 and spans[0][1] <= spans[1][0]


def _is_named_pick(survey: Survey, pick: Part) -> bool:
    conventions = f"{names.CONFIDENCE}|{names.SCORE}|{names.PROBABILITY}"
    return follows(conventions, pick.name) and is_pick(survey, pick.keys[0])


def is_high(survey: Survey, part: Part) -> bool:
    """Whether a column is never under a half."""
    return survey[part.name].low >= (50 if survey.is_percent(part.columns) else 0.5)


def _sets(survey: Survey, numeric: list[str]) -> list[Part]:
    """Sets with a value for each class. One that sums to 1 ousts those that overlap it."""
    options = survey.options
    soft = [c for c in numeric if _is_soft(survey, c)]
    folded = {fold(survey.title(column)): column for column in numeric}
    # A column of probabilities has too many values to name any columns.
    few = (survey[c] for c in survey.truths if not (survey[c].fractions and survey[c].has_many))
    labelled = ({folded.get(fold(label)) for label in profile.labels} for profile in few)
    sets = sorted(_by_affix(numeric), key=len, reverse=True)
    sets += [[c for c in numeric if c in each] for each in labelled if len(each - {None}) > 1]
    sets += [soft] if options.logits else [soft, *_runs(survey, soft), numeric]
    parts = [
        part
        for part in _parts(sets)
        if options.odds
        or model_name(survey, part) > Name.WEAK
        or not {*soft}.isdisjoint(part.columns)
    ]
    if options.logits or options.multilabel:
        return parts
    whole = [part for part in parts if is_whole(survey, part)]
    whole.sort(key=lambda part: round(float(gaps_from_one(survey, part).mean()), 6))
    kept, taken = [], set[str]()
    for part in whole:
        if taken.isdisjoint(part.columns):
            kept.append(part)
            taken.update(part.columns)
    return kept + [part for part in parts if taken.isdisjoint(part.columns)]


def _runs(survey: Survey, columns: list[str]) -> Iterator[list[str]]:
    """From each column on, the run of neighbours whose sum is nearest to 1."""
    if 2 < len(columns) <= _MAX_RUN and len(values := survey.values(survey.part(columns))[:200]):
        values = 1 / values.clip(0.5) if survey.options.odds else values
        for start in range(len(columns) - 1):
            gaps = np.abs(values[:, start:].clip(0, 2).cumsum(axis=1) - 1).mean(axis=0)
            yield columns[start : start + 1 + int(gaps.argmin())]


def _parts(sets: Iterable[Sequence[str]]) -> list[Part]:
    return [Part(each, "columns") for each in dict.fromkeys(map(tuple, sets)) if len(each) > 1]


def _by_affix(columns: Iterable[str]) -> list[list[str]]:
    """Columns that start alike, or end alike, up to a separator, a digit or a capital."""
    groups = defaultdict(list)
    for column in columns:
        for cut in _CUT.finditer(column):
            groups["start", column[: cut.start()]].append(column)
            groups["end", column[cut.start() :]].append(column)
    return [group for group in groups.values() if len(group) > 1]
