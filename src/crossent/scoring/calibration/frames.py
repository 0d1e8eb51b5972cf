"""Match the named columns of new predictions to a recalibration's classes, and put results back."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from crossent.errors import LabelError
from crossent.scoring.columns.classes import classes_of, plain
from crossent.scoring.columns.names import LOGIT, PROBABILITY, SCORE, follows
from crossent.stats.intervals import Floats

_NEGATIONS = {"no", "non", "not"}


class Found(NamedTuple):
    """The predictions in a container.

    Attributes:
        values: With the classes in order on the last axis, or of one class only.
        rebuild: Gives a container like the original, from new values of that shape.
        named: Whether names told which class is which.
        single: The class that the values are of, if it is only one.
    """

    values: Any
    rebuild: Callable[[Floats], Any]
    named: bool = False
    single: int | None = None


def find_columns(given: Any, classes: Sequence[str], fitted: Sequence[str | None]) -> Found:
    """The predictions in a table, a mapping, a Series or an array, as for `match_columns`."""
    kind: Callable[..., Any] = type(given)
    library = kind.__module__.partition(".")[0]
    if library == "polars" and hasattr(given, "collect"):
        found = find_columns(given.collect(), classes, fitted)
        return found._replace(rebuild=lambda values: found.rebuild(values).lazy())
    if isinstance(given, pa.Table | pa.RecordBatch):
        return _in_table(given, given.column_names, classes, fitted)
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return _in_table(given, list(getattr(given, "columns", given)), classes, fitted)
    if library == "pandas" and hasattr(given, "index"):
        labels = given.index[: len(classes) + 1]
        texts = [label for label in labels if isinstance(label, str)]
        named = {_class_named(text, classes, fitted) for text in texts} - {None}
        if len(named) == len(labels) == len(classes):  # One row of a frame.
            return _in_table(given, texts, classes, fitted)
        rebuild = partial(kind, index=given.index, name=given.name)
    elif library == "polars":
        rebuild = partial(kind, given.name)
    else:
        return Found(given, lambda values: values)
    if len(classes) > 2 or given.name in (None, ""):
        return Found(given, rebuild)
    return Found(given, rebuild, True, match_columns([str(given.name)], classes, fitted)[0][1])


def lazily(
    function: Callable[[Any], Any], frame: Any, classes: Sequence[str], fitted: Sequence[str | None]
) -> Any:
    """A Dask frame or series, each of whose partitions goes through a recalibration."""
    kinds: Any = float
    if frame.ndim == 2:
        pairs = match_columns([*map(str, frame.columns)], classes, fitted)
        kinds = {frame.columns[place]: float for place, _ in pairs}
    like = frame.astype(kinds)
    return like.map_partitions(partial(_unless_empty, function), meta=like)


def _unless_empty(function: Callable[[Any], Any], rows: Any) -> Any:
    return function(rows) if len(rows) else rows


def match_columns(
    names: Sequence[str],
    classes: Sequence[str],
    fitted: Sequence[str | None] = (),
    lone_column: bool = True,
) -> list[tuple[int, int]]:
    """The position of each of the model's columns with that of its class, in the classes' order.

    Args:
        names: The columns of a table. Those that name no class are passed over.
        classes: Each needs a column, but one of two will do. Among other columns, that one must be
            fitted or named as a probability, since `churn` may be the outcome.
        fitted: Each class's column, or None, in the table that the map was fitted to.
        lone_column: Whether a single name is the model's column, even if it names no class.

    Raises:
        LabelError: If a class has no column, or several.

    Examples:
        >>> match_columns(["id", "p_stay", "p_churn"], ["churn", "stay"])
        [(2, 0), (1, 1)]
    """
    needed = 1 if len(classes) == 2 else len(classes)
    fitted = with_complement(fitted, names, classes)
    exact = {name: index for index, name in enumerate(fitted) if name is not None}
    is_lone = lone_column and len(names) == needed == 1

    # The surest reading first. Only the last may leave out a column that the map was fitted to.
    for reading, least in (
        (lambda: [exact.get(name) for name in names], max(len(exact), needed)),
        (lambda: _by_affix(names, classes), len(classes)),
        (lambda: [_class_named(name, classes, fitted) for name in names], needed),
    ):
        pairs = [(place, index) for place, index in enumerate(reading()) if index is not None]
        if len({index for _, index in pairs}) == len(pairs) >= least:
            name = names[pairs[0][0]]
            if len(pairs) > 1 or is_lone or name in exact or _names_a_forecast(name):
                return sorted(pairs, key=lambda pair: pair[1])
    if is_lone and len(exact) < 2 and not _NEGATIONS & set(_words(names[0])):
        return [(0, next(iter(exact.values()), 1))]
    raise LabelError(
        f"cannot tell which of the columns {list(names)[:20]} goes with which of the classes "
        f"{list(classes)[:20]}. Name one column after each class, as in p_{classes[-1]}, or pass "
        "an array in their order"
    )


def with_complement(
    fitted: Sequence[str | None], names: Sequence[str], classes: Sequence[str]
) -> Sequence[str | None]:
    """The fitted columns. One of two classes is joined by the other's, if that is named alike.

    >>> with_complement([None, "p_churn"], ["stay_length", "p_stay"], ["stay", "churn"])
    ['p_stay', 'p_churn']
    """
    if len(fitted) == 2 and fitted.count(None) == 1:
        pairs = ([name if own is None else own for own in fitted] for name in names)
        return next((pair for pair in pairs if _by_affix(pair, classes) == [0, 1]), fitted)
    return fitted


def _by_affix(names: Sequence[str], classes: Sequence[str]) -> list[int | None]:
    """The class of each name, where the names differ only by their classes."""
    named = classes_of(names, classes) if len({*names}) == len(names) == len(classes) else None
    places = {named.index(name): index for index, name in enumerate(classes)} if named else {}
    return [places.get(place) for place in range(len(names))]


def _names_a_forecast(name: str) -> bool:
    return any(follows(f"{PROBABILITY}|{LOGIT}|{SCORE}", word) for word in _words(name))


def _class_named(name: str, classes: Sequence[str], fitted: Sequence[str | None]) -> int | None:
    """The class whose name is the longest run of whole words in a column's, unless it is denied."""
    for known in (fitted, classes):
        if name in known:
            return known.index(name)
    text = f" {' '.join(_words(name))} "
    runs = [f" {' '.join(_words(each))} " for each in classes]
    inside = [run for run in runs if run.strip() and run in text]
    longest = max(inside, key=len, default="")
    if not inside or runs.count(longest) > 1 or any(run not in longest for run in inside):
        return None
    return None if _NEGATIONS & set(text.replace(longest, " ").split()) else runs.index(longest)


