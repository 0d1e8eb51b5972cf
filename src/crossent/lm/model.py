"""A causal language model as a function from token ids to logits, or to a `Head` for them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.lm.acceleration import accelerated
from crossent.lm.loading import LoadedModel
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
class ModelInfo:
    """Which model was run, and how.

    Attributes:
        name: Its name on the Hub, its folder, or else its class.
        revision: The commit, if it was loaded from the Hub by name.
        dtype: The type that it ran in, such as `"float32"`.
        device: The device that it ran on.
        head: Whether it was scored through a `Head`, and not from its own logits.
    """

    name: str
    revision: str | None
    dtype: str
    device: str
    head: bool


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """A Transformers model that is ready to run.

    `layer` is its output layer, or None if a `Head` cannot reproduce the model's logits.
    `vocab_size` is the number of logits, which may exceed the tokenizer's size.
    """

    module: Any
    info: ModelInfo
    layer: OutputLayer | None
    vocab_size: int

    @property
    def max_context(self) -> int | None:
        config = self.module.config.get_text_config()
        lengths = (getattr(config, key, None) for key in _CONTEXT_KEYS)
        return next((each for each in lengths if isinstance(each, int) and each > 0), None)

    @property
    def known_tokens(self) -> int:
        """How many tokens it can both read and predict."""
        known = getattr(self.module.get_input_embeddings(), "num_embeddings", self.vocab_size)
        return min(known, self.vocab_size)

    def logits(self, inputs: Tensor, rows: Tensor, max_rows: int) -> Iterator[Tensor | Head]:
        """The logits at some positions, in parts of shape (at most `max_rows`, vocab_size).

        `inputs` is (batch, length), and `rows` indexes its flattened positions.
        """
        module, layer = self.module, self.layer
        with trial(module), accelerated(module):
            outputs = _hidden_states(module, layer, inputs) if layer else _logits(module, inputs)
        outputs = outputs.flatten(0, 1)
        for part in split_evenly(rows.to(outputs.device), max_rows):
            yield layer.head(outputs[part]) if layer else outputs[part]


def validated(loaded: LoadedModel) -> LanguageModel:
    """Check that the model is causal, and whether a `Head` gives its logits."""
    module, layer = loaded.module, None
    first, second = _probe_logits(loaded)
    # A causal model's logits for the shared prefix differ only by rounding.
    change = (first - second).nan_to_num(0, 0, 0).abs().amax(-1)
    if change[:2].max() > max(1e-3, torch.finfo(module.dtype).eps ** 0.5) * change[2:].max():
        raise CrossentError(
            f"{loaded.name} is not a causal language model: it sees the tokens it is to predict"
        )
    with suppress(UnsupportedModelError):
        layer = output_layer(module)
    return _language_model(loaded, layer, first.shape[-1])


def unvalidated(loaded: LoadedModel) -> LanguageModel:
    """Skip the checks of `validated`. Token-by-token decoding cannot see ahead in any case."""
    return _language_model(loaded, None, _probe_logits(loaded).shape[-1])


def _probe_logits(loaded: LoadedModel) -> Tensor:
    """The logits for two sequences of four tokens that share their first two."""
    module = loaded.module
    with trial(module), without_autocast(module.device):
        try:
            return _logits(module, torch.tensor([[1, 2, 3, 4], [1, 2, 5, 6]])).float()
        except (AttributeError, TypeError, ValueError) as error:
            raise CrossentError(f"{loaded.name} is not a causal language model: {error}") from error


def _language_model(
    loaded: LoadedModel, layer: OutputLayer | None, vocab_size: int
) -> LanguageModel:
    module = loaded.module
    dtype = str(module.dtype).removeprefix("torch.")
    info = ModelInfo(loaded.name, loaded.revision, dtype, str(module.device), layer is not None)
    return LanguageModel(module, info, layer, vocab_size)


def split_evenly(rows: Tensor, max_rows: int) -> tuple[Tensor, ...]:
    """Split into the fewest parts of at most `max_rows`, all of about the same size."""
    return rows.tensor_split(-(-len(rows) // max_rows))


def _logits(module: Any, inputs: Tensor) -> Tensor:
    # Padding is on the right, where a causal model cannot see it. A full mask says so, and lets
    # attention use its causal kernel.
    inputs = inputs.to(module.device)
    mask = torch.ones_like(inputs)
    logits: Tensor = module(
        input_ids=inputs, attention_mask=mask, use_cache=False, return_dict=True
    ).logits
    return logits


class _EarlyExit(Exception):
    """Stops a forward pass at the output layer, and carries the hidden states out."""


def _hidden_states(module: Any, layer: OutputLayer, inputs: Tensor) -> Tensor:
    def stop(linear: Any, arguments: tuple[Tensor]) -> None:
        raise _EarlyExit(arguments[0])

    try:
        with layer.linear.register_forward_pre_hook(stop):
            _logits(module, inputs)
    except _EarlyExit as early_exit:
        hidden: Tensor = early_exit.args[0]
    return hidden
