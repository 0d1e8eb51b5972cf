"""Cross-entropy: how surprised a model is, and how much of that is its own fault.

Examples:
    >>> import crossent
    >>> crossent.cross_entropy([0.5, 0.5], [0.9, 0.1], base=2)
    1.736965594166206
"""

import importlib
from typing import TYPE_CHECKING, Any

from crossent.distributions import Counts, Logits
from crossent.errors import (
    CompressionError,
    CrossentError,
    DistributionError,
    LabelError,
    MissingExtraError,
    ShapeError,
    TableError,
)
from crossent.measures import (
    Decomposition,
    binary_cross_entropy,
    conditional_entropy,
    cross_entropy,
    decompose,
    entropy,
    js_divergence,
    kl_divergence,
    log_loss,
    mutual_information,
    nll,
    perplexity,
    scorer,
    surprise,
)

if TYPE_CHECKING:
    from crossent.estimate.columns import ColumnSummary, TableSummary, columns
    from crossent.scoring import Ranking, Recalibration, Score, compare, score

__all__ = [
    "ColumnSummary",
    "CompressionError",
    "Counts",
    "CrossentError",
    "Decomposition",
    "DistributionError",
    "LabelError",
    "Logits",
    "MissingExtraError",
    "Ranking",
    "Recalibration",
    "Score",
    "ShapeError",
    "TableError",
    "TableSummary",
    "binary_cross_entropy",
    "columns",
    "compare",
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
    "score",
    "scorer",
    "surprise",
]


def __getattr__(name: str) -> Any:
    """Load the parts with heavy dependencies when they are first used."""
    if name in ("Ranking", "Recalibration", "Score", "compare", "score"):
        return getattr(importlib.import_module("crossent.scoring"), name)
    if name in ("ColumnSummary", "TableSummary", "columns"):
        return getattr(importlib.import_module("crossent.estimate.columns"), name)
    if name in ("coding", "estimate", "text", "torch"):
        return importlib.import_module(f"crossent.{name}")
    raise AttributeError(f"module 'crossent' has no attribute {name!r}")
