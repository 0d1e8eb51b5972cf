"""Records in batches, from dicts and from tables, with the keys that the caller named."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from crossent.errors import CrossentError, parameter
from crossent.lm.stored import parse_nested
from crossent.tables import Table, listing
from crossent.text.fields import Fields, is_list

_ABSENT = object()


class Records(NamedTuple):
    """Consecutive records, by key. `table` names their file or frame, and `rows` count from 1.

    A record in memory stands alone, and has no `rows`.
    """

    table: str
    rows: range | None
    columns: Mapping[str, pa.Array | list[Any]]
    path: Path | None = None

    def values(self, key: str) -> list[Any]:
        column = self.columns[key]
        return column if isinstance(column, list) else list(column.to_pylist())

    def where(self, index: int) -> str:
        return self.table if self.rows is None else f"row {self.rows[index]} of {self.table}"

    def each(self) -> Iterator[dict[str, Any]]:
        for values in zip(*map(self.values, self.columns), strict=True):
            yield dict(zip(self.columns, values, strict=True))


def from_mapping(record: Mapping[str, Any], fields: Fields, where: str) -> Records:
    if not fields.keys:
        raise CrossentError(
            f"{where} has the keys {listing(record)}: name one with " + parameter("field")
        )
    columns = {}
    for key in (*fields.keys, *fields.beside):
        value: Any = record
        for part in [key] if key in record else key.split("."):
            value = value.get(part, _ABSENT) if isinstance(value, Mapping) else _ABSENT
        if value is not _ABSENT:
            columns[key] = [value]
        elif key in fields.keys:
            raise CrossentError(f"{where} has the keys {listing(record)}: {key!r} is not one")
    return Records(where, None, columns)


def with_objects_as_json(frame: Any, fields: Fields) -> Any:
    """A pandas frame whose dicts would survive Arrow, which gives them all one shape."""
    if not hasattr(frame, "iloc"):
        return frame
    for key in {fields.messages, fields.logprobs, *fields.beside}.intersection(frame.columns):
        if any(map(_has_objects, frame[key])):
            frame = frame.assign(**{str(key): frame[key].map(_as_json, na_action="ignore")})
    return frame


def _has_objects(cell: Any) -> bool:
    item = cell[-1] if is_list(cell) and len(cell) else cell
    return isinstance(item, Mapping) or hasattr(item, "__dict__")


def _as_json(cell: Any) -> str:
    def plain(value: Any) -> Any:
        return (
            value.tolist() if hasattr(value, "tolist") else getattr(value, "__dict__", str(value))
        )

    return cell if isinstance(cell, str) else json.dumps(cell, default=plain)


def from_table(table: Table, fields: Fields, path: Path | None) -> Iterator[Records]:
    """The cells are taken raw: `Column.text` would trim them."""
    keys = fields.keys + [key for key in fields.beside if key in table.columns]
    # A table has a column for each key of an object, and stored log-probabilities may be one.
    prefix = f"{fields.logprobs}."
    parts = [name for name in table.columns if fields.logprobs and name.startswith(prefix)]
    names = {key: table.find(key) for key in keys if not (parts and key == fields.logprobs)}
    for batch in table.batches([*names.values(), *parts]):
        columns: dict[str, Any] = {key: batch[name].cells for key, name in names.items()}
        for key in names.keys() & {fields.field, fields.prompt_field}:
            if names[key] in table.mixed:
                columns[key] = [*map(parse_nested, columns[key].to_pylist())]
        for key in names.keys() & {fields.messages, *fields.beside} if fields.messages else ():
            columns[key] = _without_padding(columns[key].to_pylist())
        if parts:
            cells = zip(*(batch[name].cells.to_pylist() for name in parts), strict=True)
            paths = [name.removeprefix(prefix).split(".") for name in parts]
            columns[str(fields.logprobs)] = [_nested(paths, each) for each in cells]
        first = int(batch.rows[0])
        yield Records(table.name, range(first, first + len(batch)), columns, path)


def _without_padding(value: Any) -> Any:
    """Arrow gives every tool call the arguments that any has, as nulls. JSON text is left alone."""
    if isinstance(value, dict):
        return {key: _without_padding(each) for key, each in value.items() if each is not None}
    return [*map(_without_padding, value)] if isinstance(value, list) else value


def _nested(paths: list[list[str]], values: Sequence[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for (*parents, key), value in zip(paths, values, strict=True):
        if value is not None:
            inner = whole
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = value
    return whole
