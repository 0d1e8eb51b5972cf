"""The result of `columns`, and its report: a sentence, the ranking, and the leaders' charts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from crossent.estimate.columns.column import ColumnSummary
from crossent.report import (
    MAX_ROWS,
    Bars,
    Block,
    Datum,
    DotPlot,
    Lead,
    Note,
    Result,
    Subject,
    Table,
    listed,
    shortened,
)
from crossent.report.result import as_data
from crossent.units import Percent, counted, number

_TERMINAL_ROWS, _RANKED, _CHARTS = 20, 15, 4
_NOISE = "A figure that chance could give in any of the columns is shown as 0."


@dataclass(frozen=True, repr=False)
class TableSummary(Result):
    """The result of `columns`. It prints as a report.

    Attributes:
        unit: `nats` or `bits`.
        name: What the table is called.
        rows: Its number of rows.
        columns: Its columns but the target, the highest gain, drift or entropy first.
        skipped: The columns that hold lists, and so have no figures.
        target: The target's own figures, with the entropy of the classes that it was put in.
        other: What the second table is called.
        other_rows: Its number of rows.
        removed: The columns that only the first table has.
        added: Those that only the second has.
    """

    title: ClassVar[str] = "The columns of a table"

    unit: str
    name: str
    rows: int
    columns: tuple[ColumnSummary, ...]
    skipped: tuple[str, ...] = ()
    target: ColumnSummary | None = None
    other: str | None = None
    other_rows: int | None = None
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            The attributes, with each column as a dict.
        """
        data: dict[str, Any] = as_data(self)
        for column in filter(None, [*data["columns"], data["target"]]):
            del column["_breakdown"]
        return data

    def blocks(self) -> Iterator[Block]:
        if self.target:
            yield from _gains(self, self.target)
        else:
            yield from _drifts(self) if self.other else _entropies(self)
        if pooled := [each.name for each in self.columns if each.pooled and each.interval]:
            yield Note(f"Too many texts to keep apart, so the figure is low: {_names(pooled)}.")
        read = [*filter(None, [self.target]), *self.columns]
        for caveat in sorted({each.caveat for each in read if each.caveat}):
            names = [each.name for each in read if each.caveat == caveat]
            yield Note(f"in {_names(names)}, {caveat}.", warning=True)
        if self.skipped:
            yield Note(f"Left out, as the cells are lists: {_names(self.skipped)}.")


def _entropies(result: TableSummary) -> Iterator[Block]:
    columns = result.columns
    # The entropy of an id, or of bins, is set by the number of rows.
    telling = [each for each in columns if each.kind != "id" and not each.bins and each.entropy]
    lead = f"{counted(len(columns), 'column')} of {counted(result.rows, 'row')}"
    if telling and len(telling) < len(columns):
        lead += f": among the categories, {_names([telling[0].name])} is hardest to guess"
    elif telling:
        lead += f": {_names([telling[0].name])} is hardest to guess"
    if telling:
        lead += f", with an entropy of {_amount(telling[0].entropy, result)}"
    else:
        lead += ", with no categories that vary"
    yield Lead(lead + ".")
    yield Subject({"Table": result.name})
    entropy = f"entropy ({result.unit})"
    yield _table(
        result,
        "Columns by entropy",
        [entropy, "of", "distinct", "missing"],
        lambda each: [each.entropy, _entropy_of(each), _distinct(each), Percent(each.missing)],
    )
    yield from _charts(telling or columns, "")
    if any(each.bins for each in columns):
        yield Note("Measurements are binned by rank, and their entropy is only that of the bins.")
    if not all(each.exact for each in columns):
        yield Note("Counts of distinct values above 32,768 are estimates, to about 1%.")


def _gains(result: TableSummary, target: ColumnSummary) -> Iterator[Block]:
    telling, goal = [each for each in result.columns if each.gain], _names([target.name])
    if not target.entropy:
        yield Lead(f"There is nothing to learn about {goal}: it is the same in every row.")
    elif not telling:
        yield Lead(f"No column tells about {goal} beyond noise, in {counted(result.rows, 'row')}.")
    else:
        best = telling[0]
        claim = "gives away" if best.leak else "tells most about"
        # A lead within the other's noise is no lead.
        runners_up = [
            each.name
            for each in telling[1:]
            if not best.leak and (each.interval or (0, 0))[1] >= (best.gain or 0)
        ]
        yield Lead(
            f"{_names([best.name])} {claim} {goal}: {_amount(best.gain or 0, result)}, "
            f"or {Percent(best.share or 0)} of its entropy"
            + (f", with {_names(runners_up, 2)} too close to tell apart." if runners_up else ".")
        )
    entropy = _amount(target.entropy, result) + f" in {target.bins} bins" * bool(target.bins)
    yield Subject(
        {"Table": result.name, "Rows": number(result.rows), "Target": f"{target.name}, {entropy}"}
    )
    if leaks := [each.name for each in telling if each.leak]:
        yield Note(
            f"likely leak in {_names(leaks)}. A column that all but settles the target may have "
            "been made from it. Check that it is known when you predict.",
            warning=True,
        )
    yield from _ranking("Information gain", telling, lambda each: each.gain, result)
    yield _table(
        result,
        "Columns by information gain",
        [f"gain ({result.unit})", "share", "distinct", "missing", ""],
        lambda each: [
            each.gain,
            Percent(each.share or 0),
            _distinct(each),
            Percent(each.missing),
            "likely leak" if each.leak else _remark(each),
        ],
    )
    yield from _charts(telling, f", by {shortened(target.name)}")
    if len(telling) < len(result.columns):
        yield Note(_NOISE)
    if ordered := [each.name for each in result.columns if each.ordered]:
        yield Note(f"An id gains nothing, but the order of {_names(ordered)} follows the target.")
    if target.missing:
        yield Note(f"{Percent(target.missing)} of the rows lack {goal}, and count as one class.")


