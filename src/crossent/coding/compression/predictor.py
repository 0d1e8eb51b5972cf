"""A language model whose probabilities the decoder can reproduce, on any machine.

The encoder runs one forward pass for a segment, and the decoder runs a token at a time. Both run
in strict float32, and the encoder checks that the drift between them stays within the tolerance.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from crossent.coding.compression.container import MAX_CONTEXT, ModelIdentity
from crossent.coding.compression.decisions import TOLERANCE, DecisionPath, Integers, paths
from crossent.coding.compression.tokenizer import LosslessTokenizer
from crossent.errors import CompressionError, first_line, parameter
from crossent.internals.transformers import cache_bytes, find_caches, preallocate
from crossent.lm.acceleration import Linear, accelerated
from crossent.lm.model import LanguageModel, inference
from crossent.lm.packing import Row
from crossent.torch import products
from crossent.torch.probing import without_autocast

MAX_DRIFT = TOLERANCE / 4
# One perturbed pass only samples what other machines may do, so its limit is tighter.
MAX_SAMPLED_DRIFT = MAX_DRIFT / 3
_CHECKED_TOKENS, _ROWS = 8, 128
# Prepacking the weights pays for itself after about this many steps.
_PACKED_FROM = 32


_REPEAT_WINDOW, _MAX_REPEATS = 12, 7
_MAX_PEAK_RATIO = 10
# Enough to change how every later step rounds, as another machine would.
_PERTURBATION = 2.0**-22


@dataclass(eq=False)
class Predictor:
    """A float32 model and its tokenizer, which forecast by full passes or token by token."""

    model: LanguageModel
    tokenizer: LosslessTokenizer
    identity: ModelIdentity
    _checked_length: int = 0

    @property
    def max_context(self) -> int:
        return min(self.model.max_context or MAX_CONTEXT, MAX_CONTEXT)

    def starting_with(self, token: int) -> "Predictor":
        return replace(self, identity=self.identity._replace(start=token))

    def path(self, ids: Integers) -> DecisionPath | None:
        """A segment's decisions, or None if another machine might not reproduce them."""
        try:
            return self._checked_path(ids)
        except (IndexError, RuntimeError, TypeError) as error:
            reason = f"{self.identity.name} fails on {len(ids):,} tokens: {first_line(error)}"
            raise CompressionError(reason.rstrip(".")) from error

    def _checked_path(self, ids: Integers) -> DecisionPath | None:
        with spike_monitor(self.model.module) as spiked:
            path = self.full_pass(ids)
        # Rarely, a model magnifies its rounding errors: after a long run of one token, it can treat
        # later tokens as it does the first, with activations and drift a hundred times the usual.
        # Two cheap signs of that say when to measure the drift.
        if spiked() or has_repeats(ids):
            with perturbed_embeddings(self.model.module):
                if path.drift(self.full_pass(ids)) > MAX_SAMPLED_DRIFT:
                    return None
        if len(ids) > self._checked_length:
            for first in 0, max(len(ids) - _CHECKED_TOKENS, 0):
                self._check_incremental(ids, path, first)
            self._checked_length = len(ids)
        return path

    def full_pass(self, ids: Integers) -> DecisionPath:
        """A segment's decisions, from one forward pass over all its tokens."""
        module, parts, done = self.model.module, [], 0
        row = Row(self._inputs(ids), np.arange(len(ids)))
        with strict_float32(module.device):
            for part in self.model.logits([row], _ROWS):
                with torch.no_grad(), accelerated(module):
                    logits = part if isinstance(part, Tensor) else part.logits()
                parts.append(paths(self._probabilities(logits), ids[done : done + len(logits)]))
                done += len(logits)
        return DecisionPath(*map(np.concatenate, zip(*parts, strict=True)))

    @contextmanager
    def incremental(self, length: int) -> Iterator[Callable[[Integers], NDArray[np.float32]]]:
        """Incremental decoding: a function from each stream's token to its next probabilities."""
        linear = products.Packing() if length > _PACKED_FROM else products.linear
        with self._incremental(length, linear) as step:
            device = self.model.module.device
            yield lambda ids: self._probabilities(step(torch.tensor(ids, device=device)[:, None]))

    def bytes_per_token(self) -> int:
        """The size of the KV cache for one token of one stream."""
        with self._incremental(1) as step:
            step(torch.tensor([[self.identity.start]], device=self.model.module.device))
            return step.cached_bytes

    @contextmanager
    def _incremental(
        self, length: int, linear: Linear = products.linear
    ) -> Iterator["IncrementalModel"]:
        module = self.model.module
        with strict_float32(module.device), inference(module), accelerated(module, linear):
            yield IncrementalModel(module, length)

    def _probabilities(self, logits: Tensor) -> NDArray[np.float32]:
        probabilities = torch.softmax(logits, -1, out=logits).cpu().numpy()
        if np.isnan(probabilities[:, 0]).any():
            raise CompressionError(f"the logits of {self.identity.name} hold NaN or infinity")
        return probabilities

    def _inputs(self, ids: Integers) -> Integers:
        return np.append(self.identity.start, ids[:-1])

    def _check_incremental(self, ids: Integers, whole: DecisionPath, first: int) -> None:
        """Check that incremental decoding reproduces the full pass, for a few tokens.

        At a segment's start, this catches position encodings that depend on the length. At its
        end, it catches a KV cache that drops what the full pass attends to.
        """
        inputs, span = self._inputs(ids)[None], slice(first, first + _CHECKED_TOKENS)
        steps = np.split(inputs[:, : span.stop], range(first + 1, first + len(ids[span])), axis=1)
        with self._incremental(len(ids)) as step:
            device = self.model.module.device
            logits = torch.cat([step(torch.tensor(each, device=device)) for each in steps])
        stepwise = paths(self._probabilities(logits), ids[span])
        if (
            drift := stepwise.drift(DecisionPath(whole.digits[span], whole.odds[span]))
        ) > MAX_DRIFT:
            raise CompressionError(
                f"the log-odds of {self.identity.name} move by {drift:.2g} when it runs a token at "
                f"a time, and only {MAX_DRIFT:g} is safe. The file might not open again, "
                "so use a shorter " + parameter("context") + " or another model"
            )


