"""`TextScore`, and how its figures are computed from a summary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import inf, isnan, log
from typing import Any

import numpy as np

from crossent.errors import CrossentError
from crossent.lm.source import Source, Vocabulary
from crossent.report import MAX_ROWS, Block, Result
from crossent.report.result import as_data
from crossent.stats.intervals import Estimate, Floats, Interval, from_clusters
from crossent.text.documents import Documents, as_fields, loss_figures
from crossent.text.metrics import Comparison, Divergence, Passage, PositionBucket, TextMetrics
from crossent.text.report import report_blocks
from crossent.text.summary import Excerpt, Outcome, Setup, Summary, Sums, percentiles, read_tally
from crossent.text.tokens import Tokens, text_of
from crossent.units import Unit

PERCENTILES = (1, 10, 50, 90, 99, 99.9, 100)


@dataclass(frozen=True, repr=False)
class TextResult(Result):
    """A result whose public attributes are the keys of its JSON. `_files` names the input."""

    _files: str = field(default="", compare=False, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data, with the keys of the command's JSON."""
        return {
            key: as_data(tuple(value) if isinstance(value, Documents) else value)
            for key, value in vars(self).items()
            if not key.startswith("_")
        }


@dataclass(frozen=True, repr=False)
class TextScore(TextMetrics, TextResult):
    """How well a language model predicts a text. The attributes are the keys of the JSON.

    A figure is None where stored log-probabilities lack what it needs.

    Attributes:
        unit: `"nats"` or `"bits"`, for every amount of surprise.
        model: Which model was run, and how.
        protocol: `"rolling"`, `"hf"` or `"stored"`.
        context: The tokens in a window.
        stride: The tokens by which each window moved on.
        special_tokens: Whether strings such as `</s>` were read as special tokens.
        tokens: The number of scored tokens.
        bytes: Their size in UTF-8.
        total: Their summed surprise.
        cross_entropy: The mean surprise per token.
        interval: Its 95% interval, or None for the `interval_reason`.
        perplexity: The exponential of the cross-entropy in nats.
        bits_per_byte: The total in bits over the bytes, which is comparable across tokenizers.
        xz_bits_per_byte: What `xz -6e` needs for the same text.
        entropy: The mean entropy of the model's forecasts.
        accuracy: The share of tokens that were the model's most likely one.
        unscored_tokens: The tokens in prompts or others' turns, or with no forecast.
        empty_documents: The documents that had no token to score.
        special_strings: The strings in the text that look like special tokens.
        unknown_tokens: The tokenizer's unknown tokens. Above 0, the figures are too low.
        carriage_returns: The carriage returns in the text.
        positions: The loss by position in the window.
        passages: The 20 most surprising runs of 12 tokens.
        against: The comparison with a second model, if there was one.
        documents: The figures of each document that is not empty.
        interval_reason: Why there is no interval, if there is none.
    """

    title = "Cross-entropy of a language model"

    documents: Documents
    _excerpt: Excerpt = field(compare=False)

    def blocks(self) -> Iterable[Block]:
        """The report, starting with its conclusion."""
        return report_blocks(self, self.documents.hardest(MAX_ROWS), self._excerpt, self._files)


def build_result(outcome: Outcome, unit: Unit) -> TextScore:
    """Turn the merged summary into figures. Everything is summed first and divided last."""
    setup, summary, stats, excerpt, files = outcome
    summary = replace(summary, stretches=summary.stretches.merged())
    sums, protocol = summary.stretches.read()[1], setup.protocol
    total = sums.total()
    if not total.tokens or not total.bytes or (setup.against and not total.against_bytes):
        reason = (
            "no document has a token with a forecast" if summary.unscored_tokens else "it is empty"
        )
        raise CrossentError(f"there is no text to score: {reason}")
    documents = Documents(summary, setup.paired, unit)
    figures = loss_figures(total, setup.paired, unit)
    difference = figures.pop("difference")
    estimate = _estimate(sums.tokens, sums.surprise, unit.base)
    return TextScore(
        unit=unit.name,
        model=setup.source.info,
        protocol=protocol.name if protocol else "stored",
        context=protocol.context if protocol else None,
        stride=protocol.stride if protocol else None,
        special_tokens=setup.special_tokens,
        **as_fields(figures),
        interval=bounded(estimate, minimum=0),
        interval_reason=estimate.reason,
        xz_bits_per_byte=stats.xz_bits_per_byte,
        entropy=None if isnan(total.entropy) else unit.convert(total.entropy / total.tokens),
        accuracy=None if isnan(total.hits) else total.hits / total.tokens,
        unscored_tokens=summary.unscored_tokens,
        empty_documents=stats.documents - len(documents),
        special_strings=summary.special_strings,
        unknown_tokens=summary.unknown_tokens,
        carriage_returns=stats.carriage_returns,
        positions=tuple(_positions(summary, protocol.width - 1 if protocol else None, unit)),
        passages=tuple(_passage(run, unit) for _, run in summary.passages.runs),
        against=_comparison(setup, summary, sums, float(difference), unit),
        documents=documents,
        _excerpt=excerpt,
        _files=files,
    )


