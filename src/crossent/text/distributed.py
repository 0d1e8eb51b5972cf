"""Score a corpus on a cluster: workers score shares of it, and the summaries add in order."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from crossent.cluster.tasks import Cluster, Future
from crossent.errors import CrossentError
from crossent.lm.model import LanguageModel, Model
from crossent.report.progress import progress_bar
from crossent.tables.shared import SharedFile
from crossent.text.batches import Scorer
from crossent.text.documents import Corpus
from crossent.text.heat_map import Excerpt, Piece, shortened
from crossent.text.planning import Choice, Options
from crossent.text.shares import shares
from crossent.text.summary import Summary
from crossent.text.worker import Setup, describe, descriptions, model_files, score_share
from crossent.text.yardstick import Yardstick


def set_up(ours: Choice, theirs: Choice | None, options: Options, corpus: Corpus) -> Setup:
    """What the workers must know. They load the models themselves, so each needs a name."""
    for item in corpus.items if isinstance(corpus.items, list) else ():
        if isinstance(item, os.PathLike) and os.fspath(item) == "-":
            SharedFile.of("-")  # Refuses it, before anyone waits for it to end.
    ours, theirs = _for_workers(ours), theirs and _for_workers(theirs)
    names = dict.fromkeys(name for c in (ours, theirs) if c for name in (c.model, c.tokenizer))
    files = tuple(SharedFile.of(str(file)) for name in names for file in model_files(name))
    return Setup(ours, theirs, options, files, (corpus.field, corpus.prompt_field, corpus.encoding))


def _for_workers(choice: Choice) -> Choice:
    tokenizer = None if choice.tokenizer is None else _findable(choice.tokenizer, "tokenizer")
    return Choice(_findable(choice.model, "model"), tokenizer, choice.dtype)


def _findable(source: Any, what: str) -> str:
    if not isinstance(source, str | os.PathLike):
        raise CrossentError(
            f"the {what} is in this process, and workers load their own. Save it with "
            "save_pretrained where they can see it, and name that folder"
        )
    folder = os.path.expanduser(source)
    return str(Path(folder).absolute()) if os.path.isdir(folder) else os.fspath(source)


def run_spread(
    cluster: Cluster,
    setup: Setup,
    corpus: Corpus,
    yardstick: Yardstick,
    progress: bool,
) -> tuple[list[Scorer], Summary, Excerpt]:
    """The text passes through this process too, to be cut into shares and measured by xz."""
    characters = corpus.survey()
    inputs = [SharedFile.of(str(path)) for path in sorted(corpus.files)]
    for file in (*inputs[:1], *setup.files[:1]):
        cluster.on_each_worker(SharedFile.check, file)
    described = cluster.submit(describe, setup)
    summary, pieces, tokens = Summary(), list[Piece](), 0
    first: list[Model] = []

    def tasks() -> Iterator[Future]:
        for share in shares(yardstick.watch(corpus.chunks()), characters, len(cluster.workers)):
            yield cluster.submit(score_share, setup, share, tokens)

    with progress_bar(characters, progress) as advance:
        for answer in cluster.results(tasks(), per_worker=True):
            summary += answer.summary
            pieces += shortened(answer.pieces, tokens)
            tokens += answer.tokens
            first = first or answer.models
            _check_same_revisions(first, answer.models)
            advance(answer.characters)
    scorers: list[Scorer] = cluster.result(described)
    _check_same_revisions(first, descriptions(scorers))
    paired = scorers[0].rival is not None
    return scorers, summary, Excerpt(scorers[0].vocabulary, paired, tuple(pieces), tokens)


def _check_same_revisions(first: list[Model], models: list[Model]) -> None:
    """A name on the Hub may mean another revision in each worker's cache."""
    for one, other in zip(first, models, strict=False):
        if one.revision != other.revision:
            raise CrossentError(
                f"the workers have different revisions of {one.name}: {one.revision} and "
                f"{other.revision}. Name one, as in {one.name}@{one.revision}"
            )


def as_typed(scorers: list[Scorer], ours: Choice, theirs: Choice | None) -> list[Scorer]:
    """The scorers with their models' folders called as the caller called them."""

    def renamed(model: LanguageModel, choice: Choice | None) -> LanguageModel:
        if choice is None or not os.path.isdir(folder := os.path.expanduser(choice.model)):
            return model
        return replace(model, description=replace(model.description, name=folder))

    return [
        replace(s, model=renamed(s.model, choice), rival=s.rival and renamed(s.rival, theirs))
        for s, choice in zip(scorers, (ours, theirs), strict=False)
    ]
