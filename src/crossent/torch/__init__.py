"""Training losses for PyTorch: faster, and without the logits in memory.

Here the model's output comes first, as in PyTorch, and a teacher is passed by keyword.
"""

from crossent.errors import import_extra

import_extra("torch", "torch")

from crossent.torch.binary import binary_cross_entropy_with_logits
from crossent.torch.head import Head
from crossent.torch.losses import CrossEntropyLoss, cross_entropy, linear_cross_entropy
from crossent.torch.patching import head_of, patch
from crossent.torch.teachers import TopK
from crossent.torch.tokens import TokenStats, distillation_loss, token_stats

__all__ = [
    "CrossEntropyLoss",
    "Head",
    "TokenStats",
    "TopK",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "distillation_loss",
    "head_of",
    "linear_cross_entropy",
    "patch",
    "token_stats",
]
