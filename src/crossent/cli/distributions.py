"""The arguments P and Q: typed out, read from a file, or counted from a table's column."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose, nan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

from typer import Option

from crossent.distributions import Counts, Distribution, Logits
from crossent.errors import CrossentError, DistributionError, LabelError, TableError
from crossent.literals import FULL_WIDTH, is_missing, parse_fraction
from crossent.report import listed, shortened

if TYPE_CHECKING:
    from crossent.tables import Table

AsCounts = Annotated[bool, Option("--counts", help="The numbers are counts, or other weights.")]
AsLogits = Annotated[bool, Option("--logits", help="The numbers are logits or log-probabilities.")]
CountColumn = Annotated[
    str | None, Option("--column", metavar="COL", help="Count the values in this column of a file.")
]

Values = list[float] | dict[str, float]


@dataclass(frozen=True)
class DistributionReader:
    """Reads P and Q as the command's options say."""

    counts: bool
    logits: bool
    column: str | None
    encoding: str

    def pair(self, p: str, q: str | None) -> tuple[Distribution, Distribution | None]:
        if self.counts and self.logits:
            raise CrossentError("the numbers are either --counts or --logits. Give one of the two.")
        given = [p] if q is None else [p, q]
        if self.column and not any(map(_is_file, given)):
            raise CrossentError(f"--column counts the values in a file, and there is no file {p}")
        return self._read(p), None if q is None else self._read(q)

    def names(self, p: str, q: str | None) -> dict[str, str]:
        """The inputs as a page names them."""
        given = {"P": p, "Q": q, "Column": self.column}
        return {
            role: "standard input" if text == "-" else shortened(text, 120)
            for role, text in given.items()
            if text
        }

    def _read(self, argument: str) -> Distribution:
        if not self.column and (numbers := _json_list(argument, self.encoding)):
            values: Values = numbers
        elif _is_file(argument):
            from crossent.tables import open_table

            table = open_table(argument, encoding=self.encoding, known_column=self.column)
            if self.column:
                return Counts(_count_values(table, table.find(self.column)))
            values = _from_table(table)
        else:
            values = parse(_normalise(argument) if self.column else argument)
            if self.column and isinstance(values, list):
                raise LabelError(f"to match {argument} to a column, name its outcomes: a=0.9,b=0.1")
        return Counts(values) if self.counts else Logits(values) if self.logits else values


def parse(text: str) -> Values:
    """Parse numbers or name=number pairs, separated by commas (or semicolons, for decimal commas).

    >>> parse("0.5, 0.5"), parse("blue=1/2,red=25%"), parse("0,1; 0,9")
    ([0.5, 0.5], {'blue': 0.5, 'red': 0.25}, [0.1, 0.9])
    """
    if text.startswith("--"):
        raise CrossentError(f"there is no option {text}. See --help.")
    separator = ";" if ";" in text else ","
    entries = [entry.rpartition("=") for entry in text.strip("[] ,;").split(separator)]
    values = [_number(value) for _, _, value in entries]
    names = [name.strip() for name, _, _ in entries]
    if not any(names):
        return values
    if not all(names):
        raise LabelError(f"only some outcomes in {text} have a name. Name all of them, or none.")
    return _named(names, values, text)


def _number(text: str) -> float:
    """A typed number. NA and the like are NaN, which the error then names by its outcome."""
    if text.strip().isalpha() and is_missing(text.strip()):
        return nan
    if (number := parse_fraction(text)) is None:
        raise DistributionError(
            f"{text.strip()!r} is neither a number nor a file. "
            "Write a distribution as 0.5,0.5 or blue=1/2,red=25%,green=25%"
        )
    return number


def _is_number(text: str) -> bool:
    return parse_fraction(text) is not None


def _named(names: Sequence[str], values: Sequence[float], source: str) -> dict[str, float]:
    if repeated := [repr(name) for name, uses in Counter(names).items() if uses > 1]:
        raise LabelError(
            f"{source} names {listed(repeated)} more than once. Give each outcome once "
            "or, to count raw observations in a file, add --column COL."
        )
    return dict(zip(names, values, strict=True))


def _is_file(argument: str) -> bool:
    """Whether the argument is standard input, an existing path, a URL, or has a file extension."""
    ending = re.fullmatch(r"[^=]*\.(?!e\d)[A-Za-z]\w*", argument)
    is_url = re.match(r"[\w+]+://[^,;]*$", argument) and not _is_number(argument.split("=")[-1])
    return argument == "-" or os.path.exists(argument) or bool(ending or is_url)


def _json_list(argument: str, encoding: str) -> list[float]:
    """The numbers in a JSON file such as [0.25, 0.75]. Empty for any other argument."""
    if argument.lower().endswith(".json"):
        with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
            data = json.loads(Path(argument).read_text(encoding))
            return list(map(float, data)) if isinstance(data, list) else []
    return []


def _count_values(table: "Table", column: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for value, count in table.counts(column, empty="(empty)").items():
        counts[_normalise(value)] += count
    return dict(counts)


def _normalise(text: str) -> str:
    """Text with composed accents, ASCII for its full-width forms, and 12 for 12.0.

    NFKC would go too far, and make 1² into 12.
    """
    if text.isascii():
        return text
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize("NFC", text).translate(FULL_WIDTH))


def _from_table(table: "Table") -> Values:
    """A row of numbers, or a column of them with or without a column of names."""
    head = table.head(50)
    cells = {name: texts for name in table.columns if any(texts := head[name].texts())}
    numeric = [name for name, texts in cells.items() if 2 * sum(map(_is_number, texts)) > len(head)]
    headless = table.columns == tuple(map(str, range(len(table.columns))))
    if len(head) == 1 and (headless or len(numeric) == len(cells)):
        row = [_number(text) for (text,) in cells.values()]
        return row if headless else _named(numeric, row, table.name)
    if len(numeric) != 1 and not len(numeric) == len(cells) == 2:
        raise TableError(
            f"{table.name} is not a column of names and a column of numbers. To count the values "
            f"in one of its columns, add --column: it has {listed(table.columns, 20)}"
        )
    column = numeric[-1]
    values = [
        value for batch in table.batches([column]) for value in batch[column].fractions().tolist()
    ]
    names = next((name for name in cells if name != column), None)
    if names is None:
        return values
    if _is_number(column) and not headless and names != "column 1":
        raise TableError(
            f"the first line of {table.name} could be a header or an outcome. "
            "Start the file with a header in words, such as outcome,probability"
        )
    return _without_total(_named(table.texts(names), values, table.name))


def _without_total(values: dict[str, float]) -> dict[str, float]:
    """Drop a last row called "total" or "sum", if it is the sum of the others."""
    *rest, (name, last) = values.items()
    is_total = name.casefold() in ("total", "sum") and isclose(last, sum(v for _, v in rest))
    return dict(rest) if is_total else values
