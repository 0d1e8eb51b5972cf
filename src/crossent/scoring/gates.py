"""The gates that let a score fail a build."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan
from numbers import Real

from crossent.errors import CrossentError, parameter
from crossent.scoring.result import Score
from crossent.units import Unit


@dataclass(frozen=True)
class Gates:
    """A limit on the loss, and whether the model may be worse than the one it is compared with."""

    fail_above: float | None = None
    fail_if_worse: bool = False

    def check(self, has_other: bool) -> None:
        """Raise if a gate could never fail."""
        limit: object = self.fail_above
        if limit is not None and (not isinstance(limit, Real) or isnan(limit)):
            raise CrossentError(parameter("fail_above") + f" takes a loss, not {limit!r}")
        if self.fail_if_worse and not has_other:
            raise CrossentError(
                parameter("fail_if_worse", True)
                + " needs a model to compare with. Add "
                + parameter("against", "FILE")
                + " or "
                + parameter("against_prob", "COL")
            )

    def failures(self, score: Score, unit: Unit) -> Iterator[str]:
        """A sentence for each gate that the score fails."""
        if self.fail_above is not None and score.cross_entropy > self.fail_above:
            loss = unit.amount(score.cross_entropy)
            yield f"The loss, {loss}, is above the limit of {self.fail_above:g}."
        if not (self.fail_if_worse and (other := score.against)):
            return
        if other.difference is None:
            yield f"The loss is infinite, as is that of {other.name}, so it may be the worse."
            return
        above = f"The loss is {unit.amount(other.difference)} above that of {other.name}"
        if other.interval and other.interval[0] > 0:
            yield f"{above}, beyond noise."
        elif not other.interval and other.difference > 0:
            yield f"{above}, and there is no interval to show that this is noise."
