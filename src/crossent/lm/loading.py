"""Models and tokenizers by name, from a folder or from memory. No pickle or remote code runs."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from crossent.errors import CrossentError, first_line
from crossent.report import listed

DTYPES = ("float32", "bfloat16", "float16", "float64")


class Loaded(NamedTuple):
    """A model, what to call it, and where its tokenizer would be."""

    module: Any
    name: str
    revision: str | None
    source: str | None


def load_model(model: Any, device: Any, dtype: Any) -> Loaded:
    """A model by name is loaded in float32 on the best device. One in memory stays as it is."""
    device, dtype = _device(device), _dtype(dtype)
    if isinstance(model, str | os.PathLike):
        best = torch.accelerator.current_accelerator(check_available=True)
        return _from_files(os.fspath(model), device or best, dtype or torch.float32)
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise CrossentError(
            f"model must be a name, a folder or a Transformers model, not {type(model).__name__}"
        )
    source = getattr(model.config, "name_or_path", "") or None
    return Loaded(_converted(model, device, dtype), source or type(model).__name__, None, source)


def tokenizer_of(loaded: Loaded, chosen: Any) -> Any:
    """The tokenizer that the caller chose, or else the model's own."""
    if chosen is None and loaded.source is None:
        raise CrossentError(
            f"this {loaded.name} has no name to find its tokenizer by. Pass tokenizer=, or for "
            "a model to compare with, against_tokenizer="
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
    name, revision = _split(os.fspath(tokenizer))
    with _explaining(f"the tokenizer of {name}"):
        loaded = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    # Given only a model's configuration, Transformers makes a tokenizer with no words in it.
    if not loaded("a", add_special_tokens=False)["input_ids"] or loaded.vocab_size < 8:
        raise CrossentError(f"{name} has no tokenizer. Name one with --tokenizer")
    return loaded


def _from_files(source: str, device: torch.device | None, dtype: torch.dtype) -> Loaded:
    name, revision = _split(source)
    with _explaining(f"the model {name}"):
        if not os.path.isdir(name):
            # A snapshot's folder is named after its commit.
            config = transformers.utils.cached_file(name, "config.json", revision=revision)
            revision = Path(config).parent.name
        module, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(loading["missing_keys"]):
        raise CrossentError(
            f"{name} is not a whole causal model: it has no weights for {listed(missing, 3)}"
        )
    pinned = f"{name}@{revision}" if revision else name
    return Loaded(module.to(device) if device else module, name, revision, pinned)


def _split(source: str) -> tuple[str, str | None]:
    """A folder, or NAME@REVISION."""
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
    # Buffers keep their type, as in `from_pretrained`: rotary frequencies need their digits.
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(dtype)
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
        raise CrossentError(f"--dtype must be {listed(DTYPES, last='or')}, not {name!r}")
    return None if dtype is None else getattr(torch, name)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Transformers, the hub and safetensors share no base class.
        raise CrossentError(f"cannot load {what}: {first_line(error)}") from error
