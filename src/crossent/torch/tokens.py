"""Statistics for each token, and the distillation loss."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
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

_DIRECTIONS = {"forward": "kl", "reverse": "reverse_kl", "js": "js"}


class TokenStats(NamedTuple):
    """Each token's statistics, in nats and in at least float32. All are 0 for an ignored token.

    Attributes:
        nll: −log of the target's probability, or None without a target.
        entropy: The entropy of the model's distribution.
        logsumexp: The logarithm of the softmax's normaliser.
        kl: The divergence from the teacher that `direction` names, or None without one.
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
    beta: float = 0.5,
    ignore_index: int = -100,
    softcap: float | None = None,
    vocab_size: int | None = None,
) -> TokenStats:
    """Each token's NLL, entropy, log-sum-exp and KL to a teacher, in one sweep and differentiable.

    Args:
        logits: Of shape (..., outcomes), or a `Head`. Either may be split across ranks, as in
            `cross_entropy`.
        target: Class indices of shape (...). They are not shifted.
        teacher: Logits of the same shape, a `Head` of any width, or a `TopK`.
        direction: "forward" for KL(teacher ‖ model), "reverse" for KL(model ‖ teacher), or "js".
        beta: As in `distillation_loss`.
        ignore_index: All the statistics of a token with this target are 0.
        softcap: First takes `logits` to softcap·tanh(logits/softcap).
        vocab_size: As in `distillation_loss`.

    Returns:
        The statistics in nats, each of shape (...).

    Raises:
        ShapeError: The shapes do not fit together.
        LabelError: A target or an index of a `TopK` is out of range, on the CPU.
        CrossentError: An option is out of range, or a `DTensor` is not sharded by word.

    Examples:
        >>> import torch
        >>> stats = token_stats(torch.tensor([[0.0, 0.0], [0.0, -9.0]]), torch.tensor([0, 1]))
        >>> stats.nll, stats.entropy
        (tensor([0.6931, 9.0001]), tensor([0.6931, 0.0012]))
    """
    rows = logit_rows(logits, "logits", softcap)
    batch = TokenBatch.labelled(rows, target, ignore_index, vocab_size)
    kl, names = _divergence(direction, beta), ["entropy", "logsumexp"]
    if target is not None:
        names.append("nll")
    if teacher is not None:
        batch = replace(
            batch, teacher=read_teacher(teacher, batch, 1.0, beta if kl == "js" else None)
        )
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
    beta: float = 0.5,
    hard_weight: float | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    token_weight: Tensor | None = None,
    token_count: Tensor | float | None = None,
    group: ProcessGroup | None = None,
    vocab_size: int | None = None,
) -> Tensor:
    """Knowledge distillation: (1 − hard_weight)·temperature²·KL + hard_weight·NLL.

    The KL is between the two sets of logits, each divided by the temperature. The NLL is that of
    `target`, at temperature 1. The teacher gets no gradient.

    With `direction="js"`, the generalised Jensen–Shannon divergence takes the place of the KL:

        β·KL(teacher ‖ m) + (1 − β)·KL(student ‖ m), where m = β·teacher + (1 − β)·student

    TRL's `generalized_jsd_loss` is that without the factor of temperature².

    Args:
        student: Logits of shape (..., outcomes), or a `Head`. Either may be split across ranks, as
            in `cross_entropy`. The teacher is then whole on every rank, or is split alike.
        teacher: Logits of the same shape, a `Head` of any width, or a `TopK`.
        target: Class indices of shape (...).
        temperature: A positive number.
        direction: "forward" for KL(teacher ‖ student), "reverse" for KL(student ‖ teacher), or
            "js".
        beta: For "js", the teacher's share of the mixture: above 0 and below 1.
        hard_weight: From 0 to 1: by default 0.5 if there is a target. At 0, the target only says
            which tokens to ignore.
        ignore_index: Tokens with this target count for neither term.
        reduction: "mean", "sum" or "none".
        token_weight: As in `cross_entropy`, of shape (...).
        token_count: As in `cross_entropy`.
        group: As in `cross_entropy`.
        vocab_size: Says that the outcomes from this number on are padding, of which the student
            and the teacher may have different amounts. It is left out of both, in every term.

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
        Agarwal et al., "On-Policy Distillation of Language Models", 2024.
    """
    if hard_weight is None:
        hard_weight = 0.0 if target is None else 0.5
    if not 0 <= hard_weight <= 1:
        raise CrossentError(f"hard_weight must lie between 0 and 1, not {hard_weight!r}")
    if hard_weight and target is None:
        raise CrossentError("hard_weight needs the labels: pass target=")
    kl = _divergence(direction, beta)
    batch = TokenBatch.labelled(logit_rows(student, "student"), target, ignore_index, vocab_size)
    read = read_teacher(teacher, batch, temperature, beta if kl == "js" else None)
    batch = replace(batch, teacher=map_leaves(read, _detached))
    factors = {kl: float((1 - hard_weight) * temperature**2)}
    if hard_weight:
        factors["nll"] = hard_weight
    return batch.loss(factors, reduction, token_weight, token_count, group=group)


def _divergence(direction: str, beta: float) -> str:
    if direction not in _DIRECTIONS:
        raise CrossentError(f"direction must be 'forward', 'reverse' or 'js', not {direction!r}")
    if not (isinstance(beta, Real) and 0 < float(beta) < 1):
        raise CrossentError(
            f"beta must lie above 0 and below 1, not {beta!r}. For TRL's beta of 0, pass "
            "direction='forward', and for 1, direction='reverse'."
        )
    if beta != 0.5 and direction != "js":
        raise CrossentError(f"beta applies to direction='js', not to {direction!r}")
    return _DIRECTIONS[direction]


def _detached(leaf: Any, role: str = "") -> Any:
    if isinstance(leaf, Deferred):
        return leaf.from_parts(*[_detached(part) for part in leaf.parts()])
    return leaf.detach() if isinstance(leaf, Tensor) else leaf
