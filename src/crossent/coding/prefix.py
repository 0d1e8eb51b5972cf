"""The optimal prefix code for a distribution, and what it costs under another."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import compress, product
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.coding import codebook, prefix_report, tree
from crossent.coding.merging import code_lengths
from crossent.coding.tree import Split, Step
from crossent.distributions import Distribution
from crossent.distributions.arrays import to_numpy
from crossent.errors import CrossentError, LabelError, ShapeError
from crossent.kernels import compile_from
from crossent.measures import decompose
from crossent.measures.explanation import surprises
from crossent.report import Block, Result, listed

Floats = NDArray[np.float64]
LONGEST_BLOCK = 22
MOST_BLOCKS = 2**LONGEST_BLOCK


@dataclass(frozen=True, eq=False, repr=False)
class Code(Result):
    """A prefix code built for Q and paid for under P. Its figures are in bits per outcome:

        expected_length = entropy_bits + kl_bits + whole_bits

    A symbol is what gets a codeword: an outcome or, with `block` above 1, a tuple of outcomes.
    """

    title = "The best prefix code"

    outcomes: Sequence[Any]
    """The outcomes that Q allows."""
    ruled_out: Sequence[Any]
    """The others, which have no codeword."""
    block: int
    expected_length: float
    entropy_bits: float
    kl_bits: float
    by_block: Sequence[float]
    """The expected length with blocks of 1, 2, … `block` outcomes."""
    _lengths: NDArray[np.int64]
    _chances: Floats

    @property
    def whole_bits(self) -> float:
        """What it adds that codewords have whole numbers of bits. With a wrong Q it can save."""
        if self.kl_bits == math.inf:
            return 0.0
        return round(self.expected_length - self.entropy_bits - self.kl_bits, 13) + 0.0

    @cached_property
    def codewords(self) -> dict[Any, str]:
        """Each symbol's codeword, the shortest first."""
        symbols = self.outcomes
        if self.block > 1:
            symbols = list(product(symbols, repeat=self.block))
        words = codebook.canonical_words(self._lengths[self._order].tolist())
        return dict(zip(map(symbols.__getitem__, self._order.tolist()), words, strict=True))

    @cached_property
    def probabilities(self) -> Floats:
        """Each symbol's probability under P, in the order of `codewords`."""
        return self._chances[self._order]

    @cached_property
    def labels(self) -> list[str]:
        """Each symbol as text, in the order of `codewords`."""
        names = [str(outcome) for outcome in self.outcomes]
        if self.block > 1:
            gap = "" if all(len(name) == 1 for name in names) else " "
            names = [repr(name) if " " in name else name for name in names]
            names = [gap.join(block) for block in product(names, repeat=self.block)]
        return [names[symbol] for symbol in self._order.tolist()]

    @cached_property
    def tree(self) -> list[Step]:
        """The code as questions, the first one first. A codeword's 0 is a yes, and its 1 a no."""

        def wording(split: Split) -> str:
            return f"Is it {listed(self.labels[split.start : split.middle], 3, 'or')}?"

        splits = list(codebook.splits_of(self._words))
        leaves = [(label,) for label in self.labels]
        return tree.describe(splits, wording, leaves, self.probabilities)

    def encode(self, outcomes: Iterable[Any]) -> str:
        """A sequence of outcomes as a string of 0s and 1s."""
        sequence = outcomes.tolist() if hasattr(outcomes, "tolist") else list(outcomes)
        if len(sequence) % self.block:
            raise ShapeError(f"{len(sequence):,} outcomes do not fill whole blocks of {self.block}")
        columns = [sequence[start :: self.block] for start in range(self.block)]
        symbols = sequence if self.block == 1 else zip(*columns, strict=True)
        try:
            return "".join(map(self.codewords.__getitem__, symbols))
        except KeyError:
            known = set(self.outcomes)
            index, stranger = next(pair for pair in enumerate(sequence) if pair[1] not in known)
            reason = "has probability 0" if stranger in self.ruled_out else "is not an outcome"
            raise LabelError(
                f"{stranger!r}, at position {index}, {reason}, so it has no codeword"
            ) from None

    def decode(self, bits: str, count: int | None = None) -> list[Any]:
        """The outcomes in a string of 0s and 1s.

        `count` is how many there must be, which also catches a cut between two codewords. A code
        for one outcome takes no bits, so it needs the count.
        """
        if len(self.outcomes) == 1:
            if bits or count is None:
                raise CrossentError('a code for one outcome takes no bits: call decode("", count)')
            return [self.outcomes[0]] * count
        decoded = [self._symbols[index] for index in codebook.read_words(self._words, bits)]
        if self.block > 1:
            decoded = [outcome for symbol in decoded for outcome in symbol]
        if count is not None and len(decoded) != count:
            fault = "is cut off" if len(decoded) < count else "is too long"
            raise CrossentError(
                f"the input {fault}: it has {len(decoded):,} outcomes, not {count:,}"
            )
        return decoded

    def to_dot(self) -> str:
        """The tree of questions in Graphviz's DOT language."""
        return tree.dot(self.tree)

    def to_dict(self) -> dict[str, Any]:
        figures = ("block", "expected_length", "entropy_bits", "kl_bits", "whole_bits")
        return {
            "unit": "bits",
            **{name: getattr(self, name) for name in figures},
            "by_block": list(self.by_block),
            "codewords": dict(zip(self.labels, self._words, strict=True)),
            "ruled_out": list(self.ruled_out),
        }

    def blocks(self) -> Iterator[Block]:
        return prefix_report.blocks(self)

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._lengths, kind="stable")

    @cached_property
    def _symbols(self) -> list[Any]:
        return list(self.codewords)

    @cached_property
    def _words(self) -> list[str]:
        return list(self.codewords.values())


