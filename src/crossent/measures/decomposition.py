"""`decompose` and its result: cross-entropy as entropy plus KL, outcome by outcome."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import e
from typing import Any, ClassVar

import numpy as np

from crossent.distributions import Array, Distribution, Rows
from crossent.distributions.alignment import read_pair
from crossent.distributions.arrays import to_numpy
from crossent.distributions.containers import label_rows, require_materialised
from crossent.distributions.forms import as_list
from crossent.distributions.validation import check_rows, has_nan
from crossent.kernels import Kernel
from crossent.kernels.formulas import statistics
from crossent.report import Block, Lead, Result, Table
from crossent.units import in_base, number

_UNITS = {e: "nats", 2: "bits"}
_TABLE_ROWS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """The result of `decompose`: cross_entropy = entropy + kl, in total and term by term.

    `p`, `q` and the terms have shape `(..., outcomes)`, in the order of `outcomes`. They are
    computed from the inputs when first read. The result prints as a table.

    Attributes:
        entropy: H(p) for each distribution, of shape `(...)`.
        kl: KL(p ‖ q), of the same shape.
        cross_entropy: H(p, q), of the same shape.
        base: The base of the logarithm in every figure.

    Examples:
        >>> parts = decompose({"rain": 0.5, "sun": 0.5}, {"rain": 0.9, "sun": 0.1}, base=2)
        >>> parts.outcomes, parts.kl_terms, parts.unit
        (['rain', 'sun'], array([-0.42399845,  1.16096405]), 'bits')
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
        """The name of the unit: `nats`, `bits`, or for instance `units of base 10`."""
        return _UNITS.get(self.base, f"units of base {self.base:g}")

    @property
    def outcomes(self) -> list[Any] | None:
        """The labels of the outcomes, or None if they have none."""
        labels = (self._truth if self._truth.axes else self._model).labels(-1)
        return None if labels is None else as_list(labels)

    @cached_property
    def p(self) -> Array:
        """The truth, as probabilities."""
        return statistics.probabilities(require_materialised(self._truth, "each term"))

    @cached_property
    def q(self) -> Array:
        """The model, as probabilities."""
        return statistics.probabilities(require_materialised(self._model, "each term"))

    @cached_property
    def entropy_terms(self) -> Array:
        """−p·log p for each outcome."""
        return self._terms(statistics.cross_entropy_terms, self._truth)

    @cached_property
    def kl_terms(self) -> Array:
        """p·log(p/q) for each outcome, which is negative where q exceeds p."""
        return self._terms(statistics.kl_terms, self._model)

    @cached_property
    def cross_entropy_terms(self) -> Array:
        """−p·log q for each outcome."""
        return self._terms(statistics.cross_entropy_terms, self._model)

    def _terms(self, kernel: Kernel, model: Rows) -> Array:
        return in_base(
            kernel(*(require_materialised(rows, "each term") for rows in (self._truth, model))),
            self.base,
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            `unit`, `outcomes`, the three totals, `p`, `q` and the three kinds of terms, with arrays
            as lists.
        """
        names = ["entropy", "kl", "cross_entropy"]
        names += ["p", "q", *(f"{name}_terms" for name in names)]
        values = {name: _plain(getattr(self, name)).tolist() for name in names}
        return {"unit": self.unit, "outcomes": self.outcomes, **values}

    def blocks(self) -> Iterator[Block]:
        parts = [_plain(part) for part in (self.cross_entropy, self.entropy, self.kl)]
        total, entropy, kl = (number(float(part.mean())) for part in parts)
        mean = f", on average over {parts[0].size:,} distributions" if parts[0].ndim else ""
        yield Lead(f"Cross-entropy {total} = entropy {entropy} + KL {kl} {self.unit}{mean}.")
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
    """Split the cross-entropy into the entropy of the truth and the KL that the model adds.

        H(p, q) = H(p) + KL(p ‖ q)

    Args:
        p: The true distribution, of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        q: The model's distribution, of shape `(..., outcomes)`, in any of the same forms. Its other
            axes broadcast against those of `p`. If both have labels, they are matched by label.
        axis: The axis that holds the outcomes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The three totals, of shape `(...)`, and each outcome's terms in them.

    Raises:
        DistributionError: If a row of `p` or `q` is not a distribution.
        ShapeError: If an input is empty, or the shapes do not fit together.
        LabelError: If the labels of `p` and `q` cannot be matched.

    Examples:
        >>> parts = decompose([0.5, 0.5], [0.9, 0.1], base=2)
        >>> parts.entropy, parts.kl, parts.cross_entropy
        (1.0, 0.7369655941662, 1.7369655941662)

    References:
        T. M. Cover and J. A. Thomas, *Elements of Information Theory*, 2nd ed., 2006, chapter 5.
    """
    truth, model = read_pair(p, q, axis)
    entropy, kl = statistics.entropy_and_kl(truth, model)
    if has_nan(kl):
        check_rows(truth, model)
    entropy, kl, total = (
        label_rows(in_base(part, base), truth, model) for part in (entropy, kl, entropy + kl)
    )
    return Decomposition(entropy, kl, total, base, truth, model)
