"""What the report on a tree of questions says."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from crossent.coding.tree import game_nodes, tree_nodes
from crossent.report import (
    MOST_ROWS,
    Block,
    Figure,
    Figures,
    Game,
    Lead,
    Note,
    Stack,
    Table,
    Tree,
    listed,
)
from crossent.units import BITS, counted, number

if TYPE_CHECKING:
    from crossent.coding.strategy import Strategy

ROLES = {"name": "Names", "weight": "Weights", "believed": "Believed weights"}


def blocks(strategy: "Strategy") -> Iterator[Block]:
    yield Lead(_verdict(strategy))
    for warning in strategy.warnings:
        yield Note(warning, warning=True)
    yield Figures(list(_figures(strategy)))
    yield Note(_reading(strategy.columns))
    yield Game("Think of an item", game_nodes(strategy.tree))
    yield Tree("Questions, with how many items say yes : no", tree_nodes(strategy.tree))
    if groups := sorted(strategy.inseparable, key=len, reverse=True):
        rows = [(len(items), listed(items, 50)) for items in groups[:MOST_ROWS]]
        yield Table(
            "Items that no question separates", ["items", "names"], rows, 30, total=len(groups)
        )
    yield _split(strategy)


def _verdict(strategy: "Strategy") -> str:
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


def _figures(strategy: "Strategy") -> Iterator[Figure]:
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


def _reading(columns: dict[str, str]) -> str:
    """Which columns were used, and as what."""
    by_role: dict[str, list[str]] = {}
    for column, roles in columns.items():
        for role in roles.split(", "):
            by_role.setdefault(role, []).append(column)
    unnamed = [] if "name" in by_role else ["No column holds names; see --name."]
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


def _split(strategy: "Strategy") -> Stack:
    wasted = strategy.wasted_questions or 0.0
    excess = max(round(strategy.expected_questions - wasted - strategy.entropy_bits, 12), 0.0)
    parts = {"entropy": strategy.entropy_bits, "uneven splits": excess}
    parts |= {"wrong beliefs": wasted} if wasted else {}
    return Stack("Where the questions go", parts, "questions", page_only=True)
