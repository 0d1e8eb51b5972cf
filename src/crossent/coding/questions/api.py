"""`questions`: read a table of items, search for the best decision tree, and build the result."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from crossent.coding import tree
from crossent.coding.questions.result import Strategy
from crossent.coding.questions.search import SearchResult, search
from crossent.distributions import Counts
from crossent.errors import CrossentError, parameter
from crossent.kernels import compile_from
from crossent.measures import decompose

if TYPE_CHECKING:
    from crossent.coding.questions.items import Items
    from crossent.tables import Source

TIME_LIMIT = 10.0
# The rest of the time limit is for putting the result together.
SHARE_FOR_SEARCHING = 0.9


def questions(
    table: "Source",
    *,
    name: str | None = None,
    weight: str | None = None,
    believed: str | None = None,
    ignore: str | Sequence[str] = (),
    time_limit: float = TIME_LIMIT,
    encoding: str | None = None,
) -> Strategy:
    """Find the tree of yes/no questions that identifies an item of a table soonest on average.

    The tree minimises Σ weight·depth over the items, which is at least their entropy in bits. Each
    column without another role gives questions: one for a yes/no column, "is it v?" for each value
    of text, and "is it v?" and "at least v?" for each number. The problem is NP-hard, so the search
    improves on the greedy tree until it proves one optimal or runs out of time.

    Args:
        table: One row for each item, in any file or data frame that `crossent.score` reads.
        name: The column of the items' names. The default is a column headed `name`; or one of text
            whose header ends in `name` or is `item`, `thing` or `object`; or the first, if its
            texts mostly differ. A leading index or id column is never asked about, and gives the
            names if nothing else does.
        weight: The column of how likely each item is, as numbers or fractions of at least 0. By
            default, all items are equally likely.
        believed: A column of weights to build the tree for. It is still measured under `weight`,
            and compared with the best tree for those weights.
        ignore: Columns not to ask about.
        time_limit: Seconds after which to return the best tree so far, or `math.inf`. Reading the
            table and the greedy tree always finish.
        encoding: The encoding of a text file.

    Returns:
        The tree, its expected number of questions, and whether it is proven optimal.

    Raises:
        TableError: If the table cannot be read, lacks a named column, has no column to ask about,
            or has weights that are not numbers or are all 0.
        DistributionError: If a weight is negative, infinite or missing.
        CrossentError: If `time_limit` is negative.

    Examples:
        >>> pets = {"name": ["cat", "hen", "carp"], "legs": [4, 2, 0], "seen": [6, 1, 1]}
        >>> best = questions(pets, weight="seen")
        >>> best.tree[0].question, best.expected_questions, best.optimal
        ('legs: is it 4?', 1.25, True)

    References:
        L. Hyafil and R. L. Rivest, "Constructing Optimal Binary Decision Trees is NP-Complete",
        Information Processing Letters 5(1), 1976.
    """
    if not time_limit >= 0:
        raise CrossentError(
            parameter("time_limit") + f" must be at least 0 seconds, not {time_limit}"
        )
    deadline = time.monotonic() + SHARE_FOR_SEARCHING * time_limit
    # Imported late, so that importing crossent.coding does not load PyArrow.
    from crossent.coding.questions.items import read_items
    from crossent.tables import open_table

    ignored = [ignore] if isinstance(ignore, str) else ignore
    opened = open_table(table, encoding=encoding)
    items = read_items(opened, name, weight, believed, ignored)
    weightings = [items.weights] if items.believed is None else [items.weights, items.believed]
    results = search([items.problem(weights) for weights in weightings], deadline)
    with compile_from(np.inf):
        return _to_strategy(opened.name, items, true=results[0], used=results[-1])


def _to_strategy(table: str, items: "Items", true: SearchResult, used: SearchResult) -> Strategy:
    """Combine the searches under the `true` weights and those that the tree is built for."""
    weights = np.bincount(items.groups, items.weights)
    expected, best, greedy = (
        float(weights[found.order] @ found.depths / weights.sum())
        for found in (used.best, true.best, used.greedy)
    )
    best = min(best, expected)
    believed = weights if items.believed is None else np.bincount(items.groups, items.believed)
    information = decompose(Counts(weights), Counts(believed), base=2)
    steps = tree.to_steps(
        used.best.splits,
        lambda split: items.question(split.question),
        [items.members[group] for group in used.best.order],
        information.p[used.best.order],
    )
    return Strategy(
        items=len(items.names),
        expected_questions=expected,
        lower_bound=best if true.proven else min(best, true.lower_bound),
        optimal=true.proven and used.proven,
        greedy_questions=greedy,
        entropy_bits=information.entropy,
        wasted_questions=None if items.believed is None else round(expected - best, 12),
        kl_bits=None if items.believed is None else information.kl,
        tree=steps,
        columns=items.roles,
        warnings=[attribute.warning for attribute in items.attributes if attribute.warning],
        _table=table,
    )
