"""The output layer of a model, as logits that are never stored whole."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from math import inf
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError, ShapeError, first_line
from crossent.internals.torch import is_dtensor
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.protocol import Backend
from crossent.torch import gpu_products, products, tiled
from crossent.torch.tiles import Tile, TileSource
from crossent.torch.vocabulary import Vocabulary, word_dimension


@dataclass(frozen=True, eq=False)
class Head(TileSource):
    """An output layer's logits, computed a tile of rows at a time and never stored whole.

    It stands for softcap·tanh(scale·(hidden @ weight.T + bias)/softcap), of shape (..., outcomes).
    The losses accept it, and so does any measure with one value for each row. No term of a result
    or a gradient is dropped. Index it as you would the logits, on any axis but the last:
    `head[:, :-1]` or `head[mask]`.

    Under tensor parallelism, `weight` and `bias` are `DTensor`s sharded by word, and every rank has
    the same `hidden`, as a `DTensor` or not. The losses and `token_stats` take such a head.

    Args:
        hidden: Hidden states, of shape (..., features).
        weight: Of shape (outcomes, features).
        bias: Of shape (outcomes,).
        scale: A positive factor for the logits, as in Cohere and Granite.
        softcap: A soft limit on the logits, as in Gemma 2.
        tile_bytes: The most that a tile of logits takes: by default 128 MiB on the CPU, and up to
            1 GiB on a GPU.

    Raises:
        ShapeError: The shapes do not fit together.
        CrossentError: A number is not positive, a tensor is missing, or a `DTensor` is not
            sharded by word.

    Examples:
        >>> import crossent
        >>> crossent.entropy(Head(torch.randn(3, 8), torch.zeros(1024, 8)), base=2)
        tensor([10., 10., 10.])
    """

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None = None
    _: KW_ONLY
    scale: float = 1.0
    softcap: float | None = None
    tile_bytes: int | None = None

    def __post_init__(self) -> None:
        hidden, weight, bias = self.hidden, self.weight, self.bias
        if not all(
            isinstance(each, Tensor) for each in (hidden, weight, weight if bias is None else bias)
        ):
            raise CrossentError(
                "a Head takes tensors, such as Head(hidden, layer.weight, layer.bias)"
            )
        if is_dtensor(weight):
            word_dimension(weight, 0, "weight")
        elif is_dtensor(hidden) or is_dtensor(bias):
            name = "hidden" if is_dtensor(hidden) else "bias"
            raise CrossentError(f"{name} is a DTensor, but weight is not. Shard that by word.")
        if weight.ndim != 2 or hidden.shape[-1:] != weight.shape[1:] or not len(weight):
            raise ShapeError(
                f"hidden has shape {tuple(hidden.shape)} and weight has {tuple(weight.shape)}, but "
                "they must be (..., features) and (outcomes, features)"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ShapeError(f"bias has shape {tuple(bias.shape)}, not ({len(weight)},)")
        check_positive(scale=self.scale, softcap=self.softcap, tile_bytes=self.tile_bytes)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.hidden.shape[:-1], self.weight.shape[0])

    @property
    def is_split(self) -> bool:
        """Whether other ranks hold some of the words."""
        return is_dtensor(self.weight)

    def __getitem__(self, index: Any) -> Head:
        parts = index if isinstance(index, tuple) else (index,)
        if not (parts and isinstance(parts[-1], slice) and parts[-1] == slice(None)):
            if any(part is Ellipsis for part in parts[:-1]):
                raise ShapeError("a Head's last axis has the outcomes: end the index with a colon")
            # With this, an index that reaches the outcomes has too many parts.
            parts = (*parts, slice(None))
        hidden: Any = self.hidden
        try:
            # A DTensor takes no plain mask.
            return replace(
                self, hidden=(hidden.full_tensor() if is_dtensor(hidden) else hidden)[parts]
            )
        except IndexError as error:
            raise ShapeError(
                f"a Head is indexed on its batch axes, {self.shape[:-1]}: {first_line(error)}"
            ) from error

    __iter__ = None

    def parts(self) -> tuple[Any, ...]:
        return self.hidden, self.weight, self.bias, self.tile_bytes and int(self.tile_bytes)

    @classmethod
    def from_parts(cls, *parts: Any) -> Head:
        return cls(*parts[:3], tile_bytes=parts[3])

    def shard(self, vocabulary: Vocabulary) -> Head:
        weight = vocabulary.take(self.weight, 0, "a Head's weight")
        bias = None if self.bias is None else vocabulary.take(self.bias, 0, "a Head's bias")
        hidden, size = vocabulary.shared(self.hidden), vocabulary.size
        return HeadShard(hidden, weight, bias, size, tile_bytes=self.tile_bytes)

    def whole(self) -> Tensor:
        if self.is_split and not is_dtensor(self.hidden):
            raise CrossentError("weight is a DTensor, so for all its logits hidden must be one too")
        return torch.nn.functional.linear(self.hidden, self.weight, self.bias)

    def detached(self) -> Head:
        bias = None if self.bias is None else self.bias.detach()
        return replace(self, hidden=self.hidden.detach(), weight=self.weight.detach(), bias=bias)

    def gathered(self) -> Tensor:
        """`whole`, as a plain tensor. If the words are split, every rank must call it."""
        if not self.is_split:
            return self.whole()
        from torch.distributed.tensor import DTensor

        hidden = DTensor.from_local(self.hidden, self.weight.device_mesh)  # type: ignore[attr-defined]
        return replace(self, hidden=hidden).whole().full_tensor()  # type: ignore[attr-defined, no-any-return]

    def logits(self) -> Tensor:
        return scaled_and_capped(self.whole(), self.scale, self.softcap)

    def backend(self) -> Backend:
        if self.is_split:
            raise CrossentError(
                "weight is a DTensor, which only the losses and token_stats of crossent.torch take"
            )
        return tiled

    def prepared(self, batch: tuple[int, ...]) -> Head:
        """This head with these batch axes, in the type that autocast would multiply it in."""
        hidden, weight = self.hidden, self.weight
        dtype = autocast_dtype(hidden.device)
        if dtype is not None and weight.dtype != torch.float64:
            hidden, weight = hidden.to(dtype), weight.to(dtype)
        if hidden.dtype != weight.dtype or not weight.is_floating_point():
            raise CrossentError(
                f"hidden is {hidden.dtype} and weight is {weight.dtype}. "
                "Give them one floating-point type, or use autocast."
            )
        return self.from_parts(hidden.expand(*batch, -1), weight, *self.parts()[2:])

    def tile_dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._products.tile_dtype(self.weight)
        return dtype

    def tile_rows(self) -> int:
        row = self.outcomes * self.tile_dtype().itemsize
        return max(1, int(self.tile_bytes or self.default_tile_bytes()) // row)

    def fill(self, logits: Tensor, tile: Tile) -> None:
        self._products.fill_logits(logits, tile.take(self.hidden), self.weight, self.bias)

    def add_gradients(self, totals: dict[int, Tensor], grads: Tensor, tile: Tile) -> None:
        hidden, weight, bias = (totals.get(id(part)) for part in self.parts()[:3])
        if hidden is not None:
            tile.put(hidden, self._products.hidden_gradient(grads, self.weight))
        if weight is not None:
            self._products.add_weight_gradient(weight, grads, tile.take(self.hidden))
        if bias is not None:
            self._products.add_bias_gradient(bias, grads)

    @property
    def _products(self) -> Any:
        return gpu_products if launch.is_gpu(self.device) else products


@dataclass(frozen=True, eq=False)
class HeadShard(Head):
    """Some of the words of a `Head`, perhaps none, out of `vocab_size`."""

    vocab_size: int = 0

    def __post_init__(self) -> None:
        pass

    @property
    def outcomes(self) -> int:
        return self.vocab_size

    def parts(self) -> tuple[Any, ...]:
        return *super().parts(), self.vocab_size

    @classmethod
    def from_parts(cls, *parts: Any) -> Head:
        return cls(parts[0], parts[1], parts[2], parts[4], tile_bytes=parts[3])


class HeadTensor(Tensor):
    """A tensor that a head may stand for, such as the logits of a patched model."""

    def as_head(self) -> Head | None:
        raise NotImplementedError


def scaled_and_capped(raw: Tensor, scale: float, softcap: float | None) -> Tensor:
    return raw * scale if softcap is None else softcap * torch.tanh(raw * scale / softcap)


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The type that products are cast to on this device, if autocast is on."""
    on = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if on else None


def check_positive(**numbers: Any) -> None:
    """Raise unless each is None or a positive, finite number."""
    for name, number in numbers.items():
        if number is not None and not (isinstance(number, Real) and 0 < float(number) < inf):
            raise CrossentError(f"{name} must be a positive number, not {number!r}")
