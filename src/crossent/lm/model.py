"""A causal language model as a function from token ids to logits, or to a `Head` for them."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossent.internals.transformers import without_mixed_precision
from crossent.lm.acceleration import accelerated
from crossent.lm.packing import Row, packed, padded
from crossent.lm.replay import Replay
from crossent.lm.source import ModelInfo
from crossent.lm.weights import device_of
from crossent.torch import Head
from crossent.torch.probing import OutputLayer, trial, without_autocast

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")
_WINDOW_KEY = re.compile("(window|window_size|chunk_size|index_topk)$")
_PACKING_PROBE = ([1, 2, 3, 4, 5, 6, 4, 5], [1, 2, 3, 6, 5])


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """A Transformers model that is ready to run.

    `layer` is its output layer, or None if a `Head` cannot reproduce the model's logits.
    `vocab_size` is the number of logits, which may exceed the tokenizer's size. The model puts
    `virtual_tokens` of its own before the text, as in prompt tuning. Unless it is
    `batch_invariant`, a row's logits may depend on the other rows and on padding. With `replay`,
    rows that it has seen need only its output layer. `dtype_option` is the parameter that sets its
    type, for advice.
    """

    module: Any
    info: ModelInfo
    layer: OutputLayer | None
    vocab_size: int
    virtual_tokens: int
    batch_invariant: bool
    replay: Replay | None = None
    dtype_option: str = "dtype"

    @property
    def device(self) -> torch.device:
        return device_of(self.module)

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

    def logits(self, rows: Sequence[Row], max_rows: int) -> Iterator[Tensor | Head]:
        """The wanted logits of a batch, in parts of shape (at most `max_rows`, vocab_size)."""
        if self.layer is None:
            logits, wanted = self._outputs(rows)
            yield from (logits[part] for part in split_evenly(wanted, max_rows))
        else:
            compute = partial(self._wanted_outputs, rows)
            states = self.replay.states(rows, compute) if self.replay else compute()
            yield from map(self.layer.head, split_evenly(states, max_rows))

    def _outputs(self, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
        """The last hidden states, or else the logits, at all positions; and the wanted indexes."""
        module, layer = self.module, self.layer
        inputs, wanted, others = padded(rows, module.dtype)
        with inference(module), accelerated(module):
            if layer:
                outputs = _hidden_states(module, layer, inputs, **others)
            else:
                outputs = forward(module, inputs, **others).logits
        return outputs[:, -inputs.shape[1] :].flatten(0, 1), wanted.to(outputs.device)

    def _wanted_outputs(self, rows: Sequence[Row]) -> Tensor:
        outputs, wanted = self._outputs(rows)
        return outputs[wanted]

    @cached_property
    def max_packed_length(self) -> int:
        """The longest packed row that gives the logits of its sequences, or 0 if none does.

        Recurrent layers ignore the mask, and some attention ignores the positions, which a trial
        shows. A sliding window would be lost with the model's own mask, so the row must fit in it.
        """
        if self.virtual_tokens or not self.batch_invariant:
            return 0
        rows = [Row(np.array(ids), np.arange(len(ids))) for ids in _PACKING_PROBE]
        try:
            found, expected = self._wanted_outputs([packed(rows)]), self._wanted_outputs(rows)
        except Exception:  # Each architecture has its own way to reject a mask of four dimensions.
            return 0
        rounding = max(1e-4, 4 * torch.finfo(getattr(torch, str(self.info.dtype))).eps)
        if not (found - expected).abs().max() <= rounding * expected.abs().max():
            return 0
        settings = self.module.config.get_text_config().to_dict().items()
        windows = [size for key, size in settings if _WINDOW_KEY.search(key)]
        limits = [self.max_context, *windows, sys.maxsize]
        return min(each for each in limits if type(each) is int and each > 0)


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
