"""A causal language model as a function from token ids to logits, or to a `Head` for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from crossent.internals.transformers import without_mixed_precision
from crossent.lm.acceleration import accelerated
from crossent.lm.source import ModelInfo
from crossent.lm.weights import device_of
from crossent.torch import Head
from crossent.torch.probing import OutputLayer, trial, without_autocast

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """A Transformers model that is ready to run.

    `layer` is its output layer, or None if a `Head` cannot reproduce the model's logits.
    `vocab_size` is the number of logits, which may exceed the tokenizer's size. The model puts
    `virtual_tokens` of its own before the text, as in prompt tuning. Unless it is
    `batch_invariant`, a row's logits may depend on the other rows and on padding.
    """

    module: Any
    info: ModelInfo
    layer: OutputLayer | None
    vocab_size: int
    virtual_tokens: int
    batch_invariant: bool

    @property
    def device(self) -> torch.device:
        return torch.device(self.info.device)

    @property
    def max_context(self) -> int | None:
        config = self.module.config.get_text_config()
        lengths = (getattr(config, key, None) for key in _CONTEXT_KEYS)
        limit = next((each for each in lengths if isinstance(each, int) and each > 0), None)
        return limit and limit - self.virtual_tokens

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
        with inference(module), accelerated(module):
            outputs = (
                _hidden_states(module, layer, inputs) if layer else forward(module, inputs).logits
            )
        outputs = outputs[:, -inputs.shape[1] :].flatten(0, 1)
        for part in split_evenly(rows.to(outputs.device), max_rows):
            yield layer.head(outputs[part]) if layer else outputs[part]


@contextmanager
def inference(module: Any) -> Iterator[None]:
    """Run a model in the type of its weights, without dropout or gradients."""
    with trial(module), without_mixed_precision(module), without_autocast(device_of(module)):
        yield


def split_evenly(rows: Tensor, max_rows: int) -> tuple[Tensor, ...]:
    """Split into the fewest parts of at most `max_rows`, all of about the same size."""
    return rows.tensor_split(-(-len(rows) // max_rows))


def forward(module: Any, inputs: Tensor, **others: Tensor) -> Any:
    """The model's output for token ids of shape (batch, length)."""
    # Padding is on the right, where a causal model cannot see it. A full mask says so, and lets
    # attention use its causal kernel.
    tensors = {"input_ids": inputs, "attention_mask": torch.ones_like(inputs), **others}
    device = device_of(module)
    on_device = {name: tensor.to(device) for name, tensor in tensors.items()}
    return module(**on_device, use_cache=False, return_dict=True)


class _EarlyExit(Exception):
    """Stops a forward pass at the output layer, and carries the hidden states out."""


def _hidden_states(module: Any, layer: OutputLayer, inputs: Tensor, **others: Tensor) -> Tensor:
    def stop(linear: Any, arguments: tuple[Tensor]) -> None:
        raise _EarlyExit(arguments[0])

    try:
        with layer.linear.register_forward_pre_hook(stop):
            forward(module, inputs, **others)
    except _EarlyExit as early_exit:
        hidden: Tensor = early_exit.args[0]
    return hidden
