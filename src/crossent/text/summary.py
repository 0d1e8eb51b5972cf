"""What scored tokens reduce to: a mergeable summary, and an excerpt for the heat map.

Summaries add in any order. Their size is bounded, except for a name and a few sums per document.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from heapq import nlargest
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from crossent.lm.source import NO_GUESS, Source, Vocabulary
from crossent.stats.intervals import Floats
from crossent.stats.mergeable import Tally
from crossent.stats.rankings import highest
from crossent.tables.buffers import from_numpy, to_numpy
from crossent.text.corpus import CorpusStats
from crossent.text.tokens import Protocol, Tokens, document_starts, text_of

MAX_CUTS = 32
MIN_WIDTH = 128
_OFFSET_BITS = 36
UNCUT = 2**_OFFSET_BITS
"""The width at which each stretch is a whole document."""
_MAX_PIECES = 256

PASSAGE_TOKENS = 12
LEADING_TOKENS = 6
MAX_PASSAGES = 20
# KL is counted in bins of float32 values with ten bits of mantissa, which are 0.1% wide.
_DROPPED_BITS = 13

MAX_EXCERPT_TOKENS = 1_000_000
_EXCERPT_FIELDS = np.dtype(
    [("surprise", "f4"), ("entropy", "f4"), ("kl", "f4"), ("guess", "i4"), ("against_guess", "i4")]
)

Integers = NDArray[np.int64]


class Sums(NamedTuple):
    """Sums over scored tokens. Each field is a number, or an array with one for each stretch.

    NaN is a sum that the source cannot give. Beside arrays, the only numbers are that and 0.
    """

    tokens: Any = 0.0
    bytes: Any = 0.0
    surprise: Any = 0.0
    entropy: Any = 0.0
    hits: Any = 0.0
    against_tokens: Any = 0.0
    against_bytes: Any = 0.0
    against_surprise: Any = 0.0
    kl: Any = 0.0
    same_top: Any = 0.0

    def at(self, index: Any) -> "Sums":
        return Sums(*(each[index] if np.ndim(each) else each for each in self))

    def total(self) -> "Sums":
        return Sums(*(float(np.sum(each)) for each in self))


@dataclass(frozen=True)
class Stretches:
    """Sums by stretch of text, in `pieces` of keys and sums. They are the intervals' clusters.

    A stretch is a document, or `width` characters of a longer one. The width is the least power of
    two that makes at most `MAX_CUTS` cuts in all, so it does not depend on the tokenizer.
    """

    pieces: tuple[tuple[Integers, Sums], ...] = ()
    width: int = MIN_WIDTH

    @classmethod
    def of(cls, documents: Integers, offsets: Integers, sums: Sums) -> Self:
        return cls(((documents << _OFFSET_BITS | offsets, sums),)).merged()

    def __add__(self, other: Self) -> Self:
        both = replace(self, pieces=self.pieces + other.pieces, width=max(self.width, other.width))
        return both.merged() if len(both.pieces) > _MAX_PIECES else both

    def merged(self) -> Self:
        """The same sums as one piece, with each stretch once and in the order of the text."""
        pieces = self.pieces or ((np.zeros(0, np.int64), Sums()),)
        keys, width = np.concatenate([keys for keys, _ in pieces]), self.width
        cuts = keys[keys & UNCUT - width != 0]
        while np.count_nonzero((cuts := np.unique(cuts & -width)) & UNCUT - 1) > MAX_CUTS:
            width *= 2
        lengths = [len(keys) for keys, _ in pieces]
        fields = zip(*(sums for _, sums in pieces), strict=True)
        sums, keys = Sums(*(_joined(each, lengths) for each in fields)), keys & -width
        if (keys[1:] <= keys[:-1]).any():
            order = keys.argsort(kind="stable")
            starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
            keys = keys[order][starts]
            sums = Sums(*(np.add.reduceat(x, starts) if np.ndim(x) else x for x in sums.at(order)))
        return replace(self, pieces=((keys, sums),), width=width)

    def read(self) -> tuple[Integers, Sums]:
        """Each stretch's document, and its sums as arrays."""
        ((keys, sums),) = self.merged().pieces
        return keys >> _OFFSET_BITS, Sums(*(np.broadcast_to(each, keys.shape) for each in sums))

    def by_document(self) -> tuple[Integers, Sums]:
        """The documents that have a scored token, and their sums."""
        return replace(self, width=UNCUT).read()


def _joined(parts: Sequence[Any], lengths: list[int]) -> Any:
    if not any(map(np.ndim, parts)) and len(set(map(str, parts))) == 1:
        return parts[0]
    arrays = [np.broadcast_to(part, length) for part, length in zip(parts, lengths, strict=True)]
    return np.concatenate(arrays, dtype=float)