def _drifts(result: TableSummary) -> Iterator[Block]:
    drifted, total = [each for each in result.columns if each.drifted], len(result.columns)
    if drifted:
        top, verb = drifted[0], "has" if len(drifted) == 1 else "have"
        lead = f"{len(drifted):,} of {counted(total, 'column')} {verb} drifted"
        lead += f"{':' if len(drifted) == 1 else ', most of all'} {_names([top.name])}"
        lead += f", by a JS of {_amount(top.js or 0, result)}"
    else:
        lead = f"No drift beyond noise in {counted(total, 'column')}"
    if lacking := len(result.removed) + len(result.added):
        lead += f"; one side lacks {counted(lacking, 'more column')}"
    yield Lead(lead + ".")
    sides = {"A": (result.name, result.rows), "B": (result.other, result.other_rows or 0)}
    yield Subject({key: f"{name}, {counted(rows, 'row')}" for key, (name, rows) in sides.items()})
    for side, names in (("A", result.removed), ("B", result.added)):
        if names:
            yield Note(f"only {side} has {_names(names, 20)}.", warning=True)
    yield from _ranking("Drift, as JS divergence", drifted, lambda each: each.js, result)
    yield _table(
        result,
        "Columns by drift",
        [f"JS ({result.unit})", "PSI", "missing in A", "in B", ""],
        lambda each: [
            each.js,
            each.psi,
            Percent(each.missing),
            Percent(each.other_missing or 0),
            "drifted" if each.drifted else _remark(each),
        ],
    )
    if moves := [
        [each.name, shortened(move.value, 40), Percent(move.before), Percent(move.after)]
        for each in drifted
        for move in each.moves
    ]:
        headings = ["column", "value", "share of A", "of B"]
        yield Table("What moved most", headings, moves[:MAX_ROWS], 12, total=len(moves))
    yield from _charts(drifted, "")
    if len(drifted) < total:
        yield Note(_NOISE)


def _table(
    result: TableSummary,
    title: str,
    headings: list[str],
    cells: Callable[[ColumnSummary], list[object]],
) -> Table:
    rows = [[each.name, *cells(each)] for each in result.columns[:MAX_ROWS]]
    return Table(
        title, ["column", *headings], rows, _TERMINAL_ROWS, headings[0], total=len(result.columns)
    )


def _ranking(
    title: str,
    columns: Sequence[ColumnSummary],
    figure: Callable[[ColumnSummary], float | None],
    result: TableSummary,
) -> Iterator[Block]:
    if shown := columns[:_RANKED]:
        estimates = [Datum(figure(each) or 0.0, each.interval) for each in shown]
        labels, caption = [each.name for each in shown], "The lines are 95% intervals."
        yield DotPlot(title, labels, estimates, result.unit, 0.0, caption, page_only=True)


def _charts(columns: Sequence[ColumnSummary], suffix: str) -> Iterator[Block]:
    for each in columns[:_CHARTS]:
        if each._breakdown:
            labels, series = each._breakdown
            shares = {shortened(name): [*map(Percent, values)] for name, values in series.items()}
            title = shortened(each.name, 40) + suffix
            yield Bars(title, labels, shares, "share of the rows", page_only=True)


def _entropy_of(column: ColumnSummary) -> str:
    return f"{column.bins} bins" if column.bins else _remark(column) or column.kind


def _remark(column: ColumnSummary) -> str:
    if column.kind in ("id", "empty"):
        return column.kind
    return "" if column.entropy else "constant"


def _distinct(column: ColumnSummary) -> int:
    """An estimate is rounded to the digits that it can be trusted to."""
    return column.distinct if column.exact else int(float(f"{column.distinct:.3g}"))


def _amount(value: float, result: TableSummary) -> str:
    return counted(value, result.unit.removesuffix("s"))


def _names(names: Sequence[str], limit: int = 5) -> str:
    return listed([repr(shortened(name, 60)) for name in names], limit)
