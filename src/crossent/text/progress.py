"""A progress bar with the time left, on terminals only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


@contextmanager
def progress_bar(characters: int | None, wanted: bool) -> Iterator[Callable[[int], None]]:
    """A function to call with the characters done. Without their total, it shows the time spent."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done: None
        return
    share, count = "{task.percentage:.0f}%", "{task.completed:,.0f} characters"
    columns = (
        (share, progress.TimeRemainingColumn(), "left")
        if characters
        else (count, progress.TimeElapsedColumn())
    )
    with progress.Progress(
        "Scoring",
        progress.BarColumn(),
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task("", total=characters)
        bar.advance(task, 0)
        yield lambda done: bar.advance(task, done)
