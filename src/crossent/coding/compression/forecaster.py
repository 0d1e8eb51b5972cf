"""A language model as compression needs it: the same forecasts, a window or a token at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossent.coding.compression import stability
from crossent.coding.compression.container import MOST_CONTEXT, Identity
from crossent.coding.compression.decisions import TOLERANCE, Integers, Path, paths
from crossent.coding.compression.precision import true_float32
from crossent.coding.compression.spelling import Spelling
from crossent.coding.compression.stepping import Stepper
from crossent.errors import CompressionError, first_line
from crossent.lm.acceleration import Linear, accelerated
from crossent.lm.model import LanguageModel
from crossent.torch import products
from crossent.torch.probing import trial

MOST_DRIFT = TOLERANCE / 4
# One second pass is only a sample of what other machines may do, so it must be closer still.
MOST_SAMPLED_DRIFT = MOST_DRIFT / 3
_CHECKED_TOKENS, _ROWS = 8, 128
# Packing the weights takes as long as it saves in about so many steps.
_PACKED_FROM = 32


@dataclass(eq=False)
class Forecaster:
    """A model in float32, with its tokens' bytes."""

    model: LanguageModel
    spelling: Spelling
    identity: Identity
    _longest_checked: int = 0

    @property
    def longest_context(self) -> int:
        return min(self.model.longest_context or MOST_CONTEXT, MOST_CONTEXT)

    def starting_with(self, token: int) -> "Forecaster":
        return replace(self, identity=self.identity._replace(start=token))

    def path(self, ids: Integers) -> Path | None:
        """The decisions of a segment's tokens, unless another machine might not agree on them."""
        try:
            return self._checked_path(ids)
        except (IndexError, RuntimeError, TypeError) as error:
            reason = f"{self.identity.name} fails on {len(ids):,} tokens: {first_line(error)}"
            raise CompressionError(reason.rstrip(".")) from error

    def _checked_path(self, ids: Integers) -> Path | None:
        with stability.watching(self.model.module) as spiked:
            path = self.whole(ids)
        if spiked() or stability.has_repeats(ids):
            with stability.nudging(self.model.module):
                if path.drift(self.whole(ids)) > MOST_SAMPLED_DRIFT:
                    return None
        if len(ids) > self._longest_checked:
            for first in 0, max(len(ids) - _CHECKED_TOKENS, 0):
                self._check(ids, path, first)
            self._longest_checked = len(ids)
        return path

    def whole(self, ids: Integers) -> Path:
        """The decisions, from one pass over all the tokens."""
        module, parts, done = self.model.module, [], 0
        inputs, rows = torch.from_numpy(self._inputs(ids))[None], torch.arange(len(ids))
        with true_float32(module.device):
            for part in self.model.logits(inputs, rows, _ROWS):
                with torch.no_grad(), accelerated(module):
                    logits = part if isinstance(part, Tensor) else part.logits()
                parts.append(paths(self._probabilities(logits), ids[done : done + len(logits)]))
                done += len(logits)
        return Path(*map(np.concatenate, zip(*parts, strict=True)))

    @contextmanager
    def stepping(self, length: int) -> Iterator[Callable[[Integers], NDArray[np.float32]]]:
        """A function from each stream's next token to the probabilities of the one after it."""
        linear = products.Packing() if length > _PACKED_FROM else products.linear
        with self._stepper(length, linear) as step:
            device = self.model.module.device
            yield lambda ids: self._probabilities(step(torch.tensor(ids, device=device)[:, None]))

    def bytes_per_token(self) -> int:
        """What a stream's cache grows by."""
        with self._stepper(1) as step:
            step(torch.tensor([[self.identity.start]], device=self.model.module.device))
            return step.cached_bytes

    @contextmanager
    def _stepper(self, length: int, linear: Linear = products.linear) -> Iterator[Stepper]:
        module = self.model.module
        with true_float32(module.device), trial(module), accelerated(module, linear):
            yield Stepper(module, length)

    def _probabilities(self, logits: Tensor) -> NDArray[np.float32]:
        probabilities = torch.softmax(logits, -1, out=logits).cpu().numpy()
        if np.isnan(probabilities[:, 0]).any():
            raise CompressionError(f"the logits of {self.identity.name} hold NaN or infinity")
        return probabilities

    def _inputs(self, ids: Integers) -> Integers:
        return np.append(self.identity.start, ids[:-1])

    def _check(self, ids: Integers, whole: Path, first: int) -> None:
        """Go through a few of a segment's tokens as the decoder will.

        Its start shows a model whose positions depend on the length, and its end one whose cache
        forgets what a whole pass sees.
        """
        inputs, span = self._inputs(ids)[None], slice(first, first + _CHECKED_TOKENS)
        steps = np.split(inputs[:, : span.stop], range(first + 1, first + len(ids[span])), axis=1)
        with self._stepper(len(ids)) as step:
            device = self.model.module.device
            logits = torch.cat([step(torch.tensor(each, device=device)) for each in steps])
        stepwise = paths(self._probabilities(logits), ids[span])
        if (drift := stepwise.drift(Path(whole.digits[span], whole.odds[span]))) > MOST_DRIFT:
            raise CompressionError(
                f"the log-odds of {self.identity.name} move by {drift:.2g} when it runs a token at "
                f"a time, and only {MOST_DRIFT:g} is safe. The file might not open again, "
                "so use a shorter --context or another model"
            )
