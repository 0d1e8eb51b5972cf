"""Summarise log-probabilities that records already hold. This needs no model and no PyTorch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.cluster.tasks import prefetch
from crossent.errors import CrossentError
from crossent.lm.source import ModelInfo, Source
from crossent.lm.stored import SeenTokens, StoredToken, stored_tokens
from crossent.stats.intervals import Floats
from crossent.tables.buffers import from_numpy, to_numpy
from crossent.text.corpus import Corpus, CorpusStats
from crossent.text.documents import DocumentWriter
from crossent.text.fields import Fields, as_text
from crossent.text.records import Records
from crossent.text.summary import (
    MIN_WIDTH,
    Excerpt,
    Integers,
    Outcome,
    Setup,
    Stretches,
    Summary,
    Sums,
    by_position,
    summarise,
)
from crossent.text.tokens import TOKEN, Tokens

_POOL_TOKENS = 2**16
# Servers round, so a certain token may come a little above 0.
_ROUNDING = 1e-4
_PLACEHOLDER = -9999.0
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


@dataclass(frozen=True)
class _RowNames(Mapping[int, str | None]):
    """The names of the documents from number `first` on, which are rows of a table."""

    first: int
    records: Records

    def __getitem__(self, number: int) -> str:
        return self.records.where(number - self.first)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.first, self.first + len(self)))

    def __len__(self) -> int:
        return len(self.records.rows or ())


class _Pool(NamedTuple):
    """Consecutive records, and the log-probabilities of all their tokens, with nulls.

    `sizes` has the bytes of each record's text, and `tokens` what else is known of each token.
    """

    names: Mapping[int, str | None]
    lengths: Integers
    logprobs: pa.Array
    sizes: Floats | float
    tokens: Sequence[StoredToken] = ()


def score_stored(corpus: Corpus, documents: DocumentWriter) -> Outcome:
    """Read in this thread, while another summarises the pool before."""
    fields, vocabulary = corpus.fields, SeenTokens()
    summary, stats, excerpt = Summary(), CorpusStats(), Excerpt(vocabulary, paired=False)
    pools = _pools(_labelled(corpus.records(), fields, documents), fields)
    with ThreadPoolExecutor(1) as thread:
        started = (thread.submit(_summarised, pool, vocabulary) for pool in pools)
        for future in prefetch(started, lambda: 2):
            count, part, tokens = future.result()
            stats.documents += count
            excerpt = excerpt if tokens is None else excerpt.extended(tokens)
            documents.add(part)
            summary += part
    source = Source(ModelInfo(str(fields.logprobs), None, None, None, head=False), vocabulary)
    return Outcome(Setup(source), summary, stats, excerpt, corpus.name)


def _summarised(pool: _Pool, vocabulary: SeenTokens) -> tuple[int, Summary, Tokens | None]:
    """The number of its records, their summary, and their tokens if these have text."""
    first, surprise = next(iter(pool.names)), _surprise(pool)
    if all(token.text is None for token in pool.tokens):
        return len(pool.lengths), _summarise_numbers(pool, first, surprise), None
    tokens = _token_records(pool, first, surprise, vocabulary)
    return len(pool.lengths), summarise(tokens, None, paired=False), tokens


def _labelled(
    batches: Iterable[Records], fields: Fields, documents: DocumentWriter
) -> Iterator[Records]:
    for records in batches:
        if documents.write:
            ids = records.values(fields.id) if fields.id else [None] * len(records.rows or [0])
            documents.labels.extend(
                (
                    None if each is None else str(each),
                    records.where(index) if records.rows else None,
                )
                for index, each in enumerate(ids)
            )
        yield records


def _pools(batches: Iterable[Records], fields: Fields) -> Iterator[_Pool]:
    """A column of lists of numbers is a pool as it is. Other records are read one by one."""
    key, done, count = str(fields.logprobs), 0, 0
    waiting: list[tuple[str | None, list[StoredToken], float]] = []

    def flush() -> Iterator[_Pool]:
        if waiting:
            names, lists, sizes = zip(*waiting, strict=True)
            tokens = [token for each in lists for token in each]
            values = np.array([token.logprob or 0.0 for token in tokens], float)
            logprobs = from_numpy(values, np.array([t.logprob is not None for t in tokens], bool))
            numbered = dict(enumerate(names, done - len(waiting) + 1))
            waiting.clear()
            yield _Pool(numbered, np.array([*map(len, lists)]), logprobs, np.array(sizes), tokens)

    for records in batches:
        sizes = _sizes(records, fields.field)
        if numbers := _number_lists(records.columns[key]):
            yield from flush()
            yield _Pool(_RowNames(done + 1, records._replace(columns={})), *numbers, sizes)
            done += len(numbers[0])
            continue
        for index, record in enumerate(records.each()):
            try:
                tokens = stored_tokens(record[key], [*map(record.get, fields.beside)])
            except CrossentError as error:
                where = records.where(index)
                raise CrossentError(f"cannot read {key!r} in {where}: {error}") from error
            size = sizes if isinstance(sizes, float) else sizes[index]
            waiting.append((records.where(index) if records.rows else None, tokens, size))
            done, count = done + 1, count + len(tokens) + 1
            if count >= _POOL_TOKENS:
                yield from flush()
                count = 0
    yield from flush()


def _number_lists(column: Any) -> tuple[Integers, pa.Array] | None:
    """The lengths of a column's lists and all their numbers, if that is what it holds."""
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        values = column.flatten()
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            lengths = pc.list_value_length(column).cast(pa.int64())
            return to_numpy(lengths, np.int64), values.cast(pa.float64())
    return None


