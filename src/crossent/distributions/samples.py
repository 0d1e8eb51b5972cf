"""Raw observations in any container: numbering their distinct values, and counting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.distributions.arrays import is_foreign, is_xarray, to_numpy
from crossent.distributions.forms import as_list, is_na
from crossent.errors import LabelError, ShapeError

# Integers in a range of this size are their own codes, so they need no sorting or hashing.
_DIRECT_RANGE = 1 << 16
# From this many observations on, a compiled loop repays loading Numba within a few calls.
_COMPILE_FROM = 1_000_000
# So many fractional numbers, of which this share differ, are measurements and not categories.
_MIN_MEASUREMENTS, _DISTINCT_SHARE = 100, 0.9


class Encoded(NamedTuple):
    """Observations as codes: observation i is `values[codes[i]]`. Some values may be unused."""

    values: NDArray[Any]
    codes: NDArray[np.integer]


def count(samples: Iterable[Any], paired: Iterable[Any] | None = None) -> dict[Any, int]:
    """The count of each distinct observation or pair, in order of first appearance."""
    if paired is not None:
        x, y = encode_pair(samples, paired)
        cells, counts = _count_codes(
            combine(x.codes, y.codes, len(y.values)), len(x.values) * len(y.values)
        )
        rows, columns = np.divmod(cells, max(len(y.values), 1))
        for side, used in ((x, rows), (y, columns)):
            _check_categories(side.values[np.unique(used)].tolist(), len(x.codes))
        pairs = zip(x.values[rows].tolist(), y.values[columns].tolist(), strict=True)
        return dict(zip(pairs, counts.tolist(), strict=True))
    flat = _flat(samples, "samples")
    if isinstance(flat, list):
        tally = dict(_hashed(Counter, flat, "samples"))
    else:
        values, codes = _encode(flat, "samples")
        used, counts = _count_codes(codes, len(values))
        tally = dict(zip(values[used].tolist(), counts.tolist(), strict=True))
    _check_categories(list(tally), len(flat))
    return tally


def encode(samples: Iterable[Any], name: str) -> Encoded:
    """Number the distinct values of a flat sequence, which errors call `name`."""
    return _encode(_flat(samples, name), name)


def encode_pair(x: Any, y: Any) -> tuple[Encoded, Encoded]:
    """Encode two sequences that have a value each for the same observations."""
    first, second = encode(x, "x"), encode(y, "y")
    if len(first.codes) != len(second.codes):
        raise ShapeError(
            f"x has {len(first.codes):,} observations and y has {len(second.codes):,}. "
            "They must pair up one to one."
        )
    ours, theirs = _index(x), _index(y)
    if not (ours is None or theirs is None or ours.equals(theirs)) and ours.isin(theirs).any():
        raise LabelError(
            "the indexes of x and y have labels in another order. To pair by label, use "
            "x.align(y, join='inner'). To pair by position, call .to_numpy() on both."
        )
    return first, second


def combine(first: NDArray[Any], second: NDArray[Any], size: int) -> NDArray[np.int64]:
    """One code for each pair of codes, of which the second is below `size`."""
    cells: NDArray[np.int64] = np.multiply(first, size, dtype=np.int64)
    cells += second
    return cells


def _index(samples: Any) -> Any:
    if is_xarray(samples):
        return samples.indexes.get(samples.dims[0])
    return samples.index if hasattr(samples, "iloc") else None


def _flat(samples: Any, name: str) -> Any:
    """The observations as a list, or an array: NumPy numbers, Arrow text or a Categorical."""
    if isinstance(samples, Mapping) or len(getattr(samples, "shape", "1")) != 1:
        raise ShapeError(
            f"{name} must be a flat sequence of observations. "
            "For values that are already counted, pass Counts(values)."
        )
    if isinstance(samples, bytes | bytearray):
        return np.frombuffer(samples, np.uint8)
    dtype = getattr(samples, "dtype", None)
    if getattr(dtype, "name", None) == "category":
        categorical = getattr(samples, "array", samples)
        return categorical if categorical.codes.min(initial=0) == 0 else as_list(samples)
    if np.ma.isMaskedArray(samples):
        return samples.tolist()
    if isinstance(dtype, np.dtype) or is_foreign(samples):
        array = to_numpy(samples)
        if array.dtype.kind in "biuf" and array.itemsize <= 8:
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        return as_list(array if is_xarray(samples) else samples)
    if hasattr(samples, "__arrow_c_stream__") or hasattr(samples, "__arrow_c_array__"):
        return _from_arrow(samples)
    return samples if type(samples) is list else _hashed(as_list, samples, name)


def _from_arrow(samples: Any) -> Any:
    import pyarrow as pa

    try:
        cells = pa.chunked_array([samples] if isinstance(samples, pa.Array) else samples)
    except pa.ArrowException:
        return as_list(samples)
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if cells.null_count or not len(cells):
        return as_list(samples)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return cells
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return cells.cast(kind).to_numpy() if is_number else as_list(samples)


def _hashed(function: Callable[[Any], Any], samples: Any, name: str) -> Any:
    try:
        return function(samples)
    except TypeError as error:
        raise ShapeError(
            f"cannot count {name} ({error}). Give a flat sequence of observations. "
            "For values that are already counted, pass Counts(values)."
        ) from None


def _encode(flat: Any, name: str) -> Encoded:
    if isinstance(flat, list):
        code_of = {value: code for code, value in enumerate(_hashed(dict.fromkeys, flat, name))}
        codes = np.fromiter(map(code_of.__getitem__, flat), np.intp, len(flat))
        return Encoded(np.fromiter(code_of, object, len(code_of)), codes)
    if hasattr(flat, "categories"):
        return Encoded(np.fromiter(flat.categories.tolist(), object), flat.codes)
    if not isinstance(flat, np.ndarray):
        encoded = flat.dictionary_encode()
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
        return Encoded(np.array(encoded.dictionary.to_pylist(), object), encoded.indices.to_numpy())
    if flat.dtype.kind == "b":
        return Encoded(np.array([False, True]), flat.view(np.uint8))
    if flat.dtype.kind in "iu" and len(flat):
        # Read as unsigned, a negative number is large, so one pass settles the usual case.
        unsigned = flat.view(f"u{flat.itemsize}")
        if (high := int(unsigned.max())) <= min(_DIRECT_RANGE, np.iinfo(flat.dtype).max):
            return Encoded(np.arange(high + 1), flat.view(np.int64) if flat.itemsize == 8 else flat)
        low, high = int(flat.min()), int(flat.max())
        if high - low <= max(_DIRECT_RANGE, len(flat)):
            values = np.arange(low, high + 1, dtype=flat.dtype)
            return Encoded(values, np.subtract(flat, flat.dtype.type(low), dtype=np.int64))
    return Encoded(*np.unique(flat, return_inverse=True))


def _count_codes(codes: NDArray[Any], size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct codes, all below `size`, in order of first appearance, and their counts."""
    if size > max(_DIRECT_RANGE, 2 * len(codes)):
        distinct, ranks = np.unique(codes, return_inverse=True)
        used, counts = _count_codes(ranks, len(distinct))
        return distinct[used], counts
    if len(codes) >= _COMPILE_FROM:
        counts, used = np.zeros(size, np.int64), np.empty(size, np.int64)
        used = used[: _compiled_count()(codes, counts, used)]
    else:
        counts, first = np.bincount(codes, minlength=size), np.full(size, len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        used = np.flatnonzero(counts)
        used = used[first[used].argsort()]
    return used, counts[used]


@cache
def _compiled_count() -> Callable[..., int]:
    from crossent.internals.numba import jit

    def add(codes: NDArray[Any], counts: NDArray[np.int64], used: NDArray[np.int64]) -> int:
        distinct = 0
        for index in range(len(codes)):
            code = np.uintp(codes[index])
            if not counts[code]:
                used[distinct] = code
                distinct += 1
            counts[code] += 1
        return distinct

    compiled: Callable[..., int] = jit(add)
    return compiled


def _check_categories(outcomes: list[Any], observations: int) -> None:
    """Refuse missing values and measurements among distinct outcomes, or the parts of tuples."""
    fractions: dict[int, set[float]] = {}
    for outcome in outcomes:
        if type(outcome) in (int, str):
            continue
        for place, value in enumerate(outcome if isinstance(outcome, tuple) else (outcome,)):
            if is_na(value):
                raise LabelError(
                    f"the samples include a missing value ({outcome!r}). "
                    "Drop such values, or give them a label of their own."
                )
            if isinstance(value, float | np.floating) and not value.is_integer():
                fractions.setdefault(place, set()).add(float(value))
    distinct = max(map(len, fractions.values()), default=0)
    if observations >= _MIN_MEASUREMENTS and distinct >= _DISTINCT_SHARE * observations:
        raise LabelError(
            f"the {observations:,} samples hold {distinct:,} different fractional numbers, so "
            "their counts say nothing of their source. Pass the samples to the functions of "
            "crossent.estimate, which bin them."
        )
