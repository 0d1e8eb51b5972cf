"""`Strategy`, the result of `questions`, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from crossent.coding import tree
from crossent.coding.tree import Step, game_nodes, tree_nodes
from crossent.report import (
    MAX_ROWS,
    Block,
    Figure,
    Figures,
    Game,
    Lead,
    Note,
    Result,
    Stack,
    Subject,
    Table,
    Tree,
    listed,
)
from crossent.units import BITS, counted, number

ROLES = {"name": "Names", "weight": "Weights", "believed": "Believed weights"}


@dataclass(frozen=True, eq=False, repr=False)
class Strategy(Result):
    """A decision tree of yes/no questions. Its figures are averages under the true weights.

    Attributes:
        items: The number of rows in the table.
        expected_questions: The mean number of questions that this tree asks.
        lower_bound: A proven lower bound on that mean, for any tree of the table's questions.
        optimal: Whether the tree is proven the best for the weights it was built for. With believed
            weights, the tree that it is compared with must be proven too.
        greedy_questions: The mean for the tree that always takes the largest information gain.
        entropy_bits: The entropy of the leaves. Items that no question separates count as one.
        wasted_questions: How many more questions this tree asks than the best for the true weights,
            or None without believed weights.
        kl_bits: KL(true ‖ believed), or None without believed weights.
        tree: The steps in preorder, with the yes side first. The list is flat, so that no depth is
            too great for a JSON parser.
        columns: The role of each column: `yes/no`, `text` or `number`, or else any of `name`,
            `weight` and `believed`, joined by a comma and a space.
        warnings: Doubts about how columns were read.

    Examples:
        >>> from crossent.coding import questions
        >>> best = questions({"name": ["cat", "dog", "hen"], "flies": ["no", "no", "yes"]})
        >>> best.columns, best.inseparable
        ({'name': 'name', 'flies': 'yes/no'}, [('cat', 'dog')])
    """

    title = "The best yes/no questions"

    items: int
    expected_questions: float
    lower_bound: float
    optimal: bool
    greedy_questions: float
    entropy_bits: float
    wasted_questions: float | None
    kl_bits: float | None
    tree: Sequence[Step]
    columns: dict[str, str]
    warnings: Sequence[str]
    _table: str = ""

    @cached_property
    def inseparable(self) -> list[tuple[str, ...]]:
        """The sets of items that no question separates, each of which shares a leaf."""
        return [step.items for step in self.tree if len(step.items) > 1]

    def to_dot(self) -> str:
        """Describe the tree for Graphviz.

        Returns:
            A directed graph in the DOT language.
        """
        return tree.to_dot(self.tree)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            The keys of `crossent questions --json`: the attributes, `inseparable` and `unit`.
        """
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        del figures["tree"], figures["_table"]
        return {
            "unit": "bits",
            **figures,
            "inseparable": [list(items) for items in self.inseparable],
            "tree": [step.to_dict() for step in self.tree],
        }

    def blocks(self) -> Iterator[Block]:
        return _report(self)


def _report(strategy: Strategy) -> Iterator[Block]:
    yield Lead(_conclusion(strategy))
    yield Subject({"Table": strategy._table}, page_only=True)
    for warning in strategy.warnings:
        yield Note(warning, warning=True)
    yield Figures(list(_figures(strategy)))
    yield Note(_column_roles(strategy.columns))
    yield Game("Think of an item", game_nodes(strategy.tree))
    yield Tree("Questions, with how many items say yes : no", tree_nodes(strategy.tree))
    if groups := sorted(strategy.inseparable, key=len, reverse=True):
        rows = [(len(items), listed(items, 50)) for items in groups[:MAX_ROWS]]
        yield Table(
            "Items that no question separates", ["items", "names"], rows, 30, total=len(groups)
        )
    yield _breakdown(strategy)


def _conclusion(strategy: Strategy) -> str:
    items, asked = counted(strategy.items, "item"), counted(strategy.expected_questions, "question")
    if len(strategy.tree) == 1:
        reason = "the table has one item" if strategy.items == 1 else f"the {items} are all alike"
        return f"There is nothing to ask: {reason}."
    if strategy.wasted_questions is not None:
        verdict = (
            f"The tree built on the believed weights asks {asked} on average, "
            f"and wastes {number(strategy.wasted_questions)}."
        )
    else:
        verdict = f"Finding one of the {items} takes {asked} on average."
    if strategy.optimal:
        return (
            f"{verdict} This tree is proven optimal{' for them' * (strategy.kl_bits is not None)}."
        )
    return (
        f"{verdict} It is the best tree found within the time limit, not proven optimal: "
        f"no tree asks fewer than {number(strategy.lower_bound)}."
    )


def _figures(strategy: Strategy) -> Iterator[Figure]:
    def asked(label: str, questions: float, detail: str) -> Figure:
        return Figure(label, counted(questions, "question"), detail)

    yield asked("This tree", strategy.expected_questions, "on average")
    yield asked("Greedy tree", strategy.greedy_questions, "always taking the largest gain")
    if strategy.wasted_questions is not None:
        yield asked("Wasted", strategy.wasted_questions, "beside a tree for the true weights")
    if not strategy.optimal:
        yield asked("Lower bound", strategy.lower_bound, "proven for any tree")
    yield Figure("Entropy", BITS.amount(strategy.entropy_bits), "what no questions could beat")
    if strategy.kl_bits is not None:
        yield Figure("KL", BITS.amount(strategy.kl_bits), "how far off the believed weights are")


def _column_roles(columns: dict[str, str]) -> str:
    """Which columns were used, and as what."""
    by_role: dict[str, list[str]] = {}
    for column, roles in columns.items():
        for role in roles.split(", "):
            by_role.setdefault(role, []).append(column)
    unnamed = [] if "name" in by_role else ["No column holds names; the name option chooses one."]
    sources = [
        f"{words} are from {by_role.pop(role)[0]!r}."
        for role, words in ROLES.items()
        if role in by_role
    ]
    kinds = [
        f"{counted(len(names), f'{kind} column')} ({listed(names, 3)})"
        for kind, names in by_role.items()
    ]
    return " ".join([*unnamed, *sources, f"Questions are from {listed(kinds)}."])


def _breakdown(strategy: Strategy) -> Stack:
    wasted = strategy.wasted_questions or 0.0
    excess = max(round(strategy.expected_questions - wasted - strategy.entropy_bits, 12), 0.0)
    parts = {"entropy": strategy.entropy_bits, "uneven splits": excess}
    parts |= {"wrong beliefs": wasted} if wasted else {}
    return Stack("Where the questions go", parts, "questions", page_only=True)