def aligned(models: Sequence[Stretches]) -> list[Sums]:
    """Several models' sums over the same stretches, even if their tokenizers differ."""
    pieces = [piece for each in models for piece in each.pieces]
    width = max(each.width for each in models)
    zeros = Stretches(tuple((keys, Sums()) for keys, _ in pieces), width).merged()
    return [(each + zeros).read()[1] for each in models]


@dataclass(frozen=True)
class TopRuns:
    """The top-k runs of tokens, as (rank, run). Adding sorts them; the earlier wins a tie."""

    runs: tuple[tuple[float, Tokens], ...] = ()

    def __add__(self, other: Self) -> Self:
        def rank(run: tuple[float, Tokens]) -> tuple[float, int, int]:
            return run[0], -run[1]["document"][-1], -run[1]["start"][-1]

        return replace(self, runs=tuple(nlargest(MAX_PASSAGES, self.runs + other.runs, rank)))


@dataclass(frozen=True)
class Summary:
    """What scored tokens reduce to.

    `positions` has sums for each power of two of the position, and `kl_histogram` counts tokens by
    their KL. `passages` rank by their surprise, and `divergences` by the KL of their last token.
    `choices` has the tokens and surprise of each choice of each question.
    """

    stretches: Stretches = field(default_factory=Stretches)
    names: tuple[Mapping[int, str | None], ...] = ()
    positions: Tally = field(default_factory=Tally)
    kl_histogram: Tally = field(default_factory=Tally)
    passages: TopRuns = TopRuns()
    divergences: TopRuns = TopRuns()
    unscored_tokens: int = 0
    special_strings: int = 0
    unknown_tokens: int = 0
    against_unknown_tokens: int = 0
    choices: Tally = field(default_factory=Tally)

    def __add__(self, other: Self) -> Self:
        names = [each.name for each in fields(self)]
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})


def summarise(tokens: Tokens, unknown_id: int | None, paired: bool) -> Summary:
    """Summarise a pool. With `paired`, the records have the second model's fields too."""
    scored = tokens[tokens["scored"]]
    ones, surprise = np.ones(len(scored)), scored["surprise"]
    hits = np.where(scored["guess"] == NO_GUESS, np.nan, scored["guess"] == scored["id"])
    firsts = tokens[document_starts(tokens)]
    sums = Sums(ones, scored["bytes"], surprise, scored["entropy"], hits)
    if paired:
        sums = sums._replace(
            against_tokens=ones,
            against_bytes=scored["bytes"],
            against_surprise=scored["against_surprise"],
            kl=scored["kl"],
            same_top=scored["guess"] == scored["against_guess"],
        )
    return Summary(
        stretches=Stretches.of(scored["document"], scored["start"], sums),
        names=(dict(zip(firsts["document"].tolist(), firsts["name"], strict=True)),),
        positions=by_position(scored["position"], surprise),
        kl_histogram=_tally(_bins(scored["kl"]), ones) if paired else Tally(),
        passages=_passages(tokens),
        divergences=_divergences(tokens),
        unscored_tokens=len(tokens) - len(scored),
        special_strings=int(tokens["special_strings"].sum()),
        unknown_tokens=int(np.count_nonzero(scored["id"] == unknown_id)),
    )


def summarise_against(tokens: Tokens, unknown_id: int | None) -> Summary:
    """Summarise a pool of a second model that has a different vocabulary."""
    scored = tokens[tokens["scored"]]
    sums = Sums(
        against_tokens=np.ones(len(scored)),
        against_bytes=scored["bytes"],
        against_surprise=scored["surprise"],
    )
    unknowns = int(np.count_nonzero(scored["id"] == unknown_id))
    return Summary(
        Stretches.of(scored["document"], scored["start"], sums), against_unknown_tokens=unknowns
    )


def summarise_choices(tokens: Tokens) -> Summary:
    """Summarise a pool of questions. The keys put their choices in order."""
    keys = tokens["document"] << 32 | tokens["choice"]
    return Summary(choices=_tally(keys, tokens["scored"], tokens["surprise"]))


def by_position(positions: NDArray[np.integer], surprise: Floats) -> Tally:
    """The count and the surprise of the tokens, for each power of two of their positions."""
    sums = np.array([np.bincount(positions), np.bincount(positions, surprise)])
    found = np.flatnonzero(sums[0])
    return _tally(np.frexp(found)[1], *sums[:, found])


def percentiles(summary: Summary, points: Sequence[float]) -> Floats:
    """Percentiles of KL from its histogram, interpolated as in NumPy. The maximum is exact."""
    bins, (counts,) = read_tally(summary.kl_histogram)
    values = (bins << _DROPPED_BITS).astype(np.int32).view(np.float32).repeat(2)
    lasts = counts.cumsum() - 1
    ranks = np.column_stack([lasts - counts + 1, lasts]).ravel()
    found = np.interp(np.divide(points, 100) * lasts[-1], ranks, values)
    largest = max((kl for kl, _ in summary.divergences.runs), default=0.0)
    return np.where(np.equal(points, 100), largest, np.minimum(found, largest))


