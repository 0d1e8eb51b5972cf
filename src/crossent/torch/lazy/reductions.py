"""The operations on lazy logits that give a number for each token, and so run by the tile.

Each function takes the arguments of PyTorch's, with a `State` for the logits. It returns None where
it needs their values after all. `gather` and `sum` are what `Trainer`'s label smoothing does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from crossent.kernels.formulas.training import SoftTargets
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.head import autocast_dtype
from crossent.torch.lazy.expressions import is_last
from crossent.torch.lazy.state import State, head_precision

_NEVER_IGNORED = -(2**62)


def cross_entropy(state: State, target: Tensor, weight: Any = None, **options: Any) -> Any:
    # With more axes, PyTorch takes the classes to lie on the second.
    if state.sign or state.head.ndim != 2 or (target.is_floating_point() and target.requires_grad):
        return None
    device = state.head.device
    weight = None if weight is None else weight.to(device)
    with head_precision(state.head):
        loss = state.origin.loss(state.head, target.to(device), weight, **options)
    return loss if autocast_dtype(device) else loss.to(state.dtype)


def gather(state: State, dim: int, index: Tensor, **options: Any) -> Tensor | None:
    head = state.head
    if not state.sign or not is_last(head, dim) or index.shape != (*head.shape[:-1], 1):
        return None
    labels = index[..., 0].to(head.device)
    batch = TokenBatch.labelled(logit_rows(head, "logits"), labels, _NEVER_IGNORED)
    # Label smoothing asks for the rows' sums next, and they cost little in the same sweep.
    with head_precision(head):
        found = replace(batch, soft=SoftTargets(None, 1.0, 1.0, None)).statistics(["nll", "soft"])
    state.row_sums = found["soft"] if torch.is_grad_enabled() == state.tracked else None
    return (-state.sign * found["nll"][..., None]).to(state.dtype)


def row_sum(state: State, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    if state.row_sums is None or not is_last(state.head, dim) or options.keys() - {"dtype"}:
        return None
    sums = (-state.sign * state.row_sums).to(options.get("dtype") or state.dtype)
    return sums[..., None] if keepdim else sums


def argmax(state: State, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    head = state.head
    if options or not is_last(head, dim):
        return None
    with torch.no_grad():
        tiles = head.hidden.reshape(-1, head.hidden.shape[-1]).split(head.tile_rows())
        found = torch.cat([state.compute(replace(head, hidden=tile)).argmax(-1) for tile in tiles])
    return found.view(head.shape[:-1] + (1,) * keepdim)


# By the name of PyTorch's function.
REDUCTIONS: dict[str, Callable[..., Tensor | None]] = {
    "cross_entropy": cross_entropy,
    "gather": gather,
    "sum": row_sum,
    "argmax": argmax,
}