def _estimate(weights: Floats, nats: Floats, base: float) -> Estimate:
    totals = nats / log(base)
    return from_clusters(float(totals.sum() / weights.sum()), weights, totals)


def bounded(estimate: Estimate, minimum: float = -inf) -> Interval | None:
    ends = estimate.interval
    return ends and (max(ends[0], minimum), ends[1])


def _positions(summary: Summary, max_position: int | None, unit: Unit) -> Iterator[PositionBucket]:
    """Buckets of positions 1, 2 to 3, 4 to 7… A last bucket of one joins the one before."""
    powers, sums = read_tally(summary.positions)
    max_position = max_position or 2 ** int(powers.max()) - 1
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
    setup: Setup, summary: Summary, sums: Sums, difference: float, unit: Unit
) -> Comparison | None:
    if setup.against is None:
        return None
    total = sums.total()
    # Unscored tokens may leave two tokenizers with slightly different numbers of bytes, and
    # ∞ − ∞ is NaN.
    with np.errstate(invalid="ignore"):
        differences = sums.surprise - sums.against_surprise * (total.bytes / total.against_bytes)
    theirs = Sums(total.against_tokens, total.against_bytes, total.against_surprise)
    figures = as_fields(loss_figures(theirs, False, unit))
    figures["difference"] = difference
    del figures["bytes"]
    comparison = Comparison(
        model=setup.against.info,
        **figures,
        difference_unit="bits per byte",
        interval=_estimate(sums.bytes, differences, base=2).interval,
    )
    if not setup.paired:
        reason = _why_no_kl(setup.source, setup.against)
        return replace(comparison, reason=reason, unknown_tokens=summary.against_unknown_tokens)
    points = percentiles(summary, PERCENTILES) / log(unit.base)
    divergences = tuple(
        _divergence(run, setup.source.vocabulary, unit) for _, run in summary.divergences.runs
    )
    return replace(
        comparison,
        difference_unit=f"{unit.name} per token",
        interval=_estimate(sums.tokens, differences, unit.base).interval,
        unknown_tokens=summary.unknown_tokens,
        kl=unit.convert(total.kl / total.tokens),
        kl_interval=bounded(_estimate(sums.tokens, sums.kl, unit.base), minimum=0),
        kl_percentiles=dict(zip(map(str, PERCENTILES), points.tolist(), strict=True)),
        same_top=total.same_top / total.tokens,
        worst_places=divergences,
    )


def _why_no_kl(ours: Source, theirs: Source) -> str:
    sizes = ours.vocab_size, theirs.vocab_size
    how = "of one size" if sizes[0] == sizes[1] else "of {:,} and {:,} tokens".format(*sizes)
    return (
        f"The models have different vocabularies, {how}, so they are compared in bits per byte. "
        "KL and the agreement of top tokens need one vocabulary."
    )


def _divergence(run: Tokens, vocabulary: Vocabulary, unit: Unit) -> Divergence:
    token = run[-1]
    guess, other = vocabulary.decode_each(np.array([token["guess"], token["against_guess"]]))
    document, start, kl = int(token["document"]), int(token["start"]), float(token["kl"])
    return Divergence(
        document, start, text_of(run[:-1]), token["text"], guess, other, unit.convert(kl)
    )
