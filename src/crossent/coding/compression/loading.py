"""A model made ready to compress with, and the identity by which a file knows it."""

import hashlib
import os
import re
from typing import Any

import numpy as np
import torch

from crossent.coding.compression.container import FINGERPRINT_BYTES, Identity
from crossent.coding.compression.forecaster import Forecaster
from crossent.coding.compression.precision import true_float32, with_exact_buffers
from crossent.coding.compression.spelling import Spelling
from crossent.errors import CompressionError
from crossent.lm.defaults import DEFAULT_MODEL, DEFAULT_REVISION
from crossent.lm.loading import Loaded, load_model, tokenizer_of
from crossent.lm.model import tried, untried
from crossent.lm.tokenizer import Vocabulary


def load(model: Any, tokenizer: Any, device: Any, decoding: bool = False) -> Forecaster:
    """A model by name, from a folder or from memory. The caller's own is left as it was."""
    if isinstance(model, str) and model == DEFAULT_MODEL:
        model = f"{DEFAULT_MODEL}@{DEFAULT_REVISION}"
    model = getattr(model, "_orig_mod", model)  # What `torch.compile` wraps.
    with true_float32(torch.device("cpu")):
        loaded = load_model(model, device, torch.float32)
        if not isinstance(model, str | os.PathLike):
            loaded = loaded._replace(module=with_exact_buffers(loaded.module))
    _refuse_experts(loaded)
    with true_float32(loaded.module.device):
        language_model = untried(loaded) if decoding else tried(loaded)
    vocabulary = Vocabulary(tokenizer_of(loaded, tokenizer))
    spelling = Spelling.of(vocabulary, language_model.embeddings)
    # The path of a folder would tell whoever gets the file about the sender's machine.
    name = os.path.basename(os.path.abspath(loaded.name)) if _is_folder(loaded) else loaded.name
    revision = loaded.revision if re.fullmatch("[0-9a-f]{40}", loaded.revision or "") else None
    start = vocabulary.any_start or 0
    start = start if start < len(spelling.pieces) else 0
    identity = Identity(name, revision, _fingerprint(loaded.module, spelling), start)
    return Forecaster(language_model, spelling, identity)


def _is_folder(loaded: Loaded) -> bool:
    return os.path.isabs(loaded.name) or os.path.isdir(loaded.name)


def _refuse_experts(loaded: Loaded) -> None:
    settings = str(loaded.module.config.to_dict())  # The count may lie at any depth.
    if any(int(count) > 1 for count in re.findall(r"experts': (\d+)", settings)):
        raise CompressionError(
            f"{loaded.name} is a mixture of experts, where a rounding error can pick another "
            "expert. The file might not open again, so use another model"
        )


def _fingerprint(module: Any, spelling: Spelling) -> bytes:
    """A digest of the weights and tokens.

    Only the count and the sum of the weights' bit patterns enter it, so that it stays the same when
    Transformers renames, transposes or joins a model's tensors.
    """
    count = total = 0
    for weights in filter(torch.is_floating_point, module.parameters()):
        patterns = weights.detach().cpu().numpy().view(np.uint32)
        count, total = count + patterns.size, total + int(patterns.sum(dtype=np.uint64))
    words = [str(count), str(total % 2**64), *(piece.hex() for piece in spelling.pieces)]
    return hashlib.sha256(" ".join(words).encode()).digest()[:FINGERPRINT_BYTES]
