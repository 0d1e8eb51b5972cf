"""Forecasts that name their classes in each row.

They are dicts, lists of label and score objects, parallel lists, or parallel columns.
"""

import re
from ast import literal_eval
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from crossent.errors import TableError
from crossent.literals import is_missing
from crossent.scoring.columns.classes import Classes
from crossent.stats.intervals import Floats
from crossent.tables import Batch, Column
from crossent.tables.buffers import from_texts, to_numpy

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy's scalars print as np.float32(0.9).
_VALUE = rf"\s*(?:np\.\w+\()?({_QUOTED}|[^,:(){{}}\[\]\s][^,:(){{}}\[\]]*)\)?\s*"
_ENTRY = re.compile(rf"{_VALUE}:{_VALUE}[,}}]")
_OBJECT = re.compile(rf"\{{(?:{_ENTRY.pattern})+(?<=\}})")
_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|[^,\s()\[\]]+)")
_NAME_KEYS = "label", "class", "name", "category", "token"
_VALUE_KEYS = "score", "prob", "probability", "p", "confidence", "logprob", "logit", "value"

Positions = NDArray[np.intp]


def entry_sums(column: Column) -> Floats:
    """The sums of the first few cells, if they are dicts or lists of labels and scores."""
    if pa.types.is_primitive(column.cells.type):
        return np.empty(0)
    filled = (text for text in _texts(column[:50]) if not is_missing(text))
    sums = []
    for text in filled:
        try:
            sums += [sum(float(value) for _, value in entries)] if (entries := _parse(text)) else []
        except ValueError:
            break
    return np.array(sums)


def _texts(column: Column) -> Iterator[str]:
    """The cells as Python or JSON writes them."""
    for cell in column.cells.to_pylist():
        if isinstance(cell, list):
            yield f"[{', '.join(map(str, cell))}]" if cell else ""
        else:
            yield "" if cell is None else str(cell).strip()


def _parse(text: str) -> list[tuple[str, str]]:
    """The names and values in a dict, or in a list of objects."""
    if _OBJECT.fullmatch(text):
        return [(_unquoted(key), _unquoted(value)) for key, value in _ENTRY.findall(text)]
    if text == "[]":
        return []
    if not (re.match(r"\[\s*\{", text) and text.endswith("]")):
        raise ValueError(text)
    entries = []
    for each in _OBJECT.finditer(text):
        fields = {_unquoted(key).lower(): value for key, value in _ENTRY.findall(each[0])}
        name, value = (
            [fields[k] for k in keys if k in fields] for keys in (_NAME_KEYS, _VALUE_KEYS)
        )
        if not (name and value):
            raise ValueError(text)
        entries.append((_unquoted(name[0]), _unquoted(value[0])))
    return entries


def _unquoted(spelled: str) -> str:
    return _literal(spelled) if spelled.startswith(("'", '"')) else spelled.strip()


@lru_cache(1 << 16)
def _literal(quoted: str) -> str:
    try:
        return str(literal_eval(quoted)).strip()
    except (ValueError, SyntaxError):
        return quoted


def items(batch: Batch, columns: Sequence[str]) -> tuple[Positions, Column]:
    """The items of a column of lists, or the cells of several, with each one's position."""
    column, positions = batch[columns[0]], np.arange(len(batch))
    if len(columns) > 1:
        rows = np.tile(positions, len(columns))
        cells = pa.concat_arrays([batch[name].text() for name in columns])
    elif column.is_nested and column.holds_lists():
        lengths = to_numpy(pc.list_value_length(column.cells).cast(pa.int64()), np.int64)
        rows, cells = positions.repeat(lengths), column.cells.flatten()
    else:
        lists = [_ITEM.findall(text) if text.startswith("[") else [] for text in column.texts()]
        rows = positions.repeat([*map(len, lists)])
        cells = from_texts([_unquoted(item) for each in lists for item in each])
    return rows, replace(column, cells=cells, rows=column.rows[rows])


def _entries(
    batch: Batch, columns: Sequence[str], keys: Sequence[str]
) -> tuple[Positions, Column, Column]:
    """Each entry's position in the batch, its class and its value."""
    column = batch[columns[0]]
    if keys:
        (rows, labels), (value_rows, values) = items(batch, keys), items(batch, columns)
        sizes, value_sizes = (
            np.bincount(each, minlength=len(batch)) for each in (rows, value_rows)
        )
        if (uneven := sizes != value_sizes).any():
            where = column.where(uneven.argmax())
            raise TableError(f"{where}: {keys[0]!r} and {column.name!r} differ in length")
        return rows, labels, values
    parsed = []
    for index, text in enumerate(_texts(column)):
        try:
            parsed.append([] if is_missing(text) else _parse(text))
        except ValueError:
            problem = "is not a dict of numbers, or a list of labels and scores"
            raise TableError(f"{column.where(index)}: {text[:60]!r} {problem}") from None
    rows = np.arange(len(batch)).repeat([*map(len, parsed)])
    labels, values = (
        replace(
            column,
            cells=from_texts([e[side] for row in parsed for e in row]),
            rows=column.rows[rows],
        )
        for side in (0, 1)
    )
    return rows, labels, values


def class_names(batches: Iterable[Batch], columns: Sequence[str], keys: Sequence[str]) -> set[str]:
    """Every class that some batches name."""
    found = set[str]()
    for batch in batches:
        labels = items(batch, keys)[1] if keys else _entries(batch, columns, keys)[1]
        found.update(labels.text().unique().to_pylist())
    return found - {""}


def as_matrix(
    batch: Batch, columns: Sequence[str], keys: Sequence[str], classes: Classes, absent: float
) -> Floats:
    """The values by class, of shape (rows, classes). A row with no entries is NaN."""
    rows, labels, values = _entries(batch, columns, keys)
    matrix = np.full((len(batch), len(classes)), np.nan)
    if len(rows):
        encoded = labels.labels()
        codes = np.array([classes.index(name) for name in encoded.names])[encoded.codes]
        named = np.flatnonzero(codes >= 0)
        cells = rows[named] * len(classes) + codes[named]
        if len(twice := named[np.bincount(cells)[cells] > 1]):
            raise TableError(
                f"{labels.where(twice[0])} repeats the class {labels.text_at(twice[0])!r}"
            )
        matrix[rows[named]] = absent
        matrix[rows[named], codes[named]] = values.numbers()[named]
    return matrix
