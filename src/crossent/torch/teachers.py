"""The teacher of a distillation: logits, a head, or its likeliest outcomes as they were stored."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, log, nan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crossent.distributions import Rows, dtype_name, is_readable, sum_tolerance
from crossent.errors import CrossentError, DistributionError, LabelError, ShapeError
from crossent.kernels.backends.protocol import Backend
from crossent.kernels.formulas.divergences import Mixture
from crossent.kernels.formulas.training import Teacher
from crossent.torch import tiled
from crossent.torch.batch import TokenBatch, logit_rows
from crossent.torch.head import check_positive
from crossent.torch.tiles import Tile, TileSource
from crossent.torch.vocabulary import Vocabulary, replicated


class TopK(NamedTuple):
    """A teacher that was stored as its k likeliest outcomes for each token.

    The outcomes that are not listed count as one, for teacher and student alike, and a temperature
    applies to those k + 1. Where their mass is too small to show in the stored numbers, it is taken
    as the most that the rounding and the least listed probability allow.

    Attributes:
        log_probabilities: Of shape (..., k).
        indices: Distinct outcomes, of shape (..., k).

    Examples:
        >>> TopK(*torch.randn(4, 1000).log_softmax(-1).topk(20)).indices.shape
        torch.Size([4, 20])
    """

    log_probabilities: Tensor
    indices: Tensor


def read_teacher(
    teacher: Any, batch: TokenBatch, temperature: float, beta: float | None
) -> Teacher:
    """With `beta`, it is the teacher of a Jensen–Shannon divergence."""
    check_positive(temperature=temperature)
    remainder = None
    if isinstance(teacher, TopK):
        rows, remainder = _read_top_k(teacher, batch)
    else:
        rows = logit_rows(teacher, "teacher")
    theirs, ours = tuple(rows.values.shape), tuple(batch.logits.values.shape)
    fits = theirs[-1] == ours[-1] if batch.vocab_size is None else theirs[-1] >= batch.vocab_size
    if theirs[:-1] != ours[:-1] or not fits:
        least = min(theirs[-1], ours[-1])
        advice = (
            f". If they differ only by padding, pass vocab_size={least}, or the tokenizer's size"
        )
        raise ShapeError(
            f"the teacher's logits have shape {theirs}, but the student's have {ours}"
            + ("" if fits else advice)
        )
    mixture = None if beta is None else Mixture.of(float(beta))
    return Teacher(rows, 1 / float(temperature), remainder, mixture)


def _read_top_k(teacher: TopK, batch: TokenBatch) -> tuple[Rows, Tensor]:
    """The teacher as rows with NaN for what it does not list, and the log of the mass of that."""
    stored, indices = teacher
    if not isinstance(stored, Tensor) or not isinstance(indices, Tensor):
        raise CrossentError("TopK takes two tensors: log-probabilities, and then indices")
    stored, indices = replicated(stored, "log_probabilities"), replicated(indices, "indices")
    if (
        stored.shape != indices.shape
        or indices.shape[:-1] != batch.shape
        or indices.is_floating_point()
    ):
        raise ShapeError(
            "TopK takes log-probabilities and then integer indices, both of shape "
            f"{batch.shape} + (k,), not {stored.dtype} {tuple(stored.shape)} and "
            f"{indices.dtype} {tuple(indices.shape)}"
        )
    logs = stored.detach().to(torch.promote_types(stored.dtype, torch.float32))
    mass, known = logs.logsumexp(-1), ((indices >= 0) & (indices < batch.outcomes)).all(-1)
    known = known & (indices.sort(-1).values.diff() != 0).all(-1)
    precision = dtype_name(stored) if stored.itemsize == 2 else ""
    # Rounding a logarithm moves its probability by several times the type's epsilon.
    excessive = mass > 8 * sum_tolerance(precision, 0)
    if is_readable(indices):
        if batch.any(~known):
            raise LabelError(
                f"each row of TopK.indices must hold distinct outcomes below {batch.outcomes}"
            )
        if batch.any(excessive):
            raise DistributionError(
                "the probabilities in TopK sum to more than 1. Take log_softmax before topk."
            )
    remainder = _remainder(logs, mass, torch.finfo(stored.dtype).eps, batch.outcomes)
    indices = indices.long().clamp(0, batch.outcomes - 1)
    listed = ScatteredLogits(logs, indices, batch.outcomes, batch.outcomes)
    return Rows(listed, "logits"), torch.where(known & ~excessive, remainder, nan)


def _remainder(logs: Tensor, mass: Tensor, rounding: float, outcomes: int) -> Tensor:
    """The log of the probability that is not listed.

    Where that is lost in the rounding of the rest, it is the most that it can be: no more than
    that rounding, and no more than the least listed probability for each outcome left.
    """
    left = -mass.expm1()
    noise = 2 * torch.finfo(logs.dtype).eps + rounding / 2 * torch.special.entr(logs.exp()).sum(-1)
    bound = logs.amin(-1) + log(max(outcomes - logs.shape[-1], 1))
    return torch.where(left <= noise, noise.log().minimum(bound), left.log())


@dataclass(frozen=True, eq=False)
class ScatteredLogits(TileSource):
    """Log-probabilities at some outcomes, and NaN at the others."""

    logs: Tensor
    indices: Tensor
    width: int
    vocab_size: int
    """More than the width, where other ranks have the other outcomes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.logs.shape[:-1], self.width)

    @property
    def outcomes(self) -> int:
        return self.vocab_size

    def parts(self) -> tuple[Any, ...]:
        return self.logs, self.indices, self.width, self.vocab_size

    def shard(self, vocabulary: Vocabulary) -> ScatteredLogits:
        indices, width = self.indices - vocabulary.start, vocabulary.stop - vocabulary.start
        # Those of other ranks are sent to the first outcome, with the value that belongs there.
        mine, is_first = (indices >= 0) & (indices < width), indices == 0
        first = self.logs.where(is_first, -inf).amax(-1, keepdim=True)
        logs = self.logs.where(mine, first.where(is_first.any(-1, keepdim=True), nan))
        listed = slice(None if width else 0)
        indices = indices.where(mine, 0)
        return ScatteredLogits(logs[..., listed], indices[..., listed], width, vocabulary.size)

    def whole(self) -> Tensor:
        return self.logs.new_full(self.shape, nan).scatter(-1, self.indices, self.logs)

    def backend(self) -> Backend:
        return tiled

    def tile_dtype(self) -> torch.dtype:
        return self.logs.dtype

    def tile_rows(self) -> int:
        return max(1, self.default_tile_bytes() // (self.outcomes * self.logs.itemsize))

    def fill(self, logits: Tensor, tile: Tile) -> None:
        logits.fill_(nan).scatter_(-1, tile.take(self.indices), tile.take(self.logs))
