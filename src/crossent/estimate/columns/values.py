"""What a sketch says of a column's values: their kind, number, entropy, names and classes."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import log, ulp
from typing import Self

import numpy as np

from crossent.errors import TableError, parameter
from crossent.estimate import estimators
from crossent.estimate.binning import (
    MAX_ENTROPY_BINS,
    RARE,
    Variable,
    mostly_repeat,
    supported_resolution,
)
from crossent.estimate.columns.keys import HASHED, MAX_INTEGER, MISSING, keys_of, numbers_of
from crossent.estimate.columns.sketch import Sketch, sum_by_key
from crossent.estimate.special import Integers, digamma
from crossent.units import number

MAX_CLASSES = 4096
# A target's numbers are classes if they are few, or have so many rows each on average.
_ROWS_FOR_EACH_CLASS = 20
# Integers are unique by design if as many drawn from their range would have had so many repeats.
_EXPECTED_REPEATS = 10
# An id may have some rows twice.
_UNIQUE_SHARE = 0.9
_TIME_WORDS = {"year", "yr", "quarter", "month", "week", "day", "hour", "age", "date", "time"}
_TIME_WORDS |= {"timestamp", "ts", "at", "season", "period", "epoch", "step"}
_YEARS = 1800, 2100
_EITHER_ORDER = re.compile(r"\d\d?[-/]\d\d?[-/]\d{2}(\d\d)?( .*)?")


@dataclass(frozen=True)
class Values:
    """The distinct keys of a column in rising order, which are the codes of its `variable`.

    Attributes:
        names: The texts, by key. There are none if texts were pooled.
        ends: For each number that stands for a range, the last number in that range.
        kind: `numbers`, `booleans`, or `dates` if the numbers count the days since 1970.
    """

    keys: Integers
    variable: Variable
    names: dict[int, str]
    ends: np.ndarray
    kind: str

    @classmethod
    def of(cls, *sketches: Sketch) -> tuple[Self, list[Integers], list[Integers]]:
        """The values of all the sketches, and for each sketch the codes and counts of its cells."""
        shift = max(each.histogram.shift for each in sketches)
        histograms = [each.histogram.shifted(shift) for each in sketches]
        cells = [each.keys for each in histograms]
        if len({"float32" in each.traits for each in sketches}) > 1:
            cells = list(map(_as_single, cells))
        counts = [each.counts for each in histograms]
        keys, totals = sum_by_key(np.concatenate(cells), np.concatenate(counts))
        variable, names = Variable.of(totals, numbers_of(keys)), {}
        if any(each.is_coarse for each in histograms):
            variable = replace(variable, is_discrete=False)
        else:
            names = {key: name for each in sketches for key, name in each.sample.names.items()}
        traits = frozenset[str]().union(*(each.traits for each in sketches))
        kind = min(traits & {"booleans", "dates"}, default="numbers")
        values = cls(keys, variable, names, variable.numbers, kind)
        return values, [keys.searchsorted(each) for each in cells], counts

    def binned(self, resolution: int | None) -> Self:
        """The values with the numbers in bins, each of which has the key of its lowest."""
        bins = self.variable.bins(resolution)
        if bins[-1] + 1 == len(bins):
            return self
        first = np.flatnonzero(np.diff(bins, prepend=-1))
        keys, counts = self.keys[first], np.add.reduceat(self.variable.counts, first)
        variable = Variable(counts, numbers_of(keys), is_discrete=False)
        last = np.append(first[1:], len(bins))[: len(variable.numbers)] - 1
        return replace(self, keys=keys, variable=variable, ends=self.ends[last])

    def label(self, code: int) -> str:
        """A value or a range, for people."""
        key = int(self.keys[code])
        if key >= MISSING:
            return "(missing)" if key == MISSING else self.names.get(key, "(pooled texts)")
        ends = (self.variable.numbers[code], self.ends[code])
        if key in self.names and ends[0] == ends[1]:
            return self.names[key]
        if self.kind == "booleans" and ends in ((0, 0), (1, 1)):
            return "true" if ends[0] else "false"
        return " to ".join(dict.fromkeys(map(_date if self.kind == "dates" else _plain, ends)))


def _date(days: float) -> str:
    try:
        time = datetime(1970, 1, 1) + timedelta(seconds=round(days * 86400))
    except OverflowError:  # A number among the dates.
        return _plain(days)
    return str(time).removesuffix(" 00:00:00")


def _plain(value: float) -> str:
    """Whole numbers may be years or codes, so they get no commas."""
    return str(int(value)) if value.is_integer() and abs(value) < 1e16 else number(value)


def _as_single(keys: Integers) -> Integers:
    """The keys with their numbers rounded to float32, in which the other table has them."""
    with np.errstate(over="ignore"):
        rounded = numbers_of(keys).astype(np.float32).astype(float)
    return np.concatenate([keys_of(rounded), keys[len(rounded) :]])


def classes(name: str, sketch: Sketch) -> Values:
    """A target's classes: its values, or bins of them if they are measurements."""
    values = Values.of(sketch)[0]
    rows, numbers = int(values.variable.counts.sum()), len(values.variable.numbers)
    most = max(MAX_ENTROPY_BINS, min(rows // _ROWS_FOR_EACH_CLASS, MAX_CLASSES // 4))
    if numbers > most or not values.variable.is_discrete:
        values = values.binned(supported_resolution(rows))
    if len(values.keys) > MAX_CLASSES or (sketch.histogram.is_coarse and _texts(values) > numbers):
        raise TableError(
            f"{name!r} has over {MAX_CLASSES:,} different texts, which are too many to predict. "
            "Give " + parameter("target") + " a column of classes or of numbers"
        )
    return values


def _texts(values: Values) -> int:
    return int((values.keys > MISSING).sum())


def caveat(sketch: Sketch) -> str | None:
    """How the cells were read, if they can be read in two ways."""
    if "thousands" in sketch.traits:
        return "a comma as in 1,234 is read as a thousands separator"
    sample = sketch.sample
    texts = [sample.names[key] for key in sample.keys[sample.keys > MISSING][:100].tolist()]
    if texts and all(map(_EITHER_ORDER.fullmatch, texts)):
        return (
            "dates are read as text, since the day or the month could come first. To have them "
            "in order, write them year first, as in 2024-01-31"
        )
    return None


def missing_rows(sketch: Sketch) -> int:
    return int(sketch.histogram.counts[sketch.histogram.keys == MISSING].sum())


def distinct(sketch: Sketch) -> int:
    """The number of values, missing ones aside. It is an estimate if the sample is not complete."""
    sample, filled = sketch.sample, int(sketch.histogram.counts.sum()) - missing_rows(sketch)
    counts = sample.counts[sample.keys != MISSING]
    estimate = len(counts) / sample.rate
    # Without a repeat among so many, only a few heavy values could keep it from all the rows.
    return (
        filled if (counts == 1).all() and estimate > 0.97 * filled else min(round(estimate), filled)
    )


def is_id(name: str, sketch: Sketch) -> bool:
    """Whether values seldom repeat, among texts, or among integers that by chance would have.

    Consecutive integers may also count years or days, which only their name can tell.
    """
    histogram, rows = sketch.histogram, int(sketch.histogram.counts.sum())
    if rows < 2 * _EXPECTED_REPEATS or missing_rows(sketch) or "dates" in sketch.traits:
        return False
    if distinct(sketch) < _UNIQUE_SHARE * rows or sketch.sample.counts.max() > RARE:
        return False
    numbers = numbers_of(histogram.keys)
    if histogram.counts[len(numbers) :].sum() > rows / 2:
        return not caveat(sketch)
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    if not histogram.whole or "id" in words:
        return histogram.whole
    low, high = float(numbers[0]), float(numbers[-1])
    if words & _TIME_WORDS or _YEARS[0] <= low <= high <= _YEARS[1]:
        return False
    span = high - low - HASHED * ulp(high) * (high >= MAX_INTEGER)
    return rows * rows / 2 >= _EXPECTED_REPEATS * (1 + rows - distinct(sketch)) * span


def entropy(sketch: Sketch, values: Values) -> tuple[float, int | None]:
    """The column's entropy, and the number of bins if it is that of bins."""
    variable, sample = values.variable, sketch.sample
    rows = int(variable.counts.sum())
    repeat = mostly_repeat(distinct(sketch), variable.counts[: len(variable.numbers)])
    if not (sketch.histogram.whole or variable.is_discrete or repeat):
        binned = values.binned(supported_resolution(rows))
        if binned is not values:
            return estimators.entropy(binned.variable.counts)[0], len(binned.variable.numbers)
    if sample.is_complete:
        return estimators.entropy(sample.counts)[0], None
    if distinct(sketch) == rows:
        return log(rows), None
    # The histogram has the entropy of the pools, and the sample shows that within them.
    pools = variable.counts[values.keys.searchsorted(sample.keys, "right") - 1]
    between = variable.counts @ (digamma(rows) - digamma(variable.counts))
    within = sample.counts @ (digamma(pools) - digamma(sample.counts)) / sample.rate
    singles, doubles = ((sample.counts == times).sum() / sample.rate for times in (1, 2))
    return float(
        (between + within) / rows + estimators.unseen_entropy(rows, singles, doubles)
    ), None
