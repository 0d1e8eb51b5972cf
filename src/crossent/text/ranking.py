"""Several models on one text, ranked by their paired differences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Any, NamedTuple

import numpy as np

from crossent.lm.source import ModelInfo
from crossent.report import Block, Datum, DotPlot, Lead, Note, Table, listed
from crossent.report.result import as_data
from crossent.stats.comparison import rank_clusters
from crossent.stats.intervals import Floats, Interval
from crossent.text.choices import ChoiceScore
from crossent.text.report import described, subject
from crossent.text.result import TextResult, TextScore
from crossent.text.summary import Outcome, Stretches, aligned
from crossent.units import BITS, Percent, Unit, number


@dataclass(frozen=True)
class RankedModel:
    """One model's figures, as in its own `TextScore` or `ChoiceScore`. The others are None.

    Attributes:
        name: Its name in the ranking.
        model: Which model was run, and how.
        cross_entropy: Its mean surprise per token, or its loss per question.
        difference: Its loss less the best's, in the ranking's `difference_unit`.
        interval: For the difference, paired, and allowing for all the comparisons.
        interval_reason: Why there is no interval. The best has neither.
        tied: Whether the text cannot tell it from the best.
        tokens: The number of tokens that it scored.
        perplexity: Its perplexity.
        bits_per_byte: Its bits per byte.
        accuracy: The share of its top guesses, or of its picks, that are right.
        accuracy_norm: The share of its picks by length that are right.
        unknown_tokens: Its tokenizer's unknown tokens. Above 0, its figures are too low.
        kl: The mean of KL(reference ‖ model) per token, if they share a vocabulary.
        kl_interval: Its 95% interval.
        same_top: The share of tokens at which its top guess is the reference's.
    """

    name: str
    model: ModelInfo
    cross_entropy: float
    difference: float = 0.0
    interval: Interval | None = None
    interval_reason: str | None = None
    tied: bool = True
    tokens: int | None = None
    perplexity: float | None = None
    bits_per_byte: float | None = None
    accuracy: float | None = None
    accuracy_norm: float | None = None
    unknown_tokens: int | None = None
    kl: float | None = None
    kl_interval: Interval | None = None
    same_top: float | None = None


@dataclass(frozen=True, repr=False)
class TextRanking(TextResult):
    """Several language models on one text. The attributes are the keys of the JSON.

    Attributes:
        unit: `"nats"` or `"bits"`.
        difference_unit: What the models are ranked by: the loss per token if they read the same
            tokens, and otherwise bits per byte; or the loss per question.
        context: The tokens in a window, the same for all.
        models: The models, the best first.
        against: The reference's figures, if there was one. It is not ranked.
    """

    title = "Ranking of language models"

    unit: str
    difference_unit: str
    context: int
    models: tuple[RankedModel, ...]
    against: Mapping[str, Any] | None

    def blocks(self) -> Iterable[Block]:
        """The report, starting with its conclusion."""
        return _report(self, self._files)


class Entry(NamedTuple):
    """A model's result, its sums by stretch, and the context that it was scored in."""

    score: TextScore | ChoiceScore
    stretches: Stretches
    context: int

    @classmethod
    def of(cls, score: TextScore | ChoiceScore, outcome: Outcome) -> "Entry":
        assert outcome.setup.protocol
        return cls(score, outcome.summary.stretches, outcome.setup.protocol.context)


def build_ranking(
    entries: Sequence[Entry], names: Sequence[str | None], unit: Unit, files: str
) -> TextRanking:
    """Rank the entries. A model with no name in `names` goes by its own."""
    given = [name or each.score.model.name for name, each in zip(names, entries, strict=True)]
    given = [f"{name} ({n})" if given.count(name) > 1 else name for n, name in enumerate(given, 1)]
    difference_unit, weights, totals = _losses(entries, unit)
    models = tuple(
        replace(
            _figures(given[each.model], entries[each.model].score),
            difference=each.difference.mean,
            interval=each.interval,
            interval_reason=each.difference.reason,
            tied=each.tied,
        )
        for each in rank_clusters(weights, totals)
    )
    other = getattr(entries[0].score, "against", None)
    keys = "model", "tokens", "cross_entropy", "perplexity", "bits_per_byte"
    against = other and {"name": other.model.name} | {k: as_data(getattr(other, k)) for k in keys}
    return TextRanking(
        unit.name, difference_unit, entries[0].context, models, against, _files=files
    )


