"""The log loss as a scorer for scikit-learn, which this module does not import."""

from typing import Any

import numpy as np

from crossent.errors import CrossentError
from crossent.measures.predictions import log_loss


def scorer(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Score a fitted classifier by its negated log loss, for scikit-learn's `scoring=`.

        scorer = Σ w·log q[y] / Σ w

    The columns of `predict_proba` are matched to the labels by the estimator's `classes_`, so a
    fold need not hold every class. Nothing is clipped: a class that the estimator never saw has
    probability 0, and makes the score −∞.

    Args:
        estimator: A fitted classifier or pipeline, with `predict_proba` and `classes_`.
        X: Its input, of shape `(rows, ...)`.
        y: The true labels, of shape `(rows,)`.
        sample_weight: The weight w of each row, of shape `(rows,)`.

    Returns:
        The mean log-likelihood in nats. Higher is better.

    Raises:
        CrossentError: If the estimator gives no probabilities, has several outputs, or gives ones
            that `log_loss` refuses.

    Examples:
        >>> from types import SimpleNamespace
        >>> model = SimpleNamespace(classes_=["dog", "cat"], predict_proba=lambda X: [[0.25, 0.75]])
        >>> scorer(model, [[0]], ["cat"])
        -0.2877
    """
    if not (hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")):
        raise CrossentError(
            f"{type(estimator).__name__} lacks predict_proba or classes_. Pass a fitted classifier "
            "that gives probabilities, such as CalibratedClassifierCV makes of any other"
        )
    labels = np.asarray(y)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise CrossentError(f"the scorer takes one label for each row, not shape {labels.shape}")
    classes, q = np.asarray(estimator.classes_).tolist(), np.asarray(estimator.predict_proba(X))
    unseen = [label for label in dict.fromkeys(labels.tolist()) if label not in classes]
    q = np.pad(q, [(0, 0), (0, len(unseen))])
    return -float(log_loss(labels, q, classes=classes + unseen, sample_weight=sample_weight))
