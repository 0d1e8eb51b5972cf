"""A batch of tokens: their logits and labels, their statistics, and the reduction of a loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan, prod
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred, Rows, deferred_rows, is_readable
from crossent.errors import CrossentError, LabelError, ShapeError
from crossent.internals.torch import assert_in_graph, is_dtensor, is_transformed
from crossent.kernels import Labels
from crossent.kernels.backends.arguments import Arguments, Role, arrays_of, map_leaves
from crossent.kernels.backends.autograd import operators
from crossent.kernels.backends.autograd.stages import across_ranks
from crossent.kernels.backends.protocol import Formula, as_tuple
from crossent.kernels.formulas.training import SoftTargets, Teacher, token_statistics, with_saved
from crossent.torch import tiled
from crossent.torch.head import Head, HeadTensor, check_positive
from crossent.torch.ranks import check_group, mean_over, sum_over
from crossent.torch.tiles import TileSource
from crossent.torch.vocabulary import Vocabulary, replicated


def logit_rows(logits: Any, name: str, softcap: float | None = None) -> Rows:
    """A tensor of logits with the outcomes last, or a head."""
    check_positive(softcap=softcap)
    if isinstance(logits, HeadTensor) and softcap is None:
        logits = logits.as_head() or logits
    if isinstance(logits, Deferred):
        rows = deferred_rows(logits)
        if softcap is not None and rows.softcap is not None:
            raise CrossentError("softcap is given twice: to the Head, and to the loss")
    elif not isinstance(logits, Tensor) or not logits.is_floating_point():
        found = logits.dtype if isinstance(logits, Tensor) else type(logits).__name__
        raise CrossentError(f"{name} must be a floating-point tensor or a Head, not {found}")
    elif not logits.ndim or not logits.shape[-1]:
        raise ShapeError(f"{name} has shape {tuple(logits.shape)}, which leaves no outcomes")
    else:
        rows = Rows(logits, "logits")
    return rows if softcap is None else rows._replace(softcap=float(softcap))


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """Logits, with their targets or teacher."""

    logits: Rows
    labels: Tensor | None = None
    mask: Tensor | None = None
    """Which tokens are not ignored. The labels of the others are 0."""
    soft: SoftTargets | None = None
    teacher: Teacher | None = None
    vocab_size: int | None = None
    """Where it is given, any further outcomes are padding, and are left out."""

    @staticmethod
    def labelled(
        logits: Rows, target: Tensor | None, ignore_index: int, vocab_size: int | None = None
    ) -> TokenBatch:
        most = logits.values.shape[-1]
        if vocab_size is not None and not (isinstance(vocab_size, int) and 0 < vocab_size <= most):
            raise ShapeError(
                f"vocab_size must be an integer from 1 to the model's {most}, not {vocab_size!r}"
            )
        batch = TokenBatch(logits, vocab_size=vocab_size)
        if target is None:
            return batch
        target = batch.by_token(target, "target")
        if target.is_floating_point():
            raise LabelError(f"target must hold class indices, not {target.dtype}")
        mask = target.long() != ignore_index
        labels = target.long().where(mask, 0)
        _check_range(labels, batch.outcomes, ignore_index)
        return TokenBatch(logits, labels, mask, vocab_size=vocab_size)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.logits.values.shape[:-1])

    @property
    def outcomes(self) -> int:
        return self.vocab_size or int(self.logits.values.shape[-1])

    @property
    def vocabulary(self) -> Vocabulary:
        logits = self.logits.values
        if isinstance(logits, Head):
            return Vocabulary.of(logits.weight, 0, self.outcomes)
        return Vocabulary.of(logits, -1, self.outcomes)

    @property
    def dtype(self) -> torch.dtype:
        """The working precision."""
        return torch.promote_types(self.logits.values.dtype, torch.float32)

    def by_token(self, tensor: Any, name: str) -> Tensor:
        """A plain tensor with a value for each token, or else an error."""
        if not isinstance(tensor, Tensor):
            raise CrossentError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tuple(tensor.shape) != self.shape:
            raise ShapeError(
                f"{name} has shape {tuple(tensor.shape)}, but logits for {self.outcomes} classes "
                f"need one value for each token: shape {self.shape}"
            )
        return replicated(tensor, name)  # type: ignore[no-any-return]

    def any(self, condition: Tensor) -> bool:
        """Whether this holds for a token that is not ignored."""
        return bool(self._masked(condition).any())

    def at_labels(self, by_class: Tensor) -> Tensor:
        """Each token's value, from one for each class."""
        assert self.labels is not None
        index = self.labels.clamp(0, self.outcomes - 1).flatten()
        return by_class.gather(0, index).view(self.shape).to(self.dtype)

    def statistics(self, names: Sequence[str]) -> dict[str, Tensor]:
        """Each token's statistics, which are 0 where it is ignored."""
        return self._statistics(names, *self._call(names, None))

    def _statistics(
        self, names: Sequence[str], formula: Formula, arguments: Arguments
    ) -> dict[str, Tensor]:
        if _is_deferred(arguments):
            values = tiled.run(formula, arguments, self.mask)
        else:
            values = operators.run(formula, arguments)
        pairs = zip(names, as_tuple(values), strict=False)
        return {name: self._masked(value) for name, value in pairs}

    def loss(
        self,
        factors: dict[str, Any],
        reduction: str,
        token_weight: Tensor | None,
        token_count: Any,
        shares: Tensor | None = None,
        group: Any = None,
    ) -> Tensor:
        """The sum of the named statistics times their factors, reduced over the tokens.

        A mean divides by `token_count`, or else by the `shares` (1 each) of the tokens kept. The
        ranks of a `group` add up both their sums and what they would divide by.
        """
        check_reduction(reduction, token_count, group)
        token_count = replicated(token_count, "token_count")
        device = self.logits.values.device
        ones = self._masked(torch.ones(self.shape, dtype=self.dtype, device=device))
        if reduction == "mean" and group is None:
            count = _divisor(ones, shares, token_count)
            # A mean over no tokens is 0. Over some, with nothing to divide by, it is NaN.
            weight = self._masked(ones / count.where(count > 0, nan))
            return self._weighted(factors, weight, token_weight, None, summed=True)
        loss = self._weighted(factors, ones, token_weight, group, summed=reduction != "none")
        if reduction == "sum" and self.mask is not None:
            # As in PyTorch, a sum over no tokens has gradient 0 even once it is divided by 0.
            loss = loss.where(self.mask.any(), 0)
        if reduction == "mean":
            # In float32, a count of more than 2²⁴ tokens would be rounded.
            ones = ones.double()
            return mean_over(group, loss, _divisor(ones, shares, token_count), ones.sum())
        return loss if group is None else sum_over(group, loss / self.vocabulary.copies(group))

    def _weighted(
        self,
        factors: dict[str, Any],
        weight: Tensor,
        token_weight: Tensor | None,
        group: Any,
        summed: bool,
    ) -> Tensor:
        if token_weight is not None:
            weight = weight * self._masked(self.by_token(token_weight, "token_weight"))

        weights = tuple([weight * factor for factor in factors.values()])
        formula, arguments = self._call(list(factors), group)
        if summed and _is_deferred(arguments):
            unweighted = (None,) * (formula.outputs(arguments) - len(weights))
            return tiled.total(formula, arguments, weights + unweighted, self.mask)
        found = self._statistics(list(factors), formula, arguments)
        losses = operators.weighted(weights, list(found.values()))
        return losses.sum() if summed else losses

    def _masked(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values.where(self.mask, 0)

    def _call(self, wanted: Sequence[str], group: Any) -> tuple[Formula, Arguments]:
        """The formula for these statistics, and its arguments on this rank."""
        labels = Labels(self.labels) if "nll" in wanted else None
        arguments = with_saved(wanted), self.logits, labels, self.soft, self.teacher
        vocabulary, logits = self.vocabulary, self.logits.values
        if self.vocab_size is None and not any(map(_is_split, arrays_of(arguments))):
            return token_statistics, arguments
        if vocabulary.split is not None:
            hidden = logits.hidden if isinstance(logits, Head) else None
            targets = None if self.labels is None else self._masked(self.labels + 1)
            vocabulary.check_same_tokens(prod(self.shape), hidden, targets, group is not None)

        def take(leaf: Any, role: Role) -> Any:
            if isinstance(leaf, TileSource):
                return leaf.shard(vocabulary)
            return vocabulary.take(leaf, -1, "a teacher or target") if role == "rows" else leaf

        arguments = map_leaves(arguments, take)
        if vocabulary.split is None:
            return token_statistics, arguments
        return across_ranks(token_statistics, arguments, vocabulary.share)


def _is_split(array: Any) -> bool:
    return array.is_split if isinstance(array, Head) else is_dtensor(array)


def check_reduction(reduction: str, token_count: Any = None, group: Any = None) -> None:
    if reduction not in ("none", "sum", "mean"):
        raise CrossentError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
    if token_count is not None and reduction != "mean":
        raise CrossentError(f"token_count divides a mean, but reduction is {reduction!r}")
    if group is not None and reduction == "none":
        raise CrossentError("group takes a mean or a sum over the ranks, but reduction is 'none'")
    check_group(group)


def _divisor(ones: Tensor, shares: Tensor | None, token_count: Any) -> Tensor:
    if token_count is None:
        return (ones if shares is None else ones * shares).sum()
    count: Tensor = ones.new_zeros(()) + token_count
    if count.numel() != 1:
        raise ShapeError(f"token_count is one number, not of shape {tuple(count.shape)}")
    return count.reshape(())


def _is_deferred(arguments: tuple[Any, ...]) -> bool:
    return any(isinstance(array, Deferred) for array in arrays_of(arguments))


def _check_range(labels: Tensor, classes: int, ignore_index: int) -> None:
    """Where the labels cannot be read, the kernels give NaN for one out of range."""
    if not labels.is_cpu:
        return
    wrong = (labels < 0) | (labels >= classes)
    if torch.compiler.is_compiling() and not is_transformed():
        assert_in_graph(~wrong.any(), "a target is out of bounds for the number of classes")
    elif is_readable(labels) and wrong.any():
        place = wrong.nonzero()[0].tolist()
        raise LabelError(
            f"target{place or ''} is {labels[tuple(place)]}, which is out of bounds: the "
            f"classes are 0 to {classes - 1}, and ignore_index is {ignore_index}"
        )
