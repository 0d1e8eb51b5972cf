"""What a worker of a cluster does with its share of a corpus, and the models that it keeps."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from crossent.cluster.heap import gap_in_heap
from crossent.cluster.tasks import stop_if_unwanted, this_worker
from crossent.lm.loading import Loaded
from crossent.lm.model import LanguageModel, Model
from crossent.tables.database import one_thread
from crossent.tables.shared import SharedFile
from crossent.text.batches import Scorer
from crossent.text.documents import Corpus
from crossent.text.heat_map import Excerpt, Piece
from crossent.text.planning import Choice, Options, load_and_try, plan
from crossent.text.run import run
from crossent.text.shares import Share
from crossent.text.summary import Summary

_ACTIVATION_BYTES = 1 << 28
# Running a model puts hooks on it, so tasks take turns, and each uses all of the worker's threads.
_TURN = threading.Lock()
_models: dict[Any, tuple[Loaded, LanguageModel]] = {}
_scorers: dict[Any, list[Scorer]] = {}


@dataclass(frozen=True)
class Setup:
    """What all the tasks of a run have in common. `files` are those of the models' folders."""

    ours: Choice
    theirs: Choice | None
    options: Options
    files: tuple[SharedFile, ...]
    reading: tuple[str | None, str | None, str]


class Answer(NamedTuple):
    """A share's summary, its part of the excerpt, and the models that scored it."""

    summary: Summary
    pieces: tuple[Piece, ...]
    tokens: int
    characters: int
    models: list[Model]


def model_files(name: str | None) -> list[Path]:
    """The weights and settings in a model's folder. A name on the Hub has none."""
    if name is None or not os.path.isdir(name):
        return []
    files = (file for file in Path(name).iterdir() if file.suffix in (".json", ".safetensors"))
    return sorted(filter(Path.is_file, files))


def descriptions(scorers: list[Scorer]) -> list[Model]:
    return [model.description for scorer in scorers for model in scorer.models]


def describe(setup: Setup) -> list[Scorer]:
    """The scorers without their weights, which is all that a report needs."""

    def hollow(model: LanguageModel) -> LanguageModel:
        return replace(model, module=None, layer=None)

    with _turn(setup) as scorers:
        return [
            replace(s, model=hollow(s.model), rival=s.rival and hollow(s.rival)) for s in scorers
        ]


@one_thread()
def score_share(setup: Setup, share: Share, before: int) -> Answer:
    """At least `before` tokens come before the share, which may leave the excerpt no room."""
    chunks = Corpus(share.items, *setup.reading).chunks(share.first)
    with _turn(setup) as scorers, gap_in_heap(_ACTIVATION_BYTES):
        excerpt = Excerpt(scorers[0].vocabulary, scorers[0].rival is not None, tokens=before)
        summary, excerpt = run(
            scorers, chunks, excerpt, lambda done: stop_if_unwanted(), span=share.span
        )
    tokens = excerpt.tokens - before
    return Answer(summary, excerpt.pieces, tokens, share.characters, descriptions(scorers))


@contextmanager
def _turn(setup: Setup) -> Iterator[list[Scorer]]:
    with _TURN:
        stop_if_unwanted()
        threads = torch.get_num_threads()
        torch.set_num_threads(this_worker().state.nthreads)
        try:
            yield _planned(setup)
        finally:
            torch.set_num_threads(threads)


def _planned(setup: Setup) -> list[Scorer]:
    """The run's scorers. The worker keeps the models of its latest run, and no others."""
    for file in setup.files:
        file.check()
    choices = [choice for choice in (setup.ours, setup.theirs) if choice]
    keys = {c: (c.model, c.dtype, setup.options.device, _changed(c.model)) for c in choices}
    key = (*keys.items(), *(_changed(c.tokenizer) for c in choices), len(choices), setup.options)

    def load(choice: Choice, device: Any) -> tuple[Loaded, LanguageModel]:
        if keys[choice] not in _models:
            _models[keys[choice]] = load_and_try(choice, device)
        return _models[keys[choice]]

    if key not in _scorers:
        _scorers.clear()
        for stale in _models.keys() - keys.values():
            del _models[stale]
        _scorers[key] = plan(setup.ours, setup.theirs, setup.options, words=False, load=load)
    return _scorers[key]


def _changed(name: str | None) -> tuple[int, ...]:
    """When a folder's files were written: a checkpoint that is saved again is another model."""
    return tuple(file.stat().st_mtime_ns for file in model_files(name))
