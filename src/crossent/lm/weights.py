"""How a model's weights are held: plain, quantised or offloaded, and in which type."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from crossent.errors import CrossentError, parameter


def is_offloaded(module: nn.Module) -> bool:
    """Whether Accelerate fetches some weights for each pass, and otherwise leaves them on meta."""
    return any(each.is_meta for each in module.parameters())


def has_custom_tensors(module: nn.Module) -> bool:
    """Whether some weights are tensor subclasses that wrap their data, as those of torchao do."""
    return any(map(_is_wrapper, module.parameters()))


def _is_wrapper(weights: Tensor) -> bool:
    return hasattr(weights, "__tensor_flatten__") and _library(weights) != "torch"


def device_of(module: nn.Module) -> torch.device:
    """Where the model takes its input. Accelerate moves it on from there if need be."""
    devices = (each.device for each in module.parameters() if not each.is_meta)
    return next(devices, torch.device("cpu"))


def _library(thing: object) -> str:
    return type(thing).__module__.partition(".")[0]


def _quantised_layers(module: nn.Module) -> dict[nn.Module, str]:
    """The layers whose weights are not plain floating-point tensors, and the library of each."""
    found = {}
    for layer in module.modules():
        if type(layer).__module__.startswith("torch.ao.nn.quantized"):
            found[layer] = "torch.ao"
        for weights in layer.parameters(recurse=False):
            if _is_wrapper(weights):
                found[layer] = _library(weights)
            elif not weights.is_floating_point() or weights.element_size() < 2:
                found[layer] = _library(layer)
    return found


def quantization(module: Any) -> str | None:
    """The library that quantised the model, if one did."""
    return next(iter(_quantised_layers(module).values()), None)


def is_batch_invariant(module: nn.Module) -> bool:
    """Whether a row's logits are sure not to depend on the rest of its batch, but for rounding.

    LLM.int8() picks its outlier columns over the whole batch, and dynamic quantisation its scale.
    A short trial would miss that, so only 4-bit layers, which quantise no activations, are trusted.
    """
    return all(hasattr(layer, "compute_dtype") for layer in _quantised_layers(module))


def compute_dtypes(module: nn.Module) -> set[torch.dtype]:
    """The types that 4-bit layers of bitsandbytes compute in, whatever the type of their input."""
    layers = [layer for layer in module.modules() if getattr(layer, "compute_dtype", None)]
    return {torch.bfloat16 if _is_repacked(layer) else layer.compute_dtype for layer in layers}  # type: ignore[misc]


def _is_repacked(layer: Any) -> bool:
    """Whether bitsandbytes has repacked the layer for a CPU kernel, which runs in bfloat16."""
    return getattr(getattr(layer.weight, "quant_state", None), "packing_format_for_cpu", False)


def set_compute_dtype(module: nn.Module, dtype: torch.dtype) -> None:
    layer: Any
    for layer in module.modules():
        if hasattr(layer, "compute_dtype"):
            if _is_repacked(layer):
                layer.state_dict()  # This undoes the repacking.
            layer.compute_dtype, layer.compute_type_is_set = dtype, True


def converted(
    model: Any, device: torch.device | None, dtype: torch.dtype | None, option: str
) -> Any:
    """The caller's model, or a copy if it has to change. `option` gave the type."""
    moves = device is not None and device != device_of(model)
    types = {each.dtype for each in model.parameters() if each.is_floating_point()}
    if not moves and (dtype is None or types | compute_dtypes(model) <= {dtype}):
        return model
    if is_offloaded(model) or has_custom_tensors(model):
        how = "offloaded" if is_offloaded(model) else f"quantised by {quantization(model)}"
        raise CrossentError(
            f"{type(model).__name__} is {how}, so it cannot be converted. Load it as you want it "
            "run, or leave out " + parameter("device" if moves else option)
        )
    model = copy.deepcopy(model)
    model = model.to(device) if moves else model
    if dtype is not None:
        # Buffers keep their type, as in `from_pretrained`: rotary frequencies need full precision.
        for weights in model.parameters():
            if weights.is_floating_point() and not hasattr(weights, "quant_state"):
                weights.data = weights.data.to(dtype)
        set_compute_dtype(model, dtype)
    return model
