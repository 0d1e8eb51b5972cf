"""The public measures. Each reads its input, runs a kernel, and adds the unit and labels."""

from crossent.measures.decomposition import Decomposition, decompose
from crossent.measures.information import (
    cross_entropy,
    entropy,
    js_divergence,
    kl_divergence,
    perplexity,
    surprise,
)
from crossent.measures.joint import conditional_entropy, mutual_information
from crossent.measures.model_selection import scorer
from crossent.measures.predictions import binary_cross_entropy, log_loss, nll

__all__ = [
    "Decomposition",
    "binary_cross_entropy",
    "conditional_entropy",
    "cross_entropy",
    "decompose",
    "entropy",
    "js_divergence",
    "kl_divergence",
    "log_loss",
    "mutual_information",
    "nll",
    "perplexity",
    "scorer",
    "surprise",
]
