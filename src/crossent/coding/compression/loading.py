"""Load a model for compression, and compute the identity that a file records for it."""

import hashlib
import os
import re
from typing import Any

import numpy as np
import torch
import transformers

from crossent.coding.compression.container import FINGERPRINT_BYTES, ModelIdentity
from crossent.coding.compression.predictor import Predictor, strict_float32
from crossent.coding.compression.tokenizer import LosslessTokenizer
from crossent.errors import CompressionError, first_line
from crossent.internals.torch import uncompiled
from crossent.internals.transformers import float_buffers, has_experts
from crossent.lm.defaults import DEFAULT_MODEL, DEFAULT_REVISION
from crossent.lm.loading import LoadedModel, load_model, tokenizer_of
from crossent.lm.tokenizer import Tokenizer
from crossent.lm.validation import unvalidated, validated
from crossent.lm.weights import has_custom_tensors, is_offloaded


def load(model: Any, tokenizer: Any, device: Any, decoding: bool = False) -> Predictor:
    """Load a model by name, from a folder or from memory. The caller's own is left unchanged."""
    if isinstance(model, str) and model == DEFAULT_MODEL:
        model = f"{DEFAULT_MODEL}@{DEFAULT_REVISION}"
    model = uncompiled(model)
    _refuse_hidden_weights(model)
    with strict_float32(torch.device("cpu")):
        loaded = load_model(model, device, torch.float32)
        if not isinstance(model, str | os.PathLike):
            loaded = loaded._replace(module=with_exact_buffers(loaded.module))
    _refuse_hidden_weights(loaded.module)
    if has_experts(loaded.module) and not decoding:
        raise CompressionError(
            f"{loaded.name} is a mixture of experts, where a rounding error can pick another "
            "expert. The file might not open again, so use another model"
        )
    with strict_float32(loaded.module.device):
        language_model = unvalidated(loaded) if decoding else validated(loaded)
    if language_model.info.dtype != "float32":
        raise CompressionError(
            f"{loaded.name} runs under an autocast of its own, in {language_model.info.dtype}, "
            "and compression needs float32. Save it with save_pretrained, and name that folder"
        )
    if language_model.virtual_tokens:
        raise CompressionError(
            f"{loaded.name} puts virtual tokens before the text, so it cannot decode a token at a "
            "time. Use its base model"
        )
    wrapped = Tokenizer(tokenizer_of(loaded, tokenizer))
    lossless = LosslessTokenizer.of(wrapped, language_model.known_tokens)
    # The path of a folder would tell whoever gets the file about the sender's machine.
    name = os.path.basename(os.path.abspath(loaded.name)) if _is_local(loaded) else loaded.name
    revision = loaded.revision if re.fullmatch("[0-9a-f]{40}", loaded.revision or "") else None
    start = wrapped.start_id or 0
    start = start if start < len(lossless.pieces) else 0
    identity = ModelIdentity(name, revision, _fingerprint(loaded.module, lossless), start)
    return Predictor(language_model, lossless, identity)


def _is_local(loaded: LoadedModel) -> bool:
    return os.path.isabs(loaded.name) or os.path.isdir(loaded.name) or loaded.is_gguf


def _refuse_hidden_weights(model: Any) -> None:
    if isinstance(model, torch.nn.Module) and (is_offloaded(model) or has_custom_tensors(model)):
        raise CompressionError(
            f"the weights of this {type(model).__name__} are offloaded or quantised, so a file "
            "cannot record which they are. Load the model whole, in float32"
        )


def _fingerprint(module: Any, lossless: LosslessTokenizer) -> bytes:
    """A digest of the weights and tokens.

    Only the count and the sum of the weights' bit patterns enter it, so that it stays the same when
    Transformers renames, transposes or joins a model's tensors.
    """
    count = total = 0
    for weights in filter(torch.is_floating_point, module.parameters()):
        patterns = weights.detach().cpu().numpy().view(np.uint32)
        count, total = count + patterns.size, total + int(patterns.sum(dtype=np.uint64))
    words = [str(count), str(total % 2**64), *(piece.hex() for piece in lossless.pieces)]
    return hashlib.sha256(" ".join(words).encode()).digest()[:FINGERPRINT_BYTES]


def with_exact_buffers(module: Any) -> Any:
    """The model, or one rebuilt from its weights if `half()` may have rounded its buffers.

    Rotary frequencies are not saved with the weights, so whoever opens the file has exact ones.
    """
    buffers = float_buffers(module)
    halves = torch.bfloat16, torch.float16
    if not any(each.equal(each.to(half).to(each)) for each in buffers for half in halves):
        return module
    if not isinstance(module, transformers.PreTrainedModel):
        return module
    try:
        rebuilt = type(module).from_pretrained(
            None, config=module.config, state_dict=module.state_dict(), dtype=torch.float32
        )
    except Exception as error:  # A model's constructor and its loader can raise anything.
        raise CompressionError(
            f"this {type(module).__name__} may have rounded buffers, and cannot be rebuilt from "
            f"its configuration ({first_line(error).rstrip('.')}). Load it again in float32"
        ) from error
    return rebuilt.to(module.device)
