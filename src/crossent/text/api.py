"""`crossent.text.score`."""

from math import e
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError, parameter
from crossent.files import PathLike
from crossent.report.progress import progress_bar
from crossent.text.corpus import Corpus, CorpusStats
from crossent.text.distributed import run_distributed, with_given_names, worker_config
from crossent.text.result import TextScore, build_result
from crossent.text.run import ModelSpec, TextOptions, build_scorers, run
from crossent.text.summary import Excerpt
from crossent.text.token_files import token_files
from crossent.units import BITS, NATS


def score(
    model: Any,
    texts: Any,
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
    special_tokens: bool = False,
    tokens: PathLike | None = None,
    words: PathLike | None = None,
    device: Any = None,
    dtype: Any = None,
    base: float = e,
    encoding: str = "utf-8",
    progress: bool = True,
    client: Any = None,
) -> TextScore:
    """Measure how well a causal language model predicts some texts.

        cross-entropy = −Σ log q(token | the tokens before it) / number of tokens

    Each document is scored on its own, in windows of `context` tokens. Surprise, tokens and bytes
    are summed over all documents, and divided last.

    Args:
        model: A name on the Hugging Face Hub, `NAME@REVISION`, a folder, or a Transformers model.
            A model in memory is left unchanged, and is copied if `device` or `dtype` differs.
        texts: A document or an iterable of documents. A document is a string (never a file name),
            a `(prompt, continuation)` pair of which only the continuation is scored, or a dict
            read with `field`. A `pathlib.Path` stands for the documents in that file or folder.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        protocol: `"rolling"`, as in lm-eval, or `"hf"`, as in the Transformers perplexity guide.
        against: A second model to compare with, given like `model`.
        against_tokenizer: The second model's tokenizer. By default its own.
        against_dtype: The second model's type. By default `dtype`.
        context: The tokens in a window. By default the model's own limit, up to 2,048.
        stride: The tokens by which each window moves on. By default `context`.
        batch_size: The windows in a batch. By default, as many of similar length as suit the
            device. It changes results only by rounding.
        field: The key or column that holds each record's text.
        prompt_field: The key or column of a prompt that precedes the text and is not scored.
        special_tokens: Whether to read strings such as `<|im_start|>` as special tokens.
        tokens: A `.csv`, `.tsv` or `.parquet` file to write, with a row for each scored token.
        words: Likewise, with each word's surprisal.
        device: A PyTorch device. By default the accelerator if there is one, or for a model in
            memory its own device.
        dtype: float32, bfloat16, float16 or float64, by name or as a PyTorch type. By default
            float32, or for a model in memory its own type.
        base: `math.e` for nats, or 2 for bits.
        encoding: The encoding of the files that are read.
        progress: Whether to show a progress bar, if standard error is a terminal.
        client: A Dask client or a scheduler's address, whose workers then do the scoring.

    Returns:
        The figures, which print as a report.

    Raises:
        CrossentError: If an argument is invalid, a file cannot be read, there is no text to
            score, or the model cannot be loaded, is not causal or gives NaN.

    Examples:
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
    if base not in (e, 2):
        raise CrossentError(parameter("base") + f" must be math.e or 2, not {base!r}")
    for name, value in ("against_dtype", against_dtype), ("against_tokenizer", against_tokenizer):
        if against is None and value is not None:
            raise CrossentError(
                parameter(name) + " needs " + parameter("against") + ", the other model"
            )
    unit = BITS if base == 2 else NATS
    options = TextOptions(protocol, context, stride, batch_size, special_tokens, device)
    corpus = Corpus(texts, field, prompt_field, encoding)
    ours = ModelSpec(model, tokenizer, dtype)
    theirs = (
        None if against is None else ModelSpec(against, against_tokenizer, against_dtype or dtype)
    )
    stats = CorpusStats()
    if client is not None:
        _refuse_token_files(tokens, words)
        config = worker_config(ours, theirs, options, corpus)
        with connected(client) as cluster:
            scorers, summary, excerpt = run_distributed(cluster, config, corpus, stats, progress)
        return build_result(with_given_names(scorers, ours, theirs), summary, stats, excerpt, unit)

    characters = corpus.count_characters()
    scorers = build_scorers(ours, theirs, options, words is not None)
    excerpt = Excerpt(scorers[0].tokenizer, paired=scorers[0].against is not None)
    with (
        token_files(tokens, words, scorers[0], unit, corpus.files) as write,
        progress_bar(characters and characters * len(scorers), progress) as advance,
    ):
        summary, excerpt = run(scorers, stats.watch(corpus.chunks()), excerpt, advance, write)
        return build_result(scorers, summary, stats, excerpt, unit)


def _refuse_token_files(tokens: PathLike | None, words: PathLike | None) -> None:
    for each, path in (("token", tokens), ("word", words)):
        if path is not None:
            raise CrossentError(
                parameter(f"{each}s")
                + f" writes a line for each {each}, but on a cluster the workers send back "
                "only summaries. Drop it, or score on one machine"
            )
