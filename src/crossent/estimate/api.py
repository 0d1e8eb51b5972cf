"""Entropy, mutual information and divergences of the source behind some samples."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from math import e
from numbers import Real
from typing import Any

import numpy as np

from crossent.distributions.forms import is_na
from crossent.distributions.samples import Encoded, encode, encode_pair
from crossent.errors import LabelError, ShapeError
from crossent.estimate import estimators
from crossent.estimate.binning import Estimator, Variable, resolve
from crossent.estimate.contingency import Contingency
from crossent.estimate.special import Integers
from crossent.stats.intervals import Interval
from crossent.units import in_base, number

# The one-sided level that matches a 95% interval.
_LEVEL = 0.025
_UNITS = {e: "nats", 2: "bits"}


@dataclass(frozen=True, repr=False)
class Estimate:
    """A quantity of the source, as far as its samples show it.

    Attributes:
        value: The estimate.
        interval: The ends of its 95% interval.
        unit: `nats`, `bits`, or for instance `units of base 10`.
        method: The estimator's name, and the bins if there are any.
    """

    value: float
    interval: Interval
    unit: str
    method: str

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        low, high = map(number, self.interval)
        return f"{number(self.value)} {self.unit} (95% interval {low} to {high}; {self.method})"


def entropy(samples: Iterable[Any], *, base: float = e) -> Estimate:
    """Estimate the entropy of the source of some samples, unseen outcomes included.

    Fractional numbers that seldom repeat are binned by rank. The entropy is then that of the bins,
    and `method` says so. If no category repeats, the value is a lower bound.

    Args:
        samples: Independent observations of shape `(n,)`: categories or numbers, in an array, list
            or Series. A missing value is a category.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The estimate, with its 95% interval.

    Raises:
        ShapeError: If `samples` is empty, is not flat, or has unhashable items.

    Examples:
        >>> entropy("abracadabra", base=2)
        2.424 bits (95% interval 1.1098 to 3.7382; Chao–Wang–Jost)

    References:
        A. Chao, Y. T. Wang and L. Jost, "Entropy and the Species Accumulation Curve", Methods in
        Ecology and Evolution 4(11), 2013.
    """
    variable, _ = _variable(_nonempty(encode(samples, "samples"), "samples"))
    bins = variable.bins(resolution := variable.entropy_resolution)
    value, interval = estimators.entropy(np.bincount(bins, variable.counts).astype(np.int64))
    method = "Chao–Wang–Jost" if interval[1] < np.inf else "a lower bound, as no value repeats"
    if resolution and len(variable.numbers) > resolution:
        method += f": the entropy of {bins[len(variable.numbers) - 1] + 1} bins by rank"
    return _estimate(value, interval, method, base)


def mutual_information(x: Iterable[Any], y: Iterable[Any], *, base: float = e) -> Estimate:
    """Estimate how much one variable tells about another, less what chance alone would show.

    Numbers are binned by rank, so a monotone change of either variable makes no difference. The
    value is 0 unless the samples show a dependence beyond noise.

    Args:
        x: Independent observations of shape `(n,)`: categories or numbers, in an array, list or
            Series. A missing value is a category.
        y: The other variable of the same observations, of shape `(n,)`.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The estimate, with its 95% interval.

    Raises:
        ShapeError: If an input is empty or not flat, or their lengths differ.
        LabelError: If two Series have a label of their indexes in different places.

    Examples:
        >>> mutual_information("aabb" * 25, "xxyy" * 25, base=2).value
        1.0
        >>> mutual_information([f"id{row}" for row in range(100)], "xxyy" * 25).value
        0.0

    References:
        N. X. Vinh, J. Epps and J. Bailey, "Information Theoretic Measures for Clusterings
        Comparison", Journal of Machine Learning Research 11, 2010, for the adjustment for chance.
    """
    pair = encode_pair(x, y)
    (first, rows), (second, columns) = (_variable(_nonempty(each, "x")) for each in pair)
    table, method = Contingency.of(rows, columns), "digamma estimate, adjusted for chance"
    return _resolved(estimators.mutual_information, table, first, second, method, base)


def kl_divergence(a: Iterable[Any], b: Iterable[Any], *, base: float = e) -> Estimate:
    """Estimate KL(A ‖ B) from a sample of each source. It is finite, whatever `b` lacks.

    Numbers are binned by their rank among both samples. The value is 0 unless the samples differ
    beyond noise.

    Args:
        a: Independent observations of the truth, of shape `(n,)`: categories or numbers, in an
            array, list or Series. A missing value is a category.
        b: Those of the model, of shape `(m,)`.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The estimate, with its 95% interval.

    Raises:
        ShapeError: If an input is empty, is not flat, or has unhashable items.
        LabelError: If one sample holds numbers and the other text.

    Examples:
        >>> kl_divergence("ab" * 500, "aaaaaaaaab" * 100).value
        0.508

    References:
        Z. Zhang and M. Grabchak, "Nonparametric Estimation of Küllback–Leibler Divergence", Neural
        Computation 26(11), 2014.
    """
    method = "Zhang–Grabchak, adjusted for chance"
    return _resolved(estimators.kl_divergence, *_pooled(a, b), method, base)


def js_divergence(a: Iterable[Any], b: Iterable[Any], *, base: float = e) -> Estimate:
    """Estimate the Jensen–Shannon divergence of two sources, from a sample of each.

    The sources have equal weight, whatever the samples' sizes. Numbers are binned by their rank
    among both samples. The value is 0 unless the samples differ beyond noise.

    Args:
        a: Independent observations of shape `(n,)`: categories or numbers, in an array, list or
            Series. A missing value is a category.
        b: Those of the other source, of shape `(m,)`.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The estimate, with its 95% interval.

    Raises:
        ShapeError: If an input is empty, is not flat, or has unhashable items.
        LabelError: If one sample holds numbers and the other text.

    Examples:
        >>> js_divergence("ab" * 50, "cd" * 50, base=2).value
        1.0
    """
    method = "plug-in, adjusted for chance"
    return _resolved(estimators.js_divergence, *_pooled(a, b), method, base)


def _nonempty(encoded: Encoded, name: str) -> Encoded:
    if not len(encoded.codes):
        raise ShapeError(f"{name} is empty")
    return encoded


def _variable(encoded: Encoded) -> tuple[Variable, Integers]:
    """The values that occur, with the missing ones as one category, and each observation's code."""
    values, codes = _ordered(encoded.values), encoded.codes
    is_used = np.bincount(codes, minlength=len(values)) > 0
    is_number, is_missing = _kinds(values)
    numbers, ranks = np.unique(values[is_used & is_number], return_inverse=True)
    is_category = is_used & ~is_number & ~is_missing
    renumbered = np.full(len(values), len(numbers) + is_category.sum())
    renumbered[is_used & is_number] = ranks
    renumbered[is_category] = len(numbers) + np.arange(is_category.sum())
    codes = renumbered[codes]
    return Variable.of(np.bincount(codes), _floats(numbers)), codes


