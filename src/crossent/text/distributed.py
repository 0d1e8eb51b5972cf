"""Score a corpus on a Dask cluster: workers score shards, whose summaries are added in order.

A shard says where its text is, so the contents of files are not sent to the workers.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from crossent.cluster.tasks import Cluster, Future
from crossent.cluster.worker import gap_in_heap, stop_if_cancelled, worker_threads
from crossent.errors import CrossentError
from crossent.lm.loading import LoadedModel
from crossent.lm.model import LanguageModel
from crossent.lm.source import ModelInfo, Source
from crossent.report.progress import progress_bar
from crossent.tables.database import one_thread
from crossent.tables.distributed import SharedFile
from crossent.text.corpus import Chunk, Corpus, FileSlice
from crossent.text.fields import Chat, Question
from crossent.text.run import ModelSpec, TextOptions, build_scorers, load_validated, run, setup_of
from crossent.text.scorer import POOL_TOKENS, WHOLE_DOCUMENT, Scorer
from crossent.text.summary import Excerpt, ExcerptPart, Setup, Summary, truncated

SHARDS_PER_WORKER = 16
# The largest shard is about a minute's work for one core and a small model.
MIN_SHARD_CHARACTERS, MAX_SHARD_CHARACTERS = 1 << 12, 1 << 18

Item = FileSlice | Chat | Question | tuple[str, str]

_ACTIVATION_BYTES = 1 << 28
# Running a model puts hooks on it, so a worker runs one task at a time.
_MODEL_LOCK = threading.Lock()
_models: dict[Any, tuple[LoadedModel, LanguageModel]] = {}
_scorers: dict[Any, list[Scorer]] = {}


@dataclass
class Shard:
    """One task's documents, numbered from `first`: slices of files, or what is in memory.

    A shard of one long document covers the sections that start in its `span` of characters.
    """

    first: int
    items: list[Item] = field(default_factory=list)
    characters: int = 0
    span: range = WHOLE_DOCUMENT

    def add(self, item: Item, characters: int) -> None:
        last = self.items[-1] if self.items else None
        self.characters += characters
        if isinstance(item, FileSlice) and isinstance(last, FileSlice) and last.precedes(item):
            assert last.rows
            self.items[-1] = replace(last, rows=range(last.rows.start, last.rows.stop + 1))
        else:
            self.items.append(item)


def shards(chunks: Iterable[Chunk], characters: int | None, workers: int) -> Iterator[Shard]:
    """Cut the corpus into shards, in order. `characters` is its length, if that is known.

    To reach its shard, a worker may have to read a file or a document from the start. So neither
    is cut into more than a few shards for each worker.
    """
    max_shards = SHARDS_PER_WORKER * workers
    target = (
        min(max((characters or 0) // max_shards, MIN_SHARD_CHARACTERS), MAX_SHARD_CHARACTERS)
        if characters
        else MAX_SHARD_CHARACTERS // 8
    )
    shard = Shard(1)
    for number, item, length, is_divisible in _documents(chunks):
        width = max(target, length // max_shards + 1, POOL_TOKENS)
        if length > width and is_divisible:
            if shard.items:
                yield shard
            for start in range(0, length, width):
                # A token with no text of its own may start at the very end.
                span = range(
                    start, start + width if start + width < length else WHOLE_DOCUMENT.stop
                )
                yield Shard(number, [item], min(width, length - start), span)
            shard = Shard(number + 1)
            continue
        shard.add(item, length)
        table = item.file.size if isinstance(item, FileSlice) and item.rows else 0
        if shard.characters >= max(target, table // max_shards):
            yield shard
            shard = Shard(number + 1)
    if shard.items:
        yield shard


def _documents(chunks: Iterable[Chunk]) -> Iterator[tuple[int, Item, int, bool]]:
    """Each document's number, what a worker needs to read it, its length, and if it can be cut."""
    shared = lru_cache(1)(SharedFile.of)
    for number, document in groupby(chunks, attrgetter("document")):
        length, prompt, texts = 0, "", []
        for chunk in document:
            length += len(chunk.prompt) + len(chunk.text)
            if chunk.origin is None:
                prompt += chunk.prompt
                texts.append(chunk.text)
        if chunk.origin is None:
            yield number, chunk.content or (prompt, "".join(texts)), length, not chunk.content
        else:
            path, row = chunk.origin
            rows = None if row is None else range(row - 1, row)
            yield number, FileSlice(shared(str(path)), rows), length, not chunk.content


