"""Cells that stand for numbers beyond `Column.numbers`: dates, booleans and amounts like $1,200."""

from contextlib import suppress
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crossent.literals import parse_date
from crossent.stats.intervals import Floats
from crossent.tables import Column
from crossent.tables.buffers import to_numpy

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"^(?P<day>\d{4}(?:[-/.]\d\d?){1,2}|"
    rf"(?:\d\d?\.\d\d?|(?:\d\d?[- ])?{_MONTH}|{_MONTH} \d\d?,?)[-. ]\d{{4}})"
    r"(?:[T ]+(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half>[AP]M)?"
    r"(?:Z|UTC|(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_EPOCH = date(1970, 1, 1)
_MICROSECONDS = 86_400e6
_CURRENCY = r"^([-+−]?)[$€£¥] ?(-?\d)|(\d)[ \x{a0}]?[$€£¥]$"
_GROUPED = r"^[-+−]?[1-9]\d{{0,2}}({}\d{{3}})+({}\d+)?$"
_SPACES = r"[ '’\x{a0}\x{202f}]"


def plain_days(cells: pa.Array) -> Floats | None:
    """The fast path: the days since 1970, of cells that are typed as times or are in ISO 8601."""
    is_typed = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if is_typed or (cells.type == pa.string() and matches(cells[:1], DATE).any()):
        with suppress(pa.ArrowInvalid):
            cells[:8].cast(pa.timestamp("us"), safe=False)  # A failing cast is slow.
            ticks = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            days = to_numpy(ticks.cast(pa.float64(), safe=False), np.float64, np.nan)
            return np.asarray(days / _MICROSECONDS)
    return None


def spelled_numbers(column: Column) -> tuple[Floats, np.ndarray, set[str]]:
    """Texts as numbers or NaN, which of them are neither numbers nor gaps, and their traits."""
    texts, traits = pc.replace_substring_regex(column.cells, _CURRENCY, r"\1\2\3"), set()
    # A comma that cannot group thousands shows that commas mark decimals.
    by_commas = matches(texts, _GROUPED.format(",", r"\."))
    is_decimal = (matches(texts, r"^[-+−]?[\d. ]+,\d+ ?%?$") & ~by_commas).any()
    is_decimal |= matches(texts, r"^[-+−]?\d{1,3}(\.\d{3}){2,}$").any()
    if by_commas.any() and not is_decimal and not matches(texts, r",\d+[,.]").any():
        traits.add("thousands")
    for mark, point in ((r"\.", ",") if is_decimal else (",", r"\."), (_SPACES, "[.,]")):
        is_grouped = pc.match_substring_regex(texts, _GROUPED.format(mark, point))
        if is_grouped.true_count:
            texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    numbers, unreadable = replace(column, cells=texts).try_numbers()
    if unreadable is None:
        return numbers, np.zeros(len(numbers), bool), traits
    booleans = np.where(matches(texts, "(?i)^(true|false)$"), matches(texts, "(?i)^t"), np.nan)
    for trait, values in (("dates", _days(texts)), ("booleans", booleans)):
        if (is_read := ~np.isnan(values)).any():
            numbers, unreadable = np.where(is_read, values, numbers), unreadable & ~is_read
            traits.add(trait)
    return numbers, unreadable, traits


def _days(texts: pa.Array) -> Floats:
    """The days since 1970, or NaN. A time with an offset is taken in UTC, as Arrow stores it."""
    parts = pc.extract_regex(texts, DATE)
    parts = dict(zip(parts.type.names, parts.flatten(), strict=True))
    days = parts["day"].dictionary_encode(null_encoding="encode")
    dates = (text and parse_date(text) for text in days.dictionary.to_pylist())
    counts = np.array([(each - _EPOCH).days if each else np.nan for each in dates])

    def part(name: str) -> Floats:
        padded = pc.ascii_lpad(parts[name], 1, "0")
        return to_numpy(padded.cast(pa.float64()), np.float64)

    hours = np.where(matches(parts["half"], "M"), part("hours") % 12, part("hours"))
    hours = hours + 12 * matches(parts["half"], "P")
    zone = (60 * part("zone_hours") + part("zone_minutes")) * (1 - 2 * matches(parts["sign"], "-"))
    minutes = 1440 * counts[to_numpy(days.indices, np.int32)] + 60 * hours + part("minutes") - zone
    return np.asarray((60e6 * minutes + np.round(1e6 * part("seconds"))) / _MICROSECONDS)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, pattern), bool)
