"""What a model's logits say of each token, and how far they are from a teacher's."""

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
    """Each token's statistics, in nats, in at least float32. All are 0 for an ignored token."""

    nll: Tensor | None
    """−log of the target's probability; None without a target."""
    entropy: Tensor
    logsumexp: Tensor
    kl: Tensor | None
    """KL to the teacher; None without one."""


def token_stats(
    logits: Tensor | Head,
    target: Tensor | None = None,
    *,
    teacher: Tensor | Head | TopK | None = None,
    direction: str = "forward",
    ignore_index: int = -100,
    softcap: float | None = None,
) -> TokenStats:
    """Each token's NLL, entropy, log-sum-exp and KL to a teacher, all differentiable.

    The outcomes lie on the last axis of `logits`. The KL is KL(teacher ‖ model), or with
    `direction="reverse"` KL(model ‖ teacher).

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
    """(1 − hard_weight)·temperature²·KL + hard_weight·NLL, with the outcomes on the last axis.

    The KL is between the two sets of logits, each divided by the temperature: KL(teacher ‖
    student), or with `direction="reverse"` KL(student ‖ teacher). The NLL is that of `target`, at
    temperature 1. `hard_weight` is 0.5 if there is a target, and tokens whose target is
    `ignore_index` count for neither term. The teacher gets no gradient.

    >>> import torch
    >>> distillation_loss(torch.tensor([[0.9, 0.1]]).log(), teacher=torch.zeros(1, 2))
    tensor(0.5108)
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
