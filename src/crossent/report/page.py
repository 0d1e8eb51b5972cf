"""Blocks as HTML. The templates escape every value, and the page loads nothing from elsewhere."""

import html
import json
import math
from collections.abc import Iterable, Sequence
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any

from crossent.errors import import_extra
from crossent.report.blocks import AnnotatedText, Block, Link, Node, Subject
from crossent.report.charts import proportions
from crossent.report.strings import cell, direction_runs, isolated
from crossent.units import number

if TYPE_CHECKING:
    from jinja2 import Environment


def document(title: str, blocks: Iterable[Block]) -> str:
    """A whole page."""
    blocks = list(blocks)
    names = [
        name for block in blocks if isinstance(block, Subject) for name in block.names.values()
    ]
    return _templates().get_template("page.html").render(title=title, names=names, blocks=blocks)


def fragment(blocks: Iterable[Block]) -> str:
    """The report with scoped styles, for embedding in a notebook."""
    return _templates().get_template("report.html").render(blocks=blocks)


class _Html(str):
    """Markup that Jinja2 does not escape again."""

    def __html__(self) -> str:
        return self


def _finalize(value: Any) -> Any:
    """Escape every plain string that a template prints, and isolate its right-to-left runs."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    runs = enumerate(map(html.escape, direction_runs(value)))
    return _Html("".join(f"<bdi>{run}</bdi>" if index % 2 else run for index, run in runs))


def _plain(text: object) -> _Html:
    """Text for where no element can go: an attribute, a title or SVG."""
    return _Html(html.escape(isolated(text)))


def _label(value: object) -> str:
    """A cell or a label, which as a whole takes its direction from its first letter."""
    text = cell(value)
    return _Html(f"<bdi>{html.escape(text)}</bdi>") if direction_runs(text)[1:] else text


def _sort_key(value: object) -> str:
    """A number in full, since its cell is rounded. Empty for other cells."""
    return json.dumps(float(value)) if isinstance(value, Real) else ""


def _game_data(nodes: Sequence[Node]) -> list[Any]:
    return [(direction_runs(text), *rest) for text, *rest in nodes]


def _heat_map_data(text: AnnotatedText) -> dict[str, Any]:
    """A heat map's data, with no more digits than it shows."""

    def short(value: float) -> float | str | None:
        return float(f"{value:.4g}") if math.isfinite(value) else "∞" if value > 0 else None

    layers = [each._asdict() | {"values": list(map(short, each.values))} for each in text.layers]
    return text._asdict() | {"layers": layers, "notes": list(text.notes.items())}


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
        plain=_plain,
        label=_label,
        sort_key=_sort_key,
        playable=_game_data,
        proportions=proportions,
        percent=lambda share: f"{share:.2%}",
        kind=lambda block: type(block).__name__,
        compact=_heat_map_data,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.tests.update(
        finite=math.isfinite, infinite=math.isinf, link=lambda value: isinstance(value, Link)
    )
    templates.globals.update(zip=zip)
    return templates
