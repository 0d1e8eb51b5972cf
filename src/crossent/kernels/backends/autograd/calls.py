"""A kernel call as a string and a list of tensors, which is what a PyTorch operator can take."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred, Rows
from crossent.kernels.backends.arguments import arrays_of, converted
from crossent.kernels.backends.autograd.launch import working_dtype
from crossent.kernels.backends.protocol import Labels
from crossent.kernels.formulas.training import Soft, Teacher
from crossent.kernels.kernel import Kernel

_TENSOR = "#"
_GROUPS = {group.__name__: group for group in (Rows, Labels, Soft, Teacher)}


def pack(kernel: Kernel, arguments: tuple[Any, ...]) -> tuple[str, list[Tensor]]:
    tensors: list[Tensor] = []
    dtype, device = working_dtype(arguments), arrays_of(arguments)[0].device

    def describe(item: Any) -> str:
        if isinstance(item, float):
            # As a tensor, a number may change without a new graph from `torch.compile`.
            item = torch.ones((), dtype=dtype, device=device) * item
        if isinstance(item, Tensor):
            tensors.append(item)
            return f"'{_TENSOR}'"
        if isinstance(item, tuple | Deferred):
            parts = item.parts() if isinstance(item, Deferred) else item
            return f"('{type(item).__name__}', {', '.join([describe(part) for part in parts])})"
        return repr(operator.index(item) if type(item) is int else item)

    described = describe(converted(arguments, lambda leaf, _: leaf))
    return f"('{kernel.name}', {described})", _savable(tensors)


def _savable(tensors: list[Tensor]) -> list[Tensor]:
    """Autograd can keep only a copy of a tensor from `inference_mode`, such as a teacher's."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return tensors
    if not any(each.requires_grad for each in tensors):
        return tensors
    return [each.clone() if each.is_inference() else each for each in tensors]


def unpack(call: str, tensors: Sequence[Tensor]) -> tuple[Kernel, tuple[Any, ...]]:
    name, arguments = _parse(call)
    return Kernel.by_name[name], _rebuild(arguments, iter(tensors))


_parse = lru_cache(maxsize=256)(ast.literal_eval)


def _rebuild(item: Any, tensors: Iterator[Tensor]) -> Any:
    if not isinstance(item, tuple):
        return next(tensors) if item == _TENSOR else item
    parts = [_rebuild(part, tensors) for part in item[1:]]
    if item[0] in Deferred.kinds:
        return Deferred.kinds[item[0]].from_parts(*parts)
    return _GROUPS[item[0]](*parts) if item[0] in _GROUPS else tuple(parts)


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work, which operators escape."""
    if torch.compiler.is_compiling():
        return bool(torch._C._are_functorch_transforms_active())
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )
