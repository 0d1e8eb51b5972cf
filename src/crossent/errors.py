"""The errors that crossent raises. Each message says what is wrong, where, and what to do."""

import importlib
from collections.abc import Callable
from itertools import chain
from numbers import Integral
from types import ModuleType
from typing import NamedTuple


class Parameter(NamedTuple):
    """A keyword argument that a message names. Each front end spells it in its own way."""

    name: str
    value: object = None
    python: str | None = None
    """How Python spells it, where that is not a keyword: `Counts(q)` for `--counts`."""
    command: str | None = None
    """How the command spells it, where that is not an option."""

    def __str__(self) -> str:
        return self.python or f"{self.name}={'' if self.value is None else repr(self.value)}"


class Message(str):
    """Text that reads as in Python, and remembers where it names parameters.

    Build one with `+` or `Message.of`. An f-string or `str.join` would keep only the text.
    """

    parts: tuple[str | Parameter, ...]

    @classmethod
    def of(cls, *parts: str | Parameter) -> "Message":
        message = cls("".join(map(str, parts)))
        nested = (part.parts if isinstance(part, Message) else (part,) for part in parts)
        message.parts = tuple(chain.from_iterable(nested))
        return message

    def __add__(self, other: str) -> "Message":
        return Message.of(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message.of(other, self)

    def renamed(self, old: str, new: str) -> "Message":
        """The message with one parameter in place of another."""

        def rename(part: str | Parameter) -> str | Parameter:
            if not isinstance(part, Parameter) or part.name != old:
                return part
            return part._replace(name=new, python=part.python and part.python.replace(old, new, 1))

        return Message.of(*map(rename, self.parts))

    def spelled(self, spell: Callable[[Parameter], str]) -> str:
        """The text, with each parameter as `spell` writes it."""
        return "".join(spell(part) if isinstance(part, Parameter) else part for part in self.parts)


def parameter(name: str, value: object = None, *, python: str | None = None) -> Message:
    """Name a parameter in a message, by its Python keyword.

    >>> print("If these are logits, add " + parameter("logits", True))
    If these are logits, add logits=True
    """
    return Message.of(Parameter(name, value, python))


class CrossentError(ValueError):
    """The base of every error that bad input causes."""

    @property
    def message(self) -> Message:
        """What the error says. To quote it in another error, add this with `+`."""
        return Message.of(self.args[0] if len(self.args) == 1 else str(self))


class DistributionError(CrossentError):
    """Values that are not a distribution: NaN, negative, or with the wrong sum."""


class ShapeError(CrossentError):
    """Inputs that are empty, or whose shapes do not fit together."""


class LabelError(CrossentError):
    """A label that is missing, repeated or unknown."""


class TableError(CrossentError):
    """A file or data frame that cannot be read, or whose columns are unclear."""


class CompressionError(CrossentError):
    """A compressed file that is damaged or needs another model, or a model unfit to compress."""


class MissingExtraError(CrossentError, ImportError):
    """A feature whose optional dependencies are not installed."""


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse a parameter that is given, and is not a whole number of at least `least`."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= least):
        problem = f" must be a whole number of at least {least}, not {value!r}"
        raise CrossentError(parameter(name) + problem)


def first_line(error: Exception) -> str:
    """What another library's error says, without the advice and context that follow."""
    return str(error).strip().partition("\n")[0]


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'this needs {error.name}. In a clone of crossent, run: pip install ".[{extra}]"'
        ) from error