class IncrementalModel:
    """Runs a model token by token with a KV cache, for streams of at most `length` tokens."""

    def __init__(self, module: Any, length: int) -> None:
        self._module, self._length = module, length
        self._cache: dict[str, Any] = {}
        can_skip = "logits_to_keep" in inspect.signature(module.forward).parameters
        self._last_only = {"logits_to_keep": 1} if can_skip else {}

    def __call__(self, ids: Tensor) -> Tensor:
        """The next logits, given `ids` of shape (streams, 1), or (streams, n) the first time."""
        output = self._module(
            input_ids=ids, use_cache=True, return_dict=True, **self._cache, **self._last_only
        )
        if not self._cache:
            self._cache = find_caches(output)
            if not self._cache:
                raise CompressionError(
                    f"{type(self._module).__name__} keeps no cache, which decoding needs"
                )
            for cache in self._cache.values():
                preallocate(cache, self._length)
        logits: Tensor = output.logits[:, -1]
        return logits

    @property
    def cached_bytes(self) -> int:
        """The size of the KV cache so far."""
        return sum(map(cache_bytes, self._cache.values()))


@contextmanager
def strict_float32(device: torch.device) -> Iterator[None]:
    """Turn off autocast, TF32 and bfloat16 products, and then restore the caller's settings."""
    backends: Any = torch.backends
    with ExitStack() as undo, without_autocast(device):

        def change(owner: Any, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for library in backends.cuda, backends.mkldnn:
            change(library.matmul, "fp32_precision", "ieee")
        for library in backends.cudnn, backends.mkldnn:
            change(library.conv, "fp32_precision", "ieee")
        # The older setting cannot be read while those above contradict it.
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if _onednn_rounds():
            change(backends.mkldnn, "enabled", False)
        yield


def _onednn_rounds() -> bool:
    """Whether ONEDNN_DEFAULT_FPMATH_MODE makes oneDNN round inputs. PyTorch cannot undo it."""
    values = torch.full((64, 64), 1 + 2.0**-16, device="cpu")
    return not products.linear(values, torch.eye(64, device="cpu"), onednn_from=0).equal(values)


def has_repeats(ids: NDArray[np.intp]) -> bool:
    """Whether one token makes up most of some window of 12."""
    windows = sliding_window_view(ids, min(_REPEAT_WINDOW, len(ids)))
    return bool((windows == windows[:, :1]).sum(1).max() > _MAX_REPEATS)


@contextmanager
def spike_monitor(module: nn.Module) -> Iterator[Callable[[], bool]]:
    """Yields a function: did the middle layer's activations spike, or could it not be seen?"""
    lists = (each for each in module.modules() if isinstance(each, nn.ModuleList))
    layers, calm = max(lists, key=len, default=[module]), []

    def record(layer: nn.Module, inputs: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        if isinstance(hidden, Tensor) and hidden.ndim == 3 and hidden.shape[1] > 1:
            peaks = hidden[0, 1:].abs().amax(-1)
            calm.append(bool(peaks.max() < _MAX_PEAK_RATIO * peaks.min()))

    with layers[len(layers) // 2].register_forward_hook(record):
        yield lambda: not (calm and all(calm))


@contextmanager
def perturbed_embeddings(module: Any) -> Iterator[None]:
    """Perturb the embeddings in their last digits."""
    generator = torch.Generator().manual_seed(0)

    def perturb(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        noise = torch.randn(output.shape, generator=generator, device="cpu")
        return output + output * (_PERTURBATION * noise).to(output)

    with module.get_input_embeddings().register_forward_hook(perturb):
        yield
