"""`Code`, the result of `huffman`: encoding, decoding and the report."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.coding import codebook, tree
from crossent.coding.tree import Split, Step, tree_nodes
from crossent.errors import CrossentError, LabelError, ShapeError
from crossent.report import (
    MAX_ROWS,
    Block,
    Figure,
    Figures,
    Lead,
    Line,
    Lines,
    Note,
    Result,
    Stack,
    Subject,
    Table,
    Tree,
    listed,
)
from crossent.stats.intervals import Floats
from crossent.units import BITS, counted

TERMINAL_ROWS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Code(Result):
    """A prefix code built for Q, with its cost under P in bits per outcome.

        expected_length = entropy_bits + kl_bits + whole_bits

    A *symbol* is what gets a codeword: an outcome or, with `block` above 1, a tuple of outcomes.

    Attributes:
        outcomes: The outcomes to which Q gives a positive probability.
        ruled_out: The other outcomes, which have no codeword. If P allows one of them,
            `expected_length` and `kl_bits` are infinite.
        block: The number of outcomes in a symbol.
        expected_length: The mean number of bits per outcome under P.
        entropy_bits: The entropy of P.
        kl_bits: KL(P ‖ Q), which is 0 for a code built for P.
        by_block: The expected length with blocks of 1, 2, … `block` outcomes.

    Examples:
        >>> from crossent.coding import huffman
        >>> code = huffman([1 / 2, 1 / 4, 1 / 8, 1 / 8], [1 / 4] * 4)
        >>> code.expected_length, code.entropy_bits, code.kl_bits, code.whole_bits
        (2.0, 1.75, 0.25, 0.0)
    """

    title = "The best prefix code"

    outcomes: Sequence[Any]
    ruled_out: Sequence[Any]
    block: int
    expected_length: float
    entropy_bits: float
    kl_bits: float
    by_block: Sequence[float]
    _lengths: NDArray[np.int64]
    _probabilities: Floats
    _inputs: Mapping[str, str] = field(default_factory=dict)

    @property
    def whole_bits(self) -> float:
        """The cost of rounding codewords to whole bits.

        It is negative where rounding undoes some of Q's error, and 0 if `kl_bits` is infinite.
        """
        if self.kl_bits == math.inf:
            return 0.0
        return round(self.expected_length - self.entropy_bits - self.kl_bits, 13) + 0.0

    @cached_property
    def codewords(self) -> dict[Any, str]:
        """Each symbol's codeword, the shortest first."""
        symbols = self.outcomes
        if self.block > 1:
            symbols = list(product(symbols, repeat=self.block))
        words = codebook.canonical_codewords(self._lengths[self._order].tolist())
        return dict(zip(map(symbols.__getitem__, self._order.tolist()), words, strict=True))

    @cached_property
    def probabilities(self) -> Floats:
        """Each symbol's probability under P, in the order of `codewords`."""
        return self._probabilities[self._order]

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
        """The code as a tree of questions, root first. A codeword's 0 is a yes, and its 1 a no."""

        def wording(split: Split) -> str:
            return f"Is it {listed(self.labels[split.start : split.middle], 3, 'or')}?"

        splits = list(codebook.code_splits(self._words))
        leaves = [(label,) for label in self.labels]
        return tree.to_steps(splits, wording, leaves, self.probabilities)

    def encode(self, outcomes: Iterable[Any]) -> str:
        """Encode a sequence of outcomes.

        Args:
            outcomes: The outcomes, of shape `(n,)`, where `n` is a multiple of `block`.

        Returns:
            Their codewords, joined into one string of 0s and 1s.

        Raises:
            LabelError: If an outcome is unknown, or has probability 0 under Q.
            ShapeError: If the outcomes do not fill whole blocks.

        Examples:
            >>> from crossent.coding import huffman
            >>> huffman({"a": 0.5, "b": 0.25, "c": 0.25}).encode("cab")
            '11010'
        """
        sequence = outcomes.tolist() if hasattr(outcomes, "tolist") else list(outcomes)
        if len(sequence) % self.block:
            raise ShapeError(f"{len(sequence):,} outcomes do not fill whole blocks of {self.block}")
        columns = [sequence[start :: self.block] for start in range(self.block)]
        symbols = sequence if self.block == 1 else zip(*columns, strict=True)
        try:
            return "".join(map(self.codewords.__getitem__, symbols))
        except KeyError:
            known = set(self.outcomes)
            index, unknown = next(pair for pair in enumerate(sequence) if pair[1] not in known)
            reason = "has probability 0" if unknown in self.ruled_out else "is not an outcome"
            raise LabelError(
                f"{unknown!r}, at position {index}, {reason}, so it has no codeword"
            ) from None

    def decode(self, bits: str, count: int | None = None) -> list[Any]:
        """Decode what `encode` returned.

        Args:
            bits: A string of 0s and 1s.
            count: How many outcomes to expect. Without it, a message cut between two codewords
                decodes as a shorter one. A code for a single outcome has the empty codeword, so
                it needs the count.

        Returns:
            The outcomes.

        Raises:
            CrossentError: If `bits` has other characters, ends inside a codeword, or does not
                hold `count` outcomes.

        Examples:
            >>> from crossent.coding import huffman
            >>> huffman({"a": 0.5, "b": 0.25, "c": 0.25}).decode("11010", count=3)
            ['c', 'a', 'b']
        """
        if len(self.outcomes) == 1:
            if bits or count is None:
                raise CrossentError('a code for one outcome takes no bits: call decode("", count)')
            return [self.outcomes[0]] * count
        decoded = [self._symbols[index] for index in codebook.decode_codewords(self._words, bits)]
        if self.block > 1:
            decoded = [outcome for symbol in decoded for outcome in symbol]
        if count is not None and len(decoded) != count:
            fault = "is cut off" if len(decoded) < count else "is too long"
            raise CrossentError(
                f"the input {fault}: it has {len(decoded):,} outcomes, not {count:,}"
            )
        return decoded

    def to_dot(self) -> str:
        """Describe the tree of questions for Graphviz.

        Returns:
            A directed graph in the DOT language.
        """
        return tree.to_dot(self.tree)

    def to_dict(self) -> dict[str, Any]:
        """Convert the code to plain data.

        Returns:
            The keys of `crossent code --json`. Its `codewords` are keyed by `labels`.
        """
        figures = ("block", "expected_length", "entropy_bits", "kl_bits", "whole_bits")
        return {
            "unit": "bits",
            **{name: getattr(self, name) for name in figures},
            "by_block": list(self.by_block),
            "codewords": dict(zip(self.labels, self._words, strict=True)),
            "ruled_out": list(self.ruled_out),
        }

    def blocks(self) -> Iterator[Block]:
        return _report(self)

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._lengths, kind="stable")

    @cached_property
    def _symbols(self) -> list[Any]:
        return list(self.codewords)

    @cached_property
    def _words(self) -> list[str]:
        return list(self.codewords.values())


