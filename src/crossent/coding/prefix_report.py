"""What a prefix code's report says."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from crossent.coding.tree import tree_nodes
from crossent.report import (
    MOST_ROWS,
    Block,
    Figure,
    Figures,
    Lead,
    Line,
    Lines,
    Note,
    Stack,
    Table,
    Tree,
    listed,
)
from crossent.units import BITS, counted

if TYPE_CHECKING:
    from crossent.coding.prefix import Code

TERMINAL_ROWS = 16


def blocks(code: "Code") -> Iterator[Block]:
    yield Lead(_verdict(code))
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
    if 1 < size <= MOST_ROWS:
        title = "As questions: yes is 0, and no is 1"
        yield Tree(title, tree_nodes(code.tree), page_only=size > 2 * TERMINAL_ROWS)


def _named(outcome: object) -> str:
    return repr(outcome) if isinstance(outcome, str) else f"outcome {outcome}"


def _verdict(code: "Code") -> str:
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


def _cost(code: "Code") -> Iterator[Block]:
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


def _convergence(code: "Code") -> Iterator[Block]:
    sizes, entropy = range(1, code.block + 1), code.entropy_bits
    rows = [(size, bits, bits - entropy) for size, bits in enumerate(code.by_block, 1)]
    columns = ["block", "bits per outcome", "above the entropy"]
    yield Table("By size of block", columns, rows, terminal_rows=code.block)
    lines = [Line("the code", sizes, code.by_block), Line("entropy", sizes, [entropy] * code.block)]
    if 0 < code.kl_bits < math.inf:
        lines.append(Line("cross-entropy", sizes, [entropy + code.kl_bits] * code.block))
    yield Lines("Length and entropy", lines, "outcomes in a block", "bits per outcome")


def _codewords(code: "Code") -> Table:
    shown = zip(code.labels, code.codewords.values(), code.probabilities[:MOST_ROWS], strict=False)
    rows = [(label, word, len(word), chance) for label, word, chance in shown]
    columns = ["block" if code.block > 1 else "outcome", "codeword", "bits", "probability"]
    return Table("Codewords", columns, rows, TERMINAL_ROWS, "probability", total=len(code.labels))
