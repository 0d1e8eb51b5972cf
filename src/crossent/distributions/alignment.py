"""Aligning two inputs: by label where both have labels, and by position otherwise."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from crossent.distributions.arrays import convert_to_same_library
from crossent.distributions.containers import read_rows
from crossent.distributions.forms import (
    Coordinate,
    Distribution,
    Rows,
    as_list,
    is_na,
    zero_probability,
)
from crossent.errors import LabelError, Message, Parameter, ShapeError
from crossent.report import listed


def read_pair(p: Distribution, q: Distribution, axis: int) -> tuple[Rows, Rows]:
    """Read the truth and the model, with their outcomes last, and align them."""
    return align_pair(read_rows(p, "p", axis), read_rows(q, "q", axis))


def align_pair(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Put both on the same outcomes, and check that their batch axes broadcast."""
    if first.axes and second.axes:
        first, second = _align_outcomes(first, match_dimensions(first, second))
        ranks = len(first.axes), len(second.axes)
        for axis in range(-min(ranks), -1):
            second = align_axis(first, second, axis)
    if first.values.shape != second.values.shape:
        _check_broadcast(first, second)
    return to_same_library(first, second)


def match_dimensions(first: Rows, second: Rows) -> Rows:
    """`second`, transposed so that the xarray dimensions that both have come in the same order."""
    ours, theirs = _dimensions(first), _dimensions(second)
    shared = (theirs.index(name) for name in ours if name in theirs)
    order = [next(shared) if name in ours else axis for axis, name in enumerate(theirs)]
    if order == sorted(order):
        return second
    axes = tuple(second.axes[axis] for axis in order)
    return second._replace(values=second.values.transpose(order), axes=axes)


def _dimensions(rows: Rows) -> list[Any]:
    return [getattr(labels, "dimension", None) or object() for labels in rows.axes]


def _check_dimension(first: Rows, second: Rows, axis: int) -> None:
    """Refuse to pair two xarray dimensions if either array also has the other's."""
    if first.axes and second.axes and isinstance(first.axes[axis], Coordinate):
        ours, theirs = _dimensions(first), _dimensions(second)
        if ours[axis] != theirs[axis] and (ours[axis] in theirs or theirs[axis] in ours):
            raise ShapeError(
                f"dimension {ours[axis]!r} of {first.name} would be paired with {theirs[axis]!r} "
                f"of {second.name}. Give both the same dimensions, as with xarray.broadcast."
            )


def to_same_library(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """The truth and the model in one array library."""
    if type(first.values) is type(second.values):
        return first, second
    ours, theirs = convert_to_same_library(first.values, second.values)
    return first._replace(values=ours), second._replace(values=theirs)


def _check_broadcast(first: Rows, second: Rows) -> None:
    a, b = tuple(first.values.shape), tuple(second.values.shape)
    if a[-1] != b[-1]:
        naming = Parameter("labels", python="pass dicts", command="name them (a=0.9,b=0.1)")
        raise ShapeError(
            f"{first.name} has {a[-1]} outcomes but {second.name} has {b[-1]} (shapes {a} and {b}, "
            "outcomes last). Give both the same outcomes, or "
            + Message.of(naming, " to match them by label.")
        )
    if any(m != n and 1 not in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False)):
        raise ShapeError(
            f"the rows of {first.name} and {second.name} do not broadcast: "
            f"their shapes are {a} and {b}, outcomes last"
        )


def positions(labels: Any, name: str) -> dict[Any, int]:
    """The position of each label. A repeated label is an error."""
    # NaN is a label like any other here, though it does not equal itself.
    labels = [None if is_na(label) else label for label in as_list(labels)]
    found = {label: position for position, label in enumerate(labels)}
    if len(found) < len(labels):
        repeated = next(label for n, label in enumerate(labels) if found[label] != n)
        raise LabelError(f"the label {repeated!r} is repeated in {name}, so it cannot be matched")
    return found


def _align_outcomes(first: Rows, second: Rows) -> tuple[Rows, Rows]:
    """Reindex both to the union of their outcomes, with probability 0 for a missing one."""
    _check_dimension(first, second, -1)
    labels = first.labels(-1), second.labels(-1)
    if any(each is None for each in labels) or _same_labels(*labels):
        return first, second
    ours, theirs = (positions(rows.axes[-1], rows.name) for rows in (first, second))
    if ours.keys().isdisjoint(theirs):
        raise LabelError(
            f"{first.name} and {second.name} have no label in common: {first.name} has "
            f"{format_labels(ours)}, and {second.name} has {format_labels(theirs)}. "
            "To match them by position, leave out the labels."
        )
    outcomes = list(ours | theirs)
    return _reindex(first, ours, outcomes), _reindex(second, theirs, outcomes)


def _reindex(rows: Rows, own: dict[Any, int], outcomes: list[Any]) -> Rows:
    values = rows.values
    if list(own) != outcomes:
        columns = np.array([own.get(outcome, -1) for outcome in outcomes])
        values = values[..., columns]
        if len(own) < len(outcomes):
            values = values.astype(np.result_type(values, 0.0), copy=False)
            values[..., columns < 0] = zero_probability(rows.form)
    return rows._replace(values=values, axes=(*rows.axes[:-1], outcomes))


def align_axis(first: Rows, second: Rows, axis: int) -> Rows:
    """`second`, with one axis reordered to follow the same labels in `first`.

    pandas' default index 0, 1, 2… names nothing, so it is matched by position. If the other index
    has the same numbers in another order, both readings are plausible, and that is an error.
    """
    _check_dimension(first, second, axis)
    ours, theirs = first.labels(axis), second.labels(axis)
    if ours is None or theirs is None or _same_labels(ours, theirs) or len(ours) != len(theirs):
        return second
    both = f"{first.name} and {second.name}"
    if _is_default_index(ours) or _is_default_index(theirs):
        if set(as_list(ours)) != set(as_list(theirs)):
            return second
        raise LabelError(
            f"one of {both} is numbered 0, 1, 2… and the other has those labels in another order. "
            "To match by label, call .sort_index() on it; to match by position, call .to_numpy()."
        )
    found = positions(theirs, second.name)
    order = [found.get(label) for label in positions(ours, first.name)]
    if None in order:
        raise LabelError(
            f"{both} are labelled differently: {second.name} has no "
            f"{as_list(ours)[order.index(None)]!r}. To match them by position, pass plain arrays."
        )
    axes = list(second.axes)
    axes[axis] = ours
    return second._replace(values=np.take(second.values, np.array(order), axis), axes=tuple(axes))


def align_elements(first: Rows, second: Rows) -> Rows:
    """`second`, aligned with `first` on every axis. The shapes must be equal."""
    second = match_dimensions(first, second)
    a, b = tuple(first.values.shape), tuple(second.values.shape)
    if a != b:
        raise ShapeError(
            f"{first.name} has shape {a} but {second.name} has shape {b}. "
            "They must be the same: labels, predictions and weights are never broadcast."
        )
    for axis in range(len(a)):
        second = align_axis(first, second, axis)
    return second


def format_labels(labels: Any) -> str:
    return listed([repr(label) for label in as_list(labels)])


def _same_labels(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) or isinstance(theirs, list):
        return as_list(ours) == as_list(theirs)
    return bool(ours.equals(theirs))


def _is_default_index(labels: Any) -> bool:
    if isinstance(labels, list):
        return False
    return bool(labels.equals(sys.modules["pandas"].RangeIndex(len(labels))))
