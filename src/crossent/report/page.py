"""Blocks as HTML. The templates escape every value, and the page loads nothing from elsewhere."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from crossent.errors import import_extra
from crossent.report.blocks import AnnotatedText, Block, Line, cell, proportions, visible
from crossent.units import number

if TYPE_CHECKING:
    from jinja2 import Environment


def document(title: str, blocks: Iterable[Block]) -> str:
    """A whole page."""
    return _templates().get_template("page.html").render(title=title, blocks=blocks)


def fragment(blocks: Iterable[Block]) -> str:
    """The report with scoped styles, for embedding in a notebook."""
    return _templates().get_template("report.html").render(blocks=blocks)


@dataclass(frozen=True)
class Axis:
    """A chart's axis, from its first tick to its last."""

    ticks: Sequence[float]

    @classmethod
    def covering(cls, values: Iterable[float]) -> "Axis":
        """An axis with up to six round ticks that covers 0 and all the values.

        >>> Axis.covering([3, 17]).ticks
        [0, 5, 10, 15, 20]
        """
        values = [0, *values]
        low, high = min(values), max(values)
        if low == high:
            high = 1
        power = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(power * size for size in (1, 2, 5, 10) if 5 * power * size >= high - low)
        return cls([step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)])

    def place(self, value: float) -> float:
        """The position of a value along the axis, in percent."""
        return round(100 * float(value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def _tick(value: float) -> str:
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def _heat_map_data(text: AnnotatedText) -> dict[str, Any]:
    """A heat map's data, with no more digits than it shows."""

    def short(value: float) -> float | str | None:
        return float(f"{value:.4g}") if math.isfinite(value) else "∞" if value > 0 else None

    layers = [each._asdict() | {"values": list(map(short, each.values))} for each in text.layers]
    return text._asdict() | {"layers": layers, "notes": list(text.notes.items())}


def _finalize(value: Any) -> Any:
    """Escape control characters in every plain string that a template prints."""
    return visible(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


@cache
def _templates() -> "Environment":
    jinja2 = import_extra("jinja2", "report")
    templates: Environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crossent.report"),
        autoescape=True,
        finalize=_finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        cell=cell,
        number=number,
        tick=_tick,
        proportions=proportions,
        percent=lambda share: f"{share:.2%}",
        kind=lambda block: type(block).__name__,
        points=Line.points,
        compact=_heat_map_data,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.globals.update(axis=Axis.covering, zip=zip)
    return templates
