"""From the caller's options to the scorers that will run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from crossent.errors import CrossentError, check_count
from crossent.lm.loading import Loaded, load_model, tokenizer_of
from crossent.lm.model import LanguageModel, tried
from crossent.lm.tokenizer import Vocabulary
from crossent.report import listed
from crossent.text.batches import Scorer
from crossent.text.windows import PROTOCOLS, Protocol

DEFAULT_CONTEXT = 2048


class Choice(NamedTuple):
    """A model as the caller names it."""

    model: Any
    tokenizer: Any
    dtype: Any


@dataclass(frozen=True)
class Options:
    """What can be checked before a model is loaded."""

    protocol: str
    context: int | None
    stride: int | None
    batch_size: int | None
    special_tokens: bool
    device: Any

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            known = listed(PROTOCOLS, last="or")
            raise CrossentError(f"--protocol must be {known}, not {self.protocol!r}")
        check_count("context", self.context, least=1 + (self.protocol == "hf"))
        check_count("stride", self.stride)
        check_count("batch_size", self.batch_size)


def load_and_try(choice: Choice, device: Any) -> tuple[Loaded, LanguageModel]:
    loaded = load_model(choice.model, device, choice.dtype)
    return loaded, tried(loaded)


def plan(
    ours: Choice,
    theirs: Choice | None,
    options: Options,
    words: bool,
    load: Callable[[Choice, Any], tuple[Loaded, LanguageModel]] = load_and_try,
) -> list[Scorer]:
    """One scorer, or two if the other model has another vocabulary."""
    loaded, model = load(ours, options.device)
    models, vocabulary = [model], _vocabulary(ours, loaded, options)
    if theirs:
        rival, model = load(theirs, options.device or loaded.module.device)
        models.append(model)
    context = _context(options.context, models)
    scorer = _scorer(models[0], vocabulary, context, options)
    if words:
        scorer = replace(scorer, boundaries=vocabulary.word_boundaries(models[0].outcomes))
    if not theirs:
        return [scorer]
    same_size = models[0].outcomes == models[1].outcomes
    try:
        other = _vocabulary(theirs, rival, options)
    except CrossentError:
        # A checkpoint is often saved without the tokenizer that it shares with its original.
        if theirs.tokenizer is not None or not same_size:
            raise
        other = vocabulary
    if same_size and vocabulary.matches(other):
        return [replace(scorer, rival=models[1])]
    return [scorer, _scorer(models[1], other, context, options)]


def _vocabulary(choice: Choice, loaded: Loaded, options: Options) -> Vocabulary:
    return Vocabulary(tokenizer_of(loaded, choice.tokenizer), options.special_tokens)


def _context(asked: int | None, models: list[LanguageModel]) -> int:
    limits = [(most, model.description.name) for model in models if (most := model.longest_context)]
    most, name = min(limits, default=(asked or DEFAULT_CONTEXT, ""))
    if asked and asked > most:
        raise CrossentError(f"--context is {asked:,}, but {name} reads at most {most:,} tokens")
    return int(asked or min(most, DEFAULT_CONTEXT))


def _scorer(model: LanguageModel, vocabulary: Vocabulary, context: int, options: Options) -> Scorer:
    stride, rolling = int(options.stride or context), options.protocol == "rolling"
    if stride > context:
        raise CrossentError(
            f"--stride is {stride:,}, which would skip text: the context is {context:,} tokens"
        )
    start = vocabulary.any_start if rolling else vocabulary.own_start
    if rolling and start is None:
        raise CrossentError(
            f"the tokenizer of {model.description.name} has no start or end token to put before "
            "the text. Use --protocol hf, which leaves the first token unscored"
        )
    protocol = Protocol(options.protocol, context, stride, start)
    return Scorer(model, vocabulary, protocol, options.batch_size)
