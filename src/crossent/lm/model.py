"""A causal model as a function from windows to logits, which a `Head` stands in for if it can."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.lm.acceleration import accelerated
from crossent.lm.loading import Loaded
from crossent.torch import Head
from crossent.torch.probing import (
    OutputLayer,
    UnsupportedModelError,
    output_layer,
    trial,
    without_autocast,
)

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")


@dataclass(frozen=True)
class Model:
    """A model as it was run. Only one loaded by name has a `revision`.

    `head` says whether it was scored through a `Head`, and not from its own logits.
    """

    name: str
    revision: str | None
    dtype: str
    device: str
    head: bool


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """A model that has been tried. Without a `layer`, it is scored from its own logits."""

    module: Any
    description: Model
    layer: OutputLayer | None
    outcomes: int

    @property
    def longest_context(self) -> int | None:
        config = self.module.config.get_text_config()
        lengths = (getattr(config, key, None) for key in _CONTEXT_KEYS)
        return next((each for each in lengths if isinstance(each, int) and each > 0), None)

    @property
    def embeddings(self) -> int:
        """How many tokens it can both read and predict."""
        known = getattr(self.module.get_input_embeddings(), "num_embeddings", self.outcomes)
        return min(known, self.outcomes)

    def logits(self, inputs: Tensor, rows: Tensor, most: int) -> Iterator[Tensor | Head]:
        """The logits at these places of the flattened inputs, at most so many rows at a time."""
        module, layer = self.module, self.layer
        with trial(module), accelerated(module):
            outputs = _hidden(module, layer, inputs) if layer else _logits(module, inputs)
        outputs = outputs.flatten(0, 1)
        for some in evenly(rows.to(outputs.device), most):
            yield layer.head(outputs[some]) if layer else outputs[some]


def tried(loaded: Loaded) -> LanguageModel:
    """Check that the model is causal, and whether a `Head` gives its logits."""
    module, layer = loaded.module, None
    first, second = _two_forecasts(loaded)
    # The first two places may differ by rounding, which is little beside what the others do.
    change = (first - second).nan_to_num(0, 0, 0).abs().amax(-1)
    if change[:2].max() > max(1e-3, torch.finfo(module.dtype).eps ** 0.5) * change[2:].max():
        raise CrossentError(
            f"{loaded.name} is not a causal language model: it sees the tokens it is to predict"
        )
    with suppress(UnsupportedModelError):
        layer = output_layer(module)
    return _described(loaded, layer, first.shape[-1])


def untried(loaded: Loaded) -> LanguageModel:
    """For a model that will only ever be given the tokens before the one that it predicts."""
    return _described(loaded, None, _two_forecasts(loaded).shape[-1])


def _two_forecasts(loaded: Loaded) -> Tensor:
    """The logits for two texts that begin alike."""
    module = loaded.module
    with trial(module), without_autocast(module.device):
        try:
            return _logits(module, torch.tensor([[1, 2, 3, 4], [1, 2, 5, 6]])).float()
        except (AttributeError, TypeError, ValueError) as error:
            raise CrossentError(f"{loaded.name} is not a causal language model: {error}") from error


def _described(loaded: Loaded, layer: OutputLayer | None, outcomes: int) -> LanguageModel:
    module = loaded.module
    dtype = str(module.dtype).removeprefix("torch.")
    description = Model(loaded.name, loaded.revision, dtype, str(module.device), layer is not None)
    return LanguageModel(module, description, layer, outcomes)


def evenly(rows: Tensor, most: int) -> tuple[Tensor, ...]:
    """The fewest parts of at most so many rows, all of about one size."""
    return rows.tensor_split(-(-len(rows) // most))


def _logits(module: Any, inputs: Tensor) -> Tensor:
    # Padding is on the right, where a causal model cannot see it. A full mask says so, and lets
    # attention skip the half that lies in the future.
    inputs = inputs.to(module.device)
    mask = torch.ones_like(inputs)
    logits: Tensor = module(
        input_ids=inputs, attention_mask=mask, use_cache=False, return_dict=True
    ).logits
    return logits


class _Reached(Exception):
    """Carries the hidden states out of a model, before it makes logits of them."""


def _hidden(module: Any, layer: OutputLayer, inputs: Tensor) -> Tensor:
    def stop(linear: Any, arguments: tuple[Tensor]) -> None:
        raise _Reached(arguments[0])

    try:
        with layer.linear.register_forward_pre_hook(stop):
            _logits(module, inputs)
    except _Reached as reached:
        hidden: Tensor = reached.args[0]
    return hidden
