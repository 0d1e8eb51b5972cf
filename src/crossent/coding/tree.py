"""A tree of yes/no questions as people read it: each step with its split and its information."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.measures import entropy
from crossent.report import Node, listed, visible
from crossent.units import BITS, Percent, counted


class Split(NamedTuple):
    """A question to the leaves from `start` to `stop`, of which those before `middle` say yes."""

    question: int
    start: int
    middle: int
    stop: int


@dataclass(frozen=True)
class Step:
    """A question, or at a leaf the `items` found. `yes` and `no` are positions in the same list.

    `probability` is the chance of coming here, `bits_left` the entropy that remains on arrival,
    and `gain_bits` how much of it the answer removes on average.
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
        return self.question or listed(self.items, last="or")

    @property
    def remaining(self) -> str:
        return f"{counted(self.count, 'candidate')} and {BITS.amount(self.bits_left)} left"

    def to_dict(self) -> dict[str, Any]:
        if self.question is None:
            return {"items": list(self.items), "probability": self.probability}
        return {key: value for key, value in vars(self).items() if key != "items"}


def describe(
    splits: Sequence[Split],
    wording: Callable[[Split], str],
    leaves: Sequence[tuple[str, ...]],
    probabilities: NDArray[np.float64],
) -> list[Step]:
    """The steps of a tree, from its splits: each before those below it, the yes side first."""
    steps = {
        (leaf, leaf + 1): Step(None, None, None, items, len(items), float(probabilities[leaf]))
        for leaf, items in enumerate(leaves)
    }
    shares = np.array([_shares(split, probabilities) for split in splits])
    gains = entropy(shares, base=2).tolist() if splits else []
    for index, split in reversed(list(enumerate(splits))):
        yes, no = steps[split.start, split.middle], steps[split.middle, split.stop]
        position = index + split.start  # So many questions and leaves come before this one.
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


def _shares(split: Split, probabilities: NDArray[np.float64]) -> tuple[float, float]:
    """The chances of yes and no. A question that is never asked gains nothing, as if sure."""
    yes = probabilities[split.start : split.middle].sum()
    no = probabilities[split.middle : split.stop].sum()
    return (yes / (yes + no), no / (yes + no)) if yes + no else (1.0, 0.0)


def tree_nodes(steps: Sequence[Step]) -> list[Node]:
    """The steps for drawing: questions with their split and gain, leaves with their chance."""

    def detail(step: Step) -> str:
        if step.yes is None or step.no is None:
            return str(Percent(step.probability))
        split = f"{steps[step.yes].count:,} : {steps[step.no].count:,}"
        return f"{split}, gains {BITS.amount(round(step.gain_bits, 3))}"

    return [Node(step.text, detail(step), step.yes, step.no) for step in steps]


def game_nodes(steps: Sequence[Step]) -> list[Node]:
    """The steps for playing: questions with what remains, leaves as the answer."""
    return [
        Node(step.text, step.remaining, step.yes, step.no)
        if step.question
        else Node(f"It is {step.text}.", "No question tells them apart." * (step.count > 1))
        for step in steps
    ]


def dot(steps: Sequence[Step]) -> str:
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
