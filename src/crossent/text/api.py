"""`crossent.text.score`."""

from math import e
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError
from crossent.files import PathLike
from crossent.report.progress import progress_bar
from crossent.text.concluding import conclude
from crossent.text.distributed import as_typed, run_spread, set_up
from crossent.text.documents import Corpus
from crossent.text.heat_map import Excerpt
from crossent.text.planning import Choice, Options, plan
from crossent.text.result import TextScore
from crossent.text.run import run
from crossent.text.token_files import token_files
from crossent.text.yardstick import Yardstick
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
    """How well a causal language model predicts some texts.

    `model` and `against` are names, folders or Transformers models, which are left as they were.
    `texts` is a string, or any iterable of documents. A document is a string, a (prompt,
    continuation) pair, or a dict with `field`. A `pathlib.Path` stands for the documents in that
    file or folder. The other arguments are the options of `crossent text`; `base` is e or 2.
    `client` is a Dask client or a scheduler's address, whose workers then do the scoring.
    """
    if base not in (e, 2):
        raise CrossentError(f"base must be math.e or 2, not {base!r}")
    if against is None and (against_dtype is not None or against_tokenizer is not None):
        raise CrossentError("--against-dtype and against_tokenizer need --against, the other model")
    unit = BITS if base == 2 else NATS
    options = Options(protocol, context, stride, batch_size, special_tokens, device)
    corpus = Corpus(texts, field, prompt_field, encoding)
    ours = Choice(model, tokenizer, dtype)
    theirs = None if against is None else Choice(against, against_tokenizer, against_dtype or dtype)
    yardstick = Yardstick()
    if client is not None:
        _check_needs_no_tokens(tokens, words)
        setup = set_up(ours, theirs, options, corpus)
        with connected(client) as cluster:
            scorers, summary, excerpt = run_spread(cluster, setup, corpus, yardstick, progress)
        return conclude(as_typed(scorers, ours, theirs), summary, yardstick, excerpt, unit)

    characters = corpus.survey()
    scorers = plan(ours, theirs, options, words is not None)
    excerpt = Excerpt(scorers[0].vocabulary, paired=scorers[0].rival is not None)
    with (
        token_files(tokens, words, scorers[0], unit, corpus.files) as write,
        progress_bar(characters and characters * len(scorers), progress) as advance,
    ):
        summary, excerpt = run(scorers, yardstick.watch(corpus.chunks()), excerpt, advance, write)
        return conclude(scorers, summary, yardstick, excerpt, unit)


def _check_needs_no_tokens(tokens: PathLike | None, words: PathLike | None) -> None:
    for each, path in (("token", tokens), ("word", words)):
        if path is not None:
            raise CrossentError(
                f"--{each}s writes a line for each {each}, but on a cluster the workers send back "
                "only summaries. Drop it, or score on one machine"
            )
