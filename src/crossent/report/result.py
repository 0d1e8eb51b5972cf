"""The base of every result that people read."""

import html
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from crossent.errors import MissingExtraError
from crossent.files import PathLike, write_text
from crossent.report.blocks import Block

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(ABC):
    """A result that prints well in a terminal, a notebook and a page.

    A subclass is a `@dataclass(frozen=True, repr=False)` with a `title`, `blocks` and `to_dict`.
    """

    title: ClassVar[str]

    @abstractmethod
    def blocks(self) -> Iterable[Block]:
        """The report, from its conclusion down."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, with the keys of the command's JSON."""

    def to_html(self) -> str:
        """The report as one page that needs no network. This needs the `report` extra."""
        from crossent.report import page

        return page.document(self.title, self.blocks())

    def write_html(self, path: PathLike) -> None:
        """Write the page of `to_html`, whole or not at all."""
        write_text(path, self.to_html())

    def plot(self) -> "Figure":
        """The report's charts as a Matplotlib figure. This needs the `report` extra."""
        from crossent.report import plot

        return plot.figure(self.blocks())

    def __repr__(self) -> str:
        from crossent.report import terminal

        return terminal.text(self.blocks())

    def _repr_html_(self) -> str:
        from crossent.report import page

        try:
            return page.fragment(self.blocks())
        except MissingExtraError:
            return f"<pre>{html.escape(str(self))}</pre>"


def as_data(value: Any) -> Any:
    """Dataclasses as dicts and tuples as lists. `asdict` would copy a million groups slowly."""
    if isinstance(value, tuple):
        return [as_data(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: as_data(getattr(value, name)) for name in value.__dataclass_fields__}
    return value


def strict_json(data: object) -> str:
    """JSON that any parser reads: infinity is a string, and NaN is null.

    >>> print(strict_json([math.inf]))
    [
      "Infinity"
    ]
    """
    return json.dumps(_plain(data), indent=2, allow_nan=False, default=str)


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value)
    return value
