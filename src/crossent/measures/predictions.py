"""Losses of predicted probabilities against labels."""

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
from crossent.distributions.alignment import align_elements, align_pair, to_same_library
from crossent.distributions.containers import label_result, read, read_rows
from crossent.distributions.labels import check_range, match_labels, name_columns, read_labels
from crossent.distributions.validation import (
    check_probabilities,
    check_rows,
    check_weights,
    has_nan,
    lies_within,
    row_name,
    without_advice,
)
from crossent.errors import CrossentError, DistributionError, LabelError, ShapeError, parameter
from crossent.kernels import Kernel, Labels
from crossent.kernels.formulas import statistics
from crossent.units import in_base


def nll(
    labels: Any,
    q: Distribution,
    *,
    classes: Iterable[Any] | None = None,
    axis: int = -1,
    base: float = e,
) -> Any:
    """Compute the negative log-likelihood of each label.

        nll = −log q[label]

    Args:
        labels: The true class of each row, of shape `(...)`, which is never broadcast. If the
            columns of `q` have names, from `classes`, a data frame or a dict of columns, every
            label is matched by name, integers too. Otherwise labels are column indices.
        q: Predictions of shape `(..., classes)`: probabilities, `Counts` or `Logits`.
        classes: The names of the columns of `q`, in order, of shape `(classes,)`.
        axis: The axis of `q` that holds the classes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The loss of each row, of shape `(...)`. It is infinite where the label has probability 0.

    Raises:
        LabelError: If a label is missing, or is not a column of `q`.
        DistributionError: If a row of `q` is not a distribution.
        ShapeError: If there is not exactly one label for each row, or one class for each column.

    Examples:
        >>> nll(["cat", "dog"], [[0.5, 0.5], [0.25, 0.75]], classes=["dog", "cat"], base=2)
        array([1., 2.])

    References:
        C. M. Bishop, *Pattern Recognition and Machine Learning*, 2006, section 4.3.4.
    """
    model = name_columns(read_rows(q, "q", axis), classes)
    return _categorical(read_labels(labels, "labels"), model).each(base)


