"""Measures of one distribution, or of a model's distribution `q` against the truth `p`."""

from __future__ import annotations

from math import e
from typing import Any

import numpy as np

from crossent.distributions import Distribution, Rows, namespace
from crossent.distributions.faults import check_probabilities, has_nan
from crossent.distributions.matching import read_pair
from crossent.distributions.reading import outcomes_last, read, read_rows, stored
from crossent.kernels import Kernel
from crossent.kernels.formulas import statistics
from crossent.measures.results import by_row, labelled, run_checked
from crossent.units import in_base


def surprise(p: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """−log p for each element, in the shape of `p`.

    Plain probabilities are taken one by one, and need not sum to 1. `Counts` and `Logits` are
    normalised along `axis` first.

    >>> surprise([0.5, 0.25, 0.0], base=2)
    array([ 1.,  2., inf])
    """
    given = stored(read(p, "p"), "surprise")
    if given.form == "probabilities":
        nats = statistics.surprise_of_event(given.values)
        if has_nan(nats):
            check_probabilities(given, " For counts or scores, pass Counts(p) or Logits(p).")
    else:
        nats = run_checked(statistics.surprises, outcomes_last(given, axis))
        nats = namespace(nats).moveaxis(nats, -1, axis)
    return labelled(in_base(nats, base), given.axes)


def entropy(p: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """H(p) = −Σ p·log p: the surprise that anyone can expect, for each distribution along `axis`.

    >>> entropy([1 / 2, 1 / 4, 1 / 8, 1 / 8], base=2)
    1.75
    """
    return _measure(statistics.entropy, base, read_rows(p, "p", axis))


def cross_entropy(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """H(p, q) = −Σ p·log q: the surprise of a model that believes `q` when the truth is `p`.

    The outcomes lie along `axis`, and the other axes broadcast.

    >>> cross_entropy({"rain": 0.9, "sun": 0.1}, {"sun": 0.9, "rain": 0.1}, base=2)
    3.0049356
    """
    return _measure(statistics.cross_entropy, base, *read_pair(p, q, axis))


def kl_divergence(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """KL(p ‖ q) = Σ p·log(p/q): the part of the cross-entropy that the model's errors add.

    It is never negative, and stays accurate however close the two are.

    >>> kl_divergence([0.1, 0.2, 0.7], [0.1 + 1e-10, 0.2, 0.7 - 1e-10])
    5.7143e-20
    """
    return _measure(statistics.kl, base, *read_pair(p, q, axis))


def js_divergence(p: Distribution, q: Distribution, *, axis: int = -1, base: float = e) -> Any:
    """The Jensen–Shannon divergence, ½·KL(p ‖ m) + ½·KL(q ‖ m) with m = (p + q)/2.

    It is symmetric and at most one bit. Its square root is the Jensen–Shannon distance.

    >>> js_divergence([1, 0], [0, 1], base=2)
    1.0
    """
    return _measure(statistics.js, base, *read_pair(p, q, axis))


def perplexity(p: Distribution, q: Distribution | None = None, *, axis: int = -1) -> Any:
    """e to the entropy of `p`, or to its cross-entropy with `q`.

    This is the number of equally likely outcomes that would be as hard to predict.

    >>> perplexity([0.25, 0.25, 0.25, 0.25])
    4.0
    """
    inputs = (read_rows(p, "p", axis),) if q is None else read_pair(p, q, axis)
    nats = run_checked(statistics.entropy if q is None else statistics.cross_entropy, *inputs)
    library = namespace(nats)
    if library is not np:
        return library.exp(nats)
    with np.errstate(over="ignore"):
        return by_row(np.exp(nats, out=nats if np.ndim(nats) else None), *inputs)


def _measure(kernel: Kernel, base: float, *inputs: Rows) -> Any:
    return by_row(in_base(run_checked(kernel, *inputs), base), *inputs)
