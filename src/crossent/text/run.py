"""Build the scorers from the caller's options, and run them over a text in this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import merge
from itertools import repeat, tee
from typing import Any

from crossent.errors import CrossentError, check_count, parameter
from crossent.lm.chat import check_template
from crossent.lm.loading import LoadedModel, load_model, parse_dtype, tokenizer_of
from crossent.lm.model import LanguageModel
from crossent.lm.source import Source, choose_context
from crossent.lm.tokenizer import Tokenizer
from crossent.lm.validation import validated
from crossent.report import listed
from crossent.text.corpus import Chunk
from crossent.text.fields import Fields
from crossent.text.scorer import WHOLE_DOCUMENT, Scorer
from crossent.text.summary import (
    MIN_WIDTH,
    UNCUT,
    Excerpt,
    Setup,
    Stretches,
    Summary,
    summarise,
    summarise_against,
    summarise_choices,
)
from crossent.text.tokens import END, PROTOCOLS, Protocol, Tokens

WINDOW_TOKENS, RECORD_TOKENS = 2048, 2**20
"""The default context for plain text, and for chats and questions, which are read whole."""


@dataclass(frozen=True)
class ModelSpec:
    """A model, its tokenizer and its type as the caller gave them, the last in `dtype_option`."""

    model: Any
    tokenizer: Any
    dtype: Any
    dtype_option: str = "dtype"

    def __post_init__(self) -> None:
        parse_dtype(self.dtype, self.dtype_option)


@dataclass(frozen=True)
class TextOptions:
    """The options that can be checked before a model is loaded."""

    protocol: str
    context: int | None
    stride: int | None
    batch_size: int | None
    special_tokens: bool
    device: Any
    fields: Fields

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            known = listed(PROTOCOLS, last="or")
            raise CrossentError(parameter("protocol") + f" must be {known}, not {self.protocol!r}")
        check_count("context", self.context, least=1 + (self.protocol == "hf"))
        check_count("stride", self.stride)
        check_count("batch_size", self.batch_size)


Load = Callable[[ModelSpec, Any], tuple[LoadedModel, LanguageModel]]


def load_validated(spec: ModelSpec, device: Any) -> tuple[LoadedModel, LanguageModel]:
    loaded = load_model(spec.model, device, spec.dtype, spec.dtype_option)
    return loaded, replace(validated(loaded), dtype_option=spec.dtype_option)


def build_scorers(
    ours: ModelSpec,
    theirs: ModelSpec | None,
    options: TextOptions,
    words: bool,
    load: Load = load_validated,
) -> list[Scorer]:
    """One scorer, or two if the other model has another vocabulary."""
    loaded, model = load(ours, options.device)
    models = [model]
    if theirs:
        against, model = load(theirs, options.device or model.device)
        models.append(model)
    same_size = models[0].vocab_size == models[-1].vocab_size
    # A checkpoint is often saved without the tokenizer that it shares with its original.
    try:
        tokenizer = _tokenizer(ours, loaded, options)
    except CrossentError as error:
        if not (theirs and ours.tokenizer is None and same_size):
            raise
        try:
            tokenizer = _tokenizer(theirs, against, options)
        except CrossentError:
            raise error from None
    default = RECORD_TOKENS if options.fields.messages or options.fields.choices else WINDOW_TOKENS
    limits = [(each.max_context, each.info.name) for each in models]
    context = choose_context(options.context, default, limits)
    scorer = _scorer(models[0], tokenizer, context, options)
    if words:
        scorer = replace(scorer, boundaries=tokenizer.word_boundaries(models[0].vocab_size))
    if not theirs:
        return [scorer]
    try:
        other = _tokenizer(theirs, against, options, "against_tokenizer")
    except CrossentError:
        if theirs.tokenizer is not None or not same_size:
            raise
        other = tokenizer
    if same_size and tokenizer.matches(other):
        return [replace(scorer, against=models[1])]
    return [scorer, _scorer(models[1], other, context, options)]


def _tokenizer(
    spec: ModelSpec, loaded: LoadedModel, options: TextOptions, name: str = "tokenizer"
) -> Tokenizer:
    return Tokenizer(tokenizer_of(loaded, spec.tokenizer, name), options.special_tokens)


def _scorer(
    model: LanguageModel, tokenizer: Tokenizer, context: int, options: TextOptions
) -> Scorer:
    stride, rolling = int(options.stride or context), options.protocol == "rolling"
    if stride > context:
        raise CrossentError(
            parameter("stride")
            + f" is {stride:,}, which would skip text: the context is {context:,} tokens"
        )
    if options.fields.messages:
        check_template(tokenizer, model.info.name)
        protocol = Protocol(options.protocol, context, stride, start=None)
        return Scorer(model, replace(tokenizer, special_tokens=True), protocol, options.batch_size)
    start = tokenizer.start_id if rolling else tokenizer.added_start_id
    if rolling and start is None:
        raise CrossentError(
            f"the tokenizer of {model.info.name} has no start or end token to put before "
            "the text. Use "
            + parameter("protocol", "hf")
            + ", which leaves the first token unscored"
        )
    protocol = Protocol(
        options.protocol, context, stride, start, tokenizer.added_start_id, tokenizer.opening_ids
    )
    return Scorer(model, tokenizer, protocol, options.batch_size)


def setup_of(scorers: list[Scorer]) -> Setup:
    """What a report needs to know of the scorers."""
    ours, last = scorers[0], scorers[-1]
    source = Source(ours.model.info, ours.tokenizer, ours.model.vocab_size)
    other = ours.against or (None if last is ours else last.model)
    against = Source(other.info, last.tokenizer, other.vocab_size) if other else None
    paired = ours.against is not None
    return Setup(source, against, paired, ours.protocol, ours.tokenizer.special_tokens)


def run(
    scorers: list[Scorer],
    chunks: Iterable[Chunk],
    fields: Fields,
    excerpt: Excerpt,
    advance: Callable[[int], None],
    write: Callable[[Tokens, Summary], None] | None = None,
    span: range = WHOLE_DOCUMENT,
) -> tuple[Summary, Excerpt]:
    """Score the text, and return its summary and the extended excerpt.

    `write` gets each of the first scorer's pools, with its summary.
    """
    # Offsets in a conversation depend on the template, so each is one stretch.
    summary = Summary(Stretches(width=UNCUT if fields.messages else MIN_WIDTH))
    ours = scorers[0]
    for scorer, pool in _interleave(scorers, chunks, advance, span):
        if fields.choices:
            part = summarise_choices(pool)
        elif scorer is ours:
            text = pool[pool["id"] != END]
            part = summarise(text, ours.tokenizer.unknown_id, ours.against is not None)
            excerpt = excerpt.extended(text)
            if write:
                write(pool, part)
        else:
            part = summarise_against(pool, scorer.tokenizer.unknown_id)
        summary += part
    return summary, excerpt


def _interleave(
    scorers: list[Scorer], chunks: Iterable[Chunk], advance: Callable[[int], None], span: range
) -> Iterator[tuple[Scorer, Tokens]]:
    """Merge the scorers' pools by position in the text, so that `tee` buffers little."""
    copies = zip(scorers, tee(chunks, len(scorers)), strict=True)
    streams = (zip(repeat(scorer), scorer.pools(copy, advance, span)) for scorer, copy in copies)
    return merge(*streams, key=lambda each: each[1][["document", "start"]][-1].item())
