"""Measures of predictions against what happened."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import e, log, prod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from crossent.distributions import (
    Array,
    Counts,
    Deferred,
    Distribution,
    Logits,
    Rows,
    is_readable,
)
from crossent.distributions.faults import (
    check_probabilities,
    check_rows,
    check_weights,
    has_nan,
    row_name,
)
from crossent.distributions.labels import check_range, match_labels, name_columns, read_labels
from crossent.distributions.matching import match_pair, same_elements, together
from crossent.distributions.reading import read, read_rows
from crossent.errors import CrossentError, DistributionError, LabelError, ShapeError
from crossent.kernels import Kernel, Labels
from crossent.kernels.formulas import statistics
from crossent.measures.results import labelled
from crossent.units import in_base


def nll(
    labels: Any,
    q: Distribution,
    *,
    classes: Iterable[Any] | None = None,
    axis: int = -1,
    base: float = e,
) -> Any:
    """The negative log-likelihood, −log q[label], for each row of `q`.

    Labels are matched by name where the columns have names, from a data frame or from `classes`.
    Otherwise they are column indices.

    >>> nll(["cat", "dog"], [[0.5, 0.5], [0.25, 0.75]], classes=["dog", "cat"], base=2)
    array([1., 2.])
    """
    model = name_columns(read_rows(q, "q", axis), classes)
    return _categorical(read_labels(labels, "labels"), model).each(base)


def binary_cross_entropy(y: Any, q: Distribution, *, base: float = e) -> Any:
    """−y·log q − (1 − y)·log(1 − q) for each element, where `q` is P(y = 1).

    `y` may be soft, and has the shape of `q`. `Logits` are log-odds here.

    >>> binary_cross_entropy([1, 0, 0.5], [0.5, 0.75, 0.5], base=2)
    array([1., 2., 1.])
    """
    return _binary(y, read(q, "q")).each(base)


def log_loss(
    y: Any,
    q: Distribution,
    *,
    classes: Iterable[Any] | None = None,
    sample_weight: Any = None,
    clip: float | None = None,
    base: float = e,
) -> Any:
    """The mean surprise at what happened, as one number.

    A one-dimensional `q` is P(y = 1). Otherwise `q` has a column for each class, and `y` has either
    a label for each row, as in `nll`, or the shape of `q` (one-hot or soft labels). Nothing is
    clipped unless `clip` asks that probabilities be held between `clip` and 1 − `clip`.

    >>> log_loss([1, 1, 0], [0.8, 0.9, 0.3])
    0.228393003636923
    """
    if clip is not None and not (isinstance(clip, Real) and 0 < clip < 0.5):
        raise CrossentError(f"clip must lie between 0 and 0.5, such as 1e-15, not {clip!r}")
    losses = _losses(y, read(q, "q"), classes)
    return losses.mean(sample_weight, None if clip is None else -log(clip), base)


class _Losses(NamedTuple):
    """A loss for each row, not yet computed."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    rows: tuple[Rows, Rows]
    """Inputs whose leading axes and labels are those of the losses. The first has no others."""
    check: Callable[[], None]
    """Raises for whatever made a loss NaN."""

    def each(self, base: float) -> Any:
        nats = self.kernel(*self.arguments)
        if has_nan(nats):
            self.check()
        return labelled(
            in_base(nats, base), *(rows.axes[: self.rows[0].values.ndim] for rows in self.rows)
        )

    def mean(self, sample_weight: Any, most_surprise: float | None, base: float) -> Any:
        weight, count = 1.0, prod(self.rows[0].values.shape)
        if sample_weight is not None:
            weight, count = self._weights(read(sample_weight, "sample_weight"))
        total = self.kernel.total((weight,), *self.arguments, most_surprise)
        if has_nan(total):
            self.check()
        return labelled(in_base(total / count, base))

    def _weights(self, given: Rows) -> tuple[Array, Array]:
        """A weight for each row, and their sum."""
        rows, q = self.rows
        labelled_rows = rows._replace(axes=rows.axes or q.axes[: rows.values.ndim])
        weights = together(same_elements(labelled_rows, given), q)[0]
        values = weights.values
        count = statistics.weight.total((1.0,), values)
        if is_readable(count) and not 1e-20 < count < 1e20:
            check_weights(values, partial(row_name, weights))
            if count == 0:
                raise DistributionError("every sample_weight is 0, so there is nothing to average")
            # Sums and products of such weights would overflow, or lose their digits.
            values = values / values.max()
            count = statistics.weight.total((1.0,), values)
        return values, count


def _losses(y: Any, q: Rows, classes: Iterable[Any] | None) -> _Losses:
    if q.values.ndim <= 1:
        if classes is not None:
            raise LabelError(
                "classes names the columns of q, but a one-dimensional q is P(y = 1). "
                "Leave classes out, and pass y == positive_label as y."
            )
        return _binary(y, q)
    if q.values.shape[-1] == 1:
        raise ShapeError(
            f"q has shape {tuple(q.values.shape)}: one column. For P(y = 1), make q "
            "one-dimensional; otherwise give it a column for each class."
        )
    q = name_columns(q, classes)
    if not isinstance(y, Counts | Logits | Deferred):
        labels = read_labels(y, "y")
        if labels.values.ndim != q.values.ndim or labels.values.shape[-1] == 1:
            return _categorical(labels, q)
    return _soft(read_rows(y, "y", -1), q)


def _categorical(labels: Rows, q: Rows) -> _Losses:
    columns, q = together(*match_labels(labels, q))

    def check() -> None:
        check_range(columns, q.values.shape[-1])
        check_rows(q)

    return _Losses(statistics.nll, (Labels(columns.values), q), (columns, q), check)


def _soft(y: Rows, q: Rows) -> _Losses:
    rows = y._replace(values=np.broadcast_to(0, y.values.shape[:-1]), axes=y.axes[:-1])
    if tuple(rows.values.shape) != tuple(q.values.shape[:-1]):
        same_elements(y, q)
    y, q = match_pair(y, q)
    return _Losses(statistics.cross_entropy, (y, q), (rows, q), lambda: check_rows(y, q))


def _binary(labels: Any, q: Rows) -> _Losses:
    y = read(labels, "y", "For P(y = 1), pass y == positive_label as y.")
    if "counts" in (y.form, q.form):
        raise DistributionError(
            "a binary measure takes one probability for each element, not Counts. "
            "For counts of two outcomes, use cross_entropy."
        )
    y, q = together(_log_odds(y), same_elements(y, _log_odds(q)))
    arguments = (y.values, y.form == "logits", q.values, q.form == "logits")

    def check() -> None:
        check_probabilities(y)
        check_probabilities(q, advice=" If these are log-odds, pass Logits(q).")

    return _Losses(statistics.binary_cross_entropy, arguments, (y, q), check)


def _log_odds(rows: Rows) -> Rows:
    """A binary measure has a result for every logit, so deferring those would save nothing."""
    if not isinstance(rows.values, Deferred):
        return rows
    return Rows(rows.values.logits(), "logits", name=rows.name)
