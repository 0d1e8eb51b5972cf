"""Probabilities that are written as dicts in text, or as percentages without their sign."""

import re
from ast import literal_eval
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import TableError
from crossent.literals import is_missing
from crossent.tables import Batch, Column
from crossent.tables.buffers import from_numpy, from_texts, to_numpy

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy's scalars print as np.float32(0.9).
_ENTRY = rf"\s*(?:np\.\w+\()?({_QUOTED}|[-\w.]+)\)?\s*:\s*(?:np\.\w+\()?([^,(){{}}\[]+)\)?[,}}]"
_ENTRIES, _DICT = re.compile(_ENTRY), re.compile(rf"\{{(?:{_ENTRY})+(?<=\}})")


@dataclass(frozen=True)
class Spelling:
    """The columns of dicts, each with its `keys`, and those of bare `percentages`."""

    keys: dict[str, tuple[str, ...]] = field(default_factory=dict)
    percentages: Collection[str] = ()

    def undone(self, batch: Batch, columns: Collection[str]) -> Batch:
        """The batch with lists for the dicts, and fractions for the percentages, in `columns`."""
        plain = {c: _as_lists(batch[c], keys) for c, keys in self.keys.items() if c in columns}
        plain |= {c: _as_fractions(batch[c]) for c in self.percentages if c in columns}
        return replace(batch, columns=batch.columns | plain) if plain else batch


def dict_keys(column: Column) -> tuple[str, ...]:
    """The keys in a column of dicts of numbers, as they first appear. Any other has none."""
    if column.is_nested or pa.types.is_primitive(column.cells.type):
        return ()
    cells = (cell.strip() for cell in column.cells[:20].to_pylist() if isinstance(cell, str))
    first = [text for text in cells if not is_missing(text)]
    if not (first and all(map(_DICT.fullmatch, first))):
        return ()
    entries = [entry for text in column.texts() for entry in _ENTRIES.findall(text)]
    if any(value.startswith(("'", '"')) for _, value in entries[:50]):
        return ()
    return tuple(dict.fromkeys(_key(key) for key, _ in entries))


@lru_cache(1 << 16)
def _key(spelled: str) -> str:
    try:
        return str(literal_eval(spelled)).strip()
    except (ValueError, SyntaxError):
        return spelled


def _as_lists(column: Column, keys: tuple[str, ...]) -> Column:
    """Each dict's values in the order of `keys`. They stay text, to be checked as any cell is."""
    cells: list[str] = []
    for index, text in enumerate(column.texts()):
        if not (_DICT.fullmatch(text) or is_missing(text)):
            raise TableError(f"{column.where(index)}: {text[:60]!r} is not a dict of numbers")
        values = {_key(key): value for key, value in _ENTRIES.findall(text)}
        cells += [values.pop(key, "") for key in keys]
        if values:
            raise TableError(
                f"{column.where(index)} has the key {values.popitem()[0]!r} in {column.name!r}, "
                "which the first rows lack"
            )
    return replace(column, cells=pa.FixedSizeListArray.from_arrays(from_texts(cells), len(keys)))


def _as_fractions(column: Column) -> Column:
    is_text = not pa.types.is_primitive(column.cells.type)
    signed = to_numpy(pc.ends_with(column.text(), "%"), bool) if is_text else False
    return replace(column, cells=from_numpy(column.numbers() / np.where(signed, 1, 100)))