def _sizes(records: Records, key: str | None) -> Floats | float:
    """The bytes of each record's text, or NaN if it has none."""
    if key is None:
        return np.nan
    texts = (as_text(text, records.where(i)) for i, text in enumerate(records.values(key)))
    return np.array([len(text.encode()) or np.nan for text in texts], float)


def _surprise(pool: _Pool) -> Floats:
    """Each token's surprise, or 0 if it is not scored."""
    values: Floats = to_numpy(pool.logprobs, np.float64)
    highest, lowest = values.max(initial=0), values.min(initial=0)
    if not highest <= _ROUNDING or (lowest <= _PLACEHOLDER and _PLACEHOLDER in values):
        index = (~(values <= _ROUNDING) | (values == _PLACEHOLDER)).argmax()
        number = next(iter(pool.names)) + int(pool.lengths.cumsum().searchsorted(index, "right"))
        problem = (
            "which servers give for a log-probability that they do not know. Drop the record"
            if values[index] == _PLACEHOLDER
            else "but a log-probability is 0 or below. Store those, and null for an unscored token"
        )
        name = pool.names[number] or f"texts[{number - 1}]"
        raise CrossentError(f"{name} has {values[index]:g}, {problem}")
    return 0.0 - (values.clip(max=0) if highest else values)


def _summarise_numbers(pool: _Pool, first: int, surprise: Floats) -> Summary:
    """Without text, offsets count tokens, and there are no passages."""
    lengths, starts = pool.lengths, pool.lengths.cumsum() - pool.lengths
    counts = -(-lengths // MIN_WIDTH)
    owners = np.arange(len(lengths)).repeat(counts)
    offsets = (np.arange(len(owners)) - (counts.cumsum() - counts)[owners]) * MIN_WIDTH
    cuts = starts[owners] + offsets
    tokens = np.diff(cuts, append=len(surprise))
    # The bytes of a text would count its unscored tokens too.
    sizes = pool.sizes if isinstance(pool.sizes, float) else pool.sizes[owners] * (offsets == 0)
    positions, scored_surprise = np.arange(len(surprise)) - (starts - 1).repeat(lengths), surprise
    if pool.logprobs.null_count:
        scored = to_numpy(pool.logprobs.is_valid(), bool)
        counted = np.add.reduceat(scored, cuts, dtype=np.int64)
        tokens, sizes = counted, np.where(counted < tokens, np.nan, sizes)
        positions, scored_surprise = positions[scored], surprise[scored]
    sums = Sums(tokens, sizes, np.add.reduceat(surprise, cuts), entropy=np.nan, hits=np.nan)
    stretches = Stretches.of(owners + first, offsets, sums)
    return Summary(
        stretches,
        (pool.names,),
        by_position(positions, scored_surprise),
        unscored_tokens=pool.logprobs.null_count,
    )


def _token_records(pool: _Pool, first: int, surprise: Floats, vocabulary: SeenTokens) -> Tokens:
    tokens = np.zeros(len(pool.tokens), TOKEN)
    tokens["surprise"], tokens["entropy"] = surprise, np.nan
    tokens["scored"] = to_numpy(pool.logprobs.is_valid(), bool)
    tokens["id"] = [vocabulary[token.text] for token in pool.tokens]
    tokens["guess"] = [vocabulary[token.guess] for token in pool.tokens]
    data = [token.data or (token.text or "").encode(errors="replace") for token in pool.tokens]
    tokens["bytes"] = [np.nan if token.data is None else len(token.data) for token in pool.tokens]
    bounds = pairwise([0, *pool.lengths.cumsum().tolist()])
    sizes = np.broadcast_to(pool.sizes, pool.lengths.shape)
    for number, ((start, stop), size) in enumerate(zip(bounds, sizes, strict=True), first):
        part, texts = tokens[start:stop], _texts(data[start:stop])
        part["document"], part["name"], part["text"] = number, pool.names[number], texts
        part["start"] = np.cumsum([0, *map(len, texts)])[:-1]
        part["position"] = np.arange(len(part)) + 1
        # The record's own text is exact, where a server may have spelled its tokens otherwise.
        if size > 0 and part["scored"].all():
            part["bytes"] = size * (part["position"] == 1)
    return tokens


def _texts(data: Sequence[bytes]) -> list[str]:
    """Each token's text. A character that is split over tokens goes to the first."""
    texts, carried = [], b""
    for each in reversed(data):
        whole = each + carried
        text = whole.lstrip(_CONTINUATION_BYTES)
        carried = whole[: len(whole) - len(text)]
        texts.append(text.decode(errors="replace"))
    return texts[::-1]
