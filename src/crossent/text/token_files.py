"""The per-token and per-word output files, written one pool at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.files import PathLike, check_output
from crossent.tables.buffers import from_numpy, from_texts
from crossent.tables.formats import row_file
from crossent.text.scorer import Scorer
from crossent.text.tokens import END, Tokens
from crossent.units import Unit

Write = Callable[[Tokens], None]


class Word(NamedTuple):
    """A word without its surrounding white space. Figures are in nats, and NaN if unscored."""

    document: int
    start: int
    end: int
    word: str
    tokens: int
    surprisal: float
    uncorrected: float


@dataclass
class _PartialWord:
    """The tokens since the last complete word."""

    document: int = 0
    start: int = 0
    boundary_before: float = 0.0
    texts: list[str] = field(default_factory=list)
    surprise: float = 0.0
    has_letters: bool = False
    ends_in_space: bool = False

    def add(self, text: str, surprise: float) -> None:
        self.texts.append(text)
        self.surprise += surprise
        self.has_letters |= bool(text.strip())
        self.ends_in_space = text[-1].isspace() if text else self.ends_in_space

    def finish(self, boundary_after: float) -> Word:
        text = "".join(self.texts)
        start, word = self.start + len(text) - len(text.lstrip()), text.strip()
        # Rounding could take a certain word just below 0.
        surprisal = max(self.surprise - self.boundary_before + boundary_after, 0.0)
        end = start + len(word)
        return Word(self.document, start, end, word, len(self.texts), surprisal, self.surprise)


class WordGrouper:
    """Groups tokens into words, across pools. `boundaries` flags the ids that start a word.

    Where tokens carry a leading space, a word is complete only once the next token is seen to
    start with one. So the surprise that a new word starts is moved to the word before it:

        surprisal = Σ the tokens' surprise − boundary before the word + boundary after it
    """

    def __init__(self, boundaries: NDArray[np.bool_]) -> None:
        self._boundaries, self._partial = boundaries, _PartialWord()

    def completed_by(self, tokens: Tokens) -> Iterator[Word]:
        ends = tokens["id"] == END
        flagged = self._boundaries[tokens["id"]] | ends
        # After a token such as ".\n", the next word starts with no space, and nothing is moved.
        moved = np.where(flagged, np.where(tokens["scored"] | ends, tokens["boundary"], nan), 0.0)
        surprises = np.where(tokens["scored"], tokens["surprise"], nan)
        columns = tokens["document"], tokens["start"], tokens["text"], surprises, moved, flagged
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for document, start, text, surprise, boundary, is_boundary in rows:
            last = self._partial
            begins = last.has_letters and (is_boundary or (last.ends_in_space and text != ""))
            if begins and document == last.document:
                yield last.finish(boundary)
            if begins or document != last.document:
                self._partial = _PartialWord(document, start, boundary)
            self._partial.add(text, surprise)


@contextmanager
def token_files(
    tokens: PathLike | None, words: PathLike | None, scorer: Scorer, unit: Unit, inputs: set[Path]
) -> Iterator[Write]:
    """A function that adds a pool to each of the files that were asked for."""
    with ExitStack() as files:
        add_tokens = tokens and files.enter_context(row_file(tokens, inputs))
        add_words = words and files.enter_context(row_file(words, inputs))
        grouper = None if scorer.boundaries is None else WordGrouper(scorer.boundaries)

        def write(pool: Tokens) -> None:
            if add_tokens:
                add_tokens(_token_rows(pool[pool["scored"]], scorer, unit))
            if add_words and grouper:
                add_words(_word_rows(list(grouper.completed_by(pool)), unit))

        yield write
        # The input files of an iterator are known only now.
        for path in filter(None, [tokens, words]):
            check_output(path, inputs)


def _token_rows(tokens: Tokens, scorer: Scorer, unit: Unit) -> pa.RecordBatch:
    lengths = np.fromiter(map(len, tokens["text"]), np.int64)
    columns = {
        "document": from_numpy(tokens["document"]),
        "start": from_numpy(tokens["start"]),
        "end": from_numpy(tokens["start"] + lengths),
        "token": from_texts(tokens["text"].tolist()),
        "token_id": from_numpy(tokens["id"]),
        "position": from_numpy(tokens["position"]),
        f"surprise_{unit.name}": _amounts(tokens["surprise"], unit),
        f"entropy_{unit.name}": _amounts(tokens["entropy"], unit),
        "top_guess": from_texts(scorer.tokenizer.decode_each(tokens["guess"])),
    }
    if scorer.against:
        columns |= {
            f"against_{unit.name}": _amounts(tokens["against_surprise"], unit),
            "against_top_guess": from_texts(scorer.tokenizer.decode_each(tokens["against_guess"])),
            f"kl_{unit.name}": _amounts(tokens["kl"], unit),
        }
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _word_rows(words: list[Word], unit: Unit) -> pa.RecordBatch:
    def numbers(name: str) -> pa.Array:
        return from_numpy(np.array([getattr(word, name) for word in words], np.int64))

    columns = {
        **{name: numbers(name) for name in ("document", "start", "end")},
        "word": from_texts([word.word for word in words]),
        "tokens": numbers("tokens"),
        f"surprisal_{unit.name}": _amounts([word.surprisal for word in words], unit),
        f"uncorrected_{unit.name}": _amounts([word.uncorrected for word in words], unit),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _amounts(nats: Any, unit: Unit) -> pa.Array:
    """Convert to the unit, in float32, which is all the precision there is. NaN becomes null."""
    values = np.divide(nats, np.log(unit.base)).astype(np.float32)
    return from_numpy(values, valid=~np.isnan(values))
