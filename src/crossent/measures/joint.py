"""Measures of two variables, from the table of their joint distribution."""

from __future__ import annotations

from math import e
from typing import Any

import numpy as np

from crossent.distributions import Array, Distribution, Rows, namespace
from crossent.distributions.faults import check_rows, has_nan
from crossent.distributions.forms import absent, as_list
from crossent.distributions.reading import read, stored
from crossent.errors import DistributionError, ShapeError
from crossent.kernels.formulas import statistics
from crossent.measures.results import labelled
from crossent.units import in_base


def conditional_entropy(joint: Distribution, *, base: float = e) -> Any:
    """H(column | row): the entropy that is left in the column once the row is known.

    `joint` is a table on its last two axes, which together make one distribution. It may also be
    a dict whose keys are pairs.

    >>> conditional_entropy([[0.25, 0.25], [0.5, 0.0]], base=2)
    0.5
    """
    table = _read_table(joint)
    return _mean_over_rows(table, statistics.mass_and_entropy(_unnormalised(table)), base)


def mutual_information(joint: Distribution, *, base: float = e) -> Any:
    """I(row; column): how much knowing the row lowers the entropy of the column.

    It is the mean KL from each row to the columns' marginal, so it is never negative.

    >>> from crossent import Counts
    >>> mutual_information(Counts.of(zip("aabb", "xxyy")), base=2)
    1.0
    """
    table = _read_table(joint)
    rows = _unnormalised(table)
    columns = statistics.mass(rows._replace(values=rows.values.mT))
    marginal = rows._replace(values=columns[..., None, :])
    return _mean_over_rows(table, statistics.mass_and_kl(rows, marginal), base)


def _mean_over_rows(table: Rows, rows: tuple[Array, Array], base: float) -> Any:
    masses, values = rows
    nats = statistics.expectation(table._replace(values=masses), Rows(values))
    if has_nan(nats):
        shape = (*table.values.shape[:-2], -1)
        check_rows(table._replace(values=namespace(masses).reshape(table.values, shape), axes=()))
        raise DistributionError(f"the counts in joint overflow {masses.dtype}. Scale them down.")
    return labelled(in_base(nats, base))


def _unnormalised(table: Rows) -> Rows:
    return table if table.form == "logits" else table._replace(form="counts")


def _read_table(joint: Distribution) -> Rows:
    table = stored(read(joint, "joint"), "a joint table")
    if table.values.ndim >= 2:
        return table
    pairs = as_list(table.axes[0]) if table.axes else []
    if not pairs or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ShapeError(
            f"joint has shape {tuple(table.values.shape)}, but a joint table has rows and columns. "
            "To count pairs of observations, pass Counts.of(zip(x, y))."
        )
    rows, columns = (_numbered(labels) for labels in zip(*pairs, strict=True))
    values = np.full((max(rows) + 1, max(columns) + 1), absent(table.form))
    (np.logaddexp if table.form == "logits" else np.add).at(values, (rows, columns), table.values)
    return table._replace(values=values, axes=())


def _numbered(labels: tuple[Any, ...]) -> list[int]:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]
