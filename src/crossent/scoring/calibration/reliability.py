"""Reliability diagrams: how often things happened, by the probability that they were given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.report import Line, Lines
from crossent.scoring.calibration.miscalibration import Sample
from crossent.stats.calibration_error import BINS, bin_of, judged_class
from crossent.stats.intervals import Floats, Interval
from crossent.stats.student import student_quantile

# The log-odds scale is used if a bin at one end of the plain scale holds this share of the weight.
_CROWDED = 0.8


def reliability_diagram(forecasts: dict[str, tuple[Sample, Floats, int]], outcome: str) -> Lines:
    """Observed frequency by forecast. For rare events, bins and axes go by log-odds.

    Args:
        forecasts: For each line's label: the rows, their probabilities of shape (rows, classes),
            and the class to draw if there are two. Of more, it is each row's likeliest.
        outcome: What the probabilities are of.
    """
    judged = [
        (label, sample, *judged_class(q, sample.truth, yes))
        for label, (sample, q, yes) in forecasts.items()
    ]
    _, first, predicted, _ = judged[0]
    log_odds = bool(np.bincount(bin_of(predicted), first.weight, BINS)[[0, -1]].max() >= _CROWDED)
    bins = _log_odds_bins if log_odds else bin_of
    return Lines(
        "Reliability",
        [_curve(label, bins(p), p, observed, sample) for label, sample, p, observed in judged],
        x_label=f"probability given to {outcome}",
        y_label="how often it happened",
        diagonal="calibrated",
        caption="Below the diagonal, things happen less often than the model says. "
        "Larger points stand for more rows, and bands are 95% intervals.",
        log_odds=log_odds,
    )


def _log_odds_bins(predicted: Floats) -> NDArray[np.intp]:
    """Bins of equal width in log-odds, but for the two at the ends, which take the outliers."""
    with np.errstate(divide="ignore"):
        x = np.log(predicted) - np.log1p(-np.minimum(predicted, 1))
    finite = x[np.isfinite(x)]
    low, high = np.quantile(finite, [0.01, 0.999]) if len(finite) else (0, 0)
    return np.searchsorted(np.linspace(low, high, BINS + 1)[1:-1], x)


def _curve(
    label: str, bins: NDArray[np.intp], predicted: Floats, observed: Floats, sample: Sample
) -> Line:
    _, cluster = np.unique(sample.cluster, return_inverse=True)
    points: list[tuple[Any, ...]] = []
    # A point that rests on a row or two says nothing, unless all the others do too.
    for index in np.flatnonzero(np.bincount(bins) >= np.clip(len(bins) // 50, 1, 5)):
        rows = np.flatnonzero(bins == index)
        weight = sample.weight[rows]
        x, y = (float(np.average(each[rows], weights=weight)) for each in (predicted, observed))
        band = _wilson(observed[rows], y, weight / weight.sum(), cluster[rows])
        points.append((x, y, float(weight.sum()), band))
    return Line(label, *([point[part] for point in points] for part in range(4)))


def _wilson(
    observed: Floats, rate: float, shares: Floats, cluster: NDArray[np.intp]
) -> Interval | None:
    """Wilson's interval, for the number of plain rows that would have this rate's variance."""
    size = 1 / np.sum(np.bincount(cluster, shares) ** 2)
    if (clusters := np.count_nonzero(np.bincount(cluster))) < 2:
        return None
    variance = np.sum(np.bincount(cluster, shares * (observed - rate)) ** 2)
    if variance > 1e-20 and 0 < rate < 1:
        size = rate * (1 - rate) / variance * (clusters - 1) / clusters
    pull = student_quantile(clusters - 1) ** 2 / size
    centre, half = rate + pull / 2, np.sqrt(pull * (max(rate * (1 - rate), 0) + pull / 4))
    return max(float((centre - half) / (1 + pull)), 0), min(float((centre + half) / (1 + pull)), 1)