def binary_cross_entropy(y: Any, q: Distribution, *, base: float = e) -> Any:
    """Compute the binary cross-entropy of each element.

        loss = −y·log q − (1 − y)·log(1 − q)

    Args:
        y: Labels of any shape: 0 or 1, soft labels between them, or log-odds in `Logits`.
        q: The predicted P(y = 1), of the same shape, or its log-odds in `Logits`.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The losses, in the shape of `y`.

    Raises:
        DistributionError: If a value is NaN or outside [0, 1], or an input is `Counts`.
        ShapeError: If the shapes differ. They are never broadcast.
        LabelError: If the indexes of two pandas objects cannot be matched.

    Examples:
        >>> binary_cross_entropy([1, 0, 0.5], [0.5, 0.75, 0.5], base=2)
        array([1., 2., 1.])

    References:
        C. M. Bishop, *Pattern Recognition and Machine Learning*, 2006, section 4.3.2.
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
    """Compute the log loss: the mean negative log-likelihood of the labels.

        log_loss = −Σ w·log q[y] / Σ w

    Unlike scikit-learn's `log_loss`, it clips nothing by default, so a label that was given
    probability 0 makes the loss infinite.

    Args:
        y: Labels of shape `(...)`, matched to the columns of `q` as in `nll`; or one-hot or soft
            labels in the shape of `q`. With a one-dimensional `q`, values from 0 to 1.
        q: Predictions of shape `(..., classes)`: probabilities, `Counts` or `Logits`. With shape
            `(rows,)`, each element is P(y = 1), or in `Logits` its log-odds.
        classes: The names of the columns of `q`, in order, of shape `(classes,)`.
        sample_weight: The weight w of each row, of shape `(...)`: finite, and at least 0.
        clip: Keep probabilities between `clip` and 1 − `clip`, to match a tool that clips.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The mean loss: a float, or a scalar array for PyTorch or JAX input.

    Raises:
        LabelError: If a label is missing or is not a column of `q`, or `classes` comes with a
            one-dimensional `q`.
        DistributionError: If a prediction or weight is invalid, or all weights are 0.
        ShapeError: If `y`, `q` and `sample_weight` do not have the same rows.
        CrossentError: If `clip` is not strictly between 0 and 0.5.

    Examples:
        >>> log_loss([1, 1, 0], [0.8, 0.9, 0.3])
        0.228393003636923
        >>> log_loss(["b", "a"], {"a": [0.5, 0.25], "b": [0.5, 0.75]}, sample_weight=[3, 1], base=2)
        1.25

    References:
        I. J. Good, "Rational Decisions", Journal of the Royal Statistical Society B 14(1), 1952.
    """
    check_clip(clip)
    losses = _losses(y, read(q, "q"), classes)
    return losses.mean(sample_weight, None if clip is None else -log(clip), base)


def check_clip(clip: object) -> None:
    """Refuse a `clip` that is given, and is not strictly between 0 and 0.5."""
    if clip is not None and not (isinstance(clip, Real) and 0 < float(clip) < 0.5):
        raise CrossentError(
            parameter("clip") + f" must lie between 0 and 0.5, such as 1e-15, not {clip!r}"
        )


class _Losses(NamedTuple):
    """A pending kernel call that gives one loss for each row, or their weighted mean."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    rows: tuple[Rows, Rows]
    """The inputs that label the losses. The first has exactly the losses' shape."""
    check: Callable[[], None]
    """Raises for whatever made a loss NaN."""

    def each(self, base: float) -> Any:
        nats = self.kernel(*self.arguments)
        if has_nan(nats):
            self.check()
        return label_result(
            in_base(nats, base), *(rows.axes[: self.rows[0].values.ndim] for rows in self.rows)
        )

    def mean(self, sample_weight: Any, max_loss: float | None, base: float) -> Any:
        weight, count = 1.0, prod(self.rows[0].values.shape)
        if sample_weight is not None:
            weight, count = self._weights(read(sample_weight, "sample_weight"))
        total = self.kernel.total((weight,), *self.arguments, max_loss)
        if has_nan(total):
            self.check()
        return label_result(in_base(total / count, base))

    def _weights(self, given: Rows) -> tuple[Array, Array]:
        """A weight for each row, and their sum."""
        rows, q = self.rows
        labelled_rows = rows._replace(axes=rows.axes or q.axes[: rows.values.ndim])
        weights = to_same_library(align_elements(labelled_rows, given), q)[0]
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
    """Choose the binary, categorical or soft-label loss, by the shapes of `y` and `q`."""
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
    columns, q = to_same_library(*match_labels(labels, q))

    def check() -> None:
        check_range(columns, q.values.shape[-1])
        check_rows(q)

    return _Losses(statistics.nll, (Labels(columns.values), q), (columns, q), check)


def _soft(y: Rows, q: Rows) -> _Losses:
    rows = y._replace(values=np.broadcast_to(0, y.values.shape[:-1]), axes=y.axes[:-1])
    if tuple(rows.values.shape) != tuple(q.values.shape[:-1]):
        align_elements(y, q)
    y, q = align_pair(y, q)

    def check() -> None:
        try:
            check_rows(y)
        except DistributionError as error:
            if not lies_within(y, 0, 1):
                raise
            raise DistributionError(
                without_advice(error) + " If a row may have any number of labels, each with its "
                "own probability, use binary_cross_entropy(y, q).mean()."
            ) from None
        check_rows(q)

    return _Losses(statistics.cross_entropy, (y, q), (rows, q), check)


def _binary(labels: Any, q: Rows) -> _Losses:
    y = read(labels, "y", "For P(y = 1), pass y == positive_label as y.")
    if "counts" in (y.form, q.form):
        raise DistributionError(
            "a binary measure takes one probability for each element, not Counts. "
            "For counts of two outcomes, use cross_entropy."
        )
    y, q = to_same_library(_log_odds(y), align_elements(y, _log_odds(q)))
    arguments = (y.values, y.form == "logits", q.values, q.form == "logits")

    def check() -> None:
        check_probabilities(y)
        logits = parameter("logits", python="Logits(q)")
        advice = " If these are log-odds, pass " + logits + "; if log-probabilities, exp(q)."
        check_probabilities(q, advice)

    return _Losses(statistics.binary_cross_entropy, arguments, (y, q), check)


def _log_odds(rows: Rows) -> Rows:
    """Materialise `Deferred` logits. The result has their shape, so deferring saves nothing."""
    if not isinstance(rows.values, Deferred):
        return rows
    return Rows(rows.values.logits(), "logits", name=rows.name)
