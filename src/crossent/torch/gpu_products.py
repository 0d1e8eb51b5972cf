"""The matrix products of an output layer on a GPU, each one call for a whole tile."""

from __future__ import annotations

import torch
from torch import Tensor

from crossent.kernels.backends.autograd import gpu


def tile_dtype(weight: Tensor) -> torch.dtype:
    return weight.dtype


def fill_logits(logits: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if bias is None:
        torch.mm(hidden, weight.T, out=logits)
    else:
        torch.addmm(bias.to(logits.dtype), hidden, weight.T, out=logits)


def _widens(grads: Tensor) -> bool:
    """Whether cuBLAS can multiply this half-precision tile into float32."""
    return grads.itemsize == 2 and gpu.is_recent_nvidia(grads.device)


def hidden_gradient(grads: Tensor, weight: Tensor) -> Tensor:
    if _widens(grads):
        return torch.mm(grads, weight, out_dtype=torch.float32)
    return grads @ weight


def add_weight_gradient(total: Tensor, grads: Tensor, hidden: Tensor) -> None:
    if _widens(grads) and total.dtype == torch.float32:
        torch.addmm(total, grads.T, hidden, out_dtype=torch.float32, out=total)
    else:
        total.addmm_(grads.T.to(total.dtype), hidden.to(total.dtype))


def add_bias_gradient(total: Tensor, grads: Tensor) -> None:
    total += grads.sum(0, dtype=total.dtype)
