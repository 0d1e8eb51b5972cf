"""Binary cross-entropy on logits, with PyTorch's own signature."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from crossent.distributions import Rows
from crossent.errors import CrossentError, ShapeError
from crossent.internals.torch import is_dtensor
from crossent.kernels.formulas import binary
from crossent.torch.batch import check_reduction
from crossent.torch.losses import as_input, is_small, unless_nan

# Up to this many logits, PyTorch's own loss has finished before a kernel of ours has started.
_SMALL, _SMALL_ON_CUDA = 2**18, 2**24


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """A drop-in for `torch.nn.functional.binary_cross_entropy_with_logits`.

    An element's loss is −weight·(pos_weight·target·log σ(input) + (1 − target)·log σ(−input)).

    Half precision is computed in float32. An infinite logit costs 0 if it is right and ∞ if not,
    where PyTorch gives NaN; but a small batch on a GPU goes to PyTorch's loss unseen.

    Args:
        input: Logits of any shape.
        target: The probability of a yes, in the same shape. It may be of integers or truth values.
        weight: Multiplies each element's loss, and broadcasts to the shape of `input`.
        size_average: Deprecated by PyTorch in favour of `reduction`.
        reduce: Deprecated by PyTorch in favour of `reduction`.
        reduction: "mean", "sum" or "none".
        pos_weight: Multiplies the cost of a yes, and broadcasts to the shape of `input`.

    Returns:
        The loss in nats: a scalar, or with `reduction="none"` a value for each element.

    Raises:
        ShapeError: The shapes do not fit together.
        CrossentError: `reduction` is unknown, or an argument is not a plain tensor.

    Examples:
        >>> logits = torch.tensor([0.0, -torch.inf])
        >>> binary_cross_entropy_with_logits(logits, torch.tensor([1.0, 0.0]), reduction="none")
        tensor([0.6931, 0.0000])
    """
    if size_average is not None or reduce is not None:
        reduction = torch.nn.NLLLoss(size_average=size_average, reduce=reduce).reduction
    loss = _small_loss(input, target, weight, reduction, pos_weight)
    if loss is not None:
        return loss if loss.dtype == input.dtype else as_input(loss, input, target)

    check_reduction(reduction)
    _check(input, target, weight=weight, pos_weight=pos_weight)
    others = [None if t is None else Rows(t[..., None]) for t in (target, weight, pos_weight)]
    loss = binary.losses(Rows(input[..., None], "logits"), *others).squeeze(-1)
    if reduction != "none":
        # The gradient of `mean` would be stored for every element.
        loss = loss.sum() / input.numel() if reduction == "mean" else loss.sum()
    return as_input(loss, input, target)


def _check(input: Any, target: Any, **weights: Any) -> None:
    given = {name: tensor for name, tensor in weights.items() if tensor is not None}
    for name, tensor in {"input": input, "target": target, **given}.items():
        if not isinstance(tensor, Tensor) or is_dtensor(tensor):
            raise CrossentError(f"{name} must be a plain tensor, not {type(tensor).__name__}")
    if not input.is_floating_point():
        raise CrossentError(f"input must be a floating-point tensor, not {input.dtype}")
    shape = tuple(input.shape)
    if target.shape != input.shape:
        raise ShapeError(f"target has shape {tuple(target.shape)}, but input has {shape}")
    for name, tensor in given.items():
        sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
        if tensor.ndim > len(shape) or any(size not in (1, full) for size, full in sizes):
            raise ShapeError(
                f"{name} has shape {tuple(tensor.shape)}, which does not broadcast to the input's "
                f"{shape}"
            )


def _small_loss(
    input: Any, target: Any, weight: Any, reduction: str, pos_weight: Any
) -> Tensor | None:
    """PyTorch's loss for a small batch, in at least float32, or None where ours may differ."""
    if not is_small(input, _SMALL, _SMALL_ON_CUDA):
        return None
    try:
        # PyTorch computes in the type of the target, even where that is the narrower.
        if input.itemsize == 2 or target.dtype != input.dtype:
            if not input.is_floating_point():
                return None
            dtype = torch.float64 if torch.float64 in (input.dtype, target.dtype) else torch.float32
            input, target = input.to(dtype), target.to(dtype)
            pos_weight = None if pos_weight is None else pos_weight.to(dtype)
        loss = functional.binary_cross_entropy_with_logits(
            input, target, weight, None, None, reduction, pos_weight
        )
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
    return unless_nan(loss) if input.is_cpu else loss
