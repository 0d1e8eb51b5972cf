"""The operations on logits whose result is again a `Head`.

Models scale, cap and shift their logits, adapters add a low-rank term to them, and losses slice
and reshape them. Each function here takes the arguments of PyTorch's, with a head for the logits.
It returns None where no head can stand for the result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import inf
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from crossent.errors import ShapeError
from crossent.torch.head import Head


def index(head: Head, where: Any) -> Head | None:
    try:
        return head[where]
    except ShapeError:
        return None


def reshape(head: Head, *sizes: Any) -> Head | None:
    *batch, last = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
    if last != head.shape[-1]:
        return None
    return replace(head, hidden=head.hidden.reshape(*batch, head.hidden.shape[-1]))


def flatten(head: Head, start_dim: int = 0, end_dim: int = -1) -> Head | None:
    if is_last(head, end_dim):
        return None
    return replace(head, hidden=head.hidden.flatten(start_dim, end_dim))


def multiply(head: Head, factor: Any) -> Head | None:
    if isinstance(factor, int | float) and 0 < factor < inf:
        softcap = None if head.softcap is None else head.softcap * factor
        return replace(head, scale=head.scale * factor, softcap=softcap)
    if head.softcap is not None or not _is_by_outcome(head, factor):
        return None
    factor = factor.flatten().to(head.weight)
    bias = None if head.bias is None else head.bias * factor
    return replace(head, weight=head.weight * factor[:, None], bias=bias)


def divide(head: Head, divisor: Any) -> Head | None:
    return multiply(head, 1 / divisor) if isinstance(divisor, int | float) and divisor else None


def tanh(head: Head) -> Head | None:
    return replace(head, softcap=1.0) if head.softcap is None else None


def add(head: Head, other: Any) -> Head | None:
    """Add a bias, or another head: A·x + B·y is [A B]·[x y]."""
    if head.softcap is not None:
        return None
    if _is_by_outcome(head, other):
        bias = other.flatten().to(head.weight) / head.scale
        return replace(head, bias=bias if head.bias is None else head.bias + bias)
    if not isinstance(other, Head) or other.softcap is not None or other.shape != head.shape:
        return None
    if other.weight.shape[1] > head.weight.shape[1]:
        return add(other, head)  # The wider term decides the type.
    hidden = other.hidden * (other.scale / head.scale)
    both = replace(
        head,
        hidden=torch.cat([head.hidden, hidden.to(head.hidden)], -1),
        weight=torch.cat([head.weight, other.weight.to(head.weight)], -1),
    )
    return both if other.bias is None else add(both, other.bias * other.scale)


def subtract(head: Head, other: Any) -> Head | None:
    return add(head, -other) if _is_by_outcome(head, other) else None


def gives_a_view(name: str, head: Head, args: Any) -> bool:
    """Whether one of `SELECTIONS` would share the memory of real logits, or copy them."""
    if name != "__getitem__":
        return name == "view" or head.hidden.is_contiguous()
    parts = args[0] if isinstance(args[0], tuple) else args
    return all(part is None or part is ... or isinstance(part, Integral | slice) for part in parts)


def is_last(head: Head, dim: Any) -> bool:
    return dim in (-1, head.ndim - 1)


def _is_by_outcome(head: Head, operand: Any) -> bool:
    """Whether this is a tensor with one value for each outcome, the same for all the tokens."""
    if not isinstance(operand, Tensor) or not 0 < operand.ndim <= head.ndim:
        return False
    return operand.numel() == operand.shape[-1] == head.shape[-1]


Operation = Callable[..., Head | None]

# By the name of PyTorch's function.
SELECTIONS: dict[str, Operation] = {
    "__getitem__": index,
    "view": reshape,
    "reshape": reshape,
    "flatten": flatten,
}
ARITHMETIC: dict[str, Operation] = {
    "mul": multiply,
    "div": divide,
    "add": add,
    "sub": subtract,
    "tanh": tanh,
}
