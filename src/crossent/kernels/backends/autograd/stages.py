"""A formula on rows whose outcomes are split across the ranks of a process group.

A formula reads a row only through sums, maxima and picks, so it can run in stages, one for each.
Stage n is a kernel: it is told the first n results, and stops with this rank's part of the next.
The host runs the formula too, on rows of no outcomes. At each reduction it launches that stage and
combines the ranks' parts, which are a few numbers for each row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import nan
from typing import Any, NamedTuple, NoReturn, cast

import torch
from torch import Tensor, distributed

from crossent.distributions import namespace
from crossent.errors import CrossentError
from crossent.internals.distributed import group_named
from crossent.kernels.backends.arguments import (
    Arguments,
    Labels,
    Role,
    argument_group,
    arrays_of,
    full_shape,
    map_leaves,
)
from crossent.kernels.backends.autograd import launch
from crossent.kernels.backends.protocol import (
    FastPath,
    Formula,
    OnlineSoftmax,
    Operations,
    Rescale,
    Row,
    Terms,
    Value,
    as_tuple,
    from_tuple,
)
from crossent.kernels.backends.reference import ArrayOperations


@argument_group
class Share(NamedTuple):
    """This rank's outcomes begin at `start`, among so many. Labels number them all."""

    group_name: str
    start: int
    outcomes: int


def across_ranks(formula: Formula, arguments: Arguments, share: Share) -> tuple[Formula, Arguments]:
    """The call that runs a formula on this rank's share of each row. Every rank must make it."""
    wrapper = _PER_OUTCOME if formula.per_outcome else _PER_ROW
    return wrapper, (_slots(formula.outputs(arguments)), formula.name, share, arguments)


def _slots(outputs: int) -> tuple[None, ...]:
    """The first argument of a formula that has as many outputs as that has items."""
    return (None,) * outputs


def _lowest(bits: int) -> float:
    return torch.finfo(torch.float64 if bits == 64 else torch.float32).min


class _Reached(Exception):
    """A stage has come to its reduction. The arguments are this rank's results."""


class _Stage(OnlineSoftmax):
    """A back end's `Operations`, with the results of the first reductions known."""

    def __init__(self, xp: Operations, known: Sequence[tuple[Value, ...]]) -> None:
        self.xp, self.known = xp, list(known)
        self.bits, self.where, self.each, self.one_hot = xp.bits, xp.where, xp.each, xp.one_hot
        self.exp, self.log, self.log1p = xp.exp, xp.log, xp.log1p

    def _reduction(self, local: Callable[[], Any]) -> tuple[Value, ...]:
        if not self.known:
            raise _Reached(*as_tuple(local()))
        return self.known.pop(0)

    def sum(self, term: Terms, *rows: Row) -> Any:
        return from_tuple(self._reduction(lambda: self.xp.sum(term, *rows)))

    def pick(self, row: Row, label: Labels) -> Value:
        return self._reduction(lambda: self.xp.pick(row, label))[0]

    def max_and_sums(self, terms: Terms, rescale: Rescale, row: Row) -> tuple[Value, list[Value]]:
        xp = self.xp

        def local() -> tuple[Value, ...]:
            if isinstance(xp, OnlineSoftmax):
                top, sums = xp.max_and_sums(terms, rescale, row)
                return top, *sums
            top = xp.max(lambda x: x, row)
            top = xp.where(top > _lowest(xp.bits), top, _lowest(xp.bits))
            return top, *xp.sum(lambda x: terms(x, top), row)

        top, *sums = self._reduction(local)
        return top, sums

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Value:
        return full()


def _stage(xp: Operations, slots: Any, name: str, arguments: Arguments, known: Arguments) -> Any:
    try:
        return Formula.by_name[name].program(cast(Operations, _Stage(xp, known)), *arguments)
    except _Reached as reached:
        return reached.args


def _last_stage(xp: Operations, name: str, arguments: Arguments, known: Arguments) -> Any:
    return _stage(xp, (), name, arguments, known)


_STAGE, _LAST_STAGE = Formula(_stage, outputs=None), Formula(_last_stage, per_outcome=True)


