"""Load models and tokenizers from the Hub, files or memory. No pickle or remote code runs."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from crossent.errors import CrossentError, first_line, import_extra, parameter
from crossent.internals.transformers import find_file, gguf_options
from crossent.lm.weights import converted, set_compute_dtype
from crossent.report import listed

DTYPES = ("float32", "bfloat16", "float16", "float64")


class LoadedModel(NamedTuple):
    """A Transformers model, its display name and commit, and the `source` of its tokenizer."""

    module: Any
    name: str
    revision: str | None
    source: str | None
    is_gguf: bool = False


def load_model(model: Any, device: Any, dtype: Any, option: str = "dtype") -> LoadedModel:
    """Load a model by name, folder or GGUF file, by default in float32 on the best device.

    A model in memory is used as it is, or copied if `device` or `dtype` would change it.
    `option` is the parameter that gave the type.
    """
    device, dtype = _device(device), parse_dtype(dtype, option)
    if isinstance(model, str | os.PathLike):
        best = torch.accelerator.current_accelerator(check_available=True)
        loaded = _from_files(os.fspath(model), dtype or torch.float32)
        set_compute_dtype(loaded.module, dtype or torch.float32)
        if device or best:
            with _load_errors(f"the model {loaded.name} on {device or best}"):
                loaded.module.to(device or best)
        return loaded
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise CrossentError(
            f"model must be a name, a folder or a Transformers model, not {type(model).__name__}"
        )
    source = getattr(model.config, "name_or_path", "") or None
    name = source or type(model).__name__
    _refuse_other_kinds(name, model.config, [type(model).__name__])
    return LoadedModel(converted(model, device, dtype, option), name, None, source)


def tokenizer_of(loaded: LoadedModel, chosen: Any, option: str = "tokenizer") -> Any:
    """The tokenizer that the caller chose with the parameter `option`, or else the model's own."""
    advice = "Name one with " + parameter(option)
    if chosen is None and loaded.source is None:
        raise CrossentError(f"this {loaded.name} has no name to find its tokenizer by. " + advice)
    tokenizer = loaded.source if chosen is None else chosen
    if not isinstance(tokenizer, str | os.PathLike):
        if not hasattr(tokenizer, "all_special_tokens"):
            raise CrossentError(
                parameter(option)
                + " must be a name, a folder or a Transformers tokenizer, not "
                + type(tokenizer).__name__
            )
        return tokenizer
    try:
        return _load_tokenizer(os.fspath(tokenizer))
    except CrossentError as error:
        raise CrossentError(str(error).rstrip(". ") + ". " + advice) from error


def _load_tokenizer(source: str) -> Any:
    name, revision = parse_source(source)
    with _load_errors(f"the tokenizer of {name}"):
        where, options = _location(name, revision)
        tokenizer = transformers.AutoTokenizer.from_pretrained(where, **options)
    # Given only a model's configuration, Transformers makes a tokenizer with no vocabulary.
    if not tokenizer("a", add_special_tokens=False)["input_ids"] or tokenizer.vocab_size < 8:
        raise CrossentError(f"{name} has no tokenizer")
    return tokenizer


def _location(name: str, revision: str | None) -> tuple[str, dict[str, Any]]:
    """The first argument of `from_pretrained`, and the keywords that go with it."""
    if os.path.isfile(name):
        path = Path(name).absolute()
        return str(path.parent), {"gguf_file": path.name, "trust_remote_code": False}
    return name, {"revision": revision, "trust_remote_code": False}


