"""What `score` returns. Amounts of surprise are in the result's `unit`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from crossent.lm.model import Model
from crossent.report import Block, Result
from crossent.report.result import as_data
from crossent.stats.intervals import Interval

if TYPE_CHECKING:
    from crossent.text.heat_map import Excerpt


@dataclass(frozen=True, slots=True)
class Document:
    """A document's figures. `difference` is as in `Comparison`."""

    document: int
    name: str | None
    tokens: int
    bytes: int
    total: float
    cross_entropy: float
    perplexity: float
    bits_per_byte: float | None
    difference: float | None


@dataclass(frozen=True)
class Passage:
    """A run of tokens, from character `start` to `end` of a document, and their total surprise."""

    document: int
    start: int
    end: int
    text: str
    tokens: int
    surprise: float


@dataclass(frozen=True)
class Positions:
    """The tokens that had from `first` to `last` tokens before them in their window."""

    first: int
    last: int
    tokens: int
    cross_entropy: float


@dataclass(frozen=True)
class Place:
    """A token at which two models differ, the text `before` it, and what each expected."""

    document: int
    start: int
    before: str
    token: str
    guess: str
    against_guess: str
    kl: float


@dataclass(frozen=True)
class Comparison:
    """Another model on the same text. A `difference` below 0 means that it is the worse one.

    `kl` is the mean of KL(other ‖ model). Where the vocabularies differ, there is none, `reason`
    says so, and the difference is in bits per byte.
    """

    model: Model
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
    worst_places: tuple[Place, ...] = ()
    reason: str | None = None
    unknown_tokens: int = 0


@dataclass(frozen=True, repr=False)
class TextScore(Result):
    """How well a language model predicts a text.

    The attributes are the keys of the command's JSON, which docs/text.md explains.
    """

    title = "Cross-entropy of a language model"

    unit: str
    model: Model
    protocol: str
    context: int
    stride: int
    special_tokens: bool
    tokens: int
    bytes: int
    total: float
    cross_entropy: float
    interval: Interval | None
    perplexity: float
    bits_per_byte: float
    xz_bits_per_byte: float
    entropy: float
    accuracy: float
    unscored_tokens: int
    empty_documents: int
    special_strings: int
    unknown_tokens: int
    carriage_returns: int
    positions: tuple[Positions, ...]
    passages: tuple[Passage, ...]
    against: Comparison | None
    documents: tuple[Document, ...]
    _excerpt: "Excerpt" = field(compare=False)

    def blocks(self) -> Iterable[Block]:
        from crossent.text.report import verdict

        return verdict(self, self._excerpt)

    def to_dict(self) -> dict[str, Any]:
        return {key: as_data(value) for key, value in vars(self).items() if key != "_excerpt"}
