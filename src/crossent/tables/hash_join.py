"""A Grace hash join that keeps the order of the rows it looks up, in bounded memory.

Both sides have the columns `row` and `id`. If the source is too large to load, both are split on
disk by a hash of the id, each pair of parts is joined, and the split is undone on the results.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from crossent.tables.buffers import from_numpy, to_numpy
from crossent.tables.columns import hash64, hash_texts
from crossent.tables.spools import Spool, map_in_threads, recut
from crossent.tables.table import batch_rows

_MAX_LOADED_BYTES = 1 << 25
# Smaller parts have quicker hash tables. Each is an open file while a side is split.
_PART_BYTES, _MAX_PARTS = 1 << 22, 64
# Of more distinct ids than this, a hash all but never puts nine in ten into one part.
_FEW_ROWS = 100
SHOWN_IDS = 5


class RepeatedIdsError(Exception):
    """The source holds some id more than once."""


@dataclass
class Tally:
    """For each set of rows with no match, its size and its first few rows and ids."""

    sets: list[tuple[int, list[tuple[int, str]]]] = field(default_factory=list)

    def add(self, records: pa.RecordBatch, unmatched: NDArray[np.bool_]) -> None:
        """Count the marked rows. Several threads may do so at once."""
        if len(positions := np.flatnonzero(unmatched)):
            first = records.select(["row", "id"]).take(from_numpy(positions[:SHOWN_IDS]))
            self.sets.append((len(positions), [*zip(*first.to_pydict().values(), strict=True)]))

    @property
    def rows(self) -> int:
        """How many rows have no match."""
        return sum(size for size, _ in self.sets)

    @property
    def first_ids(self) -> list[str]:
        """The ids of the earliest of them."""
        return [id for _, id in sorted(chain(*(first for _, first in self.sets)))[:SHOWN_IDS]]


@dataclass(frozen=True)
class HashJoin:
    """A join, and the ids that it has found the source to lack or to have to spare."""

    lacks: Tally = field(default_factory=Tally)
    spare: Tally = field(default_factory=Tally)

    def look_up(self, source: Spool, wanted: Spool, depth: int = 0) -> Iterator[pa.RecordBatch]:
        """For each row of `wanted` in turn, the row of `source` with its id, or else nulls.

        Raises:
            RepeatedIdsError: If `source` repeats an id.
        """
        yield next(iter(source))[:0]  # The result has its columns even if nothing is wanted.
        if source.nbytes <= _MAX_LOADED_BYTES or source.rows <= _FEW_ROWS:
            yield from self._in_memory(source, wanted)
            return
        count = min(-(-source.nbytes // _PART_BYTES), _MAX_PARTS)
        *sources, _ = _split(source, _batch_size(source), count, depth)
        if max(part.rows for part in sources) > 0.9 * source.rows:
            raise RepeatedIdsError
        *parts, places = _split(wanted, _batch_size(source), count, depth)

        def joined(index: int) -> Spool:
            found = self.look_up(sources[index], parts[index], depth + 1)
            matches = Spool.of(recut(found, parts[index].lengths))
            for _ in found:  # What is spare is counted last.
                pass
            return matches

        results = [*map_in_threads(joined, range(count))]
        for place, *pieces in zip(places, *results, strict=True):
            yield pa.concat_batches(pieces).take(place["place"])

    def _in_memory(self, source: Spool, wanted: Spool) -> Iterator[pa.RecordBatch]:
        loaded, size = pa.concat_batches([*source]), _batch_size(source)
        used = np.zeros(len(loaded) + 1, bool)
        # The hash table is built anew for each batch, so batches are no smaller than it is.
        batches = wanted.in_batches_of(max(2 * len(loaded), batch_rows(1)))
        for records in batches if wanted.rows else [loaded[:0]]:
            positions = _positions(loaded["id"], records["id"])
            is_found = positions < len(loaded)
            self.lacks.add(records, ~is_found)
            used[positions] = True
            indices = from_numpy(positions, None if is_found.all() else is_found)
            for start in range(0, len(indices), size):
                yield loaded.take(indices[start : start + size])
        self.spare.add(loaded, ~used[:-1])


def _batch_size(spool: Spool) -> int:
    return batch_rows(spool.nbytes // 8 // max(spool.rows, 1))


def _positions(ids: pa.Array, wanted: pa.Array) -> NDArray[np.int32]:
    """Where each wanted id stands among `ids`, or their length if it is not there."""
    codes = to_numpy(pa.concat_arrays([ids, wanted]).dictionary_encode().indices, np.int32)
    if len(ids) and codes[len(ids) - 1] != len(ids) - 1:  # Codes count up from 0 with each new id.
        raise RepeatedIdsError
    return codes[len(ids) :].clip(max=len(ids))


def _split(spool: Spool, size: int, count: int, seed: int) -> list[Spool]:
    """`count` parts with a piece of each batch, and then each row's place among its pieces."""

    def pieces(records: pa.RecordBatch) -> list[Any]:
        parts = (hash64(hash_texts(records["id"]) + np.uint64(seed)) % count).astype(np.uint8)
        order, places = parts.argsort(kind="stable"), np.empty(len(records), np.int32)
        places[order] = np.arange(len(records))
        ordered, lengths = records.take(from_numpy(order)), np.bincount(parts, minlength=count)
        place = pa.record_batch([from_numpy(places)], ["place"])
        return [*recut([ordered], lengths.tolist()), place]

    return Spool.several(count + 1, map_in_threads(pieces, spool.in_batches_of(size)))
