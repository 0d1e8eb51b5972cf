"""The keys to read from records, and their values as texts, conversations and questions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from crossent.errors import CrossentError, parameter
from crossent.lm.stored import ids_key, parse_nested
from crossent.tables import Table, listing


class Chat(NamedTuple):
    messages: list[dict[str, Any]]


class Question(NamedTuple):
    """`answers` has the right choice's position under each reading of `answer` that fits."""

    prompt: str
    choices: tuple[str, ...]
    answer: str
    answers: dict[str, int]

    @property
    def continuations(self) -> tuple[str, ...]:
        """The choices, each after a space, as lm-eval puts it, unless one is there already."""
        is_open = bool(self.prompt[-1:].strip())
        return tuple(" " * (is_open and not each[0].isspace()) + each for each in self.choices)


@dataclass(frozen=True)
class Fields:
    """The keys that the caller named. Each has the name of its parameter."""

    field: str | None = None
    prompt_field: str | None = None
    messages: str | None = None
    choices: tuple[str, ...] = ()
    answer: str | None = None
    logprobs: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        given = {name for name, key in vars(self).items() if key}
        for name, other in _EXCLUSIVE:
            if {name, other} <= given:
                raise CrossentError(parameter(name) + " cannot be used with " + parameter(other))
        if {"field", "prompt_field", "choices"} <= given:
            raise CrossentError(
                parameter("choices")
                + " takes its prompt from "
                + parameter("prompt_field")
                + ". Drop "
                + parameter("field")
            )
        for name, (others, meaning) in _NEEDS.items():
            if name in given and given.isdisjoint(others):
                raise CrossentError(
                    parameter(name) + " needs " + parameter(others[0]) + f", which names {meaning}"
                )

    @property
    def keys(self) -> list[str]:
        keys = self.field, self.prompt_field, self.messages, self.answer, self.logprobs, self.id
        return [key for key in (*keys, *self.choices) if key]

    def question(self, record: Mapping[str, Any], where: str) -> Question:
        """The choices are one key's list, or a text under each of several keys."""
        values = [record[key] for key in self.choices]
        items = values if len(values) > 1 else _as_list(values[0], where, "choices")
        choices = tuple(
            as_text(str(each) if isinstance(each, Real) else each, where) for each in items
        )
        if len(choices) < 2 or not all(choices):
            raise CrossentError(f"{where} needs two or more choices, none of them empty")
        key = str(self.answer)
        answer = self.choices.index(key) if key in self.choices else record[key]
        prompt = as_text(record.get(self.prompt_field or self.field or ""), where)
        return Question(prompt, choices, str(answer), _readings(answer, choices))


_EXCLUSIVE = [
    *(("messages", other) for other in ("field", "prompt_field", "choices", "logprobs")),
    *(("logprobs", other) for other in ("prompt_field", "choices")),
]
_NEEDS = {
    "prompt_field": (("field", "choices"), "the text to score"),
    "id": (("field", "messages", "choices", "logprobs"), "each record's text"),
    "choices": (("answer",), "the right one"),
    "answer": (("choices",), "the choices"),
}


def _readings(answer: Any, choices: Sequence[str]) -> dict[str, int]:
    if isinstance(answer, Integral):
        found = {"position": int(answer)}
    else:
        text, texts = str(answer).strip(), [choice.strip() for choice in choices]
        digits = text.removesuffix(".0")
        found = {
            "position": int(digits) if digits.isdecimal() and len(digits) < 9 else -1,
            "text": texts.index(text) if text in texts and answer is not None else -1,
            "letter": ord(text.upper()[0]) - ord("A") if len(text) == 1 else -1,
        }
    return {reading: index for reading, index in found.items() if 0 <= index < len(choices)}


def as_text(text: object, where: str) -> str:
    if text is None:
        return ""
    if not isinstance(text, str):
        hint = ". A chat is named with " + parameter("messages") if _is_chat(text) else ""
        raise CrossentError(f"{where} holds {type(text).__name__}, not text" + hint)
    try:
        text.encode()
    except UnicodeError as error:
        raise CrossentError(f"{where} is not valid Unicode: {error}") from error
    return text


def _is_chat(value: object) -> bool:
    items = map(parse_nested, value) if isinstance(value, list) else ()
    return any(isinstance(each, Mapping) and "role" in each for each in items)


def _as_list(value: Any, where: str, what: str) -> list[Any]:
    value = parse_nested(value)
    if value is None or (isinstance(value, str) and not value):
        return []
    if not (isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1):
        keys = f" with the keys {listing(value)}" if isinstance(value, Mapping) else ""
        raise CrossentError(f"{where} holds {type(value).__name__}{keys}, not a list of {what}")
    return list(value)


def as_chat(value: Any, where: str) -> Chat:
    return Chat(
        [_message(parse_nested(each), where) for each in _as_list(value, where, "messages")]
    )


def _message(message: Any, where: str) -> dict[str, Any]:
    if not (isinstance(message, Mapping) and message.get("role")):
        raise CrossentError(f"each message in {where} needs the keys 'role' and 'content'")
    content = message.get("content")
    if isinstance(content, list):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
            raise CrossentError(f"a message in {where} has a part that is not text")
        content = "".join(as_text(part.get("text"), where) for part in content)
    # A table gives every message the keys that any has, and templates test for keys.
    given = {key: value for key, value in message.items() if value is not None}
    return given | {"content": as_text(content, f"a message in {where}")}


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
    for key in fields.keys:
        value: Any = record
        for part in [key] if key in record else key.split("."):
            if not (isinstance(value, Mapping) and part in value):
                raise CrossentError(f"{where} has the keys {listing(record)}: {key!r} is not one")
            value = value[part]
        columns[key] = [value]
    if fields.logprobs and (key := ids_key(fields.logprobs)) in record:
        columns[key] = [record[key]]
    return Records(where, None, columns)


def from_table(table: Table, fields: Fields, path: Path | None) -> Iterator[Records]:
    """The cells are taken raw: `Column.text` would trim them."""
    keys = fields.keys
    if fields.logprobs and ids_key(fields.logprobs) in table.columns:
        keys.append(ids_key(fields.logprobs))
    # A table has a column for each key of an object, and stored log-probabilities may be one.
    prefix = f"{fields.logprobs}."
    parts = [name for name in table.columns if fields.logprobs and name.startswith(prefix)]
    names = {key: table.find(key) for key in keys if not (parts and key == fields.logprobs)}
    for batch in table.batches([*names.values(), *parts]):
        columns: dict[str, Any] = {key: batch[name].cells for key, name in names.items()}
        for key in names.keys() & {fields.field, fields.prompt_field}:
            if names[key] in table.mixed:
                columns[key] = [*map(parse_nested, columns[key].to_pylist())]
        if parts:
            cells = zip(*(batch[name].cells.to_pylist() for name in parts), strict=True)
            paths = [name.removeprefix(prefix).split(".") for name in parts]
            columns[str(fields.logprobs)] = [_nested(paths, each) for each in cells]
        first = int(batch.rows[0])
        yield Records(table.name, range(first, first + len(batch)), columns, path)


def _nested(paths: list[list[str]], values: Sequence[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for (*parents, key), value in zip(paths, values, strict=True):
        if value is not None:
            inner = whole
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[key] = value
    return whole
