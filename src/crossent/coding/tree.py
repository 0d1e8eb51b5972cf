"""A tree of yes/no questions as people read it: each step with its split and its information."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Counts
from crossent.measures import entropy
from crossent.report import BITS, Node, Percent, counted, listed, visible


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
    chances = np.array(
        [
            (probabilities[s.start : s.middle].sum(), probabilities[s.middle : s.stop].sum())
            for s in splits
        ]
    ).reshape(-1, 2)
    # A question that is never asked is taken to go either way.
    shares = np.where(chances.any(axis=1, keepdims=True), chances, 1.0)
    shares /= shares.sum(axis=1, keepdims=True)
    gains = entropy(Counts(shares), base=2) if splits else []

    # From the last leaf back, so that both sides of a question are there before it.
    steps: list[Step] = []
    index = len(splits) - 1
    for leaf in reversed(range(len(leaves))):
        items = leaves[leaf]
        steps.append(Step(None, None, None, items, len(items), float(probabilities[leaf])))
        while index >= 0 and (split := splits[index]).start == leaf:
            position, yes_steps = index + leaf, 2 * (split.middle - split.start) - 1
            yes, no = steps[-1], steps[-1 - yes_steps]
            steps.append(
                Step(
                    question=wording(split),
                    yes=position + 1,
                    no=position + 1 + yes_steps,
                    items=(),
                    count=yes.count + no.count,
                    probability=yes.probability + no.probability,
                    bits_left=float(gains[index] + shares[index] @ (yes.bits_left, no.bits_left)),
                    gain_bits=float(gains[index]),
                )
            )
            index -= 1
    return steps[::-1]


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
