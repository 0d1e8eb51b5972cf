"""Try a model on a few tokens, to see that its logits mean what scoring takes them to mean."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from crossent.errors import CrossentError, first_line
from crossent.lm import weights
from crossent.lm.loading import LoadedModel
from crossent.lm.model import LanguageModel, forward, inference
from crossent.lm.source import ModelInfo
from crossent.torch.probing import OutputLayer, UnsupportedModelError, output_layer

# Two sequences that share their first two tokens.
_PROBE = [[1, 2, 3, 4], [1, 2, 5, 6]]
_LENGTH, _SHARED = 4, 2


def validated(loaded: LoadedModel) -> LanguageModel:
    """Check that the model is causal and aligned, and whether a `Head` gives its logits."""
    module, layer = loaded.module, None
    logits, dtype = _probe(loaded)
    # A causal model's logits for the shared prefix differ only by rounding.
    change = (logits[0] - logits[1]).nan_to_num(0, 0, 0).abs().amax(-1)[-_LENGTH:]
    rounding = max(1e-3, torch.finfo(dtype).eps ** 0.5) * change[_SHARED:].max()
    if change[:_SHARED].max() > rounding:
        raise CrossentError(
            f"{loaded.name} is not a causal language model: it sees the tokens it is to predict"
        )
    lags = change[_SHARED] < 1e-3 * change[-1]
    if lags or not _matches_own_loss(module, logits, dtype):
        raise CrossentError(
            f"the logits of {loaded.name} do not line up with its input: its own loss takes a "
            "token's forecast from another position. Score the causal model that it wraps"
        )
    if not weights.is_offloaded(module):
        with suppress(UnsupportedModelError), inference(module):
            layer = output_layer(module)
    plain = layer and not weights.has_custom_tensors(layer.linear)
    return _language_model(loaded, layer if plain else None, logits, dtype)


def unvalidated(loaded: LoadedModel) -> LanguageModel:
    """Skip the checks of `validated`. Token-by-token decoding cannot see ahead in any case."""
    return _language_model(loaded, None, *_probe(loaded))


def _probe(loaded: LoadedModel) -> tuple[Tensor, torch.dtype]:
    """The logits for `_PROBE`, and the narrowest type that they were computed in."""
    module = loaded.module
    kind, types = weights.device_of(module).type, {module.dtype}

    def note_autocast(*_: Any) -> None:
        if torch.is_autocast_enabled(kind):
            types.add(torch.get_autocast_dtype(kind))

    last = [each for each in module.modules() if next(each.children(), None) is None][-1]
    with inference(module), last.register_forward_pre_hook(note_autocast):
        try:
            logits = forward(module, torch.tensor(_PROBE)).logits.float().cpu()
        except (AttributeError, TypeError, ValueError) as error:
            raise CrossentError(f"{loaded.name} is not a causal language model: {error}") from error
        except (IndexError, RuntimeError) as error:
            raise CrossentError(f"{loaded.name} does not run: {first_line(error)}") from error
    if logits.ndim != 3 or logits.shape[1] < _LENGTH:
        raise CrossentError(
            f"{loaded.name} is not a causal language model: it has no forecast for each token"
        )
    types |= weights.compute_dtypes(module)
    return logits, max(types, key=lambda each: torch.finfo(each).eps)


def _matches_own_loss(module: Any, logits: Tensor, dtype: torch.dtype) -> bool:
    """Whether the model's loss for one label comes from the position that scoring would use.

    Scoring takes any extra positions to come before the text, which only this loss can confirm.
    Without them, a loss that matches no position is no evidence: it may have other terms.
    """
    inputs, extra = torch.tensor(_PROBE), logits.shape[1] - _LENGTH
    labels = inputs.where(torch.arange(_LENGTH) == _SHARED, -100)
    try:
        with inference(module):
            loss = float(forward(module, inputs, labels=labels).loss)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        return not extra
    by_position = -logits.log_softmax(-1)[[0, 1], :, inputs[:, _SHARED]].mean(0)
    errors, expected = (by_position / loss - 1).abs(), extra + _SHARED - 1
    if errors[expected] <= max(1e-4, 2 * torch.finfo(dtype).eps):
        return True
    # The decoders of BART and its kin leave it to their caller to shift the labels.
    return not extra and not (errors < 1e-6)[torch.arange(_LENGTH) != _SHARED].any()


def _language_model(
    loaded: LoadedModel, layer: OutputLayer | None, logits: Tensor, dtype: torch.dtype
) -> LanguageModel:
    module = loaded.module
    info = ModelInfo(
        loaded.name,
        loaded.revision,
        str(dtype).removeprefix("torch."),
        str(weights.device_of(module)),
        layer is not None,
        "GGUF" if loaded.is_gguf else weights.quantization(module),
    )
    # Those of prefix tuning take up positions, but have no logits.
    prefix = getattr(getattr(module, "active_peft_config", None), "num_virtual_tokens", 0)
    virtual_tokens = max(logits.shape[1] - _LENGTH, prefix or 0)
    invariant = weights.is_batch_invariant(module)
    return LanguageModel(module, info, layer, logits.shape[-1], virtual_tokens, invariant)
