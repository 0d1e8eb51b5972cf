"""The figures of a text's score, as plain data. Amounts of surprise are in its `unit`."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossent.lm.source import ModelInfo
from crossent.stats.intervals import Interval


@dataclass(frozen=True, slots=True)
class DocumentScore:
    """One document's figures.

    Attributes:
        document: Its number, from 1.
        name: Its file or row, if it has one.
        tokens: The number of scored tokens.
        bytes: Their size in UTF-8, if the text is known.
        total: Their summed surprise.
        cross_entropy: The mean surprise per token.
        perplexity: The exponential of the cross-entropy in nats.
        bits_per_byte: The total in bits over the bytes, if there are any.
        difference: As in `Comparison`, if there is a second model.
    """

    document: int
    name: str | None
    tokens: int
    bytes: int | None
    total: float
    cross_entropy: float
    perplexity: float
    bits_per_byte: float | None
    difference: float | None


@dataclass(frozen=True)
class Passage:
    """A run of tokens that surprised the model.

    Attributes:
        document: The document's number.
        start: The character offset at which the run starts.
        end: The offset just past its end.
        text: Its text.
        tokens: The number of its tokens.
        surprise: Their summed surprise.
    """

    document: int
    start: int
    end: int
    text: str
    tokens: int
    surprise: float


@dataclass(frozen=True)
class PositionBucket:
    """The loss over a range of positions. A position is the number of earlier tokens in a window.

    Attributes:
        first: The lowest position.
        last: The highest position.
        tokens: The number of tokens at these positions.
        cross_entropy: Their mean surprise.
    """

    first: int
    last: int
    tokens: int
    cross_entropy: float


@dataclass(frozen=True)
class Divergence:
    """A token at which the two models' forecasts differ widely.

    Attributes:
        document: The document's number.
        start: The token's character offset.
        before: The text of the few tokens before it.
        token: Its text.
        guess: The model's most likely token there.
        against_guess: The second model's.
        kl: KL(second model ‖ model) there.
    """

    document: int
    start: int
    before: str
    token: str
    guess: str
    against_guess: str
    kl: float


@dataclass(frozen=True)
class Comparison:
    """The second model's figures on the same text, and how the two differ.

    The KL fields and `same_top` are None unless the models share a vocabulary.

    Attributes:
        model: The second model.
        tokens: The number of tokens that it scored.
        total: Their summed surprise.
        cross_entropy: Its mean surprise per token.
        perplexity: Its perplexity.
        bits_per_byte: Its bits per byte.
        difference: The first model's loss minus the second's. Below 0, the first is better.
        difference_unit: Per token with one vocabulary, and otherwise bits per byte.
        interval: The 95% interval of the difference, paired by stretch of text.
        kl: The mean of KL(second model ‖ model) per token.
        kl_interval: Its 95% interval.
        kl_percentiles: Percentiles of KL, to 0.1%, with keys such as `"50"` and `"99.9"`.
        same_top: The share of tokens at which the most likely tokens agree.
        worst_places: The 20 tokens with the highest KL.
        reason: Why there is no KL, if there is none.
        unknown_tokens: Its count of unknown tokens. Above 0, its figures are too low.
    """

    model: ModelInfo
    tokens: int
    total: float
    cross_entropy: float
    perplexity: float
    bits_per_byte: float
    difference: float | None
    difference_unit: str
    interval: Interval | None
    kl: float | None = None
    kl_interval: Interval | None = None
    kl_percentiles: dict[str, float] | None = None
    same_top: float | None = None
    worst_places: tuple[Divergence, ...] = ()
    reason: str | None = None
    unknown_tokens: int = 0


@dataclass(frozen=True, repr=False)
class TextMetrics:
    """The figures of a `TextScore`, which documents them, without its report."""

    unit: str
    model: ModelInfo
    protocol: str
    context: int | None
    stride: int | None
    special_tokens: bool
    tokens: int
    bytes: int | None
    total: float
    cross_entropy: float
    interval: Interval | None
    perplexity: float
    bits_per_byte: float | None
    xz_bits_per_byte: float | None
    entropy: float | None
    accuracy: float | None
    unscored_tokens: int
    empty_documents: int
    special_strings: int
    unknown_tokens: int
    carriage_returns: int
    positions: tuple[PositionBucket, ...]
    passages: tuple[Passage, ...]
    against: Comparison | None
    documents: Sequence[DocumentScore]
    interval_reason: str | None
