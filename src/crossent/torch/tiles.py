"""A kernel and its gradient, run a tile of rows at a time on logits that are never stored whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, Protocol

import torch
from torch import Tensor

from crossent.distributions import Deferred
from crossent.kernels import Kernel
from crossent.kernels.arguments import Role, converted, full_shape, leaves
from crossent.kernels.tensors import launch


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
        return tensor[torch.unravel_index(rows, self.batch)]

    def put(self, tensor: Tensor, values: Tensor) -> None:
        """Write these rows of a contiguous tensor."""
        self._flat(tensor)[self.rows] = values.to(tensor.dtype)

    def _flat(self, tensor: Tensor) -> Tensor:
        return tensor.view(prod(self.batch), *tensor.shape[len(self.batch) :])


class Source(Protocol):
    """`Deferred` logits that can be computed by the tile."""

    def tile_dtype(self) -> torch.dtype: ...

    def tile_rows(self) -> int:
        """The most rows that a tile should have."""

    def fill(self, logits: Tensor, tile: Tile) -> None: ...

    def add_gradients(self, totals: dict[int, Tensor], slopes: Tensor, tile: Tile) -> None:
        """Given the gradient of a tile's logits, add those of the parts whose `id` has a total."""


def sweep(
    kernel: Kernel,
    arguments: tuple[Any, ...],
    kept: Tensor | None,
    slopes: Sequence[Tensor | None],
    wanted: Sequence[Tensor],
) -> tuple[list[Tensor], list[Tensor]]:
    """The kernel's outputs, and the gradients of the wanted tensors given the outputs' slopes.

    Every tensor has all the batch axes or none. Rows that are not kept are not computed: their
    outputs are 0. The gradients are in the working precision.
    """
    *shape, outcomes = full_shape(arguments)
    batch, dtype = tuple(shape), launch.working_dtype(arguments)
    sources: list[Any] = [leaf for leaf, _ in leaves(arguments) if isinstance(leaf, Deferred)]
    device = sources[0].device
    values = [
        torch.zeros(batch, dtype=dtype, device=device) for _ in range(kernel.outputs(arguments))
    ]
    totals = {id(each): _allocate(each.shape, dtype, device).zero_() for each in wanted}
    tiles = list(_tiles(batch, kept, min(source.tile_rows() for source in sources)))
    most = max((tile.size for tile in tiles), default=0)
    buffers = {id(each): _allocate((most, outcomes), each.tile_dtype(), device) for each in sources}

    for tile in tiles:
        taken, needed = _take(arguments, tile, buffers, totals)
        found = launch.evaluate(kernel, taken)
        for value, part in zip(values, found, strict=True):
            tile.put(value, part)
        tile_slopes = [None if slope is None else tile.take(slope) for slope in slopes]
        for number, (leaf, part) in enumerate(needed, 1):
            # The last gradient may replace its logits, which nothing reads again.
            spare = number == len(needed) and isinstance(leaf, Deferred)
            gradient = launch.gradient(kernel, taken, part, tile_slopes, found, overwrite=spare)
            if isinstance(leaf, Deferred):
                leaf.add_gradients(totals, gradient, tile)  # type: ignore[attr-defined]
            elif part is leaf:
                totals[id(leaf)] += gradient
            else:
                tile.put(totals[id(leaf)], gradient)
    return values, list(totals.values())


def _allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return launch.allocate(torch.empty(shape, dtype=dtype, device="meta"), device)


def _tiles(batch: tuple[int, ...], kept: Tensor | None, most: int) -> Iterator[Tile]:
    """The kept rows, in tiles of even size."""
    index = None if kept is None or kept.all() else kept.flatten().nonzero()[:, 0]
    rows = prod(batch) if index is None else len(index)
    count = -(-rows // most)
    for number in range(count):
        start, stop = rows * number // count, rows * (number + 1) // count
        yield Tile(batch, slice(start, stop) if index is None else index[start:stop], stop - start)


def _take(
    arguments: tuple[Any, ...], tile: Tile, buffers: dict[int, Tensor], totals: dict[int, Tensor]
) -> tuple[tuple[Any, ...], list[tuple[Any, Tensor]]]:
    """The arguments for one tile, and each leaf that needs a gradient with its part of the tile."""
    needed = []

    def take(leaf: Any, role: Role) -> Any:
        if isinstance(leaf, Deferred):
            part = buffers[id(leaf)][: tile.size]
            leaf.fill(part, tile)  # type: ignore[attr-defined]
        else:
            part = tile.take(leaf) if has_batch_axes(leaf, role) else leaf
        if any(
            id(each) in totals for each in (leaf.parts() if isinstance(leaf, Deferred) else [leaf])
        ):
            needed.append((leaf, part))
        return part

    return converted(arguments, take), needed


def has_batch_axes(leaf: Any, role: Role) -> bool:
    return isinstance(leaf, Tensor) and leaf.ndim > (role == "rows")
