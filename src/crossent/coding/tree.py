"""The nodes of a decision tree with their information gain, for prefix codes and questions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.measures import entropy
from crossent.report import Node, listed, visible
from crossent.units import BITS, Percent, counted


class Split(NamedTuple):
    """An internal node over the leaves `start:stop`, of which `start:middle` answer yes."""

    question: int
    start: int
    middle: int
    stop: int


@dataclass(frozen=True)
class Step:
    """A node of a tree of yes/no questions. A tree is a flat list of steps, with the root first.

    Attributes:
        question: The question, or None at a leaf.
        yes: The index of the step that follows a yes, or None at a leaf.
        no: The index of the step that follows a no, or None at a leaf.
        items: At a leaf, the names of the items found. Empty for a question.
        count: How many items remain on reaching this step.
        probability: The probability of reaching this step.
        bits_left: The entropy of the remaining items, in bits.
        gain_bits: The information gain of the question, in bits. Like `bits_left`, it is 0 for a
            question that is never reached.

    Examples:
        >>> from crossent.coding import huffman
        >>> root = huffman({"heads": 0.5, "tails": 0.5}).tree[0]
        >>> root.question, root.yes, root.no, root.gain_bits
        ('Is it heads?', 1, 2, 1.0)
    """

    question: str | None
    yes: int | None
    no: int | None
    items: tuple[str, ...]
    count: int
    probability: float
    bits_left: float = 0.0
    gain_bits: float = 0.0

    @property
    def text(self) -> str:
        """The question or, at a leaf, the names of its items."""
        return self.question or listed(self.items, last="or")

    @property
    def remaining(self) -> str:
        """How many items and bits remain, in words."""
        return f"{counted(self.count, 'candidate')} and {BITS.amount(self.bits_left)} left"

    def to_dict(self) -> dict[str, Any]:
        """The step as in the command's JSON. A leaf has only `items` and `probability`."""
        if self.question is None:
            return {"items": list(self.items), "probability": self.probability}
        return {key: value for key, value in vars(self).items() if key != "items"}


def to_steps(
    splits: Sequence[Split],
    wording: Callable[[Split], str],
    leaves: Sequence[tuple[str, ...]],
    probabilities: NDArray[np.float64],
) -> list[Step]:
    """The steps of a tree in preorder, yes side first, from its splits in the same order."""
    steps = {
        (leaf, leaf + 1): Step(None, None, None, items, len(items), float(probabilities[leaf]))
        for leaf, items in enumerate(leaves)
    }
    shares = np.array([_answer_probabilities(split, probabilities) for split in splits])
    gains = entropy(shares, base=2).tolist() if splits else []
    for index, split in reversed(list(enumerate(splits))):
        yes, no = steps[split.start, split.middle], steps[split.middle, split.stop]
        position = index + split.start  # The questions and the leaves that precede it.
        steps[split.start, split.stop] = Step(
            question=wording(split),
            yes=position + 1,
            no=position + 2 * (split.middle - split.start),
            items=(),
            count=yes.count + no.count,
            probability=yes.probability + no.probability,
            bits_left=gains[index] + float(shares[index] @ (yes.bits_left, no.bits_left)),
            gain_bits=gains[index],
        )
    return [steps[span] for span in sorted(steps, key=lambda span: (span[0], -span[1]))]


def _answer_probabilities(split: Split, probabilities: NDArray[np.float64]) -> tuple[float, float]:
    """P(yes) and P(no). An unreachable question counts as certain, so that its gain is 0."""
    yes = probabilities[split.start : split.middle].sum()
    no = probabilities[split.middle : split.stop].sum()
    return (yes / (yes + no), no / (yes + no)) if yes + no else (1.0, 0.0)


def tree_nodes(steps: Sequence[Step]) -> list[Node]:
    """Nodes for drawing: questions with their counts and gain, leaves with their probability."""

    def detail(step: Step) -> str:
        if step.yes is None or step.no is None:
            return str(Percent(step.probability))
        split = f"{steps[step.yes].count:,} : {steps[step.no].count:,}"
        return f"{split}, gains {BITS.amount(round(step.gain_bits, 3))}"

    return [Node(step.text, detail(step), step.yes, step.no) for step in steps]


def game_nodes(steps: Sequence[Step]) -> list[Node]:
    """Nodes for playing: questions with what remains, leaves with the answer."""
    return [
        Node(step.text, step.remaining, step.yes, step.no)
        if step.question
        else Node(f"It is {step.text}.", "No question tells them apart." * (step.count > 1))
        for step in steps
    ]


def to_dot(steps: Sequence[Step]) -> str:
    """The tree in Graphviz's DOT language."""
    lines = ["digraph questions {", '  node [shape=box, style=rounded, fontname="sans-serif"];']
    for index, node in enumerate(tree_nodes(steps)):
        # Graphviz reads backslash escapes and HTML entities in a label.
        text = visible(node.text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        style = ", style=filled" if node.yes is None else ""
        lines.append(f'  {index} [label="{text}\\n{node.detail}"{style}];')
        if node.yes is not None:
            lines.append(f"  {index} -> {node.yes} [label=yes]; {index} -> {node.no} [label=no];")
    return "\n".join([*lines, "}"])
