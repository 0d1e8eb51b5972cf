"""Run models on a corpus, here or on a cluster, and write the files that were asked for."""

import gc
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from crossent.cluster.tasks import connected
from crossent.errors import CrossentError
from crossent.files import PathLike
from crossent.lm.loading import LoadedModel, parse_source
from crossent.lm.model import LanguageModel
from crossent.lm.replay import Replay
from crossent.report.progress import progress_bar
from crossent.tables.formats import row_file
from crossent.text.choices import ChoiceScore, answer_key, build_choices, choice_rows
from crossent.text.corpus import Chunk, Corpus, CorpusStats
from crossent.text.distributed import run_distributed, with_given_names, worker_config
from crossent.text.documents import document_file
from crossent.text.ranking import Entry, TextRanking, build_ranking
from crossent.text.result import TextScore, build_result
from crossent.text.run import (
    Load,
    ModelSpec,
    TextOptions,
    build_scorers,
    load_validated,
    run,
    setup_of,
)
from crossent.text.summary import Excerpt, Outcome, Summary
from crossent.text.token_files import token_files
from crossent.text.tokens import Tokens
from crossent.units import Unit


@dataclass(frozen=True)
class Evaluation:
    """All that the caller asked for, but the models that are to be scored."""

    corpus: Corpus
    against: ModelSpec | None
    options: TextOptions
    unit: Unit
    progress: bool
    client: Any
    tokens: PathLike | None
    words: PathLike | None
    documents: PathLike | None

    def score(self, model: ModelSpec) -> TextScore | ChoiceScore:
        return self._entry(model, load_validated).score

    def rank(self, models: Sequence[ModelSpec], names: Sequence[str | None]) -> TextRanking:
        """Score one model at a time. Only the reference stays in memory, and it runs once."""
        for spec in models:
            if isinstance(spec.model, str | os.PathLike):
                parse_source(os.fspath(spec.model))
        self.corpus.make_rereadable()
        reference: list[tuple[LoadedModel, LanguageModel]] = []

        def load(spec: ModelSpec, device: Any) -> tuple[LoadedModel, LanguageModel]:
            if spec is not self.against:
                if isinstance(spec.model, str | os.PathLike):
                    gc.collect()  # The last model's weights may be held by reference cycles.
                return load_validated(spec, device)
            if not reference:
                loaded, model = load_validated(spec, device)
                reference.append((loaded, replace(model, replay=Replay(file))))
            return reference[0]

        with tempfile.TemporaryFile(prefix="crossent-") as file:
            entries = [self._entry(spec, load) for spec in models]
            # A longer context would be an advantage, so all are scored at the shortest.
            context = min(each.context for each in entries)
            shorter = replace(self, options=replace(self.options, context=context))
            entries = [
                each if each.context == context else shorter._entry(spec, load)
                for each, spec in zip(entries, models, strict=True)
            ]
        return build_ranking(entries, names, self.unit, self.corpus.name)

    def _entry(self, model: ModelSpec, load: Load) -> Entry:
        if self.corpus.fields.choices:
            return self._choices(model, load)
        with self._outcome(model, load) as outcome:
            if self.corpus.fields.messages and not outcome.summary.stretches.read()[1].bytes.any():
                raise CrossentError("no conversation has any words under the role 'assistant'")
            return Entry.of(build_result(outcome, self.unit), outcome)

    def _choices(self, model: ModelSpec, load: Load) -> Entry:
        """The answers are read first, so that a bad one fails before the model loads."""
        corpus, path = self.corpus, self.documents
        corpus.make_rereadable()
        key = answer_key(corpus.chunks())
        with (
            row_file(path, corpus.files) if path else nullcontext() as write,
            replace(self, documents=None)._outcome(model, load) as outcome,
        ):
            score = build_choices(outcome, key, self.unit)
            if write:
                write(choice_rows(score, key, corpus.fields.id is not None))
        return Entry.of(score, outcome)

    @contextmanager
    def _outcome(self, model: ModelSpec, load: Load) -> Iterator[Outcome]:
        """Score the corpus. The output files appear only if the block succeeds."""
        corpus, stats = self.corpus, CorpusStats()
        characters = None if self.client is not None else corpus.count_characters()
        with ExitStack() as stack:
            with_ids = corpus.fields.id is not None
            documents = stack.enter_context(
                document_file(self.documents, corpus.files, with_ids, self.unit)
            )

            def watch(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
                return documents.watch(stats.watch(chunks))

            def write(pool: Tokens, part: Summary) -> None:
                write_tokens(pool)
                documents.add(part, setup.paired)

            if self.client is not None:
                config = worker_config(model, self.against, self.options, corpus)
                with connected(self.client) as cluster:
                    setup, summary, excerpt = run_distributed(
                        cluster, config, corpus, watch, documents.add, self.progress
                    )
                setup = with_given_names(setup, model, self.against)
            else:
                scorers = build_scorers(model, self.against, self.options, bool(self.words), load)
                setup = setup_of(scorers)
                write_tokens = stack.enter_context(
                    token_files(self.tokens, self.words, scorers[0], self.unit, corpus.files)
                )
                excerpt = Excerpt(setup.source.vocabulary, setup.paired)
                with progress_bar(
                    characters and characters * len(scorers), self.progress
                ) as advance:
                    summary, excerpt = run(
                        scorers, watch(corpus.chunks()), corpus.fields, excerpt, advance, write
                    )
            yield Outcome(setup, summary, stats, excerpt, corpus.name)