@dataclass(frozen=True)
class WorkerConfig:
    """What all the tasks of a run have in common.

    `files` are those in the models' folders.
    """

    ours: ModelSpec
    theirs: ModelSpec | None
    options: TextOptions
    files: tuple[SharedFile, ...]
    encoding: str


class ShardResult(NamedTuple):
    """A shard's summary, its part of the excerpt, and the models that scored it."""

    summary: Summary
    parts: tuple[ExcerptPart, ...]
    tokens: int
    characters: int
    models: list[ModelInfo]


def model_files(name: str | None) -> list[Path]:
    """The weights and settings in a model's folder, or its file. A name on the Hub has none."""
    if name is None or not os.path.isdir(name):
        return [Path(name)] if name and os.path.isfile(name) else []
    files = (
        file for file in Path(name).iterdir() if file.suffix in (".json", ".jinja", ".safetensors")
    )
    return sorted(filter(Path.is_file, files))


def describe(config: WorkerConfig) -> Setup:
    """The task that says what a report needs to know of the models."""
    with _exclusive_scorers(config) as scorers:
        return setup_of(scorers)


@one_thread()
def score_shard(config: WorkerConfig, shard: Shard, before: int) -> ShardResult:
    """The task. At least `before` tokens precede the shard, so the excerpt may be full."""
    fields = config.options.fields
    chunks = Corpus(shard.items, fields, config.encoding).chunks(shard.first)
    with _exclusive_scorers(config) as scorers, gap_in_heap(_ACTIVATION_BYTES):
        excerpt = Excerpt(scorers[0].tokenizer, scorers[0].against is not None, tokens=before)
        summary, excerpt = run(
            scorers, chunks, fields, excerpt, lambda done: stop_if_cancelled(), span=shard.span
        )
    models = [model.info for scorer in scorers for model in scorer.models]
    return ShardResult(summary, excerpt.parts, excerpt.tokens - before, shard.characters, models)


@contextmanager
def _exclusive_scorers(config: WorkerConfig) -> Iterator[list[Scorer]]:
    """Hold the worker's models, and let PyTorch use all of the worker's threads meanwhile."""
    with _MODEL_LOCK:
        stop_if_cancelled()
        threads = torch.get_num_threads()
        torch.set_num_threads(worker_threads())
        try:
            yield _cached_scorers(config)
        finally:
            torch.set_num_threads(threads)


def _cached_scorers(config: WorkerConfig) -> list[Scorer]:
    """The run's scorers. A worker caches only the models of its latest run."""
    for file in config.files:
        file.check()
    specs = [spec for spec in (config.ours, config.theirs) if spec]
    keys = {
        c: (c.model, c.dtype, c.dtype_option, config.options.device, _mtimes(c.model))
        for c in specs
    }
    key = (*keys.items(), *(_mtimes(c.tokenizer) for c in specs), len(specs), config.options)

    def load(spec: ModelSpec, device: Any) -> tuple[LoadedModel, LanguageModel]:
        if keys[spec] not in _models:
            _models[keys[spec]] = load_validated(spec, device)
        return _models[keys[spec]]

    if key not in _scorers:
        _scorers.clear()
        for stale in _models.keys() - keys.values():
            del _models[stale]
        _scorers[key] = build_scorers(
            config.ours, config.theirs, config.options, words=False, load=load
        )
    return _scorers[key]


def _mtimes(name: str | None) -> tuple[int, ...]:
    """The mtimes of a folder's files, so that an overwritten checkpoint is loaded again."""
    return tuple(file.stat().st_mtime_ns for file in model_files(name))


