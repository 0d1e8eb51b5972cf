"""A progress bar with the time left, on terminals only."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    total: int | None, wanted: bool, work: str = "Scoring"
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. Without a `total`, the bar counts characters."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done: None
        return
    from rich import progress
    from rich.console import Console

    share, count = "{task.percentage:.0f}%", "{task.completed:,.0f} characters"
    columns = (
        (share, progress.TimeRemainingColumn(), "left")
        if total
        else (count, progress.TimeElapsedColumn())
    )
    with progress.Progress(
        work,
        progress.BarColumn(),
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task("", total=total)
        bar.advance(task, 0)
        yield lambda done: bar.advance(task, done)
