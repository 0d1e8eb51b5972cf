"""The charts that are drawn from the sample of rows."""

import numpy as np

from crossent.report import Histogram, Line, Lines
from crossent.scoring.calibration.sampling import Sample
from crossent.scoring.metrics import pick
from crossent.stats.intervals import Floats
from crossent.units import Unit

_RELIABILITY_BINS = 10
_SPREAD_BINS = 30


def reliability(sample: Sample, q: Floats, recalibrated: Floats, classes: tuple[str, ...]) -> Lines:
    """How often things happened, by the probability given to the second of two, or to the pick."""
    binary = len(classes) == 2
    lines = []
    for label, probabilities in (("the model", q), ("recalibrated", recalibrated)):
        chosen = np.ones(len(q), np.intp) if binary else probabilities.argmax(axis=1)
        lines.append(_curve(label, pick(probabilities, chosen), pick(sample.truth, chosen), sample))
    return Lines(
        "Reliability",
        lines,
        x_label=f"probability given to {classes[1] if binary else 'the pick'}",
        y_label="how often it happened",
        diagonal="calibrated",
        caption="Below the diagonal, things happen less often than the model says. "
        "Larger points stand for more rows.",
    )


def _curve(label: str, said: Floats, happened: Floats, sample: Sample) -> Line:
    bins = np.minimum(said * _RELIABILITY_BINS + 1e-9, _RELIABILITY_BINS - 1).astype(np.intp)
    weight, x, y = (np.bincount(bins, sample.weight * each) for each in (1, said, happened))
    # A point that rests on a row or two says nothing, unless all the others do too.
    used = np.bincount(bins) >= np.clip(len(bins) // 50, 1, 5)
    weight, x, y = weight[used], x[used], y[used]
    return Line(label, (x / weight).tolist(), (y / weight).tolist(), weight.tolist())


def spread(sample: Sample, unit: Unit) -> Histogram:
    """How many rows had each amount of surprise. A few extreme ones share the last bar."""
    finite = sample.surprise < np.inf
    surprise, copies = sample.surprise[finite] / np.log(unit.base), sample.copies[finite]
    top = 1.0
    if surprise.any():
        top = np.quantile(surprise, 0.995, weights=copies, method="inverted_cdf") or surprise.max()
    edges = np.linspace(0, top, _SPREAD_BINS + 1)
    counts, _ = np.histogram(np.minimum(surprise, top), edges, weights=copies)
    return Histogram(
        "The spread of surprise",
        edges.tolist(),
        counts.round().astype(int).tolist(),
        x_label=f"surprise ({unit.name})",
        caption="Cross-entropy is the mean of these. The last bar has all larger finite values.",
    )
