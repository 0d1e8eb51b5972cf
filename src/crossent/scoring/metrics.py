"""The per-row metrics that `score` averages.

To add one, list it in `METRICS`, return it from `_metrics_kernel`, and give `Score` (and `Slice`,
if it is `by_group`) an attribute of its name. The sums, the JSON and the report follow from those.
"""

from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from crossent.distributions import Rows
from crossent.kernels import Labels, Operations, Value, per_row
from crossent.kernels.formulas import statistics
from crossent.kernels.formulas.probabilities import normalise
from crossent.scoring.reader import Forecast, Truth, as_two_classes
from crossent.stats.intervals import Floats


@dataclass(frozen=True)
class Metric:
    """A number without a unit for each row, whose weighted mean is reported.

    Attributes:
        name: The attribute of the result, the JSON key, and the heading in tables.
        label: Its name among the report's headline figures.
        description: What the report says beside it.
        by_group: Whether each class and each group gets its own mean too.
        percent: Whether the report shows it as a percentage.
    """

    name: str
    label: str
    description: str
    by_group: bool = False
    percent: bool = False


METRICS = (
    Metric(
        "accuracy",
        "Accuracy",
        "how often the likeliest class happened",
        by_group=True,
        percent=True,
    ),
    Metric("brier", "Brier score", "the mean squared error of the probabilities"),
)
"""The metrics that `_metrics_kernel` returns, in this order, after the loss and the confidence."""

GROUP_METRICS = tuple(metric for metric in METRICS if metric.by_group)


@per_row(outputs=2 + len(METRICS))
def _metrics_kernel(
    xp: Operations, truth: Labels | Rows, model: Rows, max_loss: Value | None
) -> tuple[Value, ...]:
    """One row's loss in nats, the probability of its likeliest class, and then its `METRICS`.

    Large files compile this, so it may use only `+ - * /`, comparisons and the methods of `xp`.
    For a square root, write `xp.exp(xp.log(x) / 2)`.
    """
    forecast = normalise(xp, model)
    if isinstance(truth, Labels):
        loss = statistics.surprise_at(xp, forecast, label=truth, max_surprise=max_loss)
        target = xp.each(lambda mark: xp.where(mark, 1.0, 0.0), xp.one_hot(forecast.values, truth))
    else:
        loss = statistics.cross_entropy.program(xp, truth, model, max_loss)
        target = truth.values
    top = xp.max(lambda value: value, forecast.values)

    def terms(p: Value, value: Value) -> tuple[Value, ...]:
        """What one class adds to each sum. `p` is its true probability, and `q` the model's."""
        q, is_top = forecast.probability(value), xp.where(value == top, 1.0, 0.0)
        return is_top, is_top * q, is_top * p, (q - p) * (q - p)

    ties, confidence, hits, squared_error = xp.sum(terms, target, forecast.values)
    # Classes that tie for the highest probability share the credit.
    return loss, confidence / ties, hits / ties, squared_error


def row_metrics(truth: Truth, forecast: Forecast, clip: float | None) -> dict[str, Floats]:
    """Each row's `loss` in nats, the `confidence` in its pick, and its `METRICS`, by name."""
    target = Rows(truth) if truth.ndim == 2 else Labels(truth)
    outputs = _metrics_kernel(target, _as_rows(forecast), -log(clip) if clip else None)
    metrics = dict(
        zip(("loss", "confidence", *(metric.name for metric in METRICS)), outputs, strict=True)
    )
    # With two classes the custom is to count the error of only one of them.
    if forecast.values.shape[1] == 2:
        metrics["brier"] *= 0.5
    return metrics


def label_metrics(truth: Truth, forecast: Forecast, clip: float | None) -> dict[str, Floats]:
    """As `row_metrics`, for independent labels: each array has shape (rows, labels)."""
    cells = Forecast(as_two_classes(forecast.values.ravel(), forecast.logits), forecast.logits)
    metrics = row_metrics(as_two_classes(truth.ravel(), logits=False), cells, clip)
    return {name: values.reshape(truth.shape) for name, values in metrics.items()}


def entropy_and_kl(truth: Truth, forecast: Forecast) -> dict[str, Floats]:
    """The two parts of each row's loss, where the truth gives the real probabilities."""
    target = as_distributions(truth, forecast.values.shape[1])
    entropy, kl = statistics.entropy_and_kl(Rows(target), _as_rows(forecast))
    return {"entropy": entropy, "kl": kl}


def probabilities_of(forecast: Forecast) -> Floats:
    """The forecast as probabilities that sum to 1, of shape (rows, classes)."""
    return np.asarray(statistics.probabilities(_as_rows(forecast)))


def as_distributions(truth: Truth, classes: int) -> Floats:
    """The truth with shape (rows, classes): labels become one-hot rows."""
    return truth if truth.ndim == 2 else (np.arange(classes)[:, None] == truth).astype(float).T


def take_per_row(matrix: Floats, columns: NDArray[np.intp]) -> Floats:
    """One element of each row."""
    return np.asarray(matrix[np.arange(len(matrix)), columns])


def _as_rows(forecast: Forecast) -> Rows:
    return Rows(forecast.values, "logits" if forecast.logits else "probabilities")