def _ordered(values: Any) -> Any:
    """The values with dates and durations as numbers of days."""

    def days(value: Any) -> Any:
        if not isinstance(value, date | timedelta) or is_na(value):
            return value
        if isinstance(value, datetime):
            value = value.replace(tzinfo=value.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
        return (value - date(1970, 1, 1) if isinstance(value, date) else value) / timedelta(1)

    return np.fromiter(map(days, values), object) if values.dtype == object else values


def _floats(numbers: Any) -> Any:
    """Python's integers may be too large for a float."""
    return (numbers.clip(-1e308, 1e308) if numbers.dtype == object else numbers).astype(float)


def _kinds(values: Any) -> tuple[Any, Any]:
    """Which values are numbers, and which are missing."""
    if values.dtype != object:
        return values == values, values != values
    is_missing = np.fromiter(map(is_na, values), bool, len(values))
    is_real = np.fromiter((isinstance(each, Real | Decimal) for each in values), bool, len(values))
    return is_real & ~is_missing, is_missing


def _pooled(a: Iterable[Any], b: Iterable[Any]) -> tuple[Contingency, Variable, Variable]:
    """Two samples as a table of their values against the sample that each came from."""
    first, second = _nonempty(encode(a, "a"), "a"), _nonempty(encode(b, "b"), "b")
    kinds, sides = [], [first.values, second.values]
    for values in sides:
        is_number, is_missing = _kinds(_ordered(values))
        kinds.append((is_number.any(), (~is_number & ~is_missing).any()))
    if sorted(kinds) == [(False, True), (True, False)]:
        raise LabelError(
            f"{'a' if kinds[0][0] else 'b'} holds numbers and the other sample has none, so they "
            "have no value in common. Convert both to one type."
        )
    if {each.dtype.name for each in sides} == {"float32", "float64"}:  # 0.1 differs between them.
        with np.errstate(over="ignore"):
            sides = [each.astype(np.float32) for each in sides]
    values, renumbered = encode(np.concatenate(sides), "a and b")
    codes = np.concatenate([renumbered[first.codes], renumbered[len(first.values) :][second.codes]])
    variable, codes = _variable(Encoded(values, codes))
    sizes = np.array([len(first.codes), len(second.codes)])
    table = Contingency.of(codes, np.repeat([0, 1], sizes))
    return table, variable, Variable.of(sizes, np.empty(0))


def _resolved(
    estimator: Estimator, table: Contingency, x: Variable, y: Variable, method: str, base: float
) -> Estimate:
    finding = resolve(estimator, table, x, y, _LEVEL)
    if bins := " × ".join(str(each) for each in finding.resolution if each):
        method += f", on {bins} bins by rank"
    return _estimate(finding.value, finding.interval, method, base)


def _estimate(value: float, interval: Interval, method: str, base: float) -> Estimate:
    value, low, high = (float(in_base(each, base)) for each in (value, *interval))
    return Estimate(value, (low, high), _UNITS.get(base, f"units of base {base:g}"), method)
