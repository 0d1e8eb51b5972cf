"""The keys to read from records, and their values as texts, conversations and questions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from crossent.errors import CrossentError, parameter
from crossent.lm.stored import IDS_KEYS, NOT_JSON, parse_nested
from crossent.tables import Table, listing

_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SPOKEN_KEYS = {"content", "value", "tool_calls"}
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_ABSENT = object()


class Chat(NamedTuple):
    """A conversation, and the JSON schemas of the tools that the assistant could call."""

    messages: list[dict[str, Any]]
    tools: list[Any]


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

    @property
    def beside(self) -> list[str]:
        """The keys that are read too, where a record has them: a chat's tools, or token ids."""
        names = ("tools",) if self.messages else IDS_KEYS if self.logprobs else ()
        parent, dot, _ = (self.messages or self.logprobs or "").rpartition(".")
        return [parent + dot + name for name in names]

    def chat(self, record: Mapping[str, Any], where: str) -> Chat:
        messages = _as_list(record[str(self.messages)], where, "messages")
        tools = parse_nested(record.get(self.beside[0]))
        schemas = map(parse_nested, tools if _is_list(tools) else ())
        return Chat(
            [_message(parse_nested(each), where) for each in messages],
            [each for each in schemas if isinstance(each, Mapping)],
        )

    def question(self, record: Mapping[str, Any], where: str) -> Question:
        """The choices are one key's list, or a text under each of several keys."""
        values = [record[key] for key in self.choices]
        items = values if len(values) > 1 else _as_list(values[0], where, "choices")
        # A table pads the questions that have fewer choices.
        while items and (items[-1] is None or (len(self.choices) > 1 and items[-1] == "")):
            items.pop()
        choices = tuple(
            as_text(str(each) if isinstance(each, Real) else each, where) for each in items
        )
        if len(choices) < 2 or not all(choices):
            raise CrossentError(f"{where} needs two or more choices, none of them empty")
        key = str(self.answer)
        answer = self.choices.index(key) if key in self.choices else record[key]
        prompt = as_text(record.get(self.prompt_field or self.field or ""), where)
        is_position = key in self.choices or (
            _is_integer(answer) and all(isinstance(each, str) for each in items)
        )
        found = {"position": int(answer)} if is_position else self._readings(answer, choices)
        readings = {name: index for name, index in found.items() if 0 <= index < len(choices)}
        return Question(prompt, choices, str(answer), readings)

    def _readings(self, answer: Any, choices: Sequence[str]) -> dict[str, int]:
        text, texts = str(answer).strip(), [choice.strip() for choice in choices]
        digits = text.removesuffix(".0")
        if text.lower() in ("true", "false"):  # JSON and Python spell these differently.
            text, texts = text.lower(), [each.lower() for each in texts]
        letter = ord(text.upper()[0]) - ord("A") if len(text) == 1 else -1
        return {
            "position": int(digits) if digits.isdecimal() and len(digits) < 9 else -1,
            "text": texts.index(text) if text in texts and answer is not None else -1,
            "letter": self.choices.index(text) if letter >= 0 and text in self.choices else letter,
        }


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


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1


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
    return any(isinstance(each, Mapping) and each.keys() & {"role", "from"} for each in items)


def _as_list(value: Any, where: str, what: str) -> list[Any]:
    value = parse_nested(value)
    if value is None or (isinstance(value, str) and not value):
        return []
    if isinstance(value, str) and value.startswith("["):
        raise CrossentError(f"{where} holds {NOT_JSON}")
    if not _is_list(value):
        keys = f" with the keys {listing(value)}" if isinstance(value, Mapping) else ""
        raise CrossentError(f"{where} holds {type(value).__name__}{keys}, not a list of {what}")
    return list(value)


def _message(message: Any, where: str) -> dict[str, Any]:
    """A message as templates take it, with its content as one string."""
    items = message.items() if isinstance(message, Mapping) else ()
    # Templates test for keys, and a data set may give every message the keys that any has.
    given = {_SHAREGPT_KEYS.get(key) or key: value for key, value in items if value is not None}
    # Without `content`, another key may hold the words, which the template would not write.
    if "role" not in given or not (len(given) == 1 or _SPOKEN_KEYS & message.keys()):
        raise CrossentError(f"each message in {where} needs the keys 'role' and 'content'")
    role, content = str(given["role"]).lower(), given.get("content", "")
    if _is_list(content):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
            raise CrossentError(f"a message in {where} has a part that is not text")
        content = "".join(as_text(part.get("text"), where) for part in content)
    content = as_text(content, f"a message in {where}")
    return given | {"role": _ROLES.get(role, role), "content": content}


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
    item = cell[-1] if _is_list(cell) and len(cell) else cell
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
