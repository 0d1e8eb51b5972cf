"""Arrow arrays to and from NumPy, through their memory buffers.

PyArrow's own conversions import pandas wherever it is installed, which takes longer than scoring
a small file does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def to_numpy(array: pa.Array, dtype: type, missing: float = 0) -> NDArray[Any]:
    """The values of an array of `dtype`, with `missing` for nulls. Read-only if it has none."""
    if len(array) == 0:
        return np.empty(0, dtype)
    if dtype is bool:
        return to_numpy(array.cast(pa.int8()), np.int8, missing).view(bool)
    start = array.offset * np.dtype(dtype).itemsize
    values: NDArray[Any] = np.frombuffer(array.buffers()[1], dtype, len(array), start)
    if array.null_count:
        return np.where(to_numpy(array.is_null(), bool), dtype(missing), values)
    return values


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A one-dimensional array as Arrow, null wherever it is not `valid`."""
    if values.dtype.kind not in "biuf":
        texts = values.astype(str)
        return from_texts((texts if valid is None else np.where(valid, texts, "")).tolist())
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    buffers = [_bits(valid), _bits(values) if values.dtype == bool else pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_texts(texts: Sequence[str]) -> pa.Array:
    """Python strings as an Arrow array."""
    encoded = [text.encode() for text in texts]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))
    )


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of all the strings, and the offsets at which each starts and the last ends."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def nbytes(data: pa.Array | pa.ChunkedArray | pa.Table) -> int:
    """The memory that Arrow data takes, for sizing batches."""
    try:
        return int(data.nbytes)
    except pa.ArrowTypeError:  # Before version 26, PyArrow cannot measure Polars' string_view.
        return int(data.get_total_buffer_size())


def _bits(flags: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))
