"""Sums over the ranks of a process group, which hold other tokens or other words."""

from __future__ import annotations

from math import nan
from typing import Any

import torch
from torch import Tensor, distributed

from crossent.distributions import is_readable
from crossent.errors import CrossentError
from crossent.internals.torch import assert_in_graph


def check_group(group: Any) -> None:
    if group is None or isinstance(group, distributed.ProcessGroup):
        return
    if group == distributed.GroupMember.NON_GROUP_MEMBER:
        raise CrossentError("this rank is not a member of the group")
    raise CrossentError(
        "group must be a process group, such as torch.distributed.group.WORLD or "
        f"mesh.get_group(), not {type(group).__name__}"
    )


def members(group: Any) -> list[int]:
    return distributed.get_process_group_ranks(group)


def check_equal(group: Any, values: Tensor, message: str, tolerance: float = 0.0) -> None:
    """Raise on every rank unless all have the same values, to this share of their usual size.

    On a GPU, an assertion stops the program.
    """
    extremes = torch.stack([values, -values])
    distributed.all_reduce(extremes, distributed.ReduceOp.MAX, group=group)
    equal = extremes.sum(0).max() <= tolerance * extremes.double().abs().mean()
    if not is_readable(equal):
        assert_in_graph(equal, message)
    elif not equal:
        raise CrossentError(message)


def with_summed_gradient(group: Any, tensor: Tensor) -> Tensor:
    """A tensor that is the same on every rank, each of which finds a part of its gradient."""
    return _SummedGradient.apply(tensor, group)  # type: ignore[no-any-return]


def sum_over(group: Any, total: Tensor) -> Tensor:
    """The sum of every rank's total."""
    return _AllReduce.apply(total.double(), group).to(total.dtype, copy=True)  # type: ignore[no-any-return]


def mean_over(group: Any, total: Tensor, count: Tensor, tokens: Tensor) -> Tensor:
    """The sum of the ranks' totals over the sum of their counts, from one all-reduce."""
    sums = _AllReduce.apply(torch.stack([total.double(), count, tokens]), group)
    # A mean over no tokens is 0. Over some, with nothing to divide by, it is NaN.
    divisor = sums[1].where(sums[1] > 0, nan).where(sums[2] > 0, 1)
    return (sums[0] / divisor).to(total.dtype)  # type: ignore[no-any-return]


class _AllReduce(torch.autograd.Function):
    """A sum whose gradient, once averaged over the ranks, is that of one process.

    The gradient of an all-reduce is another all-reduce. Every rank holds the same loss, and so the
    same gradient of it, which makes that one a multiplication.
    """

    @staticmethod
    def forward(values: Tensor, group: Any) -> Tensor:
        sums = values.clone()
        distributed.all_reduce(sums, group=group)
        return sums

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Any], output: Tensor) -> None:
        ctx.ranks = distributed.get_world_size(inputs[1])

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None]:
        return grads * ctx.ranks, None


class _SummedGradient(torch.autograd.Function):
    @staticmethod
    def forward(tensor: Tensor, group: Any) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Any], output: Tensor) -> None:
        ctx.group = inputs[1]

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None]:
        sums = grads.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(sums, group=ctx.group)
        return sums, None


class KeptGroup:
    """A module's process group, which PyTorch can neither copy nor pickle.

    A copy shares the group. A pickle records only whether it was the whole world.
    """

    def __init__(self, group: Any) -> None:
        check_group(group)
        self.group, self.pickled = group, ""

    def get(self) -> Any:
        if self.pickled == "subgroup":
            raise CrossentError(
                "a subgroup does not survive pickling. Set the loss's group, or patch the model, "
                "again."
            )
        return distributed.group.WORLD if self.pickled else self.group

    def __deepcopy__(self, memo: Any) -> KeptGroup:
        return self

    def __getstate__(self) -> dict[str, Any]:
        if self.group is None:
            return self.__dict__
        world = self.group is distributed.group.WORLD
        return {"group": None, "pickled": "world" if world else "subgroup"}