def _losses(entries: Sequence[Entry], unit: Unit) -> tuple[str, Floats, Floats]:
    """The unit of the ranking, each cluster's weight, and each model's loss in each cluster."""
    if choices := [each.score for each in entries if isinstance(each.score, ChoiceScore)]:
        losses = np.array([[question.loss for question in each.documents] for each in choices])
        return f"{unit.name} per question", np.ones(losses.shape[1]), losses
    first, *others = sums = aligned([each.stretches for each in entries])
    nats = np.array([each.surprise for each in sums])
    if all(np.array_equal(first.tokens, each.tokens) for each in others):
        return f"{unit.name} per token", first.tokens, nats / log(unit.base)
    # Unscored tokens may leave tokenizers with slightly different numbers of bytes.
    sizes = np.array([each.bytes for each in sums])
    weights = sizes.mean(0)
    return "bits per byte", weights, nats / log(2) * weights.sum() / sizes.sum(1, keepdims=True)


def _figures(name: str, score: TextScore | ChoiceScore) -> RankedModel:
    own = "tokens", "perplexity", "bits_per_byte", "accuracy", "accuracy_norm", "unknown_tokens"
    against = getattr(score, "against", None)
    figures: dict[str, Any] = {key: getattr(score, key, None) for key in own}
    figures |= {key: getattr(against, key, None) for key in ("kl", "kl_interval", "same_top")}
    return RankedModel(name, score.model, score.cross_entropy, **figures)


def _conclusion(ranking: TextRanking) -> str:
    best, *others = ranking.models
    if not others:
        return f"{best.name} is the only model."
    if tied := [each.name for each in others if each.tied]:
        return (
            f"{best.name} pays least, but this text cannot tell it from {listed(tied, last='or')}."
        )
    gap = f"{number(others[0].difference)} {ranking.difference_unit}"
    return f"{best.name} is the best on this text: it pays {gap} less than {others[0].name}."


def _report(ranking: TextRanking, files: str) -> Iterator[Block]:
    models, against = ranking.models, ranking.against
    names = [each.name for each in models]
    yield Lead(_conclusion(ranking))
    yield subject(
        {"File": files, "Models": listed(names, 3), "Against": against["name"] if against else None}
    )
    yield _table(ranking)
    estimates = [Datum(each.difference, each.interval) for each in models]
    yield DotPlot(
        "Loss above the best", names, estimates, ranking.difference_unit, 0.0, page_only=True
    )
    yield Note(
        f"Differences are in {ranking.difference_unit}, at context {ranking.context:,}. Their "
        "paired intervals all hold together 95% of the time."
    )
    yield from map(Note, dict.fromkeys(filter(None, (each.interval_reason for each in models))))
    if against:
        lacking = [each.name for each in models if each.kl is None]
        yield Note(
            f"The reference, {against['name']}, has a perplexity of "
            f"{number(against['perplexity'])}, or {BITS.amount(against['bits_per_byte'])} per byte."
            + (f" KL needs one vocabulary, so there is none for {listed(lacking)}." * bool(lacking))
        )
    for each in models:
        yield Note(f"Model: {described(replace(each.model, name=each.name))}.")
        if each.unknown_tokens:
            problem = "cannot spell all of the text, so its figures are too low"
            yield Note(f"the tokenizer of {each.name} {problem}.", warning=True)


def _table(ranking: TextRanking) -> Table:
    def percent(share: float | None) -> Percent | None:
        return None if share is None else Percent(share)

    has_choices = ranking.models[0].accuracy_norm is not None
    # To fit a terminal, names lose their folders, and KL takes the place of the loss per token.
    names = [each.name.rstrip("/").rpartition("/")[2] for each in ranking.models]
    if len(set(names)) < len(names):
        names = [each.name for each in ranking.models]
    has_kl = any(each.kl is not None for each in ranking.models)
    loss = f"{ranking.unit} per {'question' if has_choices else 'token'}"
    rows = [
        {
            "model": name,
            loss: None if has_kl else each.cross_entropy,
            "perplexity": each.perplexity,
            "bits per byte": each.bits_per_byte,
            "accuracy": percent(each.accuracy if has_choices else None),
            "by length": percent(each.accuracy_norm),
            "difference": each.difference,
            "interval": each.interval and "{} to {}".format(*map(number, each.interval)),
            f"KL ({ranking.unit})": each.kl,
            "same top": percent(each.same_top),
        }
        for name, each in zip(names, ranking.models, strict=True)
    ]
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    cells = [[row[name] for name in columns] for row in rows]
    return Table("Models, the best first", columns, cells, terminal_rows=len(rows))
