"""A formula and its gradient, a tile of rows at a time, on logits that are never stored whole."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred
from crossent.kernels.backends.arguments import Arguments, Role, full_shape, leaves, map_leaves
from crossent.kernels.backends.autograd import gpu, launch
from crossent.kernels.backends.protocol import Formula
from crossent.torch.vocabulary import Vocabulary

_MIN_TILE_BYTES, _CPU_TILE_BYTES, _GPU_TILE_BYTES = 2**24, 2**27, 2**30
# With the largest output gradient scaled to this, float16 keeps all its digits for probabilities
# down to 1e-6, and has room for a logit's gradient that is a thousand times as large.
_FLOAT16_GRAD = 64.0


class Tile:
    """Some of the rows of a batch, numbered as if its axes were one."""

    def __init__(self, batch: tuple[int, ...], rows: slice | Tensor, size: int) -> None:
        self.batch, self.rows, self.size = batch, rows, size

    def take(self, tensor: Tensor) -> Tensor:
        """These rows of a tensor that starts with the batch axes. No others are copied."""
        if len(self.batch) <= 1 or tensor.is_contiguous():
            return self._flat(tensor)[self.rows]
        rows = self.rows
        if isinstance(rows, slice):
            rows = torch.arange(rows.start, rows.stop, device=tensor.device)
        # `torch.unravel_index` would copy the shape to the device, and wait for it.
        places = [rows // prod(self.batch[n + 1 :]) % size for n, size in enumerate(self.batch)]
        return tensor[tuple(places)]

    def put(self, tensor: Tensor, values: Tensor) -> None:
        """Write these rows of a contiguous tensor."""
        self._flat(tensor)[self.rows] = values.to(tensor.dtype)

    def _flat(self, tensor: Tensor) -> Tensor:
        return tensor.view(prod(self.batch), *tensor.shape[len(self.batch) :])


class TileSource(Deferred):
    """Deferred logits that can be computed by the tile."""

    def prepared(self, batch: tuple[int, ...]) -> TileSource:
        """These logits with these batch axes, ready for `fill`."""
        return self

    @property
    def outcomes(self) -> int:
        """The length of a row on all the ranks together, which must cut the same tiles."""
        return self.shape[-1]

    @abstractmethod
    def shard(self, vocabulary: Vocabulary) -> TileSource:
        """The logits of this rank's words."""

    def default_tile_bytes(self) -> int:
        if not launch.is_gpu(self.device):
            return _CPU_TILE_BYTES
        # Each tile reads and writes the whole gradient of the weights, so large ones pay. Those
        # of the reference need copies and temporaries too: they take half a byte for each logit.
        if gpu.uses_triton(self.device):
            return _GPU_TILE_BYTES
        logits = prod(self.shape[:-1]) * self.outcomes
        return min(max(logits // 2, _MIN_TILE_BYTES), _GPU_TILE_BYTES)

    @abstractmethod
    def tile_dtype(self) -> torch.dtype: ...

    @abstractmethod
    def tile_rows(self) -> int:
        """The most rows that a tile should have."""

    @abstractmethod
    def fill(self, logits: Tensor, tile: Tile) -> None: ...

    def add_gradients(self, totals: dict[int, Tensor], grads: Tensor, tile: Tile) -> None:
        """Given the gradient of a tile's logits, add those of the parts whose `id` has a total."""
        raise NotImplementedError(f"{type(self).__name__} has no gradient")


def sweep(
    formula: Formula,
    arguments: Arguments,
    mask: Tensor | None,
    grads: Sequence[Tensor | None],
    wanted: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """The formula's outputs, and the gradients of the wanted tensors given those of the outputs.

    Every tensor has all the batch axes or none. Rows outside the mask have outputs of 0, and no
    gradient. The gradients are in the working precision.
    """
    sources = [leaf for leaf, _ in leaves(arguments) if isinstance(leaf, TileSource)]
    if not launch.is_gpu(sources[0].device):
        return _sweep(formula, arguments, sources, mask, grads, wanted)

    # To select rows, the host would wait for the GPU. So all are computed, and then masked.
    def masked(values: Tensor) -> Tensor:
        return values if mask is None else values.where(mask, 0)

    grads = [None if grad is None else masked(grad) for grad in grads]
    loss_scale = _loss_scale(sources, grads) if wanted else None
    if loss_scale is not None:
        grads = [None if grad is None else grad * loss_scale for grad in grads]
    values, gradients = _sweep(formula, arguments, sources, None, grads, wanted)
    return list(map(masked, values)), [
        g if loss_scale is None else g.div_(loss_scale) for g in gradients
    ]


def _loss_scale(sources: list[TileSource], grads: Sequence[Tensor | None]) -> Tensor | None:
    """The factor that keeps a gradient from underflowing, if a tile is in float16.

    A loss scaler cannot do that: its scale arrives in the backward pass, when the tile has gone.
    """
    given = [grad for grad in grads if grad is not None and grad.numel()]
    if not given or all(source.tile_dtype() != torch.float16 for source in sources):
        return None
    return _FLOAT16_GRAD / torch.stack(given).abs().sum(0).max().clamp(min=1e-30)


def _sweep(
    formula: Formula,
    arguments: Arguments,
    sources: list[TileSource],
    mask: Tensor | None,
    grads: Sequence[Tensor | None],
    wanted: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    *shape, outcomes = full_shape(arguments)
    batch, dtype = tuple(shape), launch.working_dtype(arguments)
    device = sources[0].device
    values = [
        torch.zeros(batch, dtype=dtype, device=device) for _ in range(formula.outputs(arguments))
    ]
    totals = {id(each): _allocate(each.shape, dtype, device).zero_() for each in wanted}
    tiles = list(_tiles(batch, mask, min(source.tile_rows() for source in sources)))
    max_rows = max((tile.size for tile in tiles), default=0)
    buffers = {id(each): _buffer(max_rows, outcomes, each.tile_dtype(), device) for each in sources}

    for tile in tiles:
        taken, needed = _take(arguments, tile, buffers, totals)
        found = launch.evaluate(formula, taken)
        for value, part in zip(values, found, strict=True):
            tile.put(value, part)
        tile_grads = [None if grad is None else tile.take(grad) for grad in grads]
        for number, (leaf, part) in enumerate(needed, 1):
            # The last gradient may replace its logits, which nothing reads again.
            spare = number == len(needed) and isinstance(leaf, TileSource)
            gradient = launch.gradient(formula, taken, part, tile_grads, found, overwrite=spare)
            if isinstance(leaf, TileSource):
                leaf.add_gradients(totals, gradient, tile)
            elif part is leaf:
                totals[id(leaf)] += gradient
            else:
                tile.put(totals[id(leaf)], gradient)
    return values, list(totals.values())


def _allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return launch.allocate(torch.empty(shape, dtype=dtype, device="meta"), device)


def _buffer(rows: int, outcomes: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    # The fastest products of cuBLAS need each row to start on a multiple of 16 bytes.
    padding = -outcomes % 8 if launch.is_gpu(device) else 0
    return _allocate((rows, outcomes + padding), dtype, device)[:, :outcomes]


def _tiles(batch: tuple[int, ...], mask: Tensor | None, max_rows: int) -> Iterator[Tile]:
    """The rows in the mask, in tiles of even size."""
    index = None if mask is None or mask.all() else mask.flatten().nonzero()[:, 0]
    rows = prod(batch) if index is None else len(index)
    count = -(-rows // max_rows)
    for number in range(count):
        start, stop = rows * number // count, rows * (number + 1) // count
        yield Tile(batch, slice(start, stop) if index is None else index[start:stop], stop - start)


def _take(
    arguments: Arguments, tile: Tile, buffers: dict[int, Tensor], totals: dict[int, Tensor]
) -> tuple[tuple[Any, ...], list[tuple[Any, Tensor]]]:
    """The arguments for one tile, and each leaf that needs a gradient with its part of the tile."""
    needed = []

    def take(leaf: Any, role: Role) -> Any:
        if isinstance(leaf, TileSource):
            part = buffers[id(leaf)][: tile.size]
            leaf.fill(part, tile)
            made_from = leaf.parts()
        else:
            part = tile.take(leaf) if has_batch_axes(leaf, role) else leaf
            made_from = (leaf,)
        if any(id(each) in totals for each in made_from):
            needed.append((leaf, part))
        return part

    return map_leaves(arguments, take), needed


def has_batch_axes(leaf: Any, role: Role) -> bool:
    return isinstance(leaf, Tensor) and leaf.ndim > (role == "rows")
