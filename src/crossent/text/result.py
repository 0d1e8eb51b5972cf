"""`TextScore`, and how its figures are computed from a summary."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import exp, inf, log
from typing import Any

import numpy as np

from crossent.errors import CrossentError
from crossent.lm.tokenizer import Tokenizer
from crossent.report import Block, Result
from crossent.report.result import as_data
from crossent.stats.intervals import Interval, from_clusters
from crossent.text.corpus import CorpusStats
from crossent.text.metrics import (
    Comparison,
    Divergence,
    DocumentScore,
    Passage,
    PositionBucket,
    TextMetrics,
)
from crossent.text.report import report_blocks
from crossent.text.scorer import Scorer
from crossent.text.summary import Excerpt, Floats, Summary, Sums, percentiles, read_tally
from crossent.text.tokens import Tokens, text_of
from crossent.units import Unit

PERCENTILES = (1, 10, 50, 90, 99, 99.9, 100)
_LARGEST_EXPONENT = log(sys.float_info.max)


@dataclass(frozen=True, repr=False)
class TextScore(TextMetrics, Result):
    """How well a language model predicts a text. The attributes are the keys of the JSON.

    Attributes:
        unit: `"nats"` or `"bits"`, for every amount of surprise.
        model: The model's `name`, `revision`, `dtype` and `device`, and if a `head` was used.
        protocol: `"rolling"` or `"hf"`.
        context: The tokens in a window.
        stride: The tokens by which each window moved on.
        special_tokens: Whether strings such as `</s>` were read as special tokens.
        tokens: The number of scored tokens.
        bytes: Their size in UTF-8.
        total: Their summed surprise.
        cross_entropy: The mean surprise per token.
        interval: Its 95% interval, or None if the text is a single stretch.
        perplexity: The exponential of the cross-entropy in nats.
        bits_per_byte: The total in bits over the bytes, which is comparable across tokenizers.
        xz_bits_per_byte: What `xz -6e` needs for the same text.
        entropy: The mean entropy of the model's forecasts.
        accuracy: The share of tokens that were the model's most likely one.
        unscored_tokens: The tokens in prompts, or with nothing before them in a window.
        empty_documents: The documents that had no token to score.
        special_strings: The strings in the text that look like special tokens.
        unknown_tokens: The tokenizer's unknown tokens. Above 0, the figures are too low.
        carriage_returns: The carriage returns in the text.
        positions: The loss by position in the window.
        passages: The 20 most surprising runs of 12 tokens.
        against: The comparison with a second model, if there was one.
        documents: The figures of each document that is not empty.
    """

    title = "Cross-entropy of a language model"

    _excerpt: Excerpt = field(compare=False)

    def blocks(self) -> Iterable[Block]:
        """The report, starting with its conclusion."""
        return report_blocks(self, self._excerpt)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data, with the keys of the command's JSON."""
        return {key: as_data(value) for key, value in vars(self).items() if key != "_excerpt"}


def build_result(
    scorers: list[Scorer], summary: Summary, stats: CorpusStats, excerpt: Excerpt, unit: Unit
) -> TextScore:
    """Turn the merged summary into figures. Everything is summed first and divided last.

    There are two scorers if the second model has a different vocabulary.
    """
    numbers, sums = summary.stretches.read() if summary.names else (np.zeros(0, np.int64), Sums())
    total, protocol = _totals(sums), scorers[0].protocol
    if not total.bytes or (len(scorers) > 1 and not total.against_bytes):
        raise CrossentError(
            "there is no text to score: "
            + ("no document has a second token" if summary.unscored_tokens else "it is empty")
        )
    documents = tuple(_documents(scorers, summary, numbers, sums, unit))
    return TextScore(
        unit=unit.name,
        model=scorers[0].model.info,
        protocol=protocol.name,
        context=protocol.context,
        stride=protocol.stride,
        special_tokens=scorers[0].tokenizer.special_tokens,
        bytes=int(total.bytes),
        **_loss_fields(total.tokens, total.bytes, total.surprise, unit),
        interval=_interval(sums.tokens, sums.surprise, unit.base, minimum=0),
        xz_bits_per_byte=stats.xz_bits_per_byte,
        entropy=unit.convert(total.entropy / total.tokens),
        accuracy=total.hits / total.tokens,
        unscored_tokens=summary.unscored_tokens,
        empty_documents=stats.documents - len(documents),
        special_strings=summary.special_strings,
        unknown_tokens=summary.unknown_tokens,
        carriage_returns=stats.carriage_returns,
        positions=tuple(_positions(summary, protocol.width - 1, unit)),
        passages=tuple(_passage(run, unit) for _, run in summary.passages.runs),
        against=_comparison(scorers, summary, sums, unit),
        documents=documents,
        _excerpt=excerpt,
    )


def _totals(sums: Sums) -> Sums:
    return Sums(*(float(np.sum(each)) for each in sums))