class _Host(ArrayOperations, OnlineSoftmax):
    """`Operations` whose reductions are those of all the ranks."""

    def __init__(self, name: str, share: Share, arguments: Arguments) -> None:
        like = arrays_of(arguments)[0]
        super().__init__(namespace(like), 8 * launch.working_dtype(arguments).itemsize, like)
        self.name, self.share, self.group = name, share, group_named(share.group_name)
        *self.batch, self.width = full_shape(arguments)
        self.arguments = map_leaves(
            arguments, lambda leaf, role: leaf - share.start if role == "labels" else leaf
        )
        self.known: list[tuple[Tensor, ...]] = []

    def run(self) -> Any:
        def emptied(leaf: Tensor, role: Role) -> Any:
            return self.argument(leaf[..., :0] if role == "rows" else leaf, role)

        program = Formula.by_name[self.name].program
        return program(cast(Operations, self), *map_leaves(self.arguments, emptied))

    def _local(self, *of_nothing: float) -> Tensor:
        """This rank's results of the next reduction, stacked. It may have no outcomes."""
        shape = (len(of_nothing), *self.batch, 1)
        parts = torch.empty(shape, dtype=self.dtype, device=self.device)
        if self.width:
            call = _slots(len(parts)), self.name, self.arguments, tuple(self.known)
            launch.fill(_STAGE, call, parts[..., 0].unbind())
        else:
            for part, number in zip(parts, of_nothing, strict=True):
                part.fill_(number)
        return parts

    def _learn(self, *results: Tensor) -> tuple[Tensor, ...]:
        self.known.append(tuple(each[..., 0] for each in results))
        return results

    def sum(self, term: Callable[..., Any], *rows: Any) -> Any:
        sums = self._local(*[0.0 for _ in as_tuple(term(*rows))])
        distributed.all_reduce(sums, group=self.group)
        return from_tuple(self._learn(*sums))

    def pick(self, row: Any, label: Labels) -> Any:
        index, (_, start, outcomes) = label.values, self.share
        picked = self._local(0.0)[0].where((index >= 0) & (index < self.width), 0)
        distributed.all_reduce(picked, group=self.group)
        return self._learn(picked.where((index >= -start) & (index < outcomes - start), nan))[0]

    def max_and_sums(self, terms: Terms, rescale: Rescale, row: Any) -> Any:
        mine = self._local(_lowest(self.bits), *[0.0 for _ in terms(row, row)])
        everyone = mine.new_empty(self.group.size(), *mine.shape)
        distributed.all_gather(list(everyone), mine, group=self.group)
        tops: Any
        sums: Any
        tops, *sums = everyone.unbind(1)
        rescaled: Any = rescale(sums, tops, top := tops.amax(0))
        top, *sums = self._learn(top, *[each.sum(0) for each in rescaled])
        return top, sums


class _AcrossRanks(launch.Composite):
    def fill(self, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
        host = _Host(*arguments[1:])
        results = host.run()
        if self.per_outcome:
            launch.fill(_LAST_STAGE, (host.name, host.arguments, tuple(host.known)), outputs)
        else:
            for output, result in zip(outputs, as_tuple(results), strict=True):
                output.copy_(result[..., 0])


def _gradient_rule(
    arguments: Arguments, wanted: object, grads: Arguments, values: Arguments
) -> tuple[Formula, Arguments] | None:
    _, name, share, inner = arguments
    call = Formula.by_name[name].gradient(inner, wanted, grads, values)
    return None if call is None else across_ranks(*call, share)


def _per_row(xp: Operations, *arguments: Any) -> NoReturn:
    """What the reference would run. It sees one rank's outcomes, and so has no right answer."""
    raise CrossentError(
        "a vocabulary that is split across ranks has only first derivatives, by logits or by the "
        "parts of a Head: none by soft targets or class weights, and no torch.func transforms"
    )


def _per_outcome(xp: Operations, *arguments: Any) -> NoReturn:
    _per_row(xp)


_PER_ROW = _AcrossRanks(_per_row, outputs=None, gradient=_gradient_rule)
_PER_OUTCOME = _AcrossRanks(_per_outcome, per_outcome=True)
