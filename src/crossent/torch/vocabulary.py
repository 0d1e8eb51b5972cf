"""The words that a rank computes: its shard of a `DTensor`, without any padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError, ShapeError
from crossent.internals.torch import is_dtensor
from crossent.kernels.backends.autograd.stages import Share
from crossent.torch import ranks


def replicated(tensor: Any, name: str) -> Any:
    """The values of a `DTensor` that is whole on every rank. Anything else is left as it is."""
    if not is_dtensor(tensor):
        return tensor
    if not all(each.is_replicate() for each in tensor.placements):
        raise CrossentError(
            f"{name} is a DTensor with the placements {tensor.placements}, but every rank needs "
            "all of it: pass its full_tensor()"
        )
    return tensor.to_local()


def is_split_by_word(weight: Any) -> bool:
    """Whether this is a `DTensor` that a `Head` takes as its weight."""
    if not is_dtensor(weight):
        return False
    split = [each for each in weight.placements if not each.is_replicate()]
    return len(split) == 1 and split[0].is_shard(0)


def word_dimension(tensor: Any, axis: int, name: str) -> int:
    """The dimension of its mesh along which a `DTensor` is sharded by word."""
    from torch.distributed.tensor import Shard

    split = [(n, each) for n, each in enumerate(tensor.placements) if not each.is_replicate()]
    if len(split) == 1 and split[0][1] in (Shard(axis % tensor.ndim), Shard(axis)):
        return split[0][0]
    raise CrossentError(
        f"{name} is a DTensor with the placements {tensor.placements}, but must be sharded by word "
        "on one dimension of its mesh, and replicated on any other. Under fully_shard, compute the "
        "loss in the forward of the module that owns the weights. For ranks with other tokens, use "
        "the tensor-parallel mesh alone, and group=."
    )


@dataclass(frozen=True)
class Vocabulary:
    """So many words, of which this rank computes those from `start` up to `stop`."""

    size: int
    start: int
    stop: int
    split: Any = None
    """The `DTensor` whose shards these are, if any."""
    axis: int = -1
    """Its axis of words."""

    @staticmethod
    def of(tensor: Any, axis: int, size: int) -> Vocabulary:
        """The first `size` words on this axis of the logits, or of the output weights."""
        if not is_dtensor(tensor):
            return Vocabulary(size, 0, size)
        mesh, dimension = tensor.device_mesh, word_dimension(tensor, axis, "the model's output")
        # A DTensor is sharded as by `torch.chunk`, which may leave the last ranks nothing.
        step = -(-tensor.shape[axis] // mesh.size(dimension))
        start = step * mesh.get_local_rank(dimension)
        return Vocabulary(size, min(start, size), min(start + step, size), tensor, axis)

    @property
    def group(self) -> Any:
        return self.split.device_mesh.get_group(word_dimension(self.split, self.axis, ""))

    @property
    def share(self) -> Share:
        return Share(self.group.group_name, self.start, self.size)

    def take(self, tensor: Any, axis: int, name: str) -> Tensor:
        """This rank's words, from a tensor that has them all or is sharded as the model is."""
        start, width = self.start, self.stop - self.start
        if is_dtensor(tensor) and not all(each.is_replicate() for each in tensor.placements):
            self._check_split_alike(tensor, axis, name)
            tensor, start = tensor.to_local(), 0
        elif self.split is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise CrossentError(
                f"{name} needs a gradient, of which each rank would find only its words' part. "
                "Detach it, or shard it by word too."
            )
        whole: Tensor = replicated(tensor, name)
        return whole if whole.shape[axis] == width else whole.narrow(axis, start, width)

    def _check_split_alike(self, tensor: Any, axis: int, name: str) -> None:
        if self.split is None:
            raise CrossentError(
                f"{name} is a DTensor, but the model's output is not. Shard both, or neither."
            )
        theirs = tensor.device_mesh.get_group(word_dimension(tensor, axis, name))
        sizes = tensor.shape[axis], self.split.shape[self.axis]
        if sizes[0] != sizes[1] or ranks.members(theirs) != ranks.members(self.group):
            raise ShapeError(
                f"{name} has {sizes[0]} words on ranks {ranks.members(theirs)}, and the model's "
                f"output {sizes[1]} on {ranks.members(self.group)}. Pad and shard them alike."
            )

    def shared(self, hidden: Any) -> Tensor:
        """Hidden states for this rank's words. Their gradient is the sum of the ranks'."""
        whole: Tensor = hidden.full_tensor() if is_dtensor(hidden) else hidden
        return whole if self.split is None else ranks.with_summed_gradient(self.group, whole)

    def copies(self, group: Any) -> int:
        """How many ranks of a group hold this rank's tokens."""
        if self.split is None:
            return 1
        theirs = ranks.members(group)
        return sum([rank in theirs for rank in ranks.members(self.group)])

    def check_same_tokens(
        self, tokens: int, hidden: Any, labels: Tensor | None, has_group: bool
    ) -> None:
        """Raise on every rank unless they hold shards of the same logits.

        A weight that FSDP has sharded looks just like one that is split by word, but its ranks have
        different tokens. So hidden states that are not a `DTensor` are compared, by three sums
        for each token, and the labels by a checksum.
        """
        local, mesh = self.split.to_local(), self.split.device_mesh
        padded = self.split.shape[self.axis]
        whole = Vocabulary.of(self.split, self.axis, padded)
        misfit = (local.shape[self.axis] != whole.stop - whole.start) * (1 + self.group.rank())
        checksum = zero = torch.zeros((), dtype=torch.long, device=local.device)
        if labels is not None:
            checksum = (labels.flatten() * torch.arange(1, tokens + 1, device=zero.device)).sum()
        facts = torch.stack([zero + tokens, zero + padded, zero + misfit, checksum])
        # Along the other dimensions of the mesh, only `group=` allows for other tokens.
        for group in [self.group] if has_group else [mesh.get_group(n) for n in range(mesh.ndim)]:
            ranks.check_equal(group, facts, _OTHER_TOKENS + _OTHER_SHARDS)
            if hidden is not None and not is_dtensor(hidden) and tokens:
                sums = [hidden.detach()[..., n::3].sum(-1, dtype=torch.float64) for n in range(3)]
                # Copies may drift apart by rounding, where a kernel is not deterministic.
                drift = torch.finfo(hidden.dtype).eps ** 0.5 / 4
                ranks.check_equal(
                    group, torch.stack(sums).nan_to_num(0, 0, 0), _OTHER_TOKENS, drift
                )


_OTHER_TOKENS = (
    "the model's output is a DTensor sharded by word, but its ranks hold different tokens. Under "
    "fully_shard, compute the loss in the forward of the module that owns the weights, where they "
    "are whole. Under tensor parallelism, give every rank the same batch and targets."
)
_OTHER_SHARDS = (
    " If they have those, the shards are at fault: they must be those of torch.chunk, and "
    "DTensor.from_local needs the shape and stride of the whole."
)