def read_tally(tally: Tally) -> tuple[NDArray[np.int64], Floats]:
    """The keys in order, and their sums."""
    ((keys, sums),) = tally.compacted().pieces
    order = to_numpy(keys, np.int64).argsort()
    return to_numpy(keys, np.int64)[order], sums[:, order]


def _tally(keys: NDArray[np.integer], *sums: Any) -> Tally:
    rows = np.array([np.broadcast_to(each, keys.shape) for each in sums], float)
    return Tally(((from_numpy(keys.astype(np.int64)), rows),)).compacted()


def _bins(values: NDArray[np.float32]) -> NDArray[np.int32]:
    return (values.view(np.int32) + (1 << _DROPPED_BITS - 1)) >> _DROPPED_BITS


def _passages(tokens: Tokens) -> TopRuns:
    """The most surprising runs of scored tokens that do not overlap, each within one document."""
    documents, places = tokens["document"], np.arange(len(tokens))
    unscored = np.append(places[~tokens["scored"]], len(tokens))
    limits = np.minimum(
        documents.searchsorted(documents, "right"), unscored[unscored.searchsorted(places)]
    )
    stops = np.minimum(places + PASSAGE_TOKENS, limits)
    # An impossible token outranks all others, but must not make the running sum infinite.
    running = np.append(0, np.minimum(tokens["surprise"], 1e6).cumsum())
    ranks = np.where(tokens["scored"], running[stops] - running[:-1], 0)
    runs: list[tuple[float, Tokens]] = []
    while len(runs) < MAX_PASSAGES and ranks.any():
        start = ranks.argmax()
        runs.append((float(ranks[start]), tokens[start : stops[start]].copy()))
        ranks[stops.searchsorted(start, "right") : stops[start]] = 0
    return TopRuns(tuple(runs))


def _divergences(tokens: Tokens) -> TopRuns:
    """The tokens with the highest KL, each after a few that lead up to it."""
    documents, kl = tokens["document"], tokens["kl"].astype(float)
    lasts = highest(kl, MAX_PASSAGES)
    firsts = np.maximum(lasts - LEADING_TOKENS, documents.searchsorted(documents[lasts]))
    spans = zip(firsts, lasts, strict=True)
    return TopRuns(tuple((float(kl[b]), tokens[a : b + 1].copy()) for a, b in spans if kl[b] > 0))


class ExcerptPart(NamedTuple):
    """Consecutive tokens, stored compactly: their joined text, lengths and figures."""

    text: str
    lengths: NDArray[np.int32]
    figures: NDArray[Any]
    headings: dict[int, tuple[int, str | None]]
    """The number and name of each document, by the index of its first token in this piece."""


@dataclass(frozen=True)
class Excerpt:
    """The first `MAX_EXCERPT_TOKENS` tokens, for the heat map.

    `tokens` counts all that were seen. With `paired`, they have a second model's figures too.
    """

    vocabulary: Vocabulary
    paired: bool
    parts: tuple[ExcerptPart, ...] = ()
    tokens: int = 0

    def extended(self, tokens: Tokens) -> Self:
        kept = tokens[: max(MAX_EXCERPT_TOKENS - self.tokens, 0)]
        parts = (*self.parts, _excerpt_part(kept)) if len(kept) else self.parts
        return replace(self, parts=parts, tokens=self.tokens + len(tokens))


def truncated(parts: Iterable[ExcerptPart], before: int) -> Iterator[ExcerptPart]:
    """The parts that still fit in an excerpt which already has `before` tokens."""
    for text, lengths, figures, headings in parts:
        if (room := MAX_EXCERPT_TOKENS - before) > 0:
            early = {index: heading for index, heading in headings.items() if index < room}
            yield ExcerptPart(text[: lengths[:room].sum()], lengths[:room], figures[:room], early)
        before += len(lengths)


def _excerpt_part(tokens: Tokens) -> ExcerptPart:
    figures = tokens[list(_EXCERPT_FIELDS.names or ())].astype(_EXCERPT_FIELDS)
    figures["surprise"][~tokens["scored"]] = np.nan
    headings = {
        int(index): (int(tokens["document"][index]), tokens["name"][index])
        for index in document_starts(tokens)
    }
    lengths = np.fromiter(map(len, tokens["text"]), np.int32)
    return ExcerptPart(text_of(tokens), lengths, figures, headings)


@dataclass(frozen=True)
class Setup:
    """What was scored, and how. With `paired`, the second source read the same tokens."""

    source: Source
    against: Source | None = None
    paired: bool = False
    protocol: Protocol | None = None
    special_tokens: bool = False


class Outcome(NamedTuple):
    """All that a result is made from. `name` is that of the files, if there are any."""

    setup: Setup
    summary: Summary
    stats: CorpusStats
    excerpt: Excerpt
    name: str
