"""The groups of `by`: a column's values, calendar periods or quantile bins, and their crossings."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import inf
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.errors import CrossentError, TableError, parameter
from crossent.literals import is_missing, parse_date, parse_number
from crossent.scoring.columns.survey import scan
from crossent.scoring.options import Where
from crossent.stats.quantiles import Quantiles
from crossent.tables import Batch, Column, DictionaryEncoded, Table
from crossent.tables.buffers import from_numpy, from_texts, to_numpy

MAX_BINS = 1000
# ASCII's unit separator stands between the parts of a crossed group's key.
SEPARATOR = "\x1f"

_PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
_WEEKDAY_OR_TIME = r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? |,?[T ]+\d\d?:.*"
_NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_ISO_DATE = re.compile(r"\d{4}-?(W\d\d|Q\d)|\d{4}-\d\d(-\d\d.*)?")
_BIN = re.compile(rf"[(\[]({_NUMBER}), ?{_NUMBER}[)\]]|({_NUMBER}) ?(?:\+|(?:-|–|to) ?{_NUMBER})")
_OPEN_BIN = re.compile(rf"([<≤>≥])=? ?{_NUMBER}")


@dataclass(frozen=True)
class Grouping:
    """One column of `by`: as it is, cut into a calendar `period`, or cut at some `edges`."""

    title: str
    column: str
    period: str | None = None
    edges: tuple[float, ...] | None = None

    def labels(self, batch: Batch) -> DictionaryEncoded:
        """Each row's group. An empty cell's is the empty text."""
        column = batch[self.column]
        if self.edges is not None:
            return _bins(column, self.edges)
        return _periods(column, self.period) if self.period else column.labels()


def split_spec(table: Table, spec: str) -> tuple[str, str]:
    """The column that `COL` or `COL:how` names, and the `how`. A name may itself hold a colon."""
    name, _, how = spec.rpartition(":")
    return (name, how.strip().lower()) if name and not table.lookup(spec) else (spec, "")


def plan_grouping(table: Table, spec: str, where: Where) -> Grouping:
    """The grouping that `spec` asks for. Quantiles take a pass over the rows that `where` keeps."""
    name, how = split_spec(table, spec)
    column = table.find(name)
    if not how or how in _PERIODS:
        return Grouping(f"{column}:{how}" if how else column, column, period=how or None)
    if not (how.isdecimal() and 2 <= int(how) <= MAX_BINS):
        raise CrossentError(
            parameter("by") + " takes COL, COL:day, COL:week, COL:month, COL:year, or COL:N for 2 "
            f"to {MAX_BINS:,} quantile bins, not {spec!r}"
        )
    parts = scan(table, _quantiles, [column, *where.columns], column, where.select)
    return Grouping(f"{column}:{how}", column, edges=tuple(reduce(add, parts).edges(int(how))))


def _quantiles(
    batches: Iterator[Batch], column: str, select: Callable[[Batch], Batch]
) -> Quantiles:
    return sum((Quantiles.of(select(batch)[column].numbers()) for batch in batches), Quantiles())


def crossed(by: Sequence[Grouping], batch: Batch) -> DictionaryEncoded:
    """Each row's group in all the groupings at once."""
    return reduce(_cross, (grouping.labels(batch) for grouping in by))


def _cross(one: DictionaryEncoded, other: DictionaryEncoded) -> DictionaryEncoded:
    pairs = from_numpy(one.codes * len(other.texts) + other.codes).dictionary_encode()
    ours, theirs = np.divmod(to_numpy(pairs.dictionary, np.int64), len(other.texts))
    texts = pc.binary_join_element_wise(
        one.texts.take(from_numpy(ours)),
        other.texts.take(from_numpy(theirs)),
        from_texts([SEPARATOR])[0],
    )
    return DictionaryEncoded(to_numpy(pairs.indices, np.int32).astype(np.intp), texts)


def display_names(keys: pa.Array) -> pa.Array:
    """The names of groups, with commas between the parts of crossed ones."""
    return pc.replace_substring(keys, SEPARATOR, ", ")


def _renamed(labels: DictionaryEncoded, texts: pa.Array) -> DictionaryEncoded:
    """The labels under new texts, of which some may be equal."""
    encoded = texts.dictionary_encode()
    codes = to_numpy(encoded.indices, np.int32).astype(np.intp)[labels.codes]
    return DictionaryEncoded(codes, encoded.dictionary)


def _periods(column: Column, period: str) -> DictionaryEncoded:
    """Times count by the date that they show, in their own time zone."""
    if pa.types.is_timestamp(column.cells.type):
        column = Column(column.name, column.cells.cast(pa.date32()), column.source, column.rows)
    times = column.labels()
    days = _renamed(times, pc.replace_substring_regex(times.texts, _WEEKDAY_OR_TIME, ""))
    dates = [parse_date(text, whole_months=period in ("month", "year")) for text in days.names]
    wrong = [not (day or is_missing(text)) for day, text in zip(dates, days.names, strict=True)]
    if (rows := np.array(wrong)[days.codes]).any():
        index = int(rows.argmax())
        raise TableError(
            f"{column.where(index)}: {column.text_at(index)!r} in {column.name!r} is not a date "
            f"in a form that always shows its {period}. Write dates year first, as in 2024-01-31"
        )
    return _renamed(days, from_texts([f"{day:{_PERIODS[period]}}" if day else "" for day in dates]))


def _bins(column: Column, edges: tuple[float, ...]) -> DictionaryEncoded:
    values, names = column.numbers(), _bin_names(edges)
    codes = np.where(np.isnan(values), len(names), np.searchsorted(edges[1:-1], values))
    return DictionaryEncoded(codes, from_texts([*names, ""]))


@lru_cache(16)
def _bin_names(edges: tuple[float, ...]) -> list[str]:
    """Bins as pandas writes them, in the fewest digits from 4 that keep the edges apart."""
    for digits in range(4, 18):
        texts = [
            f"{e:.0f}" if 1e3 <= abs(e) < 1e16 and digits < 8 else f"{e:.{digits}g}" for e in edges
        ]
        if len({*map(float, texts)}) == len({*edges}):
            break
    return [f"{'(' if i else '['}{texts[i]}, {texts[i + 1]}]" for i in range(len(edges) - 1)]


def natural_order(names: Sequence[str]) -> list[str] | None:
    """Dates, numbers or bins in their own order, with any empty name last. Other names give None.

    >>> natural_order(["10", "", "9"]), natural_order(["65+", "<18", "18-64"]), natural_order("ba")
    (['9', '10', ''], ['<18', '18-64', '65+'], None)
    """
    filled = [name for name in names if not is_missing(name)]
    for place in (_iso_date, parse_date, _lower_end):
        places: dict[str, Any] = {}
        for name in filled:
            if (found := place(name)) is None:
                break
            places[name] = found, name
        else:
            return sorted(filled, key=places.__getitem__) + sorted({*names} - {*filled})
    return None


def _iso_date(name: str) -> str | None:
    return name if _ISO_DATE.fullmatch(name) else None


def _lower_end(name: str) -> float | None:
    if found := _BIN.fullmatch(name):
        # Two bins start at the same number if the first, [0, 0], holds only that.
        return float(np.nextafter(float(found[1] or found[2]), inf if name[0] == "(" else -inf))
    if found := _OPEN_BIN.fullmatch(name):
        return -inf if found[1] in "<≤" else inf
    return parse_number(name)
