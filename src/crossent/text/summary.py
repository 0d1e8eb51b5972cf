"""What a pool of scored tokens reduces to. Summaries add, in any order.

A summary is of bounded size, but for a few numbers and a name for each document.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from heapq import nlargest
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from crossent.stats.mergeable import Tally, highest
from crossent.tables.buffers import from_numpy, to_numpy
from crossent.text.records import Tokens, document_starts

PASSAGE_TOKENS = 12
LEADING_TOKENS = 6
MOST_PASSAGES = 20
MOST_CUTS = 32
_OFFSET_BITS = 36
_SHORTEST_STRETCH = 128
# KL is counted in bins of float32 values with ten bits of mantissa, which are 0.1% wide.
_DROPPED_BITS = 13

Floats = NDArray[np.float64]


class Sums(NamedTuple):
    """Sums over the scored tokens of each stretch of text."""

    tokens: Any = 0.0
    bytes: Any = 0.0
    surprise: Any = 0.0
    entropy: Any = 0.0
    hits: Any = 0.0
    rival_tokens: Any = 0.0
    rival_bytes: Any = 0.0
    rival_surprise: Any = 0.0
    kl: Any = 0.0
    same_top: Any = 0.0


@dataclass(frozen=True)
class Stretches:
    """Sums for stretches of text that are long enough to be taken as independent.

    A stretch is a document, or `width` characters of a longer one. The width is the least power of
    two that makes at most `MOST_CUTS` cuts in all, so it does not depend on the tokenizer.
    """

    tally: Tally = field(default_factory=Tally)
    width: int = _SHORTEST_STRETCH

    @classmethod
    def of(cls, tokens: Tokens, sums: Sums) -> Self:
        keys = tokens["document"] << _OFFSET_BITS | tokens["start"]
        return cls(_tally(keys, *sums)).merged()

    def __add__(self, other: Self) -> Self:
        both = replace(self, tally=self.tally + other.tally, width=max(self.width, other.width))
        return both.merged() if len(both.tally.pieces) == 1 else both

    def merged(self) -> Self:
        keys, sums = read_tally(self.tally)
        width = self.width
        while np.count_nonzero(np.unique(keys & -width) % 2**_OFFSET_BITS) > MOST_CUTS:
            width *= 2
        return replace(self, tally=_tally(keys & -width, *sums), width=width)

    def read(self) -> tuple[NDArray[np.int64], Sums]:
        """Each stretch's document, and its sums, in the order of the text."""
        keys, sums = read_tally(self.merged().tally)
        return keys >> _OFFSET_BITS, Sums(*sums)


@dataclass(frozen=True)
class Highest:
    """The runs of tokens that rank highest. Adding puts them in order; the earlier wins a tie."""

    runs: tuple[tuple[float, Tokens], ...] = ()

    def __add__(self, other: Self) -> Self:
        def rank(run: tuple[float, Tokens]) -> tuple[float, int, int]:
            return run[0], -run[1]["document"][-1], -run[1]["start"][-1]

        return replace(self, runs=tuple(nlargest(MOST_PASSAGES, self.runs + other.runs, rank)))


@dataclass(frozen=True)
class Summary:
    """`positions` has sums for each power of two, and `divergences` is a histogram of KL.

    `passages` rank by their surprise, and `places` by the KL of their last token.
    """

    stretches: Stretches = field(default_factory=Stretches)
    names: tuple[dict[int, str | None], ...] = ()
    positions: Tally = field(default_factory=Tally)
    divergences: Tally = field(default_factory=Tally)
    passages: Highest = Highest()
    places: Highest = Highest()
    unscored_tokens: int = 0
    special_strings: int = 0
    unknown_tokens: int = 0
    rival_unknown_tokens: int = 0

    def __add__(self, other: Self) -> Self:
        names = [each.name for each in fields(self)]
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})


