"""Load models and tokenizers from the Hub, a folder or memory. No pickle or remote code runs."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers

from crossent.errors import CrossentError, first_line, parameter
from crossent.internals.transformers import resolve_revision
from crossent.report import listed

DTYPES = ("float32", "bfloat16", "float16", "float64")


class LoadedModel(NamedTuple):
    """A Transformers model, its display name and commit, and the `source` of its tokenizer."""

    module: Any
    name: str
    revision: str | None
    source: str | None


def load_model(model: Any, device: Any, dtype: Any) -> LoadedModel:
    """Load a model by name or from a folder, by default in float32 on the best device.

    A model in memory is used as it is, or copied if `device` or `dtype` would change it.
    """
    device, dtype = _device(device), _dtype(dtype)
    if isinstance(model, str | os.PathLike):
        best = torch.accelerator.current_accelerator(check_available=True)
        return _from_files(os.fspath(model), device or best, dtype or torch.float32)
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise CrossentError(
            f"model must be a name, a folder or a Transformers model, not {type(model).__name__}"
        )
    source = getattr(model.config, "name_or_path", "") or None
    return LoadedModel(
        _converted(model, device, dtype), source or type(model).__name__, None, source
    )


def tokenizer_of(loaded: LoadedModel, chosen: Any) -> Any:
    """The tokenizer that the caller chose, or else the model's own."""
    if chosen is None and loaded.source is None:
        raise CrossentError(
            f"this {loaded.name} has no name to find its tokenizer by. Pass "
            + parameter("tokenizer")
            + ", or for a model to compare with, "
            + parameter("against_tokenizer")
        )
    return load_tokenizer(loaded.source if chosen is None else chosen)


def load_tokenizer(tokenizer: Any) -> Any:
    if not isinstance(tokenizer, str | os.PathLike):
        if not hasattr(tokenizer, "all_special_tokens"):
            raise CrossentError(
                "tokenizer must be a name, a folder or a Transformers tokenizer, not "
                + type(tokenizer).__name__
            )
        return tokenizer
    name, revision = _parse_source(os.fspath(tokenizer))
    with _load_errors(f"the tokenizer of {name}"):
        loaded = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    # Given only a model's configuration, Transformers makes a tokenizer with no vocabulary.
    if not loaded("a", add_special_tokens=False)["input_ids"] or loaded.vocab_size < 8:
        raise CrossentError(f"{name} has no tokenizer. Name one with " + parameter("tokenizer"))
    return loaded


def _from_files(source: str, device: torch.device | None, dtype: torch.dtype) -> LoadedModel:
    name, revision = _parse_source(source)
    with _load_errors(f"the model {name}"):
        if not os.path.isdir(name):
            revision = resolve_revision(name, revision)
        module, info = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(info["missing_keys"]):
        raise CrossentError(
            f"{name} is not a whole causal model: it has no weights for {listed(missing, 3)}"
        )
    pinned = f"{name}@{revision}" if revision else name
    return LoadedModel(module.to(device) if device else module, name, revision, pinned)


def _parse_source(source: str) -> tuple[str, str | None]:
    """The folder or Hub name, and the revision of NAME@REVISION if there is one."""
    path = os.path.expanduser(source)
    if os.path.isdir(path):
        return path, None
    if os.path.isfile(path):
        raise CrossentError(f"{source} is a file. Name the folder that the model was saved in")
    if os.path.isabs(path) or path.startswith("."):
        raise CrossentError(f"there is no folder {source}")
    name, _, revision = source.partition("@")
    if os.path.isdir(name):
        raise CrossentError(f"{name} is a folder, which has no revisions. Drop @{revision}")
    return name, revision or None


def _converted(model: Any, device: torch.device | None, dtype: torch.dtype | None) -> Any:
    """The caller's model, or a copy if it has to change."""
    moves = device is not None and torch.empty(0, device=device).device != model.device
    types = {each.dtype for each in model.parameters() if each.is_floating_point()}
    if not moves and (dtype is None or types <= {dtype}):
        return model
    model = copy.deepcopy(model).to(device)
    # Buffers keep their type, as in `from_pretrained`: rotary frequencies need full precision.
    for weights in model.parameters():
        if weights.is_floating_point():
            weights.data = weights.data.to(dtype)
    return model


def _device(device: Any) -> torch.device | None:
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise CrossentError(f"cannot use the device {device}: {first_line(error)}") from error


def _dtype(dtype: Any) -> torch.dtype | None:
    name = str(dtype).removeprefix("torch.")
    if dtype is not None and name not in DTYPES:
        raise CrossentError(
            parameter("dtype") + f" must be {listed(DTYPES, last='or')}, not {name!r}"
        )
    return None if dtype is None else getattr(torch, name)


@contextmanager
def _load_errors(what: str) -> Iterator[None]:
    """Turn any error from loading into a one-line `CrossentError`."""
    try:
        yield
    except Exception as error:  # Transformers, the hub and safetensors share no base class.
        raise CrossentError(f"cannot load {what}: {first_line(error)}") from error
