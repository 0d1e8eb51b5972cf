"""Arrow's extension types, such as UUIDs and pandas' periods and intervals, as plain cells."""

import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import pyarrow as pa

from crossent.errors import import_extra
from crossent.tables.buffers import from_texts

_NAME, _SETTINGS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def is_extension(field: pa.Field) -> bool:
    """Whether a field has an extension type. Until pandas is imported, only its metadata tells."""
    dtype = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    return isinstance(dtype, pa.BaseExtensionType) or _NAME in (field.metadata or {})


def plain_cells(cells: pa.Array, metadata: Mapping[bytes, bytes] | None = None) -> pa.Array:
    """The cells as people write them, if their type is an extension, or else as they are stored."""
    if pa.types.is_dictionary(cells.type) and is_extension(
        pa.field("", cells.type, True, metadata)
    ):
        return plain_cells(cells.dictionary, metadata).take(cells.indices)
    name, settings = ((metadata or {}).get(key, b"").decode() for key in (_NAME, _SETTINGS))
    if isinstance(cells.type, pa.BaseExtensionType):
        name = cells.type.extension_name
        if isinstance(cells.type, pa.ExtensionType):
            settings = cells.type.__arrow_ext_serialize__()
        cells = cells.storage
    if name == "arrow.uuid":
        return from_texts([str(UUID(bytes=cell)) if cell else "" for cell in cells.to_pylist()])
    if name == "pandas.interval":
        closed = json.loads(settings)["closed"]
        return from_texts([_interval(cell, closed) if cell else "" for cell in cells.to_pylist()])
    if name == "pandas.period":
        pandas, encoded = import_extra("pandas", "dask"), cells.dictionary_encode()
        frequency, ordinals = json.loads(settings)["freq"], encoded.dictionary.to_pylist()
        periods = [str(pandas.Period(ordinal=ordinal, freq=frequency)) for ordinal in ordinals]
        return from_texts(periods).take(encoded.indices)
    return cells


def _interval(ends: dict[str, Any], closed: str) -> str:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    return f"{opening}{ends['left']}, {ends['right']}{closing}"
