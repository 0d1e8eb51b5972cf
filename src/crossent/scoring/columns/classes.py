"""The classes of a model, and which of them a label or a column's name means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from crossent.literals import NO_AND_YES, is_missing, parse_number
from crossent.tables import Column

MISSING, UNKNOWN = -1, -2

_PAIRS = [*NO_AND_YES, ("neg", "pos"), ("negative", "positive")]
_ANSWERS = {word: bool(side) for pair in _PAIRS for side, word in enumerate(pair)}
_OPPOSITES = {word: pair[1 - side] for pair in _PAIRS for side, word in enumerate(pair)}
_OPPOSITES["+"] = "-"  # Beside any other label, a dash stands for no outcome.


@lru_cache(1 << 12)
def plain(label: str) -> str:
    """A label without the differences that people do not mean.

    >>> plain(" Very_Fast "), plain("+1.00"), plain("1.000e+00"), plain("LABEL_1")
    ('very fast', '1', '1', '1')
    """
    text = unicodedata.normalize("NFKC", label).strip().casefold()
    text = re.sub(r"^label_(?=\d+$)", "", text)  # What Transformers calls a class with no name.
    if (value := parse_number(text)) is not None:
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else text
    return re.sub(r"[\s_]+|(?<=[^\W\d])[.-](?=\w)", " ", text)


def answer(label: str) -> bool | None:
    """True for a word such as 1, true or yes, False for their opposites, and otherwise None."""
    return _ANSWERS.get(plain(label))


def opposite(label: str) -> str:
    """The name of the other outcome."""
    return _OPPOSITES.get(plain(label), f"not {label}")


def chance(label: str) -> float | None:
    """The chance of yes that a label gives: a yes or a no, or a number from 0 to 1."""
    said = answer(label)
    value = parse_number(label) if said is None else float(said)
    return value if value is not None and 0 <= value <= 1 else None


def in_sorted_order(labels: Collection[str]) -> tuple[str, ...]:
    """Labels as scikit-learn orders its classes: by value if all are numbers, or else as text."""
    values = {label: parse_number(label) for label in labels}
    return tuple(sorted(labels, key=str if None in values.values() else lambda x: values[x] or 0))


def counted_out(names: Sequence[str]) -> tuple[str, ...]:
    """Typed classes, in which three dots stand for the whole numbers between their neighbours.

    >>> counted_out(["1", "2", "...", "5"])
    ('1', '2', '3', '4', '5')
    """
    if found := re.fullmatch(r"(\d{1,6}),(\d{1,6}),\.\.\.,(\d{1,6})", ",".join(names)):
        first, second, last = map(int, found.groups())
        if first + 1 == second < last:
            return tuple(map(str, range(first, last + 1)))
    return tuple(names)


def chances(column: Column) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The chance of yes in each cell, NaN where there is none, and the cells that make no sense."""
    if is_continuous(column):
        values, unreadable = column.try_numbers()
        if unreadable is None or not unreadable.any():
            return values, (values < 0) | (values > 1)
    labels = column.labels()
    values = np.array([chance(name) for name in labels.names], float)
    unknown = np.isnan(values) & ~np.array([is_missing(name) for name in labels.names])
    return values[labels.codes], unknown[labels.codes]


def is_continuous(column: Column) -> bool:
    """Whether so many cells differ that reading them as numbers beats looking each one up."""
    return not column.is_whole and len(column[:1000].labels().texts) > 120


@dataclass(frozen=True)
class Classes:
    """The names of the classes, in the model's order. Where `numbered`, positions name them too.

    >>> classes = Classes(("No", "Yes"))
    >>> classes.index("yes"), classes.index("0"), classes.index("maybe") == UNKNOWN
    (1, 0, True)
    """

    names: tuple[str, ...]
    numbered: bool = False

    @classmethod
    def sorted(cls, names: Collection[str]) -> "Classes":
        """Classes in an order that does not depend on where their names were found."""
        return cls(in_sorted_order(names))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def yes(self) -> int | None:
        """The position of yes, if the classes are a yes and a no."""
        answers = [answer(name) for name in self.names[:3]]
        return answers.index(True) if answers in ([False, True], [True, False]) else None

    @cached_property
    def are_words(self) -> bool:
        """Whether the names say more than numbers or a yes and a no, which any flag would match."""
        return self.yes is None and any(parse_number(name) is None for name in self.names)

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        """Classes by their plain names. `a` and `A`, if both are classes, must be told apart."""
        keys = [plain(name) for name in self.names]
        uses = Counter(keys)
        loose = {key: index for index, key in enumerate(keys) if uses[key] == 1}
        if self.yes is not None:
            return {w: self.yes if yes else 1 - self.yes for w, yes in _ANSWERS.items()} | loose
        if self.numbered and all(parse_number(key) is None for key in keys):
            return {str(index): index for index in range(len(keys))} | loose
        return loose

    def index(self, label: str) -> int:
        """The position of the class that a label names, or MISSING, or UNKNOWN."""
        if label in self._exact:
            return self._exact[label]
        return self._loose.get(plain(label), MISSING if is_missing(label) else UNKNOWN)

    def named_by(self, labels: Collection[str]) -> int:
        """How many of the classes the labels name."""
        return len({self.index(label) for label in labels} - {MISSING, UNKNOWN})


def classes_of(columns: Sequence[str], labels: Collection[str] = ()) -> Classes:
    """Name classes after their columns, less as much of a shared start and end as suits `labels`.

    >>> classes_of(["prob_Class1", "prob_Class2"], ["class2"]).names
    ('Class1', 'Class2')
    >>> classes_of(["prob1_outcome", "probtie_outcome"]).names
    ('1', 'tie')
    """
    start = shared_start(columns)
    end = shared_start([column[::-1] for column in columns])
    in_number = any(column[len(start) :][:1].isdigit() for column in columns)
    cuts = [(head, tail) for head in _cuts(start, in_number) for tail in _cuts(end, True)]
    readings = [
        Classes(tuple(column[head : len(column) - tail] for column in columns))
        for head, tail in cuts
        if all(len(column) > head + tail for column in columns)
    ]
    return max(readings, key=lambda classes: classes.named_by(labels))


def shared_start(names: Sequence[str]) -> str:
    """The characters that all the names start with."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(min(names), max(names), strict=False))
    return "".join(char for char, _ in pairs)


def _cuts(shared: str, in_number: bool) -> list[int]:
    """How much of a shared affix may go, most first: never part of a word or of a number."""
    kinds = ["a" if char.isalpha() else "0" if char.isdigit() else char for char in shared]
    inner = [cut for cut in range(1, len(shared)) if kinds[cut - 1] != kinds[cut]]
    whole = [len(shared)] if shared and not (kinds[-1] == "0" and in_number) else []
    return [*whole, *reversed(inner), 0]
