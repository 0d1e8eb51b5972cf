"""Cross-entropy with PyTorch's own signatures, and a few more options."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from crossent.distributions import Deferred, Rows
from crossent.errors import CrossentError, ShapeError
from crossent.internals.torch import is_transformed
from crossent.kernels.formulas.training import SoftTargets
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.head import Head, autocast_dtype
from crossent.torch.ranks import KeptGroup, check_group, mean_over
from crossent.torch.vocabulary import replicated

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# Up to this many logits, PyTorch's own loss has finished before a kernel of ours has started.
_SMALL, _SMALL_ON_CUDA = 2**21, 2**24


def cross_entropy(
    input: Tensor | Head,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    z_loss: float = 0.0,
    softcap: float | None = None,
    token_weight: Tensor | None = None,
    token_count: Tensor | float | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """The cross-entropy loss, as a drop-in for `torch.nn.functional.cross_entropy`.

    A token's loss is −log softmax(input)[target], or −Σ target·log softmax(input) for soft targets.

    Under tensor parallelism, `input` may be a `DTensor` that is sharded by class, or a `Head` whose
    weight is. Every rank then passes the same targets, and gets the same loss as a plain tensor.
    The ranks exchange a few numbers for each token, and the gradient of a head's hidden states.

    Args:
        input: Logits of shape (classes,), (tokens, classes) or (batch, classes, d1, …); or a
            `Head`, whose classes are on its last axis.
        target: Class indices, in the shape of `input` without its classes; or probabilities, in the
            shape of `input`.
        weight: A weight for each class, of shape (classes,).
        size_average: Deprecated by PyTorch in favour of `reduction`.
        ignore_index: Tokens with this target cost nothing, and a mean does not count them.
        reduce: Deprecated by PyTorch in favour of `reduction`.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of each target, from 0 to 1, that is spread over all classes.
        z_loss: Adds this times logsumexp(input)² to each token's loss.
        softcap: First takes the logits to softcap·tanh(logits/softcap).
        token_weight: Multiplies each token's loss, and has the shape of the tokens. It may be
            negative, and does not change what a mean divides by.
        token_count: What the mean divides by. Give every batch of a step the step's count of
            tokens, and the accumulated gradients are those of one large batch.
        group: A process group. The loss is then that of all its ranks' tokens, and their values of
            `token_count` are added.

    Returns:
        The loss in nats: a scalar, or with `reduction="none"` a value for each token. A mean over
        no tokens is 0.

    Raises:
        ShapeError: The shapes do not fit together.
        LabelError: A target on the CPU is out of range. On a GPU its loss is NaN or, in a
            small batch, PyTorch's own assertion stops the program.
        CrossentError: An option is out of range, a `DTensor` is not sharded by class, or its ranks
            hold different tokens.

    Examples:
        >>> logits = torch.tensor([[0.0, 0.0], [9.0, 0.0]])
        >>> cross_entropy(logits, torch.tensor([1, -100]))
        tensor(0.6931)

    References:
        Label smoothing: Szegedy et al., "Rethinking the Inception Architecture for Computer
        Vision", 2016. The z-loss: Chowdhery et al., "PaLM", 2022.
    """
    if size_average is not None or reduce is not None:
        reduction = torch.nn.NLLLoss(size_average=size_average, reduce=reduce).reduction
    if not 0 <= label_smoothing <= 1:
        raise CrossentError(f"label_smoothing must lie between 0 and 1, not {label_smoothing!r}")
    plain = not z_loss and softcap is None and token_weight is None and token_count is None
    if plain and group is None:
        loss = _small_loss(input, target, weight, ignore_index, reduction, label_smoothing)
        if loss is not None:
            return as_input(loss, input, target) if loss.dtype != input.dtype else loss
    elif plain and weight is None and reduction == "mean" and _has_labels(target):
        total = _small_loss(input, target, None, ignore_index, "sum", label_smoothing)
        if total is not None:
            check_group(group)
            tokens = (target.long() != ignore_index).sum(dtype=torch.float64)
            return as_input(mean_over(group, total, tokens, tokens), input, target)

    logits = logit_rows(_classes_last(input), "input", softcap)
    if target is None:
        raise CrossentError("target must be a tensor, not None")
    weight = replicated(weight, "weight")
    classes = logits.values.shape[-1]
    if weight is not None and (not isinstance(weight, Tensor) or weight.shape != (classes,)):
        raise ShapeError(f"weight must be a tensor with a value for each of the {classes} classes")
    class_weights = None if weight is None else Rows(weight)
    hard = 1 - float(label_smoothing)
    smoothing = SoftTargets(None, hard, float(label_smoothing) / classes, class_weights)
    factors: dict[str, Any] = {"z_loss": z_loss} if z_loss else {}
    shares = None
    if isinstance(target, Tensor) and target.is_floating_point() and target.shape == input.shape:
        if ignore_index >= 0:
            raise CrossentError("ignore_index applies to class indices, not to soft targets")
        soft = target if isinstance(input, Deferred) else _classes_last(target)
        batch = TokenBatch(logits, soft=smoothing._replace(p=Rows(soft)))
    else:
        batch = TokenBatch.labelled(logits, target, ignore_index)
        batch = replace(batch, soft=smoothing if label_smoothing else None)
        shares = None if weight is None else batch.at_labels(weight)
        factors["nll"] = hard if shares is None else hard * shares
    if batch.soft is not None:
        factors["soft"] = 1.0
    loss = batch.loss(factors, reduction, token_weight, token_count, shares, group)
    return as_input(loss, input, target)


def _has_labels(target: Any) -> bool:
    return isinstance(target, Tensor) and not target.is_floating_point()


def _is_on_cuda(input: Tensor) -> bool:
    return input.is_cuda


def _classes_last(input: Any) -> Any:
    return input.movedim(1, -1) if isinstance(input, Tensor) and input.ndim > 2 else input


def as_input(loss: Tensor, input: Tensor | Head, target: Tensor) -> Tensor:
    """Like PyTorch's, the loss has the type of its inputs, or under autocast at least float32."""
    if autocast_dtype(loss.device) is not None:
        return loss
    return loss.to(torch.promote_types(input.dtype, target.dtype))


