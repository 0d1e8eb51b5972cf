"""What PyTorch offers no public way to ask or do: transforms, hooks, FSDP and oneDNN."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensor

Subclass = TypeVar("Subclass", bound=Tensor)
Function = TypeVar("Function")


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work. Custom operators miss it."""
    if torch._C._are_functorch_transforms_active():
        return True
    return not torch.compiler.is_compiling() and torch.autograd.forward_ad._current_level >= 0


def is_concrete(tensor: Tensor) -> bool:
    """Whether a tensor has values: it is not fake, and not under `torch.func`."""
    return not torch._C._are_functorch_transforms_active() and not isinstance(tensor, FakeTensor)


def is_batched_gradient(tensor: Tensor) -> bool:
    """Whether this gradient comes from `torch.autograd.grad(..., is_grads_batched=True)`."""
    return torch._C._functorch.is_legacy_batchedtensor(tensor)


def assert_in_graph(condition: Tensor, message: str) -> None:
    """An assertion on a tensor that `torch.compile` keeps in its graph."""
    torch._assert_async(condition, message)


def view_base(tensor: Tensor) -> Tensor:
    """The tensor that this one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def uncompiled(module: Any) -> Any:
    """The module inside the result of `torch.compile`, or any other as it is."""
    return getattr(module, "_orig_mod", module)


def forward_hooks(module: nn.Module) -> OrderedDict[int, Any]:
    """The module's own table of hooks, by the ids of their handles, in the order that they run."""
    return module._forward_hooks  # type: ignore[return-value]


def forward_pre_hooks(module: nn.Module) -> OrderedDict[int, Any]:
    return module._forward_pre_hooks  # type: ignore[return-value]


def is_dtensor(tensor: Any) -> bool:
    """By name, since the module of `DTensor` takes most of a second to import."""
    return type(tensor).__name__ == "DTensor"


def is_under_fsdp(module: Any) -> bool:
    """`replicate` does not mark the modules that it manages, but it does change their class."""
    return getattr(module, "_is_fsdp_managed_module", False) or hasattr(module, "_get_fsdp_state")


def is_from_distributed(class_or_hook: Any) -> bool:
    """Whether FSDP or tensor parallelism put this class or hook on a module."""
    return (getattr(class_or_hook, "__module__", "") or "").startswith("torch.distributed.")


def is_from_tensor_parallelism(hook: Any) -> bool:
    return (getattr(hook, "__module__", "") or "").startswith("torch.distributed.tensor.")


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` through oneDNN, with a plain weight or one from `onednn_pack`."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")  # type: ignore[no-any-return]


def onednn_pack(weight: Tensor, rows: int) -> Tensor:
    """A weight in the layout that oneDNN prefers for inputs of so many rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)  # type: ignore[no-any-return]


def without_overrides() -> Any:
    """A context in which tensors of any subclass act as plain ones."""
    return torch._C.DisableTorchFunctionSubclass()


def without_storage(
    kind: type[Subclass], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Subclass:
    """A tensor of a subclass that has a shape, and takes no memory."""
    return Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)


def version(tensor: Tensor) -> int:
    """How often the tensor, or a view of it, has been changed in place."""
    return tensor._version


def is_in_autograd_function() -> bool:
    """Whether the `forward` of an `autograd.Function` is running, which turns forward mode off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def current_checkpoint() -> object:
    """A token for the innermost non-reentrant `checkpoint` that is running, or None."""
    if torch.compiler.is_compiling():
        return None
    pack, _ = torch._C._autograd._top_saved_tensors_default_hooks(False) or (None, None)
    # Its hook holds the checkpoint's inputs, which a strong reference would keep.
    return (
        weakref.ref(pack) if getattr(pack, "__module__", "") == "torch.utils.checkpoint" else None
    )


def without_saved_tensor_hooks() -> AbstractContextManager[Any]:
    """A context in which autograd keeps what it saves, even inside a `checkpoint`."""
    if torch._C._autograd._top_saved_tensors_default_hooks(False) is None:
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)


def is_ddp_identity(grad_fn: Any) -> bool:
    """Whether this is DDP's step on a model's outputs, where its backward pass does nothing."""
    return type(grad_fn).__name__ == "_DDPSinkBackward" and not grad_fn.ddp_weakref().static_graph


def while_tracing(function: Function) -> Function:
    """Have `torch.compile` run a function as it traces, and leave it out of the graph.

    This is `torch.compiler.assume_constant_result`, which would take a second to import Dynamo.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function
