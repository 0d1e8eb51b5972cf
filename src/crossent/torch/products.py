"""The three matrix products of an output layer, each by the best route on a CPU."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from crossent.internals.torch import onednn_linear, onednn_pack, view_base

# A block of so many outcomes keeps each product's result in the cache until it has been used.
_BLOCK = 2048
# oneDNN adds a block's terms one after another, and longer runs round more than MKL does.
_SUMMED_BLOCK = 256
# Below this many multiplications, oneDNN takes longer to set up than it saves.
_ONEDNN_FROM = 2**24


def tile_dtype(weight: Tensor) -> torch.dtype:
    """CPUs multiply float16 slowly, and float32 also keeps small gradients from underflowing."""
    return torch.float32 if weight.dtype == torch.float16 else weight.dtype


def fill_logits(logits: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    hidden = hidden.to(logits.dtype)
    for block in _blocks(weight):
        logits[:, block] = linear(hidden, weight[block], None if bias is None else bias[block])


def hidden_gradient(grads: Tensor, weight: Tensor) -> Tensor:
    if grads.dtype == torch.bfloat16:
        # In one product, the sum over the outcomes is rounded once.
        return grads @ weight
    total = grads.new_zeros(len(grads), weight.shape[1])
    for block in _blocks(weight, _SUMMED_BLOCK):
        total += linear(grads[:, block], weight[block].T)
    return total


def add_weight_gradient(total: Tensor, grads: Tensor, hidden: Tensor) -> None:
    hidden = hidden.to(grads.dtype)
    for block in _blocks(total):
        total[block] += linear(grads[:, block].T, hidden.T)


def add_bias_gradient(total: Tensor, grads: Tensor) -> None:
    total += grads.sum(0)


def _blocks(weight: Tensor, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, len(weight), size))


def linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, *, onednn_from: int = _ONEDNN_FROM
) -> Tensor:
    """inputs @ weight.T + bias, in the type of the inputs.

    PyTorch sends float32 to MKL, which on AMD processors runs at half the speed of oneDNN.
    """
    weight, bias = weight.to(inputs.dtype), None if bias is None else bias.to(inputs.dtype)
    if len(inputs) * weight.numel() >= onednn_from and has_onednn(inputs):
        return onednn_linear(inputs, weight, bias)
    return torch.nn.functional.linear(inputs, weight, bias)


def has_onednn(inputs: Tensor) -> bool:
    onednn = torch.backends.mkldnn
    return bool(inputs.dtype == torch.float32 and onednn.is_available() and onednn.enabled)


class Packing:
    """`linear` for a few rows at a time, again and again with the same weights.

    Laying the weights out for oneDNN is then a third of each product, so this keeps them that way.
    """

    def __init__(self) -> None:
        self._packed: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}

    def __call__(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        # A weight that is worked out anew for each call would be packed anew, and never let go.
        owner = view_base(weight)
        if not (isinstance(owner, torch.nn.Parameter) and has_onednn(inputs)):
            return linear(inputs, weight, bias)
        key = weight.data_ptr(), weight.shape, weight.stride()
        if key not in self._packed:
            self._packed[key] = onednn_pack(weight, len(inputs)), owner
        return onednn_linear(inputs, self._packed[key][0], bias)
