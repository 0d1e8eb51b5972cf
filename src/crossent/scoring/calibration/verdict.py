"""What is wrong with a model's calibration, if the rows can tell, and how to say it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, log
from typing import Literal

import numpy as np

from crossent.scoring.calibration.fitting import Problem
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.stats.intervals import Floats
from crossent.stats.student import student_quantile
from crossent.units import Percent

Verdict = Literal[
    "calibrated", "overconfident", "underconfident", "biased", "distorted", "backwards", "unknown"
]

# A saving is beyond noise from this many nats over all held-out rows, and matters from this share.
_MIN_TOTAL_SAVING, _MIN_RELATIVE_SAVING = 3.0, 0.002
MIN_ROWS = 30
# To be called calibrated takes more: rows, rows outside the commonest class, and little to save.
_MIN_CALIBRATED_ROWS, _MIN_CALIBRATED_RARE_ROWS, _MAX_CALIBRATED_SAVING = 100, 15, 0.01
# A temperature or a count is off if it is wrong by this factor.
_MIN_FACTOR = 1.07

_DIAGNOSES = {
    "overconfident": "The model is overconfident",
    "underconfident": "The model is underconfident",
    "biased": "The model is biased",
    "distorted": "The probabilities are distorted in a way that no temperature corrects",
    "backwards": "The probabilities point the wrong way",
}


@dataclass(frozen=True)
class Miscount:
    """A class that happens more or less often than the model expects, beyond noise.

    Attributes:
        name: The class.
        expected: The sum of its probabilities over the rows. Weights are scaled to average 1.
        seen: The number of rows in which it happened.
        estimated: Whether both come from a sample of the rows.
    """

    name: str
    expected: float
    seen: float
    estimated: bool


@dataclass(frozen=True)
class Calibration:
    """The split of the loss: cross-entropy = `miscalibration` + `after`, in the score's unit.

    Each row is recalibrated by a fit to the other four of five folds, so that a calibrated model is
    not blamed for noise.

    Attributes:
        miscalibration: What recalibration saves, which is never below 0.
        after: The loss that remains after recalibration.
        verdict: Where the saving is at least 0.2% of the loss, and 3 nats over all held-out rows,
            its main cause: `"overconfident"`, `"underconfident"`, `"biased"` (a class is expected
            too often or too seldom), `"distorted"` (curves save more than a temperature and biases
            do) or `"backwards"`. Otherwise `"calibrated"`, which takes 100 rows, 15 of them outside
            the commonest class, and a saving under 1%; or else `"unknown"`, as it always is with
            under 30 rows or 5 clusters.
        recalibration: The map, fitted to all the sampled rows.
        sampled_rows: How many rows were used: at most 50,000, or 2 million probabilities.
        miscount: The class whose count is furthest off, if the model is at fault and one is.
    """

    miscalibration: float
    after: float
    verdict: Verdict
    recalibration: Recalibration
    sampled_rows: int
    miscount: Miscount | None = None

    def sentence(self, amount: Callable[[float], str]) -> str:
        """The finding, for a report. `amount` writes a loss with its unit, as `Unit.amount`."""
        saving, after = amount(self.miscalibration), amount(self.after)
        if self.verdict == "unknown":
            return "Calibration is unknown: there are too few rows, events or clusters to judge it."
        if self.verdict == "calibrated":
            return (
                f"The model looks well calibrated: recalibration would save {saving} "
                f"and leave {after}."
            )
        if self.miscalibration == inf:
            return f"{self._diagnosis()}. Recalibration, which never gives 0, would leave {after}."
        share = Percent(self.miscalibration / (self.miscalibration + self.after))
        return (
            f"{self._diagnosis()}. Miscalibration costs {saving}, {share} of the loss, "
            f"and recalibration would leave {after}."
        )

    def _diagnosis(self) -> str:
        text, temperature = _DIAGNOSES[self.verdict], self.recalibration.temperature
        if self.verdict == "overconfident" and self.miscalibration == inf:
            # A probability of 0 is overconfident at any temperature, whatever the other rows are.
            text += " where it gives probability 0"
        elif self.verdict == ("overconfident" if temperature > 1 else "underconfident"):
            text += f" (temperature {temperature:.3g})" * (0.05 < abs(log(abs(temperature))) < 6)
        if (off := self.miscount) is None:
            return text
        about = "about " * off.estimated
        counts = f"expects {about}{off.expected:,.0f}, saw {about}{off.seen:,.0f}"
        if self.verdict == "biased":
            how = "often" if off.expected > off.seen else "seldom"
            return f"The model predicts class {off.name} too {how}: it {counts}"
        return f"{text}, and for class {off.name} {counts}"


@dataclass(frozen=True)
class Evidence:
    """What a verdict rests on.

    Attributes:
        loss: The mean loss, and `after` that after recalibration.
        rows: The effective number of rows, and `rare_rows` of those outside the commonest class.
        saving: What recalibration saves over all those rows, in nats.
        needs_curves: Whether curves save more than a temperature and biases do.
    """

    loss: float
    after: float
    rows: float
    rare_rows: float
    saving: float
    needs_curves: bool


def judge(evidence: Evidence, problem: Problem, miscount: Miscount | None) -> Verdict:
    """The verdict, as `Calibration` defines it."""
    if round(evidence.rows) < MIN_ROWS:
        return "unknown"
    if not isfinite(evidence.loss):
        return "backwards" if _is_backwards(problem) else "overconfident"
    share = 1 - evidence.after / evidence.loss if evidence.loss else 0.0
    if evidence.saving < _MIN_TOTAL_SAVING or share < _MIN_RELATIVE_SAVING:
        can_tell = (
            round(evidence.rows) >= _MIN_CALIBRATED_ROWS
            and round(evidence.rare_rows) >= _MIN_CALIBRATED_RARE_ROWS
        )
        return "calibrated" if can_tell and share < _MAX_CALIBRATED_SAVING else "unknown"
    if _is_backwards(problem):
        return "backwards"
    if evidence.needs_curves:
        return "distorted"
    is_scaled = not 1 / _MIN_FACTOR < problem.slope < _MIN_FACTOR
    # For a rare event a temperature does much the same as a bias, which is the plainer account.
    if miscount and not (
        is_scaled
        and problem.temperature_only.loss < problem.biases_only()[1].loss - _MIN_TOTAL_SAVING
    ):
        return "biased"
    if not is_scaled and problem.with_biases.loss < problem.temperature_only.loss - 1:
        return "biased"
    return "overconfident" if problem.slope < 1 else "underconfident"


def _is_backwards(problem: Problem) -> bool:
    """Whether reversed forecasts beat the base rates, beyond noise."""
    return problem.slope < 0 and (
        problem.with_biases.loss < problem.biases_only(0.0)[1].loss - _MIN_TOTAL_SAVING
    )


def find_miscount(
    classes: tuple[str, ...],
    shares: tuple[Floats, Floats],
    variances: Floats,
    rows: float,
    counts: tuple[Floats, Floats] | None,
) -> Miscount | None:
    """The class furthest off, from the sample's expected and seen shares and their gap's variance.

    The figures given are the whole table's `counts` if there are any, or else shares of `rows`.
    """
    expected, seen = shares
    gaps = (expected - seen) ** 2
    is_off = gaps > student_quantile(inf, 0.01 / len(classes)) ** 2 * variances
    is_off &= np.maximum(expected, seen) > _MIN_FACTOR * np.minimum(expected, seen)
    if not is_off.any():
        return None
    worst = int(np.argmax(is_off * gaps / (expected + seen + 1e-300)))
    estimated = counts is None and not float(rows).is_integer()
    expected, seen = counts or (expected * rows, seen * rows)
    return Miscount(classes[worst], float(expected[worst]), float(seen[worst]), estimated)
