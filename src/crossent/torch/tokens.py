"""Statistics for each token, and the distillation loss."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from crossent.distributions import Deferred
from crossent.errors import CrossentError
from crossent.kernels.backends.arguments import map_leaves
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.head import Head
from crossent.torch.teachers import TopK, read_teacher

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_DIRECTIONS = {"forward": "kl", "reverse": "reverse_kl"}


class TokenStats(NamedTuple):
    """Each token's statistics, in nats and in at least float32. All are 0 for an ignored token.

    Attributes:
        nll: −log of the target's probability, or None without a target.
        entropy: The entropy of the model's distribution.
        logsumexp: The logarithm of the softmax's normaliser.
        kl: The KL to the teacher, or None without one.
    """

    nll: Tensor | None
    entropy: Tensor
    logsumexp: Tensor
    kl: Tensor | None


def token_stats(
    logits: Tensor | Head,
    target: Tensor | None = None,
    *,
    teacher: Tensor | Head | TopK | None = None,
    direction: str = "forward",
    ignore_index: int = -100,
    softcap: float | None = None,
) -> TokenStats:
    """Each token's NLL, entropy, log-sum-exp and KL to a teacher, in one sweep and differentiable.

    Args:
        logits: Of shape (..., outcomes), or a `Head`.
        target: Class indices of shape (...). They are not shifted.
        teacher: Logits of the same shape, a `Head` of any width, or a `TopK`.
        direction: "forward" for KL(teacher ‖ model), or "reverse" for KL(model ‖ teacher).
        ignore_index: All the statistics of a token with this target are 0.
        softcap: First takes `logits` to softcap·tanh(logits/softcap).

    Returns:
        The statistics in nats, each of shape (...).

    Raises:
        ShapeError: The shapes do not fit together.
        LabelError: A target or an index of a `TopK` is out of range, on the CPU.
        CrossentError: An option is out of range, or a tensor is a `DTensor`.

    Examples:
        >>> import torch
        >>> stats = token_stats(torch.tensor([[0.0, 0.0], [0.0, -9.0]]), torch.tensor([0, 1]))
        >>> stats.nll, stats.entropy
        (tensor([0.6931, 9.0001]), tensor([0.6931, 0.0012]))
    """
    batch = TokenBatch.labelled(logit_rows(logits, "logits", softcap), target, ignore_index)
    kl, names = _divergence(direction), ["entropy", "logsumexp"]
    if target is not None:
        names.append("nll")
    if teacher is not None:
        batch = replace(batch, teacher=read_teacher(teacher, batch, temperature=1.0))
        names.append(kl)
    found = batch.statistics(names)
    return TokenStats(found.get("nll"), found["entropy"], found["logsumexp"], found.get(kl))


def distillation_loss(
    student: Tensor | Head,
    *,
    teacher: Tensor | Head | TopK,
    target: Tensor | None = None,
    temperature: float = 1.0,
    direction: str = "forward",
    hard_weight: float | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    token_weight: Tensor | None = None,
    token_count: Tensor | float | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """Knowledge distillation: (1 − hard_weight)·temperature²·KL + hard_weight·NLL.

    The KL is between the two sets of logits, each divided by the temperature. The NLL is that of
    `target`, at temperature 1. The teacher gets no gradient.

    Args:
        student: Logits of shape (..., outcomes), or a `Head`.
        teacher: Logits of the same shape, a `Head` of any width, or a `TopK`.
        target: Class indices of shape (...).
        temperature: A positive number.
        direction: "forward" for KL(teacher ‖ student), or "reverse" for KL(student ‖ teacher).
        hard_weight: From 0 to 1: by default 0.5 if there is a target. At 0, the target only says
            which tokens to ignore.
        ignore_index: Tokens with this target count for neither term.
        reduction: "mean", "sum" or "none".
        token_weight: As in `cross_entropy`, of shape (...).
        token_count: As in `cross_entropy`.
        group: As in `cross_entropy`.

    Returns:
        The loss in nats: a scalar, or with `reduction="none"` a tensor of shape (...).

    Raises:
        ShapeError: The shapes do not fit together.
        LabelError: A target or an index of a `TopK` is out of range, on the CPU.
        CrossentError: An option is out of range, or `hard_weight` is given without a target.

    Examples:
        >>> import torch
        >>> distillation_loss(torch.tensor([[0.9, 0.1]]).log(), teacher=torch.zeros(1, 2))
        tensor(0.5108)

    References:
        Hinton, Vinyals and Dean, "Distilling the Knowledge in a Neural Network", 2015.
    """
    if hard_weight is None:
        hard_weight = 0.0 if target is None else 0.5
    if not 0 <= hard_weight <= 1:
        raise CrossentError(f"hard_weight must lie between 0 and 1, not {hard_weight!r}")
    if hard_weight and target is None:
        raise CrossentError("hard_weight needs the labels: pass target=")
    batch = TokenBatch.labelled(logit_rows(student, "student"), target, ignore_index)
    batch = replace(batch, teacher=map_leaves(read_teacher(teacher, batch, temperature), _detached))
    factors = {_divergence(direction): float((1 - hard_weight) * temperature**2)}
    if hard_weight:
        factors["nll"] = hard_weight
    return batch.loss(factors, reduction, token_weight, token_count, group=group)


def _divergence(direction: str) -> str:
    if direction not in _DIRECTIONS:
        raise CrossentError(f"direction must be 'forward' or 'reverse', not {direction!r}")
    return _DIRECTIONS[direction]


def _detached(leaf: Any, role: str = "") -> Any:
    if isinstance(leaf, Deferred):
        return leaf.from_parts(*[_detached(part) for part in leaf.parts()])
    return leaf.detach() if isinstance(leaf, Tensor) else leaf
