"""Tensors and models that FSDP has sharded, whose weights are whole only while their layer runs."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from crossent.errors import CrossentError
from crossent.internals.torch import (
    forward_hooks,
    forward_pre_hooks,
    is_dtensor,
    is_from_distributed,
    is_under_fsdp,
    tensor_slots,
)

# As in a new transformer. It gives logits of about 1 at the usual widths.
_INIT_STD = 0.02


def check_not_sharded(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if is_dtensor(tensor):
            raise CrossentError(
                f"{name} is a DTensor, but must be a plain tensor. Under fully_shard, compute the "
                "loss in the forward of the module that owns the weights, where they are whole. "
                "Tensor parallelism is not supported."
            )


def is_linear(layer: Any) -> bool:
    """Whether this is a `Linear`, or the subclass that `fully_shard` turns one into."""
    kinds = [kind for kind in type(layer).__mro__ if not is_from_distributed(kind)]
    return kinds[0] is nn.Linear


def foreign_hooks(module: nn.Module) -> list[Any]:
    """The module's forward hooks, but for those of FSDP."""
    return [hook for hook in forward_hooks(module).values() if not is_from_distributed(hook)]


class GradientAnchor(torch.autograd.Function):
    """The first tensor, made to come before the others in the backward pass. It costs nothing.

    FSDP gathers a layer's weights again when the backward pass reaches that layer's output. So the
    output must lie on the way to the layer's input, even where it is empty.
    """

    @staticmethod
    def forward(output: Tensor, hidden: Tensor, weight: Tensor) -> Tensor:
        return output.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[None, None, None]:
        return None, None, None


def lacks_weights(model: nn.Module) -> bool:
    """Whether the model cannot run here without a collective, or has no values yet."""
    absent = any(is_dtensor(each) or each.is_meta for each in model.parameters())
    return absent or any(map(is_under_fsdp, model.modules()))


@contextmanager
def random_weights(model: nn.Module, seed: int) -> Iterator[None]:
    """Run a model on random weights and without FSDP's hooks, and then put everything back."""
    with ExitStack() as stack:

        def swap(table: MutableMapping[Any, Any], key: Any, value: Any) -> None:
            stack.callback(table.__setitem__, key, table[key])
            table[key] = value

        parameters = {id(each): each for each in model.parameters()}
        weights = _RandomWeights(list(parameters.values()), seed)
        for module in model.modules():
            for table, name in list(tensor_slots(module)):
                tensor = table[name]
                if id(tensor) in parameters:
                    swap(table, name, nn.Parameter(weights.like(tensor), False))
                elif tensor.is_meta or is_dtensor(tensor):
                    swap(table, name, weights.like(tensor))
            for hooks in (forward_pre_hooks(module), forward_hooks(module)):
                for key, hook in hooks.items():
                    if is_from_distributed(hook):
                        swap(hooks, key, lambda *arguments: None)
        yield


class _RandomWeights:
    """The matrices are all views of one array, and so take the memory of the largest."""

    def __init__(self, parameters: list[Any], seed: int) -> None:
        first = parameters[0]
        # An offloaded shard waits on the CPU for the device of its mesh.
        meshes = [each.device_mesh.device_type for each in parameters if is_dtensor(each)]
        device = "cpu" if first.is_meta else meshes[0] if meshes else first.device
        self.random = torch.Generator(device).manual_seed(seed)
        self.shared = torch.empty(
            max(map(torch.numel, parameters)), dtype=first.dtype, device=device
        )
        self.shared.normal_(0, _INIT_STD, generator=self.random)

    def like(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return self.shared.new_zeros(tensor.shape, dtype=tensor.dtype)
        if tensor.ndim > 1 and tensor.numel() <= len(self.shared):
            return self.shared[: tensor.numel()].view(tensor.shape)
        return self.shared.new_empty(tensor.shape).uniform_(0.5, 1.5, generator=self.random)
