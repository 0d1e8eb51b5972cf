"""Faster CPU implementations of the costly steps in a float32 model's forward pass.

Matrix products take most of the time, and `products.linear` does them twice as fast as PyTorch's
default. Results differ only by rounding, and no weight is modified.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf, pi, sqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from crossent.internals.transformers import is_unfused_gelu
from crossent.torch import products

# The attention scores of a block of this many queries fit in the CPU's cache.
_QUERY_BLOCK = 384
# On shorter windows PyTorch's fused attention is as fast, and on longer ones it needs less memory.
_ATTENTION_LENGTHS = range(512, 4097)
# Every head of every layer repeats the same shapes, so oneDNN sets each up only once.
_product = partial(products.linear, onednn_from=2**21)

Linear = Callable[..., Tensor]


@contextmanager
def accelerated(model: nn.Module, linear: Linear = products.linear) -> Iterator[None]:
    """Within this context, linear layers, attention and GELU use the fast paths."""
    with ExitStack() as undo, _FastPaths(linear):
        for module in model.modules():
            # GPT-2's GELU makes eight passes over the model's widest activations.
            if is_unfused_gelu(module) and "forward" not in vars(module):
                module.forward = _gelu
                undo.callback(vars(module).pop, "forward", None)
        yield


class _FastPaths(TorchFunctionMode):
    """Intercepts PyTorch functions. A fast path returns None to fall back on the original."""

    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self._fast_paths: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
            functional.linear: partial(_linear, linear),
            torch.addmm: partial(_addmm, linear),
            functional.scaled_dot_product_attention: _attention,
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        fast, kwargs = self._fast_paths.get(func), kwargs or {}
        result = fast(*args, **kwargs) if fast and all(map(_is_plain, args)) else None
        return func(*args, **kwargs) if result is None else result


def _is_plain(value: Any) -> bool:
    """Whether this is a dense float32 CPU tensor, or None. Quantised weights are not."""
    plain = type(value) in (Tensor, nn.Parameter) and value.is_cpu and value.dtype == torch.float32
    return value is None or (plain and value.layout == torch.strided)


def _gelu(inputs: Tensor) -> Tensor:
    """(1 + tanh u)/2 is the sigmoid of 2u, which a CPU computes several times faster."""
    if not _is_plain(inputs):
        return functional.gelu(inputs, approximate="tanh")
    slope = inputs.new_tensor(sqrt(8 / pi))
    twice_u = torch.addcmul(slope, inputs, inputs, value=0.044715 * sqrt(8 / pi)).mul_(inputs)
    return twice_u.sigmoid_().mul_(inputs)


def _linear(linear: Linear, *args: Tensor, **kwargs: Any) -> Tensor | None:
    if kwargs or args[1].ndim != 2:
        return None
    inputs, weight, *bias = args
    rows = linear(inputs.reshape(-1, inputs.shape[-1]), weight, *bias)
    return rows.view(*inputs.shape[:-1], len(weight))


def _addmm(linear: Linear, *args: Tensor, **kwargs: Any) -> Tensor | None:
    """The linear layer of GPT-2 and its kin, whose weights are stored transposed."""
    if kwargs or args[0].shape != args[2].shape[1:]:
        return None
    bias, inputs, weight = args
    return linear(inputs, weight.T, bias)


def _attention(
    *args: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    **kwargs: Any,
) -> Tensor | None:
    """Causal or grouped-query attention, over a long window or for one decoding step."""
    if len(args) != 3 or attn_mask is not None or dropout_p or kwargs or args[0].ndim != 4:
        return None
    queries, keys, values = args
    if enable_gqa and queries.shape[2] == 1 and not is_causal:
        # Treat each group's heads as queries of one head, so that its keys are read only once.
        grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[3])
        result = functional.scaled_dot_product_attention(grouped, keys, values, scale=scale)
        return result.reshape(*queries.shape[:3], -1)
    if not is_causal or queries.shape[2] != keys.shape[2]:
        return None
    (batch, heads, length, dim), groups = queries.shape, keys.shape[1]
    if length not in _ATTENTION_LENGTHS:
        return None
    shared = queries.unflatten(1, (groups, -1)).transpose(2, 3)
    result = queries.new_empty(batch, length, groups, heads // groups, values.shape[-1])
    for row in range(batch):
        for group in range(groups):
            scaled = shared[row, group] * (dim**-0.5 if scale is None else scale)
            _attend(scaled, keys[row, group], values[row, group], result[row, :, group])
    return result.flatten(2, 3).transpose(1, 2)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, result: Tensor) -> None:
    """`queries` and `result` are (length, heads, dim), and the others (length, dim)."""
    keys, values, heads = keys.contiguous(), values.contiguous(), queries.shape[1]
    step = max(1, _QUERY_BLOCK // heads)
    mask = keys.new_full((step, step), -inf).triu(1)[:, None]
    # Start with the largest block of scores, so that the others can reuse its allocation.
    for start in reversed(range(0, len(keys), step)):
        end = min(start + step, len(keys))
        scores = _product(queries[start:end].flatten(0, 1), keys[:end])
        scores.view(-1, heads, end)[..., start:] += mask[: end - start, :, : end - start]
        torch.softmax(scores, -1, out=scores)
        result[start:end] = _product(scores, values[:end].T).unflatten(0, (-1, heads))
