"""The keys to read from records, and their values as texts, conversations and questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

from crossent.errors import CrossentError, parameter
from crossent.lm.stored import IDS_KEYS, NOT_JSON, parse_nested
from crossent.tables import listing

_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_SPOKEN_KEYS = {"content", "value", "tool_calls"}
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}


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
        schemas = map(parse_nested, tools if is_list(tools) else ())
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


def is_list(value: object) -> bool:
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
    if not is_list(value):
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
    if is_list(content):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
            raise CrossentError(f"a message in {where} has a part that is not text")
        content = "".join(as_text(part.get("text"), where) for part in content)
    content = as_text(content, f"a message in {where}")
    return given | {"role": _ROLES.get(role, role), "content": content}
