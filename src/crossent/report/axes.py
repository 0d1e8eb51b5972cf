"""A chart's axis: linear, on the scale of log-odds, or over ordered labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from crossent.report.strings import shortened

_MOST_DECADES = 9
_CHARACTERS_ACROSS = 72


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`, with the text of each tick."""

    low: float
    high: float
    ticks: Mapping[float, str]
    log_odds: bool = False

    @classmethod
    def linear(cls, values: Iterable[float]) -> Self:
        """An axis with a few round ticks that covers the finite values.

        >>> list(Axis.linear([3, 17]).ticks)
        [0, 5, 10, 15, 20]
        """
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite, default=0), max(finite, default=0)
        if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-300):
            low, high = min(low, 0), max(high, 0) if abs(high) > 1e-300 else 1
        power = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(power * size for size in (1, 2, 5, 10, 20) if 5 * power * size >= high - low)
        ticks = [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
        return cls(ticks[0], ticks[-1], {tick: _abbreviated(tick) for tick in ticks})

    @classmethod
    def of_log_odds(cls, probabilities: Iterable[float]) -> Self:
        """An axis that covers the probabilities, but for 0 and 1, which lie infinitely far out.

        >>> list(Axis.of_log_odds([0, 0.002, 0.7]).ticks.values())
        ['0.001', '0.01', '0.1', '0.5', '0.9']
        """
        inside = [p for p in probabilities if 0 < p < 1] or [0.1, 0.9]
        least, most = min(inside), max(inside)
        decades = range(-_MOST_DECADES, _MOST_DECADES + 1)
        low = max((n for n in decades if _decade(n) < least), default=decades[0])
        high = min((n for n in decades if n > low and _decade(n) > most), default=decades[-1])
        low = min(low, high - 1)
        step = math.ceil((high - low) / 5)
        ticks = {_decade(n): _decade_text(n) for n in range(low - low % step, high + step, step)}
        return cls(min(ticks), max(ticks), ticks, log_odds=True)

    @classmethod
    def of_labels(cls, labels: Sequence[object]) -> Self:
        """An axis with the labels at 0, 1, 2…, of which it names as many as there is room for."""
        texts = [shortened(label) for label in labels] or [""]
        step = math.ceil(len(texts) * (max(map(len, texts)) + 2) / _CHARACTERS_ACROSS)
        places = range((min(step, len(texts)) - 1) // 2, len(texts), step)
        return cls(-0.5, len(texts) - 0.5, {place: texts[place] for place in places})

    @property
    def crowded(self) -> bool:
        """Whether a phone has room for only every second tick."""
        widest = max(map(len, self.ticks.values())) + 2
        return 2 * widest * len(self.ticks) > _CHARACTERS_ACROSS

    def clip(self, value: float) -> float:
        """The nearest value that is on the axis."""
        return min(max(value, self.low), self.high)

    def place(self, value: float) -> float:
        """The position of a value along the axis, in percent. One beyond it lies at its end."""
        values = (self.low, self.clip(value), self.high)
        low, at, high = (math.log(p / (1 - p)) if self.log_odds else float(p) for p in values)
        return round(100 * (at - low) / (high - low), 2)


def _abbreviated(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.8g}{letter}"
    return f"{value:.8g}"


def _decade(n: int) -> float:
    """The probabilities …, 0.01, 0.1, 0.5, 0.9, 0.99, …, numbered so that 0.5 is at 0."""
    return 10.0**n if n < 0 else 1 - 10.0**-n if n else 0.5


def _decade_text(n: int) -> str:
    return f"{_decade(n):g}" if abs(n) <= 4 else f"1e{n}" if n < 0 else f"1-1e-{n}"
