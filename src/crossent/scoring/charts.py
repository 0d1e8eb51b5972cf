"""The charts that are drawn from a sample of the rows."""

import numpy as np

from crossent.report import Histogram, Lines
from crossent.scoring.calibration.miscalibration import Sample
from crossent.scoring.calibration.reliability import reliability_diagram
from crossent.scoring.estimates import Sampled
from crossent.scoring.job import Job
from crossent.scoring.reader import Reader
from crossent.units import Unit

_HISTOGRAM_BINS = 30


def reliability_of_models(job: Job, models: dict[str, tuple[Reader, Sampled]]) -> Lines:
    """A line for each label. Of two classes, all are of the same one, whatever their order."""
    outcome = job.model.layout.classes.names[job.positive]
    lines = {
        label: (*sampled, max(reader.layout.classes.index(outcome), 0))
        for label, (reader, sampled) in models.items()
    }
    return reliability_diagram(lines, job.judged_outcome)


def loss_histogram(sample: Sample, unit: Unit) -> Histogram:
    """The distribution of the rows' losses. A few extreme ones share the last bar."""
    finite = sample.loss < np.inf
    losses, copies = sample.loss[finite] / np.log(unit.base), sample.copies[finite]
    top = 1.0
    if losses.any():
        top = np.quantile(losses, 0.995, weights=copies, method="inverted_cdf") or losses.max()
    edges = np.linspace(0, top, _HISTOGRAM_BINS + 1)
    counts, _ = np.histogram(np.minimum(losses, top), edges, weights=copies)
    return Histogram(
        "The spread of surprise",
        edges.tolist(),
        counts.round().astype(int).tolist(),
        x_label=f"surprise ({unit.name})",
        caption="Cross-entropy is the mean of these. The last bar has all larger finite values.",
    )
