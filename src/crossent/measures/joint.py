"""Measures of two variables, from the table of their joint distribution."""

from __future__ import annotations

from collections.abc import Iterable
from math import e
from typing import Any

import numpy as np

from crossent.distributions import Array, Counts, Distribution, Rows, namespace
from crossent.distributions.containers import label_result, read, require_materialised
from crossent.distributions.forms import as_list, zero_probability
from crossent.distributions.sparse import (
    BLOCK_VALUES,
    SparseRows,
    beside,
    holds_sparse,
    read_sparse,
)
from crossent.distributions.validation import check_rows, has_nan
from crossent.errors import DistributionError, ShapeError
from crossent.kernels import Kernel
from crossent.kernels.formulas import statistics
from crossent.measures.sparse import Block, collect
from crossent.units import in_base


def conditional_entropy(joint: Distribution, *, base: float = e) -> Any:
    """Compute the entropy that remains in the column variable Y once the row variable X is known.

        H(Y | X) = −Σ p(x, y)·log p(y | x)

    Args:
        joint: The joint distribution, of shape `(..., rows, columns)`: probabilities, `Counts` or
            `Logits`. The last two axes together are one distribution. A dict with `(row, column)`
            keys, as from `Counts.of(x, y)`, is a table too.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The conditional entropy of each table, of shape `(...)`.

    Raises:
        DistributionError: If a table is not a distribution, or its counts overflow.
        ShapeError: If `joint` is empty, or is not a table.

    Examples:
        >>> conditional_entropy([[0.25, 0.25], [0.5, 0.0]], base=2)
        0.5

    References:
        T. M. Cover and J. A. Thomas, *Elements of Information Theory*, 2nd ed., 2006, chapter 2.
    """
    table = _read_table(joint)
    if isinstance(table, SparseRows):
        blocks = ((each.rows, _unnormalised(table.packed(each))) for each in table.blocks())
        return _mean_over_sparse_rows(table, statistics.mass_and_entropy, blocks, base)
    return _mean_over_rows(table, statistics.mass_and_entropy(_unnormalised(table)), base)


def mutual_information(joint: Distribution, *, base: float = e) -> Any:
    """Compute the mutual information of the row variable X and the column variable Y.

        I(X; Y) = H(Y) − H(Y | X) = Σ p(x)·KL(p(Y | x) ‖ p(Y))

    The second form is the one computed, so the result is never negative. For counts of samples,
    this is the plug-in estimate, which is biased upwards: see `crossent.estimate`.

    Args:
        joint: The joint distribution, of shape `(..., rows, columns)`: probabilities, `Counts` or
            `Logits`. The last two axes together are one distribution. A dict with `(row, column)`
            keys, as from `Counts.of(x, y)`, is a table too.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The mutual information of each table, of shape `(...)`.

    Raises:
        DistributionError: If a table is not a distribution, or its counts overflow.
        ShapeError: If `joint` is empty, or is not a table.

    Examples:
        >>> from crossent import Counts
        >>> mutual_information(Counts.of("aabb", "xxyy"), base=2)
        1.0

    References:
        T. M. Cover and J. A. Thomas, *Elements of Information Theory*, 2nd ed., 2006, chapter 2.
    """
    table = _read_table(joint)
    if isinstance(table, SparseRows):
        used, outcomes = np.unique(table.outcomes, return_inverse=True)
        marginal = Rows(np.bincount(outcomes, table.values, max(len(used), 1)), "counts")
        blocks = beside(table._replace(outcomes=outcomes, form="counts"), marginal)
        return _mean_over_sparse_rows(table, statistics.mass_and_kl, blocks, base)
    rows = _unnormalised(table)
    columns = statistics.mass(rows._replace(values=rows.values.mT))
    marginal = rows._replace(values=columns[..., None, :])
    return _mean_over_rows(table, statistics.mass_and_kl(rows, marginal), base)


def _mean_over_rows(table: Rows, rows: tuple[Array, Array], base: float) -> Any:
    """The mean of a value for each row of the table, weighted by the rows' masses."""
    masses, values = rows
    nats = statistics.expectation(table._replace(values=masses), Rows(values))
    if has_nan(nats):
        shape = (*table.values.shape[:-2], -1)
        check_rows(table._replace(values=namespace(masses).reshape(table.values, shape), axes=()))
        raise DistributionError(f"the counts in joint overflow {masses.dtype}. Scale them down.")
    return label_result(in_base(nats, base))


def _mean_over_sparse_rows(
    table: SparseRows, kernel: Kernel, blocks: Iterable[Block], base: float
) -> Any:
    # Only their sum is still to be checked, for which the stored values can stand as one row.
    stored = Rows(np.append(table.values, 0)[None], table.form, name=table.name)
    with np.errstate(invalid="ignore", over="ignore"):
        masses, values = collect(kernel, blocks)
    return _mean_over_rows(stored, (masses, values), base)


def _unnormalised(table: Rows) -> Rows:
    """The table with rows that need not sum to 1, so that each is normalised on its own."""
    return table if table.form == "logits" else table._replace(form="counts")


def _read_table(joint: Distribution) -> Rows | SparseRows:
    """Read a joint table, pivoting a dict with pairs as keys into rows and columns."""
    if holds_sparse(joint):
        sparse = read_sparse(joint, "joint")
        if (joint.values if isinstance(joint, Counts) else joint).ndim == 1:
            raise ShapeError("joint is a vector, but a joint table has rows and columns")
        if not (is_weight := np.isfinite(sparse.values) & (sparse.values >= 0)).all():
            sparse.check(int(sparse.starts.searchsorted(is_weight.argmin(), "right")) - 1)
        return sparse
    table = require_materialised(read(joint, "joint"), "a joint table")
    if table.values.ndim >= 2:
        return table
    pairs = as_list(table.axes[0]) if table.axes else []
    if not pairs or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ShapeError(
            f"joint has shape {tuple(table.values.shape)}, but a joint table has rows and columns. "
            "To count pairs of observations, pass Counts.of(x, y)."
        )
    rows, columns = (_factorise(labels) for labels in zip(*pairs, strict=True))
    height, width = max(rows) + 1, max(columns) + 1
    if height * width > max(BLOCK_VALUES, 4 * len(pairs)) and table.form != "logits":
        cells, places = np.unique(np.array(rows) * width + columns, return_inverse=True)
        starts = cells.searchsorted(np.arange(height + 1) * width)
        sums = np.bincount(places, table.values)
        return SparseRows(sums, cells % width, starts, width, table.form, table.name)
    values = np.full((height, width), zero_probability(table.form))
    (np.logaddexp if table.form == "logits" else np.add).at(values, (rows, columns), table.values)
    return table._replace(values=values, axes=())


def _factorise(labels: tuple[Any, ...]) -> list[int]:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]
