"""`Result`, the base class of every result with a report, and conversion to JSON."""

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
    """The base class of results. Printing one shows its report, as HTML in a notebook.

    A subclass is a `@dataclass(frozen=True, repr=False)` that defines `title`, `blocks` and
    `to_dict`.

    Attributes:
        title: The title of the HTML page.

    Examples:
        >>> from crossent import decompose
        >>> print(decompose([0.5, 0.5], [0.9, 0.1], base=2))
        Cross-entropy 1.737 = entropy 1 + KL 0.737 bits.
        ...
    """

    title: ClassVar[str]

    @abstractmethod
    def blocks(self) -> Iterable[Block]:
        """Build the report for the renderers.

        Returns:
            The report's sentences, tables and charts, with the conclusion first.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            A dict with the keys of the command's JSON. Infinity and NaN stay floats.

        Examples:
            >>> from crossent import decompose
            >>> decompose([0.5, 0.5], [0.5, 0.5], base=2).to_dict()["entropy"]
            1.0
        """

    def to_html(self) -> str:
        """Render the report as HTML.

        Returns:
            One self-contained page, which loads nothing from the network.

        Raises:
            MissingExtraError: If the `report` extra is not installed.

        Examples:
            >>> from crossent import decompose
            >>> decompose([0.5, 0.5], [0.9, 0.1]).to_html()[:15]
            '<!doctype html>'
        """
        from crossent.report import page

        return page.document(self.title, self.blocks())

    def write_html(self, path: PathLike) -> None:
        """Write the page of `to_html` to a file, which appears whole or not at all.

        Args:
            path: The file to write. An existing one is replaced.

        Raises:
            MissingExtraError: If the `report` extra is not installed.
            CrossentError: If the file cannot be written.
        """
        write_text(path, self.to_html())

    def plot(self) -> "Figure":
        """Draw the report's charts with Matplotlib.

        Returns:
            A figure with one panel for each chart. pyplot does not keep it open.

        Raises:
            MissingExtraError: If the `report` extra is not installed.

        Examples:
            >>> from crossent.coding import huffman
            >>> [axes.get_title("left") for axes in huffman([0.9, 0.1]).plot().axes]
            ['Where the bits go', 'Codewords']
        """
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
    """Convert dataclasses to dicts and tuples to lists, without the deep copies of `asdict`."""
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
