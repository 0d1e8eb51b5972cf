"""Measures of one distribution, or of a model's distribution `q` against the truth `p`."""

from __future__ import annotations

from collections.abc import Callable
from math import e
from typing import Any

import numpy as np

from crossent.distributions import Distribution, Rows, namespace
from crossent.distributions.alignment import read_pair
from crossent.distributions.arrays import to_numpy
from crossent.distributions.containers import (
    label_result,
    label_rows,
    outcomes_last,
    read,
    read_rows,
    require_materialised,
)
from crossent.distributions.sparse import holds_sparse
from crossent.distributions.validation import (
    check_probabilities,
    has_nan,
    lies_within,
    run_checked,
    without_advice,
)
from crossent.errors import DistributionError, parameter
from crossent.kernels.formulas import statistics
from crossent.measures import pairwise
from crossent.measures.sparse import run_sparse
from crossent.units import in_base


def surprise(p: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """Compute the surprise (self-information) of each outcome.

        surprise(p) = −log p

    Args:
        p: Probabilities of any shape, which are taken one by one and need not sum to 1. Or `Counts`
            or `Logits` of shape `(..., outcomes)`, which are normalised first.
        axis: The axis along which to normalise `Counts` or `Logits`.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The surprises, with the shape and labels of `p`. Probability 0 gives infinity.

    Raises:
        DistributionError: If a probability is NaN or outside [0, 1], or a row cannot be normalised.
        ShapeError: If `p` is empty.

    Examples:
        >>> surprise([0.5, 0.25, 0.0], base=2)
        array([ 1.,  2., inf])

    References:
        C. E. Shannon, "A Mathematical Theory of Communication", Bell System Technical Journal 27,
        1948.
    """
    given = require_materialised(read(p, "p"), "surprise")
    if given.form == "probabilities":
        nats = statistics.surprise_of_event(given.values)
        if has_nan(nats):
            counts = parameter("counts", python="Counts(p)")
            logits = parameter("logits", python="Logits(p)")
            advice = (
                " For the counts or scores of every outcome, pass "
                + counts
                + " or "
                + logits
                + ". The surprise of a log-probability is its negative."
            )
            check_probabilities(given, advice)
    else:
        nats = run_checked(statistics.surprises, outcomes_last(given, axis))
        nats = namespace(nats).moveaxis(nats, -1, axis)
    return label_result(in_base(nats, base), given.axes)


def entropy(p: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """Compute the Shannon entropy, the expected surprise of a distribution.

        H(p) = −Σ p·log p, where 0·log 0 = 0

    Args:
        p: Distributions of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        axis: The axis that holds the outcomes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The entropy of each distribution, of shape `(...)`.

    Raises:
        DistributionError: If a row is not a distribution.
        ShapeError: If `p` is empty or a scalar, or has no such axis.

    Examples:
        >>> entropy([1 / 2, 1 / 4, 1 / 8, 1 / 8], base=2)
        1.75
        >>> entropy([[0.5, 0.5], [0.9, 0.1]], base=2)
        array([1.        , 0.46899559])

    References:
        C. E. Shannon, "A Mathematical Theory of Communication", Bell System Technical Journal 27,
        1948.
    """
    return _measure(statistics.entropy, base, axis, p)


def cross_entropy(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """Compute the cross-entropy, the expected surprise of a model `q` when the truth is `p`.

        H(p, q) = −Σ p·log q = H(p) + KL(p ‖ q)

    For class labels in place of `p`, use `nll` or `log_loss`.

    Args:
        p: The true distribution, of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        q: The model's distribution, of shape `(..., outcomes)`, in any of the same forms. Its other
            axes broadcast against those of `p`. If both have labels, they are matched by label.
        axis: The axis that holds the outcomes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The cross-entropy of each pair, of the broadcast shape `(...)`. It is infinite where `q`
        gives probability 0 to an outcome that `p` allows.

    Raises:
        DistributionError: If a row of `p` or `q` is not a distribution.
        ShapeError: If an input is empty, or the shapes do not fit together.
        LabelError: If the labels of `p` and `q` cannot be matched.

    Examples:
        >>> cross_entropy({"rain": 0.9, "sun": 0.1}, {"sun": 0.9, "rain": 0.1}, base=2)
        3.0049356

    References:
        I. Goodfellow, Y. Bengio and A. Courville, *Deep Learning*, 2016, section 3.13.
    """
    return _measure(pairwise.cross_entropy, base, axis, p, q)


def kl_divergence(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """Compute the Kullback–Leibler divergence (relative entropy) of a model `q` from the truth `p`.

        KL(p ‖ q) = Σ p·log(p/q)

    It is never negative, and stays accurate however close the two distributions are.

    Args:
        p: The true distribution, of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        q: The model's distribution, of shape `(..., outcomes)`, in any of the same forms. Its other
            axes broadcast against those of `p`. If both have labels, they are matched by label.
        axis: The axis that holds the outcomes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The divergence of each pair, of the broadcast shape `(...)`. It is infinite where `q` gives
        probability 0 to an outcome that `p` allows.

    Raises:
        DistributionError: If a row of `p` or `q` is not a distribution.
        ShapeError: If an input is empty, or the shapes do not fit together.
        LabelError: If the labels of `p` and `q` cannot be matched.

    Examples:
        >>> kl_divergence([0.5, 0.5], [0.9, 0.1], base=2)
        0.7369656
        >>> kl_divergence([0.1, 0.2, 0.7], [0.1 + 1e-10, 0.2, 0.7 - 1e-10])
        5.7143e-20

    References:
        S. Kullback and R. A. Leibler, "On Information and Sufficiency", Annals of Mathematical
        Statistics 22(1), 1951.
    """
    return _measure(pairwise.kl, base, axis, p, q)


def js_divergence(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """Compute the Jensen–Shannon divergence, which is symmetric and at most one bit.

        JS(p, q) = ½·KL(p ‖ m) + ½·KL(q ‖ m), where m = (p + q)/2

    Its square root is the Jensen–Shannon distance, which SciPy's `jensenshannon` returns.

    Args:
        p: Distributions of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        q: The other distributions, of shape `(..., outcomes)`, in any of the same forms. Its other
            axes broadcast against those of `p`. If both have labels, they are matched by label.
        axis: The axis that holds the outcomes.
        base: The base of the logarithm: e gives nats, and 2 gives bits.

    Returns:
        The divergence of each pair, of the broadcast shape `(...)`.

    Raises:
        DistributionError: If a row of `p` or `q` is not a distribution.
        ShapeError: If an input is empty, or the shapes do not fit together.
        LabelError: If the labels of `p` and `q` cannot be matched.

    Examples:
        >>> js_divergence([1, 0], [0, 1], base=2)
        1.0

    References:
        J. Lin, "Divergence Measures Based on the Shannon Entropy", IEEE Transactions on Information
        Theory 37(1), 1991.
    """
    return _measure(statistics.js, base, axis, p, q)


def perplexity(p: Distribution, q: Distribution | None = None, *, axis: int = -1) -> Any:
    """Compute the perplexity: how many equally likely outcomes would be as hard to predict.

        perplexity(p) = exp H(p)
        perplexity(p, q) = exp H(p, q)

    Args:
        p: The true distribution, of shape `(..., outcomes)`: probabilities, `Counts` or `Logits`.
        q: A model's distribution, as in `cross_entropy`. By default, `p` itself.
        axis: The axis that holds the outcomes.

    Returns:
        The perplexity of each distribution, of shape `(...)`. It has no unit.

    Raises:
        DistributionError: If a row of `p` or `q` is not a distribution.
        ShapeError: If an input is empty, or the shapes do not fit together.
        LabelError: If the labels of `p` and `q` cannot be matched.

    Examples:
        >>> perplexity([0.25, 0.25, 0.25, 0.25])
        4.0
        >>> perplexity([0.5, 0.5], [0.9, 0.1])
        3.3333333

    References:
        F. Jelinek, R. L. Mercer, L. R. Bahl and J. K. Baker, "Perplexity: a Measure of the
        Difficulty of Speech Recognition Tasks", Journal of the Acoustical Society of America 62,
        1977.
    """
    if holds_sparse(p) or holds_sparse(q):
        with np.errstate(over="ignore"):
            return np.exp(entropy(p, axis=axis) if q is None else cross_entropy(p, q, axis=axis))
    inputs = (read_rows(p, "p", axis),) if q is None else read_pair(p, q, axis)
    try:
        nats = run_checked(statistics.entropy if q is None else statistics.cross_entropy, *inputs)
    except DistributionError as error:
        if q is None and (advice := _advice_for_tokens(*inputs)):
            raise DistributionError(without_advice(error) + advice) from None
        raise
    library = namespace(nats)
    if library is not np:
        return library.exp(nats)
    with np.errstate(over="ignore"):
        return label_rows(np.exp(nats, out=nats if np.ndim(nats) else None), *inputs)


def _advice_for_tokens(p: Rows) -> str:
    """The way to a text's perplexity, if `p` may hold a figure for each token that was chosen."""
    if not lies_within(p, -np.inf, np.inf):
        return ""
    values = to_numpy(p.values).astype(np.float64)
    if values.max() <= 0 and not np.allclose(np.exp(values).sum(axis=-1), 1, atol=0.01):
        kind, mean = "log-probabilities", "-np.mean(p)"
    elif values.min() < 0 or (values == values.round()).all():
        return ""
    elif values.max() <= 1:
        kind, mean = "probabilities", "-np.mean(np.log(p))"
    else:
        kind, mean = "losses in nats", "np.mean(p)"
    return (
        " This function takes a distribution over every outcome. "
        f"If these are the {kind} of the tokens that were chosen, "
        f"their perplexity is np.exp({mean})."
    )


def _measure(kernel: Callable[..., Any], base: float, axis: int, *given: Distribution) -> Any:
    p, q = given[0], given[-1]
    if holds_sparse(p) or holds_sparse(q):
        return label_result(in_base(run_sparse(kernel, axis, *given), base))
    inputs = (read_rows(p, "p", axis),) if len(given) == 1 else read_pair(p, q, axis)
    return label_rows(in_base(run_checked(kernel, *inputs), base), *inputs)
