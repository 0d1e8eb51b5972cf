"""A column's summary of bounded size: a histogram by class, and a sample of its distinct values.

Each part is a function of the rows as a set, so no order or cutting into batches changes it.

References:
    Epicoco, Melle, Cafaro, Pulimeno and Morleo (2020). UDDSketch: accurate tracking of quantiles in
    data streams. IEEE Access 8.
    Gibbons (2001). Distinct sampling for highly-accurate answers to distinct values queries and
    event reports. VLDB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from crossent.estimate.columns.keys import MAX_SHIFT, MISSING, Keys, read_keys
from crossent.estimate.special import Integers
from crossent.tables import Column
from crossent.tables.buffers import from_numpy
from crossent.tables.columns import hash64

MAX_VALUES = 1 << 15
# Fractional numbers will be binned, so they need fewer.
_MAX_FRACTIONS = 1 << 13
_MAX_CELLS = 1 << 19
_MAX_NAME = 80
_MAX_HASH = (1 << 64) - 1


def _none() -> Integers:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Histogram:
    """Counts by key and class. The keys lose as few low bits as keeps their number bounded.

    Attributes:
        class_bits: How many of a cell's lowest bits hold its class.
        shift: How many low bits the keys have lost, which is at least `class_bits`.
        whole: Whether all the numbers were integers.
        cells: The distinct keys with their classes, in rising order.
        counts: The count of each cell.
    """

    class_bits: int = 0
    shift: int = 0
    whole: bool = True
    cells: Integers = field(default_factory=_none)
    counts: Integers = field(default_factory=_none)

    @property
    def keys(self) -> Integers:
        return self.cells & -(1 << self.shift)

    @property
    def classes(self) -> Integers:
        return self.cells & (1 << self.class_bits) - 1

    @property
    def is_coarse(self) -> bool:
        """Whether there were too many values to keep apart."""
        return self.shift > self.class_bits

    def like(self, keys: Integers, classes: Integers | None, whole: bool) -> Self:
        """The histogram of further rows, no finer than this one."""
        cells = keys & -(1 << self.shift)
        if classes is not None:
            cells |= classes
        cells, counts = sum_by_key(cells)
        return replace(self, whole=self.whole and whole, cells=cells, counts=counts)

    def shifted(self, shift: int) -> Self:
        """The histogram with at least so many bits cleared."""
        if shift <= self.shift:
            return self
        cells, counts = sum_by_key(self.cells & -(1 << shift) | self.classes, self.counts)
        return replace(self, shift=shift, cells=cells, counts=counts)

    def __add__(self, other: Self) -> Self:
        a, b = self.shifted(other.shift), other.shifted(self.shift)
        cells, counts = _merge((a.cells, a.counts), (b.cells, b.counts))
        both = replace(a, whole=a.whole and b.whole, cells=cells, counts=counts)
        most = MAX_VALUES if both.whole else _MAX_FRACTIONS
        if len(cells) > most:
            # Neighbours stay apart for as long as the highest bit in which they differ is kept.
            differences = np.partition((cells[1:] ^ cells[:-1]).view(np.uint64), -most)
            both = both.shifted(min(int(differences[-most]).bit_length(), MAX_SHIFT))
        while len(both.cells) > _MAX_CELLS and both.shift < MAX_SHIFT:
            both = both.shifted(both.shift + 1)
        return both


@dataclass(frozen=True)
class DistinctSample:
    """The distinct keys whose hashes are lowest, with their true counts.

    Attributes:
        threshold: The highest hash that is kept.
        keys: The keys, in rising order.
        counts: The count of each.
        names: The start of the text, for each key that is one. It may have further keys.
    """

    threshold: int = _MAX_HASH
    keys: Integers = field(default_factory=_none)
    counts: Integers = field(default_factory=_none)
    names: dict[int, str] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return self.threshold == _MAX_HASH

    @property
    def rate(self) -> float:
        """The chance that a value is in the sample."""
        return self.threshold / _MAX_HASH

    def keeps(self, keys: Integers) -> np.ndarray:
        return np.asarray(hash64(keys.view(np.uint64)) <= np.uint64(self.threshold))

    def __add__(self, other: Self) -> Self:
        keys, counts = _merge((self.keys, self.counts), (other.keys, other.counts))
        threshold = min(self.threshold, other.threshold)
        if len(keys) > MAX_VALUES or threshold < _MAX_HASH:
            hashes = hash64(keys.view(np.uint64))
            # The rate is a power of two, so it is the same however the rows were added.
            while (kept := hashes <= np.uint64(threshold)).sum() > MAX_VALUES:
                threshold >>= 1
            keys, counts = keys[kept], counts[kept]
        names = self.names | other.names if other.names else self.names
        if len(names) > 2 * MAX_VALUES:
            names = {key: names[key] for key in keys.tolist() if key in names}
        return replace(self, threshold=threshold, keys=keys, counts=counts, names=names)


@dataclass(frozen=True)
class Sketch:
    """All that is kept of a column. `traits` are those of any of its `Keys`."""

    histogram: Histogram
    sample: DistinctSample = field(default_factory=DistinctSample)
    traits: frozenset[str] = frozenset()

    @classmethod
    def empty(cls, classes: int = 1) -> Self:
        bits = (classes - 1).bit_length()
        return cls(Histogram(bits, bits))

    @classmethod
    def of_missing(cls, rows: int) -> Self:
        keys, counts = np.array([MISSING]), np.array([rows])
        return cls(Histogram(cells=keys, counts=counts), DistinctSample(keys=keys, counts=counts))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.histogram + other.histogram,
            self.sample + other.sample,
            self.traits | other.traits,
        )

    def extended(self, parts: Sequence[Column], classes: Integers | None = None) -> Self:
        """The sketch with further cells, of which each may have a class."""
        read = [read_keys(part) for part in parts]
        keys = np.concatenate([each.keys for each in read])
        histogram = self.histogram.like(keys, classes, all(each.whole for each in read))
        if not self.sample.is_complete:
            sampled = sum_by_key(keys[self.sample.keeps(keys)])
        elif np.bitwise_or.reduce(keys) & (1 << histogram.shift) - 1:
            sampled = sum_by_key(keys)
        else:  # No key has lost a bit, so they need not be sorted again.
            sampled = sum_by_key(histogram.keys, histogram.counts)
        sample = self.sample + DistinctSample(self.sample.threshold, *sampled)
        if names := _new_names(read, self.sample, sample):
            sample = replace(sample, names=sample.names | names)
        traits = self.traits.union(*(each.traits for each in read))
        return type(self)(self.histogram + histogram, sample, traits)


def _new_names(read: list[Keys], before: DistinctSample, after: DistinctSample) -> dict[int, str]:
    names: dict[int, str] = {}
    for each in (each for each in read if len(each.text_keys)):
        kept = np.flatnonzero(after.keeps(each.text_keys))
        keys = each.text_keys[kept]
        new = kept[before.keys.searchsorted(keys) == before.keys.searchsorted(keys, "right")]
        texts = pc.utf8_slice_codeunits(each.texts.take(from_numpy(new)), 0, _MAX_NAME)
        names.update(zip(each.text_keys[new].tolist(), texts.to_pylist(), strict=True))
    return names


def sum_by_key(keys: Integers, counts: Integers | None = None) -> tuple[Integers, Integers]:
    """The distinct keys in rising order, and the sum of the counts of each, which default to 1."""
    if counts is None:
        keys = np.sort(keys)
    else:  # These keys come in sorted runs, which a stable sort only has to merge.
        order = keys.argsort(kind="stable")
        keys, counts = keys[order], counts[order]
    is_last = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_last[:-1])
    last = np.flatnonzero(is_last)
    return keys[last], np.diff(last + 1 if counts is None else counts.cumsum()[last], prepend=0)


def _merge(a: tuple[Integers, Integers], b: tuple[Integers, Integers]) -> tuple[Integers, Integers]:
    if not len(a[0]):
        return b
    return sum_by_key(np.concatenate([a[0], b[0]]), np.concatenate([a[1], b[1]]))
