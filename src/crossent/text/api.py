"""`crossent.text.score`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import e
from typing import Any

from crossent.errors import CrossentError, import_extra, parameter
from crossent.files import PathLike
from crossent.text.corpus import Corpus
from crossent.text.documents import document_file
from crossent.text.fields import Fields
from crossent.text.result import build_result
from crossent.text.stored import score_stored
from crossent.units import Unit


def score(
    model: Any = None,
    texts: Any = None,
    *,
    tokenizer: Any = None,
    protocol: str = "rolling",
    against: Any = None,
    against_tokenizer: Any = None,
    against_dtype: Any = None,
    context: int | None = None,
    stride: int | None = None,
    batch_size: int | None = None,
    field: str | None = None,
    prompt_field: str | None = None,
    messages: str | None = None,
    choices: str | Sequence[str] | None = None,
    answer: str | None = None,
    logprobs: str | None = None,
    id: str | None = None,
    special_tokens: bool = False,
    tokens: PathLike | None = None,
    words: PathLike | None = None,
    documents: PathLike | None = None,
    device: Any = None,
    dtype: Any = None,
    base: float = e,
    encoding: str = "utf-8",
    progress: bool = True,
    client: Any = None,
) -> Any:
    """Measure how well a causal language model predicts some texts.

        cross-entropy = −Σ log q(token | the tokens before it) / number of tokens

    Each document is scored on its own, in windows of `context` tokens. Surprise, tokens and bytes
    are summed over all documents, and divided last.

    Args:
        model: A name on the Hugging Face Hub, `NAME@REVISION`, a folder, a GGUF file or a
            Transformers model. A model in memory is left unchanged, and is copied if `device` or
            `dtype` differs. A list of models, or a dict of them by name, is ranked. With
            `logprobs` there is no model.
        texts: A document or an iterable of documents. A document is a string (never a file name),
            a `(prompt, continuation)` pair of which only the continuation is scored, or a dict
            read with `field`. A `pathlib.Path` stands for the documents in that file or folder,
            and a data frame for its rows.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        protocol: `"rolling"`, as in lm-eval, or `"hf"`, as in the Transformers perplexity guide.
        against: A second model to compare with, given like `model`.
        against_tokenizer: The second model's tokenizer. By default its own.
        against_dtype: The second model's type. By default `dtype`.
        context: The tokens in a window. By default the model's own limit, and for plain text at
            most 2,048.
        stride: The tokens by which each window moves on. By default `context`.
        batch_size: The windows in a batch. By default, as many of similar length as suit the
            device. It changes results only by rounding, except where activations are quantised:
            there the default is 1.
        field: The key or column that holds each record's text.
        prompt_field: The key or column of a prompt that precedes the text and is not scored.
        messages: The key of a conversation: a list of dicts with `role` and `content`, or
            ShareGPT's `from` and `value`. It goes through the model's chat template, with any
            `tools` beside it, and only the assistant's turns are scored.
        choices: The key of a list of choices, or a key for each choice. They follow the prompt in
            `prompt_field` (or `field`), if there is one, after a space if neither side has any.
        answer: The key of the right choice: its position from 0, its letter or its text. Or the
            one of `choices` that is always right, as in minimal pairs.
        logprobs: The key of log-probabilities that are already known, in nats: a list of numbers
            with None for unscored tokens, or what vLLM or an OpenAI-style API returns.
        id: The key of an id, which is copied to `documents`.
        special_tokens: Whether to read strings such as `<|im_start|>` as special tokens.
        tokens: A `.csv`, `.tsv` or `.parquet` file to write, with a row for each scored token.
        words: Likewise, with each word's surprisal.
        documents: Likewise, with a row for each document, even an empty one. With `choices`, it
            has the `label` and each choice's probability, which `crossent.score` reads.
        device: A PyTorch device. By default the accelerator if there is one, or for a model in
            memory its own device.
        dtype: float32, bfloat16, float16 or float64, by name or as a PyTorch type. By default
            float32, or for a model in memory its own type.
        base: `math.e` for nats, or 2 for bits.
        encoding: The encoding of the files that are read.
        progress: Whether to show a progress bar, if standard error is a terminal.
        client: A Dask client or a scheduler's address, whose workers then do the scoring.

    Returns:
        A `TextScore`; with `choices`, a `ChoiceScore`; or for a list of models, a `TextRanking`.
        Each prints as a report.

    Raises:
        CrossentError: If an argument is invalid, a file cannot be read, there is no text to
            score, or the model cannot be loaded, is not causal or gives NaN.

    Examples:
        >>> score(texts=[{"lp": [-1.0, -3.0]}, {"lp": [None, -2.0]}], logprobs="lp").cross_entropy
        2.0

        A model whose weights are all 0 is uniform over its 384 tokens:

        >>> from transformers import AutoModelForCausalLM, ByT5Tokenizer, GPT2Config
        >>> config = GPT2Config(vocab_size=384, n_embd=8, n_layer=1, n_head=1)
        >>> model = AutoModelForCausalLM.from_config(config)
        >>> for weights in model.parameters():
        ...     _ = weights.data.zero_()
        >>> result = score(model, "The cat sat", tokenizer=ByT5Tokenizer())
        >>> result.tokens, round(result.perplexity)
        (11, 384)

    References:
        Biderman et al. (2024), "Lessons from the Trenches on Reproducible Evaluation of Language
        Models", arXiv:2405.14782, for rolling log-likelihood and bits per byte.
    """
    arguments = dict(locals())
    if logprobs and texts is None:
        model, texts = None, model
    _check(arguments | {"model": model, "texts": texts})
    keys = (choices,) if isinstance(choices, str) else tuple(choices or ())
    fields = Fields(field, prompt_field, messages, keys, answer, logprobs, id)
    corpus, unit = Corpus(texts, fields, encoding), Unit.of(base)
    if logprobs:
        with document_file(documents, corpus.files, id is not None, unit) as writer:
            return build_result(score_stored(corpus, writer), unit)

    import_extra("torch", "text")
    import_extra("transformers", "text")
    from crossent.text.evaluation import Evaluation
    from crossent.text.run import ModelSpec, TextOptions

    options = TextOptions(protocol, context, stride, batch_size, special_tokens, device, fields)
    theirs = None if against is None else ModelSpec(against, against_tokenizer, dtype)
    if theirs and against_dtype:
        theirs = replace(theirs, dtype=against_dtype, dtype_option="against_dtype")
    evaluation = Evaluation(
        corpus, theirs, options, unit, progress, client, tokens, words, documents
    )
    if not _are_several(model):
        return evaluation.score(ModelSpec(model, tokenizer, dtype))
    named = model.items() if isinstance(model, Mapping) else [(None, each) for each in model]
    specs = [ModelSpec(each, tokenizer, dtype) for _, each in named]
    return evaluation.rank(specs, [None if name is None else str(name) for name, _ in named])


def _are_several(model: Any) -> bool:
    return isinstance(model, list | tuple | Mapping)


_FOR_A_MODEL = (
    "model tokenizer against protocol context stride batch_size special_tokens device dtype"
)
# For a parameter: the others that it rules out, and why.
_CONFLICTS = {
    "logprobs": (f"{_FOR_A_MODEL} tokens words client", "which runs no model"),
    "choices": (
        "against tokens words",
        "which gives a figure for each question. To compare models, name several",
    ),
}


def _check(arguments: dict[str, Any]) -> None:
    """Refuse arguments that contradict each other, or that would have no effect."""
    defaults = score.__kwdefaults__ or {}
    given = {
        name
        for name, value in arguments.items()
        if value is not None and not (isinstance(value, str | bool) and value == defaults.get(name))
    }
    several = _are_several(arguments["model"])
    if (
        "texts" not in given
        or not given & {"model", "logprobs"}
        or (several and not arguments["model"])
    ):
        raise CrossentError("give a model and texts, or texts and " + parameter("logprobs"))
    for name in sorted(given & {"against_dtype", "against_tokenizer"}):
        if "against" not in given:
            raise CrossentError(
                parameter(name) + " needs " + parameter("against") + ", the other model"
            )
    for name, (others, reason) in _CONFLICTS.items():
        for other in others.split():
            if {name, other} <= given:
                raise CrossentError(
                    parameter(other) + " cannot be used with " + parameter(name) + f", {reason}"
                )
    outputs = {name: arguments[name] for name in ("tokens", "words", "documents") if name in given}
    paths = [os.path.realpath(path) for path in outputs.values()]
    for name, path in outputs.items():
        if paths.count(os.path.realpath(path)) > 1:
            raise CrossentError(f"two outputs are both {path}. Give each its own name.")
        if several:
            raise CrossentError(parameter(name) + " holds one model's figures. Name a single model")
        if "client" in given and name != "documents":
            raise CrossentError(
                parameter(name)
                + f" writes a line for each {name[:-1]}, but on a cluster the workers send back "
                "only summaries. Drop it, or score on one machine"
            )
