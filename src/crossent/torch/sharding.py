"""Tensors that are sharded across ranks."""

from typing import Any

from crossent.errors import CrossentError
from crossent.internals.torch import is_dtensor


def check_not_sharded(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if is_dtensor(tensor):
            raise CrossentError(
                f"{name} is a DTensor, but must be a plain tensor. Under fully_shard, compute the "
                "loss in the forward of the module that owns the weights, where they are whole. "
                "Tensor parallelism is not supported."
            )
