"""Build the scorers from the caller's options, and run them over a text in this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import merge
from itertools import repeat, tee
from typing import Any, NamedTuple

from crossent.errors import CrossentError, check_count, parameter
from crossent.lm.loading import LoadedModel, load_model, tokenizer_of
from crossent.lm.model import LanguageModel
from crossent.lm.tokenizer import Tokenizer
from crossent.lm.validation import validated
from crossent.report import listed
from crossent.text.corpus import Chunk
from crossent.text.scorer import WHOLE_DOCUMENT, Scorer
from crossent.text.summary import Excerpt, Summary, summarise, summarise_against
from crossent.text.tokens import END, PROTOCOLS, Protocol, Tokens

DEFAULT_CONTEXT = 2048


class ModelSpec(NamedTuple):
    """A model, its tokenizer and its type, as the caller gave them."""

    model: Any
    tokenizer: Any
    dtype: Any


@dataclass(frozen=True)
class TextOptions:
    """The options that can be checked before a model is loaded."""

    protocol: str
    context: int | None
    stride: int | None
    batch_size: int | None
    special_tokens: bool
    device: Any

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            known = listed(PROTOCOLS, last="or")
            raise CrossentError(parameter("protocol") + f" must be {known}, not {self.protocol!r}")
        check_count("context", self.context, least=1 + (self.protocol == "hf"))
        check_count("stride", self.stride)
        check_count("batch_size", self.batch_size)


def load_validated(spec: ModelSpec, device: Any) -> tuple[LoadedModel, LanguageModel]:
    loaded = load_model(spec.model, device, spec.dtype)
    return loaded, validated(loaded)


def build_scorers(
    ours: ModelSpec,
    theirs: ModelSpec | None,
    options: TextOptions,
    words: bool,
    load: Callable[[ModelSpec, Any], tuple[LoadedModel, LanguageModel]] = load_validated,
) -> list[Scorer]:
    """One scorer, or two if the other model has another vocabulary."""
    loaded, model = load(ours, options.device)
    models, tokenizer = [model], _tokenizer(ours, loaded, options)
    if theirs:
        against, model = load(theirs, options.device or model.device)
        models.append(model)
    context = _context(options.context, models)
    scorer = _scorer(models[0], tokenizer, context, options)
    if words:
        scorer = replace(scorer, boundaries=tokenizer.word_boundaries(models[0].vocab_size))
    if not theirs:
        return [scorer]
    same_size = models[0].vocab_size == models[1].vocab_size
    try:
        other = _tokenizer(theirs, against, options, "against_tokenizer")
    except CrossentError:
        # A checkpoint is often saved without the tokenizer that it shares with its original.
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


def _context(asked: int | None, models: list[LanguageModel]) -> int:
    limits = [(limit, model.info.name) for model in models if (limit := model.max_context)]
    limit, name = min(limits, default=(asked or DEFAULT_CONTEXT, ""))
    if asked and asked > limit:
        raise CrossentError(
            parameter("context") + f" is {asked:,}, but {name} reads at most {limit:,} tokens"
        )
    return int(asked or min(limit, DEFAULT_CONTEXT))


def _scorer(
    model: LanguageModel, tokenizer: Tokenizer, context: int, options: TextOptions
) -> Scorer:
    stride, rolling = int(options.stride or context), options.protocol == "rolling"
    if stride > context:
        raise CrossentError(
            parameter("stride")
            + f" is {stride:,}, which would skip text: the context is {context:,} tokens"
        )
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


def run(
    scorers: list[Scorer],
    chunks: Iterable[Chunk],
    excerpt: Excerpt,
    advance: Callable[[int], None],
    write: Callable[[Tokens], None] | None = None,
    span: range = WHOLE_DOCUMENT,
) -> tuple[Summary, Excerpt]:
    """Score the text, and return its summary and the extended excerpt. `write` gets each pool."""
    summary, ours = Summary(), scorers[0]
    for scorer, pool in _interleave(scorers, chunks, advance, span):
        if scorer is ours:
            if write:
                write(pool)
            text = pool[pool["id"] != END]
            summary += summarise(text, ours.tokenizer.unknown_id, ours.against is not None)
            excerpt = excerpt.extended(text)
        else:
            summary += summarise_against(pool, scorer.tokenizer.unknown_id)
    return summary, excerpt


def _interleave(
    scorers: list[Scorer], chunks: Iterable[Chunk], advance: Callable[[int], None], span: range
) -> Iterator[tuple[Scorer, Tokens]]:
    """Merge the scorers' pools by position in the text, so that `tee` buffers little."""
    copies = zip(scorers, tee(chunks, len(scorers)), strict=True)
    streams = (zip(repeat(scorer), scorer.pools(copy, advance, span)) for scorer, copy in copies)
    return merge(*streams, key=lambda each: each[1][["document", "start"]][-1].item())
