"""From the sum of the summaries to the figures. Everything is summed first and divided last."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from math import exp, inf, log
from typing import Any

import numpy as np

from crossent.errors import CrossentError
from crossent.lm.tokenizer import Vocabulary
from crossent.stats.intervals import Interval, from_clusters
from crossent.text.batches import Scorer
from crossent.text.heat_map import Excerpt
from crossent.text.records import Tokens, spelled
from crossent.text.result import Comparison, Document, Passage, Place, Positions, TextScore
from crossent.text.summary import Floats, Summary, Sums, percentiles, read_tally
from crossent.text.yardstick import Yardstick
from crossent.units import Unit

PERCENTILES = (1, 10, 50, 90, 99, 99.9, 100)
_LARGEST_EXPONENT = log(sys.float_info.max)


def conclude(
    scorers: list[Scorer], summary: Summary, yardstick: Yardstick, excerpt: Excerpt, unit: Unit
) -> TextScore:
    """There is a second scorer for a rival with another vocabulary."""
    numbers, sums = summary.stretches.read() if summary.names else (np.zeros(0, np.int64), Sums())
    total, protocol = _totals(sums), scorers[0].protocol
    if not total.bytes or (len(scorers) > 1 and not total.rival_bytes):
        raise CrossentError(
            "there is no text to score: "
            + ("no document has a second token" if summary.unscored_tokens else "it is empty")
        )
    documents = tuple(_documents(scorers, summary, numbers, sums, unit))
    return TextScore(
        unit=unit.name,
        model=scorers[0].model.description,
        protocol=protocol.name,
        context=protocol.context,
        stride=protocol.stride,
        special_tokens=scorers[0].vocabulary.special_tokens,
        bytes=int(total.bytes),
        **_figures(total.tokens, total.bytes, total.surprise, unit),
        interval=_interval(sums.tokens, sums.surprise, unit.base, least=0),
        xz_bits_per_byte=yardstick.bits_per_byte,
        entropy=unit.convert(total.entropy / total.tokens),
        accuracy=total.hits / total.tokens,
        unscored_tokens=summary.unscored_tokens,
        empty_documents=yardstick.documents - len(documents),
        special_strings=summary.special_strings,
        unknown_tokens=summary.unknown_tokens,
        carriage_returns=yardstick.carriage_returns,
        positions=tuple(_positions(summary, protocol.width - 1, unit)),
        passages=tuple(_passage(run, unit) for _, run in summary.passages.runs),
        against=_comparison(scorers, summary, sums, unit),
        documents=documents,
        _excerpt=excerpt,
    )


def _totals(sums: Sums) -> Sums:
    return Sums(*(float(np.sum(each)) for each in sums))


def _figures(tokens: float, size: float, nats: float, unit: Unit) -> dict[str, Any]:
    return {
        "tokens": int(tokens),
        "total": unit.convert(nats),
        "cross_entropy": unit.convert(nats / tokens),
        "perplexity": exp(nats / tokens) if nats / tokens < _LARGEST_EXPONENT else inf,
        "bits_per_byte": nats / log(2) / size if size else None,
    }


def _interval(weights: Floats, nats: Floats, base: float, least: float = -inf) -> Interval | None:
    totals = nats / log(base)
    ends = from_clusters(float(totals.sum() / weights.sum()), weights, totals).interval
    return ends and (max(ends[0], least), ends[1])


def _documents(
    scorers: list[Scorer], summary: Summary, numbers: Any, sums: Sums, unit: Unit
) -> Iterator[Document]:
    names = {number: name for pool in summary.names for number, name in pool.items()}
    numbers, starts = np.unique(numbers, return_index=True)
    for number, column in zip(numbers.tolist(), np.add.reduceat(sums, starts, 1).T, strict=True):
        each = Sums(*column.tolist())
        if each.tokens:
            figures = _figures(each.tokens, each.bytes, each.surprise, unit)
            difference = _difference(each, scorers[0].rival is not None, unit)
            yield Document(
                number, names[number], bytes=int(each.bytes), difference=difference, **figures
            )


def _difference(total: Sums, paired: bool, unit: Unit) -> float | None:
    if paired:
        return unit.convert((total.surprise - total.rival_surprise) / total.tokens)
    if not (total.bytes and total.rival_bytes):
        return None
    return float(total.surprise / total.bytes - total.rival_surprise / total.rival_bytes) / log(2)


def _positions(summary: Summary, most: int, unit: Unit) -> Iterator[Positions]:
    """Positions 1, 2 to 3, 4 to 7 and so on. A last one on its own joins those before it."""
    powers, sums = read_tally(summary.positions)
    top = max(1, (most - 1).bit_length())
    for power in np.unique(np.minimum(powers, top)).tolist():
        tokens, nats = sums[:, np.minimum(powers, top) == power].sum(1).tolist()
        last = most if power == top else 2**power - 1
        yield Positions(2 ** (power - 1), last, int(tokens), unit.convert(nats / tokens))


def _passage(run: Tokens, unit: Unit) -> Passage:
    text, start = spelled(run), int(run["start"][0])
    surprise = unit.convert(float(run["surprise"].sum()))
    return Passage(int(run["document"][0]), start, start + len(text), text, len(run), surprise)


def _comparison(
    scorers: list[Scorer], summary: Summary, sums: Sums, unit: Unit
) -> Comparison | None:
    scorer, total = scorers[0], _totals(sums)
    rival = scorer.rival or scorers[-1].model
    if scorer.rival is None and len(scorers) == 1:
        return None
    # Unscored tokens may leave two tokenizers with slightly different numbers of bytes, and
    # infinity on both sides leaves no difference.
    with np.errstate(invalid="ignore"):
        gaps = sums.surprise - sums.rival_surprise * (total.bytes / total.rival_bytes)
    comparison = Comparison(
        model=rival.description,
        **_figures(total.rival_tokens, total.rival_bytes, total.rival_surprise, unit),
        difference=_difference(total, scorer.rival is not None, unit),
        difference_unit="bits per byte",
        interval=_interval(sums.bytes, gaps, base=2),
    )
    if scorer.rival is None:
        unknown = summary.rival_unknown_tokens
        return replace(comparison, reason=_reason(*scorers), unknown_tokens=unknown)
    points = percentiles(summary, PERCENTILES) / log(unit.base)
    places = tuple(_place(run, scorer.vocabulary, unit) for _, run in summary.places.runs)
    return replace(
        comparison,
        difference_unit=f"{unit.name} per token",
        interval=_interval(sums.tokens, gaps, unit.base),
        unknown_tokens=summary.unknown_tokens,
        kl=unit.convert(total.kl / total.tokens),
        kl_interval=_interval(sums.tokens, sums.kl, unit.base, least=0),
        kl_percentiles=dict(zip(map(str, PERCENTILES), points.tolist(), strict=True)),
        same_top=total.same_top / total.tokens,
        worst_places=places,
    )


def _reason(ours: Scorer, theirs: Scorer) -> str:
    sizes = ours.model.outcomes, theirs.model.outcomes
    how = "of one size" if sizes[0] == sizes[1] else "of {:,} and {:,} tokens".format(*sizes)
    return (
        f"The models have different vocabularies, {how}, so they are compared in bits per byte. "
        "KL and the agreement of top tokens need one vocabulary."
    )


def _place(run: Tokens, vocabulary: Vocabulary, unit: Unit) -> Place:
    token = run[-1]
    guess, other = vocabulary.spell(np.array([token["guess"], token["rival_guess"]]))
    document, start, kl = int(token["document"]), int(token["start"]), float(token["kl"])
    return Place(document, start, spelled(run[:-1]), token["text"], guess, other, unit.convert(kl))