def summarise(tokens: Tokens, unknown: int | None, paired: bool) -> Summary:
    """`unknown` is the id of the unknown token. With `paired`, the records have a rival's too."""
    scored = tokens[tokens["scored"]]
    ones, surprise = np.ones(len(scored)), scored["surprise"]
    hits, firsts = scored["guess"] == scored["id"], tokens[document_starts(tokens)]
    sums = Sums(ones, scored["bytes"], surprise, scored["entropy"], hits)
    if paired:
        sums = sums._replace(
            rival_tokens=ones,
            rival_bytes=scored["bytes"],
            rival_surprise=scored["rival_surprise"],
            kl=scored["kl"],
            same_top=scored["guess"] == scored["rival_guess"],
        )
    return Summary(
        stretches=Stretches.of(scored, sums),
        names=(dict(zip(firsts["document"].tolist(), firsts["name"], strict=True)),),
        positions=_tally(np.frexp(scored["position"])[1], ones, surprise),
        divergences=_tally(_bins(scored["kl"]), ones) if paired else Tally(),
        passages=_passages(tokens),
        places=_places(tokens),
        unscored_tokens=len(tokens) - len(scored),
        special_strings=int(tokens["special_strings"].sum()),
        unknown_tokens=int(np.count_nonzero(scored["id"] == unknown)),
    )


def summarise_rival(tokens: Tokens, unknown: int | None) -> Summary:
    """The part of a rival that has tokens of its own."""
    scored = tokens[tokens["scored"]]
    sums = Sums(rival_tokens=1.0, rival_bytes=scored["bytes"], rival_surprise=scored["surprise"])
    unknowns = int(np.count_nonzero(scored["id"] == unknown))
    return Summary(Stretches.of(scored, sums), rival_unknown_tokens=unknowns)


def percentiles(summary: Summary, points: Sequence[float]) -> Floats:
    """Those of the KL, as `numpy.percentile` would give them. The largest value is exact."""
    bins, (counts,) = read_tally(summary.divergences)
    values = (bins << _DROPPED_BITS).astype(np.int32).view(np.float32).repeat(2)
    lasts = counts.cumsum() - 1
    ranks = np.column_stack([lasts - counts + 1, lasts]).ravel()
    found = np.interp(np.divide(points, 100) * lasts[-1], ranks, values)
    largest = max((kl for kl, _ in summary.places.runs), default=0.0)
    return np.where(np.equal(points, 100), largest, np.minimum(found, largest))


def read_tally(tally: Tally) -> tuple[NDArray[np.int64], Floats]:
    """The keys in order, and their sums."""
    ((keys, sums),) = tally.compacted().pieces
    order = to_numpy(keys, np.int64).argsort()
    return to_numpy(keys, np.int64)[order], sums[:, order]


def _tally(keys: NDArray[np.integer], *sums: Any) -> Tally:
    lines = np.array([np.broadcast_to(each, keys.shape) for each in sums], float)
    return Tally(((from_numpy(keys.astype(np.int64)), lines),)).compacted()


def _bins(values: NDArray[np.float32]) -> NDArray[np.int32]:
    return (values.view(np.int32) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS


def _passages(tokens: Tokens) -> Highest:
    """The most surprising runs of tokens that do not overlap, each within one document."""
    documents = tokens["document"]
    stops = np.minimum(
        np.arange(len(tokens)) + PASSAGE_TOKENS, documents.searchsorted(documents, "right")
    )
    # An impossible token outranks all others, but must not make the running sum infinite.
    running = np.append(0, np.minimum(tokens["surprise"], 1e6).cumsum())
    ranks = np.where(tokens["scored"], running[stops] - running[:-1], 0)
    runs: list[tuple[float, Tokens]] = []
    while len(runs) < MOST_PASSAGES and ranks.any():
        start = ranks.argmax()
        runs.append((float(ranks[start]), tokens[start : stops[start]].copy()))
        ranks[stops.searchsorted(start, "right") : stops[start]] = 0
    return Highest(tuple(runs))


def _places(tokens: Tokens) -> Highest:
    """The tokens with the highest KL, each after a few that lead up to it."""
    documents, kl = tokens["document"], tokens["kl"].astype(float)
    lasts = highest(kl, MOST_PASSAGES)
    firsts = np.maximum(lasts - LEADING_TOKENS, documents.searchsorted(documents[lasts]))
    spans = zip(firsts, lasts, strict=True)
    return Highest(tuple((float(kl[b]), tokens[a : b + 1].copy()) for a, b in spans if kl[b] > 0))