def _report(code: Code) -> Iterator[Block]:
    yield Lead(_conclusion(code))
    outcomes = {"Outcomes": listed([*code.outcomes, *code.ruled_out])}
    yield Subject(code._inputs or outcomes, page_only=True)
    if code.ruled_out:
        names = listed([_named(outcome) for outcome in code.ruled_out])
        text = f"There is no codeword for {names}: the code was built to expect a probability of 0."
        yield Note(text, warning=code.kl_bits == math.inf)
    yield from _cost(code)
    if code.block > 1:
        yield from _convergence(code)
    size = len(code.labels)
    if size > 1:
        yield _codewords(code)
    if 1 < size <= MAX_ROWS:
        title = "As questions: yes is 0, and no is 1"
        yield Tree(title, tree_nodes(code.tree), page_only=size > 2 * TERMINAL_ROWS)


def _named(outcome: object) -> str:
    return repr(outcome) if isinstance(outcome, str) else f"outcome {outcome}"


def _conclusion(code: Code) -> str:
    if code.kl_bits == math.inf:
        return "The code built for Q cannot name every outcome of P, so its cost is infinite."
    if len(code.outcomes) == 1:
        return f"Only {_named(code.outcomes[0])} can happen, so no question is needed."
    subject = "The code built for Q" if code.kl_bits else "The best code"
    blocks = f", in blocks of {code.block}" if code.block > 1 else ""
    return (
        f"{subject} asks {counted(code.expected_length, 'question')} per outcome on average"
        f"{blocks}; the entropy is {BITS.amount(code.entropy_bits)}."
    )


def _cost(code: Code) -> Iterator[Block]:
    parts = [
        ("Entropy", code.entropy_bits, "what no code can beat"),
        *([("KL", code.kl_bits, "what believing Q adds")] if code.kl_bits else []),
        ("Whole bits", code.whole_bits, "the effect of having no half questions"),
    ]
    figures = [("Expected length", code.expected_length, "per outcome"), *parts]
    yield Figures([Figure(name, BITS.amount(bits), detail) for name, bits, detail in figures])
    if code.expected_length:
        amounts = {name: bits for name, bits, _ in parts}
        yield Stack("Where the bits go", amounts, "bits", page_only=not code.kl_bits)


def _convergence(code: Code) -> Iterator[Block]:
    sizes, entropy = range(1, code.block + 1), code.entropy_bits
    rows = [(size, bits, bits - entropy) for size, bits in enumerate(code.by_block, 1)]
    columns = ["block", "bits per outcome", "above the entropy"]
    yield Table("By size of block", columns, rows, terminal_rows=code.block)
    lines = [Line("the code", sizes, code.by_block), Line("entropy", sizes, [entropy] * code.block)]
    if 0 < code.kl_bits < math.inf:
        lines.append(Line("cross-entropy", sizes, [entropy + code.kl_bits] * code.block))
    yield Lines("Length and entropy", lines, "outcomes in a block", "bits per outcome")


def _codewords(code: Code) -> Table:
    shown = zip(code.labels, code.codewords.values(), code.probabilities[:MAX_ROWS], strict=False)
    rows = [(label, word, len(word), probability) for label, word, probability in shown]
    columns = ["block" if code.block > 1 else "outcome", "codeword", "bits", "probability"]
    return Table("Codewords", columns, rows, TERMINAL_ROWS, "probability", total=len(code.labels))
