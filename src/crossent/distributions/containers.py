"""Converting users' containers (lists, dicts, data frames, arrays) to `Rows`, and results back."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from crossent.distributions.arrays import dtype_name, is_foreign, is_sparse, is_xarray, namespace
from crossent.distributions.counts import Counts
from crossent.distributions.forms import (
    HALF_ROUNDING,
    Array,
    Coordinate,
    Deferred,
    Distribution,
    Form,
    Logits,
    Rows,
    as_list,
    zero_probability,
)
from crossent.errors import DistributionError, ShapeError

_FLOAT64 = np.dtype(np.float64)
_COUNT_ADVICE = "To count raw observations, pass Counts.of(samples)."
# What pandas, Polars and Arrow call the last column of a table of values and their counts.
_TALLIES = ("count", "counts", "proportion", "len", "count_all")


def read(data: Distribution, name: str, if_not_numbers: str = _COUNT_ADVICE) -> Rows:
    """The numbers in `data`, with their form and labels. The axes keep their order."""
    form: Form = "probabilities"
    if isinstance(data, (Counts, Logits)):
        form, data = "counts" if isinstance(data, Counts) else "logits", data.values
    values, axes = split_labels(data, name, zero_probability(form))
    if isinstance(values, Deferred):
        return deferred_rows(values, name)
    if values.dtype is _FLOAT64 and type(values) is np.ndarray:
        return Rows(values, form, "", name, axes)
    values = _numbers(values, name, if_not_numbers)
    dtype = dtype_name(values)
    return Rows(values, form, dtype if dtype in HALF_ROUNDING else "", name, axes)


def deferred_rows(logits: Deferred, name: str = "logits") -> Rows:
    """`Rows` for lazy logits, carrying their scale and soft cap."""
    scale = None if logits.scale == 1 else float(logits.scale)
    softcap = None if logits.softcap is None else float(logits.softcap)
    return Rows(logits, "logits", name=name, scale=scale, softcap=softcap)


def require_materialised(rows: Rows, use: str) -> Rows:
    """Return the rows, or refuse `Deferred` logits because `use` needs them all at once."""
    if isinstance(rows.values, Deferred):
        raise ShapeError(
            f"a {type(rows.values).__name__} gives one value for each row, and never holds all its "
            f"logits, as {use} would need. Compute them, and pass Logits(...)."
        )
    return rows


def read_rows(data: Distribution, name: str, axis: int) -> Rows:
    """The distributions in `data`, with their outcomes moved from `axis` to the last."""
    return outcomes_last(read(data, name), axis)


def outcomes_last(rows: Rows, axis: int) -> Rows:
    """The rows with `axis` moved to the end."""
    name, dimensions = rows.name, rows.values.ndim
    if axis == -1 and dimensions:
        return rows
    if not dimensions:
        raise ShapeError(f"{name} is one number, but a distribution has one for each outcome")
    if not isinstance(axis, Integral) or not -dimensions <= axis < dimensions:
        raise ShapeError(f"{name} has shape {tuple(rows.values.shape)}, so it has no axis {axis!r}")
    if axis == dimensions - 1:
        return rows
    axes = list(require_materialised(rows, "another axis").axes)
    if axes:
        axes.append(axes.pop(axis))
    values = namespace(rows.values).moveaxis(rows.values, int(axis), -1)
    return rows._replace(values=values, axes=tuple(axes))


def split_labels(data: Any, name: str, fill: float = 0.0) -> tuple[Array, tuple[Any, ...]]:
    """Split a container into a non-empty array of any dtype, and the labels of its axes."""
    try:
        values, axes = (data, ()) if type(data) is np.ndarray else _unpack(data, name, fill)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ShapeError(f"the rows of {name} are not all of one length") from None
    if 0 in values.shape:
        raise ShapeError(f"{name} is empty: its shape is {tuple(values.shape)}")
    return values, axes


def _unpack(data: Any, name: str, fill: float) -> tuple[Array, tuple[Any, ...]]:
    if isinstance(data, (list, tuple)):
        if data and isinstance(data[0], Mapping):
            return _records(data, None, fill)
        return _stack(data, name), ()
    if is_foreign(data):
        return data, ()
    if is_sparse(data):
        raise ShapeError(
            f"{name} is sparse, which only the measures of whole distributions take, such as "
            f"cross_entropy and kl_divergence. Pass {name}.toarray()."
        )
    if isinstance(data, Mapping):
        keys, items = list(data), list(data.values())
        if items and isinstance(items[0], Mapping):
            return _records(items, keys, fill)
        stacked = _stack(items, name)
        return np.moveaxis(stacked, 0, -1), (*[None] * (stacked.ndim - 1), keys)
    if is_xarray(data):
        labels = (Coordinate(key, as_list(data.indexes.get(key, ()))) for key in data.dims)
        return data.to_numpy(), tuple(labels)
    if hasattr(data, "columns"):
        columns = list(getattr(data, "column_names", data.columns))
        if len(columns) > 1 and isinstance(columns[-1], str) and columns[-1] in _TALLIES:
            return _value_counts(data, columns, name)
    if hasattr(data, "iloc"):
        values = data.to_numpy()
        if values.dtype == object:
            values = data.to_numpy(dtype=object, na_value=np.nan)
        return values, tuple(data.axes)
    if hasattr(data, "columns"):
        return np.asarray(data), (None, columns)
    if getattr(data, "mask", None) is not None and np.ma.is_masked(data):
        raise DistributionError(
            f"{name} has masked values. "
            "Leave out the rows or outcomes that have them, from every input."
        )
    is_iterator = isinstance(data, Iterable) and not hasattr(data, "__getitem__")
    return np.asarray(list(data) if is_iterator else data), ()


def _stack(items: Sequence[Any], name: str) -> Array:
    """The items as one array. NumPy would drop the masks of those that are arrays."""
    if items and isinstance(items[0], np.ndarray):
        for item in filter(np.ma.is_masked, items):
            _unpack(item, name, 0.0)
    return np.asarray(items)


def _value_counts(frame: Any, columns: list[Any], name: str) -> tuple[Array, tuple[Any, ...]]:
    """A frame from `value_counts()` as one distribution. Several columns of values give tuples."""
    *values, counts = (as_list(frame[column]) for column in columns)
    outcomes = values[0] if len(values) == 1 else list(zip(*values, strict=True))
    if len(columns) > 3 or len(set(outcomes)) < len(outcomes):
        raise ShapeError(
            f"the last column of {name} is {columns[-1]!r}, so its rows may be values and their "
            "counts. If so, pass that column alone. If each row is a distribution, rename it."
        )
    return np.asarray(counts), (outcomes,)


def _records(
    records: Sequence[Mapping[Any, Any]], index: Any, fill: float
) -> tuple[Array, tuple[Any, ...]]:
    """A row for each dict, with `fill` for the labels that it lacks."""
    outcomes = list(dict.fromkeys(key for record in records for key in record))
    values = np.asarray([[record.get(key, fill) for key in outcomes] for record in records])
    return values, (index, outcomes)


def _numbers(values: Array, name: str, advice: str) -> Array:
    """The values in a dtype that the kernels accept. `advice` ends the error for non-numbers."""
    dtype = dtype_name(values)
    if "complex" in dtype:
        raise DistributionError(f"{name} holds complex numbers")
    if is_foreign(values) or dtype == "bfloat16":
        return values
    if values.dtype.kind in "biuf" and values.itemsize <= 8:
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    example = next((item for item in values.flat if not hasattr(item, "__float__")), None)
    try:
        if values.dtype.kind in "fO" and not isinstance(example, str):
            return values.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    example = values.flat[0].item() if values.dtype.kind not in "fO" else example
    raise DistributionError(f"{name} holds {example!r:.60}, which is not a number. {advice}")


def attach_labels(values: Array, axes: Sequence[Any]) -> Any:
    """A result in the container that its labels came from: a dict, Series or data frame."""
    if is_foreign(values):
        return values
    if len(axes) == 1 and isinstance(axes[0], list):
        return dict(zip(axes[0], values.tolist(), strict=True))
    if isinstance(axes[0], list):
        return {key: attach_labels(row, axes[1:]) for key, row in zip(axes[0], values, strict=True)}
    pandas = sys.modules["pandas"]
    return (pandas.Series if len(axes) == 1 else pandas.DataFrame)(values, *axes, copy=False)


def label_result(result: Array, *candidates: tuple[Any, ...]) -> Any:
    """The result with the first labels that fit its shape. A float64 scalar becomes a float."""
    if isinstance(result, float):
        return float(result)
    for axes in filter(None, candidates):
        if isinstance(axes[0], Coordinate):
            break
        if [None if labels is None else len(labels) for labels in axes] == list(result.shape):
            return attach_labels(result, axes)
    return result


def label_rows(result: Array, *inputs: Rows) -> Any:
    """A result with one value for each distribution, labelled like the inputs' rows."""
    return label_result(result, inputs[0].axes[:-1], inputs[-1].axes[:-1])