def is_small(input: Any, on_cpu: int, on_cuda: int) -> bool:
    """Whether these are plain logits, and no more than the limit for their device."""
    if type(input) is not Tensor or torch.compiler.is_compiling() or is_transformed():
        return False
    return input.numel() <= (on_cuda if _is_on_cuda(input) else on_cpu if input.is_cpu else -1)


def unless_nan(loss: Tensor) -> Tensor | None:
    value = (loss.sum() if loss.ndim else loss).item()
    return loss if value == value else None


def _small_loss(
    input: Any, target: Tensor, weight: Any, ignore_index: int, reduction: str, smoothing: float
) -> Tensor | None:
    """PyTorch's loss for a small batch, in at least float32, or None where ours may differ."""
    if not is_small(input, _SMALL, _SMALL_ON_CUDA):
        return None
    on_cuda = _is_on_cuda(input)
    # PyTorch's loss is NaN where a weight of 0 meets a logit of −∞, and only the CPU can look.
    if on_cuda and not (_has_labels(target) and (weight is None or not smoothing)):
        return None
    half = input.itemsize == 2 and input.is_floating_point()
    if half:
        weight = None if weight is None else weight.float()
    try:
        loss = functional.cross_entropy(
            input.float() if half else input,
            target,
            weight,
            None,
            ignore_index,
            None,
            reduction,
            smoothing,
        )
    except (IndexError, RuntimeError, TypeError, ValueError):
        return None
    if on_cuda and reduction == "mean":
        # A mean over no tokens is 0. Its gradient is that already.
        loss.data.masked_fill_(target.eq(ignore_index).all(), 0)
    return loss if on_cuda else unless_nan(loss)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    z_loss: float = 0.0,
    softcap: float | None = None,
    token_weight: Tensor | None = None,
    token_count: Tensor | float | None = None,
    group: ProcessGroup | None = None,
) -> Tensor:
    """The `cross_entropy` of `linear(input, linear_weight, linear_bias)`, without those logits.

    It has the signature of `torch.nn.functional.linear_cross_entropy`, and more keywords.

    Args:
        input: Hidden states of shape (..., features), with any number of batch axes.
        linear_weight: The output layer's weight, of shape (classes, features). With the shape
            (classes, d1, …, features) the logits are computed whole, as PyTorch does.
        target: Class indices of shape (...), or probabilities of shape (..., classes).
        linear_bias: The output layer's bias, of shape (classes,).
        weight: A weight for each class, of shape (classes,).
        reduction: "mean", "sum" or "none".
        ignore_index: Tokens with this target cost nothing. The default is −100.
        label_smoothing: As in `cross_entropy`.
        options: PyTorch's options for chunking, which have no effect.
        z_loss: As in `cross_entropy`.
        softcap: As in `cross_entropy`.
        token_weight: As in `cross_entropy`, of shape (...).
        token_count: As in `cross_entropy`.
        group: As in `cross_entropy`.

    Returns:
        The loss in nats: a scalar, or with `reduction="none"` a tensor of shape (...).

    Raises:
        CrossentError: As `cross_entropy` and `Head` do.

    Examples:
        >>> hidden, weight = torch.randn(2, 5, 8), torch.zeros(1024, 8)
        >>> linear_cross_entropy(hidden, weight, torch.ones(2, 5).long())
        tensor(6.9315)
    """
    logits: Tensor | Head
    if linear_weight.ndim > 2:
        # A weight of shape (classes, d1, …, features) makes a separate head for each position.
        bias = None if linear_bias is None else linear_bias.flatten()
        flat = Head(input, linear_weight.flatten(0, -2), bias).whole()
        logits = flat.unflatten(-1, linear_weight.shape[:-1])
    else:
        logits = Head(input, linear_weight, linear_bias)
    return cross_entropy(
        logits,
        target,
        weight,
        ignore_index=-100 if ignore_index is None else ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        softcap=softcap,
        token_weight=token_weight,
        token_count=token_count,
        group=group,
    )


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, with the further options of `cross_entropy`.

    Args:
        weight: A weight for each class, of shape (classes,).
        size_average: Deprecated by PyTorch in favour of `reduction`.
        ignore_index: Tokens with this target cost nothing.
        reduce: Deprecated by PyTorch in favour of `reduction`.
        reduction: "mean", "sum" or "none".
        label_smoothing: As in `cross_entropy`.
        z_loss: As in `cross_entropy`.
        softcap: As in `cross_entropy`.
        group: As in `cross_entropy`. It is also an attribute, which may be set later.

    Raises:
        CrossentError: `group` is not a process group that this rank belongs to.

    Examples:
        >>> CrossEntropyLoss(label_smoothing=0.1)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        tensor(0.6931)
    """

    _group = KeptGroup(None)

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
        softcap: float | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.z_loss, self.softcap, self.group = z_loss, softcap, group

    @property
    def group(self) -> ProcessGroup | None:
        return self._group.get()  # type: ignore[no-any-return]

    @group.setter
    def group(self, group: ProcessGroup | None) -> None:
        self._group = KeptGroup(group)

    def forward(
        self,
        input: Tensor | Head,
        target: Tensor,
        *,
        token_weight: Tensor | None = None,
        token_count: Tensor | float | None = None,
    ) -> Tensor:
        """The loss of one batch.

        Args:
            input: Logits with the classes on axis 1, or a `Head`.
            target: Class indices, or probabilities in the shape of `input`.
            token_weight: Multiplies each token's loss.
            token_count: What the mean divides by.

        Returns:
            The loss in nats, as from `cross_entropy`.

        Raises:
            CrossentError: As `cross_entropy` does.

        Examples:
            >>> CrossEntropyLoss()(torch.zeros(2, 2), torch.tensor([0, 1]), token_count=4)
            tensor(0.3466)
        """
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            token_weight=token_weight,
            token_count=token_count,
            group=self.group,
        )