def _from_files(source: str, dtype: torch.dtype) -> LoadedModel:
    name, revision = parse_source(source)
    is_gguf = os.path.isfile(name)
    if is_gguf:
        import_extra("gguf", "gguf")
        import_extra("accelerate", "gguf")
    with _load_errors(f"the model {name}"):
        if not is_gguf:
            settings = find_file(name, "config.json", revision)
            adapter = None if settings else find_file(name, "adapter_config.json", revision)
            if not (found := settings or adapter):
                raise CrossentError(f"{name} is not a model: it has no config.json")
            # The Hub's cache names each snapshot's folder after its commit.
            revision = None if os.path.isdir(name) else found.parent.name
            if adapter:
                return _with_adapter(name, revision, adapter, dtype)
        where, options = _location(name, revision)
        config = transformers.AutoConfig.from_pretrained(where, **options)
        _refuse_other_kinds(name, config, config.architectures or [])
        options |= gguf_options() if is_gguf else {"use_safetensors": True}
        module, info = _auto_class(config).from_pretrained(
            where, dtype=dtype, output_loading_info=True, **options
        )
    if missing := sorted(info["missing_keys"]):
        raise CrossentError(
            f"{name} is not a whole causal model: it has no weights for {listed(missing, 3)}"
        )
    return LoadedModel(module, name, revision, _pinned(name, revision), is_gguf)


def _pinned(name: str, revision: str | None) -> str:
    return f"{name}@{revision}" if revision else name


def _auto_class(config: Any) -> Any:
    """A vision-language model is causal too, when it is given only text."""
    has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if has_vision and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def _with_adapter(name: str, revision: str | None, file: Path, dtype: torch.dtype) -> LoadedModel:
    """A PEFT adapter on its base model, whose tokenizer it takes unless it has its own."""
    peft, settings = import_extra("peft", "peft"), json.loads(file.read_text("utf-8"))
    if not find_file(name, "adapter_model.safetensors", revision):
        raise CrossentError(f"{name} has no adapter_model.safetensors, and pickles are not loaded")
    if not (source := settings.get("base_model_name_or_path")):
        raise CrossentError(f"{file} does not name the base model, in base_model_name_or_path")
    try:
        base = _from_files(_pinned(source, settings.get("revision")), dtype)
    except CrossentError as error:
        raise CrossentError(f"{name} is an adapter for {source}, but " + error.message) from error
    module = peft.PeftModel.from_pretrained(base.module, str(file.parent))
    has_tokenizer = find_file(name, "tokenizer_config.json", revision)
    return LoadedModel(
        module, name, revision, _pinned(name, revision) if has_tokenizer else base.source
    )


def _refuse_other_kinds(name: str, config: Any, classes: list[str]) -> None:
    if getattr(config, "is_encoder_decoder", False):
        kind = "an encoder–decoder model, which predicts one text from another"
    elif any(each.endswith("ForMaskedLM") for each in classes) or (
        type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    ):
        kind = "a masked model, which sees the text on both sides of a token"
    else:
        return
    raise CrossentError(f"{name} is {kind}. Use a causal language model, such as GPT-2 or Llama")


def parse_source(source: str) -> tuple[str, str | None]:
    """The folder, GGUF file or Hub name, and the revision of NAME@REVISION if there is one."""
    path = os.path.expanduser(source)
    is_gguf = path.lower().endswith(".gguf")
    if os.path.isdir(path) or (is_gguf and os.path.isfile(path)):
        return path, None
    if os.path.isfile(path):
        raise CrossentError(
            f"{source} is a file. Name the folder that the model was saved in, or a .gguf file"
        )
    if os.path.isabs(path) or path.startswith(".") or is_gguf:
        raise CrossentError(f"there is no {'file' if is_gguf else 'folder'} {source}")
    name, _, revision = source.partition("@")
    if os.path.isdir(name):
        raise CrossentError(f"{name} is a folder, which has no revisions. Drop @{revision}")
    return name, revision or None


def _device(device: Any) -> torch.device | None:
    if device is None:
        return None
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise CrossentError(f"cannot use the device {device}: {first_line(error)}") from error


def parse_dtype(dtype: Any, option: str) -> torch.dtype | None:
    name = str(dtype).removeprefix("torch.")
    if dtype is not None and name not in DTYPES:
        raise CrossentError(
            parameter(option) + f" must be {listed(DTYPES, last='or')}, not {name!r}"
        )
    return None if dtype is None else getattr(torch, name)


@contextmanager
def _load_errors(what: str) -> Iterator[None]:
    """Turn any error from loading into a one-line `CrossentError`."""
    try:
        yield
    except CrossentError:
        raise
    except Exception as error:  # Transformers, the hub and safetensors share no base class.
        raise CrossentError(f"cannot load {what}: {first_line(error)}") from error
