"""A batch of tokens: their logits and labels, their statistics, and the reduction of a loss."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from crossent.distributions import Deferred, Logits, Rows, is_readable
from crossent.distributions.reading import deferred_rows
from crossent.errors import CrossentError, LabelError, ShapeError
from crossent.kernels import Labels
from crossent.kernels.arguments import arrays_of
from crossent.kernels.training import DIVERGENCES, Soft, Teacher, token_statistics
from crossent.torch import tiled
from crossent.torch.head import check_positive


def logit_rows(logits: Any, name: str, softcap: float | None = None) -> Rows:
    """A tensor of logits with the outcomes last, or a head."""
    check_positive(softcap=softcap)
    logits = logits.values if isinstance(logits, Logits) else logits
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


class Batch:
    """Logits, with whatever they are judged against."""

    def __init__(
        self, logits: Rows, target: Tensor | None = None, ignore_index: int = -100
    ) -> None:
        self.logits = logits
        self.shape, self.outcomes = tuple(logits.values.shape[:-1]), logits.values.shape[-1]
        self.soft: Soft | None = None
        self.teacher: Teacher | None = None
        self.kept: Tensor | None = None
        self.labels: Tensor | None = None
        if target is not None:
            self._check(target, "target")
            if target.is_floating_point():
                raise LabelError(f"target must hold class indices, not {target.dtype}")
            self.kept = target.long() != ignore_index
            self.labels = torch.where(self.kept, target.long(), 0)
            self._check_range(self.labels, ignore_index)

    def _check(self, tensor: Any, name: str) -> None:
        if not isinstance(tensor, Tensor):
            raise CrossentError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tuple(tensor.shape) != self.shape:
            raise ShapeError(
                f"{name} has shape {tuple(tensor.shape)}, but logits for {self.outcomes} classes "
                f"need one value for each token: shape {self.shape}"
            )

    def _check_range(self, labels: Tensor, ignore_index: int) -> None:
        """Where the labels cannot be read, the kernels give NaN for one out of range."""
        if (
            torch.compiler.is_compiling()
            and labels.is_cpu
            and not torch._C._are_functorch_transforms_active()
        ):
            known = ((labels >= 0) & (labels < self.outcomes)).all()
            torch._assert_async(known, "a target is out of bounds for the number of classes")
        elif is_readable(labels) and (wrong := (labels < 0) | (labels >= self.outcomes)).any():
            place = wrong.nonzero()[0].tolist()
            raise LabelError(
                f"target{place or ''} is {labels[tuple(place)]}, which is out of bounds: the "
                f"classes are 0 to {self.outcomes - 1}, and ignore_index is {ignore_index}"
            )

    def any(self, condition: Tensor) -> bool:
        """Whether this holds for a token that is not ignored."""
        return bool((condition if self.kept is None else condition & self.kept).any())

    def statistics(self, names: Sequence[str]) -> dict[str, Tensor]:
        """Each token's statistics, which are 0 where it is ignored."""
        arguments = self._arguments(names)
        if self._is_deferred(arguments):
            values = tiled.run(token_statistics, arguments, self.kept)
        else:
            values = token_statistics(*arguments)
        found = dict(
            zip(arguments[0], values if isinstance(values, tuple) else [values], strict=True)
        )
        kept = self.kept
        return {name: found[name] if kept is None else found[name].where(kept, 0) for name in names}

    def loss(
        self,
        factors: dict[str, Any],
        reduction: str,
        token_weight: Tensor | None,
        token_count: Any,
        shares: Tensor | None = None,
    ) -> Tensor:
        """The sum of the named statistics times their factors, reduced over the tokens.

        A mean divides by `token_count`, or else by the `shares` (1 each) of the tokens kept.
        """
        if reduction not in ("none", "sum", "mean"):
            raise CrossentError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
        if token_count is not None and reduction != "mean":
            raise CrossentError(
                f"token_count is what a mean divides by, but reduction is {reduction!r}"
            )
        weight = self.kept if self.kept is not None else self.ones()
        weight = weight.to(self.ones().dtype)
        if reduction == "mean":
            count = (
                (weight if shares is None else weight * shares).sum()
                if token_count is None
                else self.ones().new_zeros(()) + token_count
            )
            # With no token to count, the loss is 0 and not 0/0.
            weight = weight / count.where(count != 0, 1)
        if token_weight is not None:
            self._check(token_weight, "token_weight")
            weight = weight * (
                token_weight if self.kept is None else token_weight.where(self.kept, 0)
            )

        arguments = self._arguments(list(factors))
        if reduction != "none" and self._is_deferred(arguments):
            weights = [weight * factors[name] if name in factors else None for name in arguments[0]]
            return tiled.total(token_statistics, arguments, tuple(weights), self.kept)
        weights, values = (
            [weight * factor for factor in factors.values()],
            self.statistics(list(factors)),
        )
        losses: Tensor = token_statistics.weighted(torch, tuple(weights), tuple(values.values()))  # type: ignore[arg-type]
        return losses if reduction == "none" else losses.sum()

    def ones(self) -> Tensor:
        """1 for each token, in the working precision."""
        values = self.logits.values
        dtype = torch.promote_types(values.dtype, torch.float32)
        return torch.ones(self.shape, dtype=dtype, device=values.device)

    def _arguments(self, names: Sequence[str]) -> tuple[Any, ...]:
        """The kernel's arguments. Its names include those that the gradient will need."""
        names = list(names)
        if any(name not in DIVERGENCES for name in names):
            names += ["top", "rest"] + ["soft_mass"] * ("soft" in names)
        labels = Labels(self.labels) if "nll" in names else None
        return tuple(names), self.logits, labels, self.soft, self.teacher

    @staticmethod
    def _is_deferred(arguments: tuple[Any, ...]) -> bool:
        return any(isinstance(array, Deferred) for array in arrays_of(arguments))
