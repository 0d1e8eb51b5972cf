"""What Transformers and Accelerate do not document: caches, layers, buffers and Hub files."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicLayer
from transformers.utils import cached_file, quantization_config


def find_file(name: str, file: str, revision: str | None) -> Path | None:
    """A file of a folder or of a model on the Hub, even offline, or None if there is none."""
    found = cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def gguf_options() -> dict[str, Any]:
    """Keywords that unpack a GGUF file's weights. Newer versions may fetch a kernel otherwise."""
    config = getattr(quantization_config, "GgufConfig", None)
    return {"quantization_config": config(dequantize=True)} if config else {}


@contextmanager
def without_mixed_precision(model: nn.Module) -> Iterator[None]:
    """Set aside the autocast that Accelerate puts round `forward`, and that training leaves on."""
    tables = [vars(each) for each in model.modules() if "_original_forward" in vars(each)]
    with ExitStack() as undo:
        for table in tables:
            if "forward" in table:
                undo.callback(table.update, forward=table["forward"])
                table["forward"] = table["_original_forward"]
        yield


def is_unfused_gelu(module: nn.Module) -> bool:
    """Whether this is GPT-2's tanh approximation of GELU, written out in elementary operations."""
    return type(module) is NewGELUActivation


def has_experts(model: nn.Module) -> bool:
    """Whether some layer routes tokens to experts. The settings for that have too many names."""
    names = (f"{name} {type(each).__name__}".lower() for name, each in model.named_modules())
    return any("experts" in name or "router" in name for name in names)


def float_buffers(module: nn.Module) -> list[Tensor]:
    """The floating-point buffers that the model uses. Before version 5, GPT-2 has an unused one."""
    used = (each for name, each in module.named_buffers() if not name.endswith(".masked_bias"))
    return list(filter(torch.is_floating_point, used))


def find_caches(output: Mapping[str, Any]) -> dict[str, Cache]:
    """The caches in a model's output, by keyword. Models differ in what they call them."""
    return {name: value for name, value in output.items() if isinstance(value, Cache)}


def cache_bytes(cache: Cache) -> int:
    """The size of the keys and values so far. Recurrent layers have none."""
    layers = (layer for layer in cache.layers if isinstance(layer, CacheLayerMixin))
    tensors = (tensor for layer in layers for tensor in (layer.keys, layer.values))
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


def preallocate(cache: Cache, length: int) -> None:
    """Give each full-attention layer of a float32 cache room for `length` tokens."""
    for index, layer in enumerate(cache.layers):
        if type(layer) is DynamicLayer and layer.is_initialized:
            cache.layers[index] = _PreallocatedLayer(layer.keys, layer.values, length)


class _PreallocatedLayer(DynamicLayer):  # type: ignore[misc]
    """Appends in place, where `DynamicLayer` copies all that it holds for each token.

    `StaticLayer` also does, but then attention reads and masks the part that is still empty.
    """

    def __init__(self, keys: Tensor, values: Tensor, length: int) -> None:
        super().__init__()
        # This initialises the layer. `lazy_initialization` has another signature in each version.
        super().update(keys, values)
        self._buffers, self._filled = (_buffer(keys, length), _buffer(values, length)), 0
        self.update(keys, values)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        start, self._filled = self._filled, self._filled + keys.shape[2]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, start : self._filled] = new
        self.keys, self.values = (buffer[:, :, : self._filled] for buffer in self._buffers)
        return self.keys, self.values


def _buffer(like: Tensor, length: int) -> Tensor:
    shape = (*like.shape[:2], length, like.shape[3])
    # NumPy asks for huge pages, which are quicker both to fill and to read.
    return torch.from_numpy(np.empty(shape, np.float32)) if like.is_cpu else like.new_empty(shape)
