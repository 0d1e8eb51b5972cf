"""Estimates from samples: of the source behind them, with intervals.

Counting a sample gives the figure of that sample, which makes noise look informative. These
functions allow for chance, and for the outcomes that a sample has missed.

Examples:
    >>> from crossent import estimate
    >>> estimate.mutual_information("abcde" * 4, "xxxyyyzzzxxyyzzxyzxy").value
    0.0
"""

from crossent.estimate.api import (
    Estimate,
    entropy,
    js_divergence,
    kl_divergence,
    mutual_information,
)

__all__ = ["Estimate", "entropy", "js_divergence", "kl_divergence", "mutual_information"]
