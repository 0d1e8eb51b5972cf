"""The result of `crossent explain`: one distribution, or two, term by term."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from crossent.distributions import Array, Distribution
from crossent.distributions.alignment import read_pair
from crossent.kernels.formulas import statistics
from crossent.measures.decomposition import Decomposition, decompose
from crossent.report import (
    MAX_ROWS,
    Bars,
    Block,
    Figure,
    Figures,
    Lead,
    Note,
    Result,
    Stack,
    Subject,
    Table,
    listed,
)
from crossent.units import NATS, Percent, Unit, counted, in_base, number

TERMINAL_ROWS = 12


class Outcome(NamedTuple):
    """One outcome's probabilities, its surprise under each, and its terms in the three sums."""

    outcome: Any
    p: float
    q: float
    surprise: float
    model_surprise: float
    entropy: float
    kl: float
    cross_entropy: float


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """The decomposition of P and Q in `unit`, and in `swapped` that of Q and P.

    Without a Q, P is its own model and `swapped` is None. `inputs` names them on the page.
    """

    title = "Surprise, term by term"

    unit: Unit
    decomposition: Decomposition
    swapped: Decomposition | None
    outcomes: Sequence[Outcome]
    inputs: Mapping[str, str] = field(default_factory=dict)

    @property
    def costliest(self) -> Outcome:
        return max(self.outcomes, key=lambda outcome: outcome.cross_entropy)

    def to_dict(self) -> dict[str, Any]:
        return {
            "unit": self.unit.name,
            **_totals(self.decomposition),
            "perplexity": self._perplexity,
            "costliest": self.costliest.outcome,
            "swapped": self.swapped and _totals(self.swapped),
            "outcomes": [outcome._asdict() for outcome in self.outcomes],
        }

    def blocks(self) -> Iterator[Block]:
        lead, *rest = self._pair(self.swapped) if self.swapped else self._single()
        yield from (lead, Subject(self.inputs, page_only=True), *rest)

    def _single(self) -> Iterator[Block]:
        entropy, size, costliest = self.decomposition.entropy, len(self.outcomes), self.costliest
        yield Lead(
            f"The entropy is {self.unit.amount(entropy)}: the surprise to expect of an outcome."
        )
        evenly = f"with {counted(size, 'equally likely outcome')}"
        yield Figures(
            [
                Figure("Entropy", self.unit.amount(entropy), "the average surprise"),
                Figure("At most", self.unit.label(math.log(size)), evenly),
                Figure(
                    "Perplexity", number(self._perplexity), "as uncertain as so many equal outcomes"
                ),
            ]
        )
        unit = self.unit.name
        columns = ["outcome", "probability", f"surprise ({unit})", f"term ({unit})"]
        rows = [(str(o.outcome), o.p, o.surprise, o.entropy) for o in self._shown()]
        yield self._table(columns, rows, "A term is probability × surprise. The terms add up.")
        if entropy:
            yield Note(f"{self._cost(costliest)}.")

    def _pair(self, swapped: Decomposition) -> Iterator[Block]:
        decomposition, shown = self.decomposition, self._shown()
        yield Lead(self._conclusion())
        yield Figures(
            [
                Figure(
                    "Cross-entropy", self.unit.amount(decomposition.cross_entropy), "what Q pays"
                ),
                Figure("Entropy", self.unit.amount(decomposition.entropy), "what anyone pays"),
                Figure("KL", self.unit.amount(decomposition.kl), "what Q's errors add"),
            ]
        )
        parts = {"entropy": decomposition.entropy, "KL": decomposition.kl}
        yield Stack("Cross-entropy = entropy + KL", parts, self.unit.name)
        columns = ["outcome", "P", "Q", "P's surprise", "Q's surprise", "entropy", "KL"]
        rows = [(str(outcome.outcome), *outcome[1:]) for outcome in shown]
        caption = "The last three columns are terms, which add up to the figures above."
        yield self._table([*columns, "cross-entropy"], rows, caption)
        series = {"P, the truth": [o.p for o in shown], "Q, the model": [o.q for o in shown]}
        yield Bars("P and Q", [o.outcome for o in shown], series, "probability", page_only=True)
        if decomposition.cross_entropy:
            worst = self.costliest
            yield Note(
                f"{self._cost(worst)}. It happens {Percent(worst.p)} of the time, "
                f"and Q gives it {Percent(worst.q)}."
            )
        yield Note(
            f"With P and Q swapped: cross-entropy {self.unit.amount(swapped.cross_entropy)} = "
            f"entropy {self.unit.amount(swapped.entropy)} + KL {self.unit.amount(swapped.kl)}."
        )

    def _conclusion(self) -> str:
        if self.decomposition.kl == math.inf:
            ruled_out = listed([repr(o.outcome) for o in self.outcomes if o.kl == math.inf])
            return f"The cross-entropy is infinite: Q rules out {ruled_out}, which can happen."
        paid = (
            f"Believing Q when P is true costs {self.unit.amount(self.decomposition.cross_entropy)}"
        )
        if self.decomposition.kl == 0:
            return f"{paid}, the least possible: Q is P."
        return f"{paid}, of which {self.unit.amount(self.decomposition.kl)} is Q's own fault."

    def _cost(self, outcome: Outcome) -> str:
        tied = sum(other.cross_entropy == outcome.cross_entropy for other in self.outcomes) - 1
        tie = f", tied with {counted(tied, 'other')}" if tied else ""
        cost = self.unit.amount(outcome.cross_entropy)
        return f"Outcome {outcome.outcome!r} costs most{tie}: {cost}"

    def _shown(self) -> Sequence[Outcome]:
        """The outcomes as they were given or, if the terminal cannot show all, the costliest."""
        if len(self.outcomes) <= TERMINAL_ROWS:
            return self.outcomes
        return sorted(self.outcomes, key=lambda outcome: -outcome.cross_entropy)[:MAX_ROWS]

    def _table(self, columns: list[str], rows: Sequence[Sequence[object]], caption: str) -> Table:
        title = f"Each outcome, in {self.unit.name}" if self.swapped else "Each outcome"
        if len(self.outcomes) > TERMINAL_ROWS:
            title += ", the costliest first"
        return Table(title, columns, rows, TERMINAL_ROWS, columns[-1], caption, len(self.outcomes))

    @property
    def _perplexity(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.power(self.unit.base, self.decomposition.cross_entropy))


def _totals(decomposition: Decomposition) -> dict[str, float]:
    return {
        "entropy": decomposition.entropy,
        "cross_entropy": decomposition.cross_entropy,
        "kl": decomposition.kl,
    }


def surprises(p: Distribution, q: Distribution, base: float = math.e) -> list[Array]:
    """Each outcome's surprise under P and under Q, even where its probability underflows."""
    return [in_base(statistics.surprises(rows), base) for rows in read_pair(p, q, -1)]


def explain(p: Distribution, q: Distribution | None = None, unit: Unit = NATS) -> Explanation:
    """Explain P, or Q as a model of P. Outcomes without names are numbered from 0."""
    model = p if q is None else q
    decomposition = decompose(p, model, base=unit.base)
    swapped = None if q is None else decompose(q, p, base=unit.base)
    columns = [decomposition.p, decomposition.q, *surprises(p, model, unit.base)]
    columns += [
        decomposition.entropy_terms,
        decomposition.kl_terms,
        decomposition.cross_entropy_terms,
    ]
    names = decomposition.outcomes or range(len(decomposition.p))
    outcomes = list(map(Outcome, names, *(column.tolist() for column in columns)))
    return Explanation(unit, decomposition, swapped, outcomes)