def huffman(p: Distribution, q: Distribution | None = None, *, block: int = 1) -> Code:
    """The prefix code with the least expected length under `q` (or else `p`), paid for under `p`.

    `block` codes so many independent outcomes at once. Outcomes without names are numbered from 0.

    >>> code = huffman({"blue": 1 / 2, "red": 1 / 4, "green": 1 / 8, "orange": 1 / 8})
    >>> code.codewords, code.expected_length
    ({'blue': '0', 'red': '10', 'green': '110', 'orange': '111'}, 1.75)
    >>> code.encode(["red", "blue"]), code.decode("100")
    ('100', ['red', 'blue'])
    """
    model = p if q is None else q
    with compile_from(MOST_BLOCKS):
        split = decompose(p, model, base=2)
        truth, belief = (to_numpy(side).astype(float) for side in (split.p, split.q))
        allowed = np.isfinite(to_numpy(surprises(p, model)[1]))
    if truth.ndim > 1 or belief.ndim > 1:
        raise ShapeError("a code is for one distribution, not for a batch of them")
    _check_block(block, int(allowed.sum()))

    by_block = []
    for size in range(1, block + 1):
        lengths = code_lengths(_of_blocks(belief[allowed], size))
        chances = _of_blocks(truth[allowed], size)
        by_block.append(
            math.inf if split.kl == math.inf else float((chances * lengths).sum()) / size
        )
    names = split.outcomes or range(len(truth))
    return Code(
        outcomes=list(compress(names, allowed.tolist())),
        ruled_out=[names[index] for index in np.flatnonzero(~allowed)],
        block=int(block),
        expected_length=by_block[-1],
        entropy_bits=float(split.entropy),
        kl_bits=float(split.kl),
        by_block=by_block,
        _lengths=lengths,
        _chances=chances,
    )


def _check_block(block: int, outcomes: int) -> None:
    if not isinstance(block, Integral) or not 1 <= block <= LONGEST_BLOCK:
        raise CrossentError(f"a block holds from 1 to {LONGEST_BLOCK} outcomes, not {block!r}")
    if block > 1 and outcomes ** int(block) > MOST_BLOCKS:
        raise CrossentError(
            f"blocks of {block} from {outcomes:,} outcomes need more than {MOST_BLOCKS:,} "
            "codewords. Use a smaller block."
        )


def _of_blocks(probabilities: Floats, size: int) -> Floats:
    """The probability of each run of so many independent outcomes, in dictionary order."""
    return reduce(np.multiply.outer, [probabilities] * size).ravel()
