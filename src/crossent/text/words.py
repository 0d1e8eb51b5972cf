"""Surprisal per word, with the correction for tokenizers that put a space before each word.

With such tokens, a word is only complete once the next token is seen to start with a space. So
the surprise that a new word starts is moved from that word to the one before it:

    surprisal = Σ the tokens' surprise − boundary before the word + boundary after it
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.text.records import END, Tokens


class Word(NamedTuple):
    """A word without the white space around it. Its figures, in nats, are NaN if not all known."""

    document: int
    start: int
    end: int
    word: str
    tokens: int
    surprisal: float
    uncorrected: float


@dataclass
class _Open:
    """The tokens since the last word."""

    document: int = 0
    start: int = 0
    opening: float = 0.0
    texts: list[str] = field(default_factory=list)
    surprise: float = 0.0
    has_letters: bool = False
    spaced: bool = False

    def add(self, text: str, surprise: float) -> None:
        self.texts.append(text)
        self.surprise += surprise
        self.has_letters |= bool(text.strip())
        self.spaced = text[-1].isspace() if text else self.spaced

    def closed(self, closing: float) -> Word:
        text = "".join(self.texts)
        start, word = self.start + len(text) - len(text.lstrip()), text.strip()
        # Rounding could take a certain word just below 0.
        surprisal = max(self.surprise - self.opening + closing, 0.0)
        end = start + len(word)
        return Word(self.document, start, end, word, len(self.texts), surprisal, self.surprise)


class Words:
    """Gathers tokens into words, from one pool to the next. `boundaries` flags token ids."""

    def __init__(self, boundaries: NDArray[np.bool_]) -> None:
        self._boundaries, self._open = boundaries, _Open()

    def completed_by(self, tokens: Tokens) -> Iterator[Word]:
        ends = tokens["id"] == END
        flagged = self._boundaries[tokens["id"]] | ends
        # After a token such as ".\n", the next word starts with no space, and nothing is moved.
        moved = np.where(flagged, np.where(tokens["scored"] | ends, tokens["boundary"], nan), 0.0)
        surprises = np.where(tokens["scored"], tokens["surprise"], nan)
        columns = tokens["document"], tokens["start"], tokens["text"], surprises, moved, flagged
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for document, start, text, surprise, boundary, is_boundary in rows:
            last = self._open
            begins = last.has_letters and (is_boundary or (last.spaced and text != ""))
            if begins and document == last.document:
                yield last.closed(boundary)
            if begins or document != last.document:
                self._open = _Open(document, start, boundary)
            self._open.add(text, surprise)
