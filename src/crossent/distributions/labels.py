"""Class labels: reading them, and mapping each to a column of the predictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.distributions.alignment import align_axis, format_labels, match_dimensions, positions
from crossent.distributions.arrays import dtype_name, is_foreign, to_numpy
from crossent.distributions.containers import split_labels
from crossent.distributions.forms import Array, Rows, as_list, is_na
from crossent.distributions.validation import row_name
from crossent.errors import LabelError, ShapeError, parameter

_CHUNK = 2**16
_PASS_CLASSES = "pass " + parameter("classes", python="classes=[...]") + "."


def read_labels(labels: Any, name: str) -> Rows:
    """Labels of any type as `Rows`, keeping the index that they came with."""
    values, axes = split_labels(labels, name)
    if isinstance(labels, list | tuple) and values.dtype.kind == "U":
        # NumPy would turn the numbers and NaNs of a mixed list into text.
        values = np.array(labels, dtype=object)
    elif not is_foreign(values) and values.dtype.kind == "M":
        # Nanoseconds would become integers in Python, and not dates.
        values = values.astype("datetime64[us]")
    return Rows(values, name=name, axes=axes)


def name_columns(q: Rows, classes: Iterable[Any] | None) -> Rows:
    """The predictions, with `classes` as the names of their columns."""
    if classes is None:
        return q
    if isinstance(classes, Mapping | set | frozenset):
        raise LabelError(
            f"classes is a {type(classes).__name__}, whose order says nothing. "
            "Pass a list of the names, in the order of the columns of q."
        )
    names, own = as_list(classes), q.labels(-1)
    if len(names) != q.values.shape[-1]:
        raise ShapeError(f"there are {len(names)} classes, but q has {q.values.shape[-1]} columns")
    if own is not None and as_list(own) != names and set(as_list(own)) == set(names):
        raise LabelError(
            f"the columns of q are {format_labels(own)}, but classes has them in another order. "
            "Leave classes out, and the columns' own names are used."
        )
    return q._replace(axes=(*(q.axes[:-1] or [None] * (q.values.ndim - 1)), names))


def match_labels(labels: Rows, q: Rows) -> tuple[Rows, Rows]:
    """The labels as column indices, and the predictions in the order of the labels' rows."""
    q = match_dimensions(labels, q)
    shape, rows = tuple(labels.values.shape), tuple(q.values.shape[:-1])
    if shape != rows:
        raise ShapeError(
            f"{labels.name} has shape {shape}, but q of shape {tuple(q.values.shape)} (classes "
            f"last) needs one label for each row: shape {rows}. Labels are never broadcast."
        )
    for axis in range(len(shape)):
        q = align_axis(labels, q, axis)
    names = q.labels(-1)
    columns = _as_indices(labels) if names is None else _by_name(labels, names)
    return labels._replace(values=columns), q


def _as_indices(labels: Rows) -> Array:
    """The labels as an integer array. The kernels check their range."""
    dtype = dtype_name(labels.values)
    if dtype.startswith(("int", "uint", "bool")):
        return labels.values
    if is_foreign(labels.values):
        raise LabelError(f"{labels.name} must be integers, not {dtype}")
    values = labels.values
    if values.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            indices = values.astype(np.int32)
        wrong = indices != values
    else:
        indices = _map_labels(values, lambda label: label if _is_index(label) else -1)
        wrong = indices < 0
    _raise_for_first(
        labels, wrong, "is not a column index. To name the columns of q, " + _PASS_CLASSES
    )
    return indices


def _is_index(label: Any) -> bool:
    return isinstance(label, Real) and 0 <= float(label) < 2**31 and float(label).is_integer()


def _by_name(labels: Rows, names: Any) -> NDArray[Any]:
    columns = positions(names, "the classes")
    # The columns of a file, or of a Polars frame, are text even where the labels are numbers.
    spellings = {_as_text(name): column for name, column in columns.items()}

    def column_of(label: Any) -> int:
        return -1 if is_na(label) else columns.get(label, spellings.get(_as_text(label), -1))

    indices = _map_labels(to_numpy(labels.values), column_of)
    if indices.min() < 0:
        _raise_for_first(labels, indices < 0, f"is not among the classes: {format_labels(names)}")
    return indices


def _as_text(label: Any) -> str:
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def _map_labels(labels: NDArray[Any], column_of: Any) -> NDArray[np.int32]:
    """Apply `column_of` to every label, calling it only once for each distinct one."""

    class Columns(dict[Any, int]):
        def __missing__(self, label: Any) -> int:
            return self.setdefault(label, column_of(label))

    known, flat = Columns(), labels.reshape(-1)
    indices = np.empty(flat.shape, np.int32)
    for start in range(0, len(flat), _CHUNK):
        chunk, out = flat[start : start + _CHUNK], indices[start : start + _CHUNK]
        if chunk.dtype.kind in "iu" and chunk.min() >= 0 and chunk.max() < len(chunk) // 8:
            out[:] = np.array([known[label] for label in range(int(chunk.max()) + 1)])[chunk]
        else:
            out[:] = np.fromiter(map(known.__getitem__, chunk.tolist()), np.int32, len(chunk))
    return indices.reshape(labels.shape)


def check_range(labels: Rows, columns: int) -> None:
    """Raise for the first column index that the predictions lack."""
    indices = to_numpy(labels.values)
    _raise_for_first(
        labels,
        (indices < 0) | (indices >= columns),
        f"is not a column of q, whose columns are 0 to {columns - 1}. "
        "If the labels are names, " + _PASS_CLASSES,
    )


def _raise_for_first(labels: Rows, wrong: NDArray[np.bool_], reason: str) -> None:
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        label = np.asarray(to_numpy(labels.values)[place]).item()
        where = row_name(labels, place)
        if is_na(label):
            raise LabelError(f"{where} has no label ({label!r}). Drop the rows that have none.")
        raise LabelError(f"the label {label!r} in {where} " + reason)
