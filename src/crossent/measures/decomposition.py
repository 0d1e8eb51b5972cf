"""Cross-entropy, split into what anyone pays and what the model's errors add."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import e
from typing import Any, ClassVar

import numpy as np

from crossent.distributions import Array, Distribution, Rows
from crossent.distributions.arrays import to_numpy
from crossent.distributions.faults import check_rows, has_nan
from crossent.distributions.forms import as_list
from crossent.distributions.matching import read_pair
from crossent.distributions.reading import stored
from crossent.kernels import Kernel
from crossent.kernels.formulas import statistics
from crossent.measures.results import by_row
from crossent.report import Block, Lead, Result, Table
from crossent.units import in_base, number

_UNITS = {e: "nats", 2: "bits"}
_TABLE_ROWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """cross_entropy = entropy + kl, for each distribution and term by term.

    The terms are arrays with the outcomes last, in the order of `outcomes`. They are computed from
    the inputs when they are first read.
    """

    title: ClassVar[str] = "Cross-entropy = entropy + KL"

    entropy: Any
    kl: Any
    cross_entropy: Any
    base: float
    _truth: Rows
    _model: Rows

    @property
    def unit(self) -> str:
        return _UNITS.get(self.base, f"units of base {self.base:g}")

    @property
    def outcomes(self) -> list[Any] | None:
        """The labels of the outcomes, if they have any."""
        labels = (self._truth if self._truth.axes else self._model).labels(-1)
        return None if labels is None else as_list(labels)

    @cached_property
    def p(self) -> Array:
        """The truth, as probabilities."""
        return statistics.probabilities(stored(self._truth, "each term"))

    @cached_property
    def q(self) -> Array:
        """The model, as probabilities."""
        return statistics.probabilities(stored(self._model, "each term"))

    @cached_property
    def entropy_terms(self) -> Array:
        """−p·log p."""
        return self._terms(statistics.cross_entropy_terms, self._truth)

    @cached_property
    def kl_terms(self) -> Array:
        """p·log(p/q), which is negative where the model gives too much."""
        return self._terms(statistics.kl_terms, self._model)

    @cached_property
    def cross_entropy_terms(self) -> Array:
        """−p·log q."""
        return self._terms(statistics.cross_entropy_terms, self._model)

    def _terms(self, kernel: Kernel, model: Rows) -> Array:
        return in_base(
            kernel(*(stored(rows, "each term") for rows in (self._truth, model))), self.base
        )

    def to_dict(self) -> dict[str, Any]:
        names = ["entropy", "kl", "cross_entropy"]
        names += ["p", "q", *(f"{name}_terms" for name in names)]
        values = {name: _plain(getattr(self, name)).tolist() for name in names}
        return {"unit": self.unit, "outcomes": self.outcomes, **values}

    def blocks(self) -> Iterator[Block]:
        parts = [_plain(part) for part in (self.cross_entropy, self.entropy, self.kl)]
        total, floor, excess = (number(float(part.mean())) for part in parts)
        mean = f", on average over {parts[0].size:,} distributions" if parts[0].ndim else ""
        yield Lead(f"Cross-entropy {total} = entropy {floor} + KL {excess} {self.unit}{mean}.")
        if not parts[0].ndim:
            yield self._table()

    def _table(self) -> Table:
        terms = (self.p, self.q, self.entropy_terms, self.kl_terms, self.cross_entropy_terms)
        columns = np.array([_plain(column) for column in terms]).T
        labels = self.outcomes or range(len(columns))
        costliest = np.argsort(-columns[:, -1], kind="stable")[:_TABLE_ROWS]
        return Table(
            f"Terms in {self.unit}, the costliest first",
            ["outcome", "p", "q", "entropy", "KL", "cross-entropy"],
            [[str(labels[n]), *columns[n].tolist()] for n in costliest],
        )


def _plain(values: Any) -> Any:
    return to_numpy(list(values.values()) if isinstance(values, dict) else values)


def decompose(
    p: Distribution, q: Distribution, *, axis: int = -1, base: float = e
) -> Decomposition:
    """The entropy of `p`, its KL to `q`, and their sum, the cross-entropy.

    >>> split = decompose([0.5, 0.5], [0.9, 0.1], base=2)
    >>> split.entropy, split.kl, split.cross_entropy
    (1.0, 0.7369655941662, 1.7369655941662)
    >>> split.kl_terms
    array([-0.42399845,  1.16096405])
    """
    truth, model = read_pair(p, q, axis)
    entropy, kl = statistics.entropy_and_kl(truth, model)
    if has_nan(kl):
        check_rows(truth, model)
    entropy, kl, total = (
        by_row(in_base(part, base), truth, model) for part in (entropy, kl, entropy + kl)
    )
    return Decomposition(entropy, kl, total, base, truth, model)
