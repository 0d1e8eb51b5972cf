"""The options that say how to read a table of predictions, which several commands share."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from crossent.cli.options import value_option

Label = Annotated[
    list[str] | None,
    value_option("--label", "COL", "What happened. Repeat it for one-hot or soft label columns."),
]
Logits = Annotated[
    bool, Option("--logits", help="The model's values are logits or log-probabilities.")
]
Odds = Annotated[bool, Option("--odds", help="The model's values are decimal odds.")]
Pick = Annotated[str | None, value_option("--pick", "COL", "The model's pick, of two classes.")]
Confidence = Annotated[
    str | None, value_option("--confidence", "COL", "The probability of that pick.")
]
Multilabel = Annotated[bool, Option("--multilabel", help="Each class is a yes or no of its own.")]
LogLikelihood = Annotated[
    str | None, value_option("--log-likelihood", "COL", "It holds ln q(what happened) already.")
]
Positive = Annotated[
    str | None, value_option("--positive", "VALUE", "The outcome that a single probability is for.")
]
Classes = Annotated[
    str | None, value_option("--classes", "A,B,...", "Names for the model's columns or list items.")
]
ClassColumn = Annotated[
    str | None,
    value_option("--class", "COL", "In the long form, the class that each row is about."),
]
Truth = Annotated[str | None, value_option("--truth", "FILE", "Take the outcomes from this file.")]
Id = Annotated[
    list[str] | None,
    value_option("--id", "COL", "Join files on this column. Repeat it for several."),
]
Where = Annotated[
    list[str] | None,
    value_option("--where", "COL=VALUE", "Score only these rows, or COL!=VALUE. Repeatable."),
]
Weight = Annotated[str | None, value_option("--weight", "COL", "Sample weights.")]
Cluster = Annotated[
    str | None, value_option("--cluster", "COL", "Rows that share this value are not independent.")
]
Clip = Annotated[
    float | None, value_option("--clip", "EPS", "Hold probabilities between EPS and 1 - EPS.")
]
Scheduler = Annotated[
    str | None, value_option("--scheduler", "ADDRESS", "Score on this Dask scheduler's workers.")
]


@contextmanager
def row_counter() -> Iterator[Callable[[int], None] | None]:
    """On a terminal, a count of the rows that appears after a second and is wiped at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()

    def show(rows: int) -> None:
        if time.monotonic() > start + 1:
            print(f"\r{rows:,} rows", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