def worker_config(
    ours: ModelSpec, theirs: ModelSpec | None, options: TextOptions, corpus: Corpus
) -> WorkerConfig:
    """What the workers need to know. They load the models themselves, so each needs a name."""
    for item in corpus.items if isinstance(corpus.items, list) else ():
        if isinstance(item, os.PathLike) and os.fspath(item) == "-":
            SharedFile.of("-")  # Raises, instead of waiting for standard input to end.
    ours, theirs = _for_workers(ours), theirs and _for_workers(theirs)
    names = dict.fromkeys(name for c in (ours, theirs) if c for name in (c.model, c.tokenizer))
    files = tuple(SharedFile.of(str(file)) for name in names for file in model_files(name))
    return WorkerConfig(ours, theirs, options, files, corpus.encoding)


def _for_workers(spec: ModelSpec) -> ModelSpec:
    tokenizer = None if spec.tokenizer is None else _loadable_name(spec.tokenizer, "tokenizer")
    return replace(spec, model=_loadable_name(spec.model, "model"), tokenizer=tokenizer)


def _loadable_name(source: Any, what: str) -> str:
    """A name or an absolute path by which a worker can load this."""
    if not isinstance(source, str | os.PathLike):
        raise CrossentError(
            f"the {what} is in this process, and workers load their own. Save it with "
            "save_pretrained where they can see it, and name that folder"
        )
    folder = os.path.expanduser(source)
    return str(Path(folder).absolute()) if os.path.exists(folder) else os.fspath(source)


def run_distributed(
    cluster: Cluster,
    config: WorkerConfig,
    corpus: Corpus,
    watch: Callable[[Iterable[Chunk]], Iterable[Chunk]],
    add: Callable[[Summary, bool], None],
    progress: bool,
) -> tuple[Setup, Summary, Excerpt]:
    """Score on the workers. This process reads the text too, through `watch`, to shard it.

    `add` gets each shard's summary in order, and whether it is paired.
    """
    characters = corpus.count_characters()
    inputs = [SharedFile.of(str(path)) for path in sorted(corpus.files)]
    for file in (*inputs[:1], *config.files[:1]):
        cluster.on_each_worker(SharedFile.check, file)
    setup_once = cache(partial(cluster.result, cluster.submit(describe, config)))
    summary, parts, tokens = Summary(), list[ExcerptPart](), 0

    def tasks() -> Iterator[Future]:
        for shard in shards(watch(corpus.chunks()), characters, len(cluster.workers)):
            yield cluster.submit(score_shard, config, shard, tokens)

    with progress_bar(characters, progress) as advance:
        for result in cluster.results(tasks(), per_worker=True):
            setup = setup_once()
            sources = filter(None, [setup.source, setup.against])
            _check_same_revisions([each.info for each in sources], result.models)
            summary += result.summary
            parts += truncated(result.parts, tokens)
            tokens += result.tokens
            add(result.summary, setup.paired)
            advance(result.characters)
    setup = setup_once()
    return setup, summary, Excerpt(setup.source.vocabulary, setup.paired, tuple(parts), tokens)


def _check_same_revisions(first: list[ModelInfo], models: list[ModelInfo]) -> None:
    """A name on the Hub may mean another revision in each worker's cache."""
    for one, other in zip(first, models, strict=False):
        if one.revision != other.revision:
            raise CrossentError(
                f"the workers have different revisions of {one.name}: {one.revision} and "
                f"{other.revision}. Name one, as in {one.name}@{one.revision}"
            )


def with_given_names(setup: Setup, ours: ModelSpec, theirs: ModelSpec | None) -> Setup:
    """Replace the absolute paths that the workers used by the names that the caller gave."""

    def renamed(source: Source, spec: ModelSpec | None) -> Source:
        if spec is None or not os.path.exists(path := os.path.expanduser(spec.model)):
            return source
        return source._replace(info=replace(source.info, name=path))

    against = setup.against and renamed(setup.against, theirs)
    return replace(setup, source=renamed(setup.source, ours), against=against)
