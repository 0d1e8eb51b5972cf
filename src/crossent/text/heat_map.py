"""The first tokens of a text, kept small until a page shows them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from crossent.lm.tokenizer import Vocabulary
from crossent.report import HeatMap, Layer, Marked
from crossent.text.records import Tokens, document_starts, spelled
from crossent.units import Unit, counted

MOST_TOKENS = 1_000_000
_KEPT = np.dtype(
    [("surprise", "f4"), ("entropy", "f4"), ("kl", "f4"), ("guess", "i4"), ("rival_guess", "i4")]
)
# The amounts that get the deepest colour. They are fixed, so that two pages can be compared.
_HOTTEST_NATS = 12.0


class Piece(NamedTuple):
    text: str
    lengths: NDArray[np.int32]
    figures: NDArray[Any]
    headings: dict[int, tuple[int, str | None]]
    """The number and name of each document, by the index of its first token in this piece."""


@dataclass(frozen=True)
class Excerpt:
    """Up to `MOST_TOKENS` of the `tokens` that have gone by. With `paired`, they have a KL."""

    vocabulary: Vocabulary
    paired: bool
    pieces: tuple[Piece, ...] = ()
    tokens: int = 0

    def extended(self, tokens: Tokens) -> Self:
        kept = tokens[: max(MOST_TOKENS - self.tokens, 0)]
        pieces = (*self.pieces, _piece(kept)) if len(kept) else self.pieces
        return replace(self, pieces=pieces, tokens=self.tokens + len(tokens))

    def block(self, unit: Unit, hottest_kl: float) -> HeatMap:
        caption = "Point at a token, or tap it, for its figures. Grey text is not scored."
        if self.tokens > MOST_TOKENS:
            caption += f" These are the first {MOST_TOKENS:,} of {counted(self.tokens, 'token')}."
        return HeatMap("The text", lambda: self._marked(unit, hottest_kl), caption)

    def _marked(self, unit: Unit, hottest_kl: float) -> Marked:
        figures = np.concatenate([piece.figures for piece in self.pieces])
        texts: list[str] = []
        headings: dict[int, tuple[int, str]] = {}
        for piece in self.pieces:
            for index, (number, name) in piece.headings.items():
                headings.setdefault(number, (len(texts) + index, name or f"Document {number}"))
            bounds = [0, *piece.lengths.cumsum().tolist()]
            texts += [piece.text[start:end] for start, end in pairwise(bounds)]

        def layer(label: str, name: str, hottest: float) -> Layer:
            nats = np.where(np.isnan(figures["surprise"]), np.nan, figures[name])
            return Layer(label, (nats / np.log(unit.base)).tolist(), hottest, unit.name)

        hottest = unit.convert(_HOTTEST_NATS)
        layers = [layer("Surprise", "surprise", hottest), layer("Entropy", "entropy", hottest)]
        notes = {"Top guess": self.vocabulary.spell(figures["guess"])}
        if self.paired:
            layers.append(layer("KL", "kl", hottest_kl or 1.0))
            notes["The other's guess"] = self.vocabulary.spell(figures["rival_guess"])
        return Marked(texts, list(headings.values()), layers, notes)


def shortened(pieces: Iterable[Piece], before: int) -> Iterator[Piece]:
    """As much of some pieces as fits in an excerpt, after so many tokens."""
    for text, lengths, figures, headings in pieces:
        if (room := MOST_TOKENS - before) > 0:
            early = {index: heading for index, heading in headings.items() if index < room}
            yield Piece(text[: lengths[:room].sum()], lengths[:room], figures[:room], early)
        before += len(lengths)


def _piece(tokens: Tokens) -> Piece:
    figures = tokens[list(_KEPT.names or ())].astype(_KEPT)
    figures["surprise"][~tokens["scored"]] = np.nan
    headings = {
        int(index): (int(tokens["document"][index]), tokens["name"][index])
        for index in document_starts(tokens)
    }
    lengths = np.fromiter(map(len, tokens["text"]), np.int32)
    return Piece(spelled(tokens), lengths, figures, headings)