def _words(name: str) -> list[str]:
    """The words and numbers of a name, which may be in camel case. A number keeps its sign."""
    return re.findall(
        r"[^\W\d_]+|(?:(?<![^\W_])-)?\d+", plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))
    )


def _in_table(
    table: Any, keys: Sequence[Any], classes: Sequence[str], fitted: Sequence[str | None]
) -> Found:
    pairs = match_columns([str(key) for key in keys], classes, fitted)
    keys = [keys[place] for place, _ in pairs]
    if len(keys) == 1:
        return Found(
            table[keys[0]], lambda new: _replaced(table, {keys[0]: new}), True, pairs[0][1]
        )
    return Found(
        np.stack([np.asarray(table[key]) for key in keys], axis=-1),
        lambda new: _replaced(table, dict(zip(keys, np.moveaxis(new, -1, 0), strict=True))),
        named=True,
    )


def _replaced(table: Any, columns: dict[Any, Floats]) -> Any:
    """A copy of a table with new values in some columns."""
    if isinstance(table, Mapping):
        return {**table, **columns}
    if isinstance(table, pa.Table | pa.RecordBatch):
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, pa.array(values))
        return table
    if hasattr(table, "with_columns"):
        return table.with_columns(**columns)
    table = table.copy() if table.ndim == 2 else table.astype(float)
    for name, values in columns.items():
        table[name] = values
    return table
