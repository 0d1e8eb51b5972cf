"""Range coding of tokens that tolerates small changes in the probabilities.

A token is binarised: each binary digit of its id is one decision, whose probability is quantised
to one of a few bins. Encoder and decoder agree as long as each probability falls in the same bin
for both. The bins are dithered, that is, shifted by a pseudo-random amount for each decision. For
each block of tokens, the encoder sends a seed whose shifts keep every probability clear of a bin's
edge. Of those seeds it takes the one with the shortest code, which wins back most of what the
quantisation and the seed cost.

Everything but `TOLERANCE` is part of the format, which docs/format.md defines.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.errors import import_extra
from crossent.stats.intervals import Floats

stream = import_extra("constriction", "compress").stream

TOLERANCE = 0.008
"""How far a decision's log-odds may move. Each logit may then move by half as much."""
BLOCK_TOKENS, SEEDS = 32, 1024
BIN = 256
"""The cells in a bin, so that a shift is a byte."""
CELLS = 6 * BIN
MIN_PROBABILITY = 2.0**-60

Integers = NDArray[np.intp]


class DecisionPath(NamedTuple):
    """Each token's binary digits, and the odds that each would be 1, as (tokens, depth)."""

    digits: Integers
    odds: Floats

    @property
    def bits(self) -> Floats:
        """Each token's surprise."""
        each: Floats = np.log2(1 + np.where(self.digits, 1 / self.odds, self.odds)).sum(1)
        return each

    def drift(self, other: "DecisionPath") -> float:
        """The largest difference in log-odds from another run on the same tokens."""
        return float(np.abs(np.log(self.odds / other.odds)).max())


def paths(probabilities: NDArray[np.float32], ids: Integers) -> DecisionPath:
    """The decisions that lead to each row's token."""
    nodes = [ids >> height for height in range(depth_of(probabilities.shape[1]))]
    odds = [
        _odds(level, node >> 1) for level, node in zip(_levels(probabilities), nodes, strict=True)
    ]
    return DecisionPath(np.stack(nodes[::-1], 1) & 1, np.stack(odds[::-1], 1))


def depth_of(vocab_size: int) -> int:
    return (vocab_size - 1).bit_length()


def encode(encoder: Any, path: DecisionPath) -> bool:
    """Add tokens to a range encoder. Returns False if no seed keeps a block clear of edges."""
    for start in range(0, len(path.odds), BLOCK_TOKENS):
        digits, odds = (each[start : start + BLOCK_TOKENS].ravel() for each in path)
        shifts = _shifts(path.odds.shape[1])[:, : len(odds)]
        low, high = (_cells(odds * np.exp(margin)) for margin in (-TOLERANCE, TOLERANCE))
        room = (BIN - (high - low) - 1).astype(np.uint8)
        seeds = np.flatnonzero((_offsets_in_bin(low, shifts) <= room).all(1))
        if not len(seeds):
            return False
        bins = _bins(low, shifts[seeds])
        best = _COSTS.take(2 * bins + digits).sum(1).argmin()
        encoder.encode(int(seeds[best]), stream.model.Uniform(SEEDS))
        encoder.encode(digits.astype(np.int32), _bernoulli(), _PROBABILITIES[bins[best]])
    return True


class Decoder:
    """Reads a token at a time from each of several range decoders."""

    def __init__(self, decoders: Sequence[Any]) -> None:
        self._decoders, self._step = decoders, 0
        self._seeds: list[int] = []

    def next(self, probabilities: NDArray[np.float32]) -> tuple[Integers, DecisionPath]:
        """The next tokens of the first streams, one for each row of probabilities."""
        decoders, depth = self._decoders[: len(probabilities)], depth_of(probabilities.shape[1])
        step, self._step = self._step % BLOCK_TOKENS, self._step + 1
        if not step:
            self._seeds = [each.decode(stream.model.Uniform(SEEDS)) for each in decoders]
        shifts = _shifts(depth)[self._seeds[: len(decoders)], step * depth : (step + 1) * depth]
        nodes, models, steps = np.zeros(len(decoders), np.intp), _models(), []
        for level, shift in zip(reversed([*_levels(probabilities)]), shifts.T, strict=True):
            odds = _odds(level, nodes)
            bins = _bins(_cells(odds), shift).tolist()
            digits = [each.decode(models[at]) for each, at in zip(decoders, bins, strict=True)]
            nodes = 2 * nodes + digits
            steps.append((digits, odds))
        return nodes, DecisionPath(*(np.array(each).T for each in zip(*steps, strict=True)))


def _levels(probabilities: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    """The probabilities of single ids, then of pairs of ids, and so on up to the two halves."""
    level = np.maximum(probabilities, np.float32(MIN_PROBABILITY))
    for _ in range(depth_of(level.shape[1])):
        if level.shape[1] % 2:
            level = np.pad(level, [(0, 0), (0, 1)], constant_values=MIN_PROBABILITY)
        yield level
        level = level[:, 0::2] + level[:, 1::2]


def _odds(level: NDArray[np.float32], parents: Integers) -> Floats:
    rows = np.arange(len(level))
    return level[rows, 2 * parents + 1].astype(np.float64) / level[rows, 2 * parents]


def _cells(odds: Floats) -> Integers:
    """Map odds onto the scale of cells.

    The cube root widens the bins near 0 and 1, which trades the cost of quantising against the
    chance of landing near an edge.
    """
    return np.minimum(CELLS / (1 + 1 / np.cbrt(odds)), CELLS - 1).astype(np.intp)


def _offsets_in_bin(cells: Integers, shifts: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each cell's offset within its bin. Overflow in uint8 takes the remainder modulo 256."""
    return cells.astype(np.uint8) + shifts


def _bins(cells: Integers, shifts: NDArray[np.uint8]) -> Integers:
    """Each cell's bin, identified by its last cell, which may lie past the end of the scale."""
    return cells + (BIN - 1) - _offsets_in_bin(cells, shifts)


def _probability(last: int) -> float:
    """P(1) at the middle of a bin. Integer arithmetic makes it the same on every machine."""
    middle = max(last + 1 - BIN, 0) + min(last + 1, CELLS)
    return middle**3 / (middle**3 + (2 * CELLS - middle) ** 3)


_PROBABILITIES = np.array([_probability(last) for last in range(CELLS + BIN - 1)])
# The range coder gives every digit at least 2^-24.
_COSTS = -np.log2(np.stack([1 - _PROBABILITIES, _PROBABILITIES], 1) + 2.0**-24)


@cache
def _shifts(depth: int) -> NDArray[np.uint8]:
    """For each seed, a shift for each decision of a block."""
    noise = hashlib.shake_128(b"crossent").digest(SEEDS * BLOCK_TOKENS * depth)
    return np.frombuffer(noise, np.uint8).reshape(SEEDS, -1)


@cache
def _models() -> list[Any]:
    return [_bernoulli(probability) for probability in _PROBABILITIES.tolist()]


def _bernoulli(*probability: float) -> Any:
    return stream.model.Bernoulli(*probability, perfect=False)
