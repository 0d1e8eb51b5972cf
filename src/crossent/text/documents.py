"""Each document's figures: as a sequence in the result, and as a file with a line for each."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import isnan, log
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from crossent.files import PathLike, check_output
from crossent.stats.rankings import highest
from crossent.tables.buffers import from_numpy
from crossent.tables.formats import row_file
from crossent.text.corpus import Chunk
from crossent.text.metrics import DocumentScore
from crossent.text.summary import Integers, Stretches, Summary, Sums
from crossent.units import Unit

_BLOCK = 4096

Label = tuple[str | None, str | None]
"""A document's id and name."""


def loss_figures(sums: Sums, paired: bool, unit: Unit) -> dict[str, Any]:
    """The figures of sums, which may be arrays. One that does not exist is NaN."""
    tokens, size, nats = (np.asarray(each, float) for each in sums[:3])
    with np.errstate(all="ignore"):
        per_byte = np.where(size > 0, nats / size, np.nan) / log(2)
        theirs = np.divide(sums.against_surprise, sums.against_bytes) / log(2)
        per_token = (nats - sums.against_surprise) / tokens / log(unit.base)
        return {
            "tokens": tokens,
            "bytes": size,
            "total": nats / log(unit.base),
            "cross_entropy": nats / tokens / log(unit.base),
            "perplexity": np.exp(nats / tokens),
            "bits_per_byte": per_byte,
            "difference": per_token if paired else per_byte - theirs,
        }


def as_fields(figures: Mapping[str, Any]) -> dict[str, Any]:
    """One document's or a whole text's figures as a result has them, with None for NaN."""
    return {
        name: None if isnan(value) else int(value) if name in ("tokens", "bytes") else float(value)
        for name, value in figures.items()
    }


class Documents(Sequence[DocumentScore]):
    """The figures of each document that is not empty. They are made when they are asked for."""

    def __init__(self, summary: Summary, paired: bool, unit: Unit) -> None:
        numbers, sums = summary.stretches.by_document()
        scored = slice(None) if sums.tokens.all() else sums.tokens > 0
        self._numbers, self._sums = numbers[scored], sums.at(scored)
        self._names = sorted(filter(None, summary.names), key=_first)
        self._paired, self._unit = paired, unit

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self._at(index)) if isinstance(index, slice) else next(self._at([index]))

    def __iter__(self) -> Iterator[DocumentScore]:
        for start in range(0, len(self), _BLOCK):
            yield from self._at(slice(start, start + _BLOCK))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return repr(tuple(self))

    def hardest(self, count: int) -> list[DocumentScore]:
        """Those that cost most per byte, or per token where the bytes are not known."""
        sums = self._sums
        sizes = sums.tokens if np.isnan(sums.bytes).any() else sums.bytes
        costs = np.divide(sums.surprise, sizes, out=np.zeros(len(self)), where=sizes > 0)
        chosen = highest(costs, count)
        return list(self._at(chosen[np.argsort(-costs[chosen], kind="stable")]))

    def _at(self, index: Any) -> Iterator[DocumentScore]:
        figures = loss_figures(self._sums.at(index), self._paired, self._unit)
        columns = (each.tolist() for each in (self._numbers[index], *figures.values()))
        for number, *values in zip(*columns, strict=True):
            names = self._names[bisect_right(self._names, number, key=_first) - 1]
            fields = as_fields(dict(zip(figures, values, strict=True)))
            yield DocumentScore(number, names[number], **fields)


def _first(names: Mapping[int, Any]) -> int:
    first: int = next(iter(names))
    return first


def label_columns(first: int, labels: Sequence[Label], with_ids: bool) -> dict[str, pa.Array]:
    """The columns that say which documents these are, from number `first` on."""
    ids, names = (pa.array([each[i] for each in labels], pa.string()) for i in (0, 1))
    numbers = from_numpy(np.arange(first, first + len(labels)))
    return {"document": numbers, **({"id": ids} if with_ids else {}), "name": names}


@dataclass
class DocumentWriter:
    """Writes a document's line once all of it is scored. Labels and summaries come in order."""

    write: Callable[[pa.RecordBatch], None] | None
    with_ids: bool
    unit: Unit

    def __post_init__(self) -> None:
        self.labels: deque[Label] = deque()
        self._written, self._pending, self._paired = 0, Stretches(), False

    def watch(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Pass the chunks through, noting each document's label."""
        for chunk in chunks:
            if self.write and chunk.last:
                self.labels.append((chunk.id, chunk.name))
            yield chunk

    def add(self, summary: Summary, paired: bool = False) -> None:
        """Take the next summary. More of its last document may follow."""
        self._paired = paired
        if self.write:
            numbers, sums = (self._pending + summary.stretches).by_document()
            if len(numbers):
                self._flush(int(numbers[-1]) - 1, numbers[:-1], sums.at(slice(-1)))
                last = numbers[-1:]
                self._pending = Stretches.of(last, np.zeros_like(last), sums.at([-1]))

    def finish(self) -> None:
        self._flush(self._written + len(self.labels), *self._pending.by_document())

    def _flush(self, last: int, numbers: Integers, sums: Sums) -> None:
        first, count = self._written + 1, last - self._written
        if not (self.write and count):
            return
        labels, self._written = [self.labels.popleft() for _ in range(count)], last
        every = Sums(*(np.bincount(numbers - first, each, count) for each in sums))
        figures, unit = loss_figures(every, self._paired, self.unit), self.unit.name
        names = {"total": f"total_{unit}", "cross_entropy": f"cross_entropy_{unit}"}
        difference = figures.pop("difference")
        if self._paired:
            kl = every.kl / np.where(every.tokens, every.tokens, np.nan) / log(self.unit.base)
            figures |= {f"difference_{unit}": difference, f"kl_{unit}": kl}
        columns = label_columns(first, labels, self.with_ids)
        for name, values in figures.items():
            cells = from_numpy(values, ~np.isnan(values))
            columns[names.get(name, name)] = (
                cells.cast(pa.int64()) if name in ("tokens", "bytes") else cells
            )
        self.write(pa.RecordBatch.from_pydict(columns))


@contextmanager
def document_file(
    path: PathLike | None, inputs: set[Path], with_ids: bool, unit: Unit
) -> Iterator[DocumentWriter]:
    """A writer to the file, which does nothing if there is no `path`."""
    if path is None:
        yield DocumentWriter(None, with_ids, unit)
        return
    with row_file(path, inputs) as write:
        yield (writer := DocumentWriter(write, with_ids, unit))
        writer.finish()
        check_output(path, inputs)  # The input files of an iterator are known only now.