def _loss_fields(tokens: float, size: float, nats: float, unit: Unit) -> dict[str, Any]:
    return {
        "tokens": int(tokens),
        "total": unit.convert(nats),
        "cross_entropy": unit.convert(nats / tokens),
        "perplexity": exp(nats / tokens) if nats / tokens < _LARGEST_EXPONENT else inf,
        "bits_per_byte": nats / log(2) / size if size else None,
    }


def _interval(weights: Floats, nats: Floats, base: float, minimum: float = -inf) -> Interval | None:
    totals = nats / log(base)
    ends = from_clusters(float(totals.sum() / weights.sum()), weights, totals).interval
    return ends and (max(ends[0], minimum), ends[1])


def _documents(
    scorers: list[Scorer], summary: Summary, numbers: Any, sums: Sums, unit: Unit
) -> Iterator[DocumentScore]:
    names = {number: name for pool in summary.names for number, name in pool.items()}
    numbers, starts = np.unique(numbers, return_index=True)
    for number, column in zip(numbers.tolist(), np.add.reduceat(sums, starts, 1).T, strict=True):
        each = Sums(*column.tolist())
        if each.tokens:
            figures = _loss_fields(each.tokens, each.bytes, each.surprise, unit)
            difference = _difference(each, scorers[0].against is not None, unit)
            yield DocumentScore(
                number, names[number], bytes=int(each.bytes), difference=difference, **figures
            )


def _difference(total: Sums, paired: bool, unit: Unit) -> float | None:
    if paired:
        return unit.convert((total.surprise - total.against_surprise) / total.tokens)
    if not (total.bytes and total.against_bytes):
        return None
    return float(total.surprise / total.bytes - total.against_surprise / total.against_bytes) / log(
        2
    )


def _positions(summary: Summary, max_position: int, unit: Unit) -> Iterator[PositionBucket]:
    """Buckets of positions 1, 2 to 3, 4 to 7… A last bucket of one joins the one before."""
    powers, sums = read_tally(summary.positions)
    top = max(1, (max_position - 1).bit_length())
    for power in np.unique(np.minimum(powers, top)).tolist():
        tokens, nats = sums[:, np.minimum(powers, top) == power].sum(1).tolist()
        last = max_position if power == top else 2**power - 1
        yield PositionBucket(2 ** (power - 1), last, int(tokens), unit.convert(nats / tokens))


def _passage(run: Tokens, unit: Unit) -> Passage:
    text, start = text_of(run), int(run["start"][0])
    surprise = unit.convert(float(run["surprise"].sum()))
    return Passage(int(run["document"][0]), start, start + len(text), text, len(run), surprise)


def _comparison(
    scorers: list[Scorer], summary: Summary, sums: Sums, unit: Unit
) -> Comparison | None:
    scorer, total = scorers[0], _totals(sums)
    against = scorer.against or scorers[-1].model
    if scorer.against is None and len(scorers) == 1:
        return None
    # Unscored tokens may leave two tokenizers with slightly different numbers of bytes, and
    # ∞ − ∞ is NaN.
    with np.errstate(invalid="ignore"):
        differences = sums.surprise - sums.against_surprise * (total.bytes / total.against_bytes)
    comparison = Comparison(
        model=against.info,
        **_loss_fields(total.against_tokens, total.against_bytes, total.against_surprise, unit),
        difference=_difference(total, scorer.against is not None, unit),
        difference_unit="bits per byte",
        interval=_interval(sums.bytes, differences, base=2),
    )
    if scorer.against is None:
        unknown = summary.against_unknown_tokens
        return replace(comparison, reason=_why_no_kl(*scorers), unknown_tokens=unknown)
    points = percentiles(summary, PERCENTILES) / log(unit.base)
    divergences = tuple(
        _divergence(run, scorer.tokenizer, unit) for _, run in summary.divergences.runs
    )
    return replace(
        comparison,
        difference_unit=f"{unit.name} per token",
        interval=_interval(sums.tokens, differences, unit.base),
        unknown_tokens=summary.unknown_tokens,
        kl=unit.convert(total.kl / total.tokens),
        kl_interval=_interval(sums.tokens, sums.kl, unit.base, minimum=0),
        kl_percentiles=dict(zip(map(str, PERCENTILES), points.tolist(), strict=True)),
        same_top=total.same_top / total.tokens,
        worst_places=divergences,
    )


def _why_no_kl(ours: Scorer, theirs: Scorer) -> str:
    sizes = ours.model.vocab_size, theirs.model.vocab_size
    how = "of one size" if sizes[0] == sizes[1] else "of {:,} and {:,} tokens".format(*sizes)
    return (
        f"The models have different vocabularies, {how}, so they are compared in bits per byte. "
        "KL and the agreement of top tokens need one vocabulary."
    )


def _divergence(run: Tokens, tokenizer: Tokenizer, unit: Unit) -> Divergence:
    token = run[-1]
    guess, other = tokenizer.decode_each(np.array([token["guess"], token["against_guess"]]))
    document, start, kl = int(token["document"]), int(token["start"]), float(token["kl"])
    return Divergence(
        document, start, text_of(run[:-1]), token["text"], guess, other, unit.convert(kl)
    )
