"""`compress` and `decompress`, on bytes and on files. Only the string "-" is stdin or stdout."""

import glob
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from crossent.coding.compression.codec import decode, encode
from crossent.coding.compression.container import (
    MAX_CONTEXT,
    File,
    ModelIdentity,
    check_size,
    scratch,
)
from crossent.coding.compression.result import Compression
from crossent.errors import CompressionError, CrossentError, check_count, import_extra, parameter
from crossent.files import (
    PathLike,
    atomic_write,
    check_absent,
    check_output,
    copy_input,
    input_name,
)
from crossent.lm.defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    from crossent.coding.compression.predictor import Predictor

SUFFIX = ".xent"

Converter = Callable[[File, File], Compression]

# Running a model puts hooks on it, and sets PyTorch's precision flags for the whole process.
_MODEL_LOCK = threading.RLock()


def compress(
    data: bytes,
    model: Any = DEFAULT_MODEL,
    *,
    tokenizer: Any = None,
    context: int | None = None,
    device: Any = None,
    progress: bool = True,
) -> bytes:
    """Compress any bytes: with a language model where that helps, and otherwise with xz.

    Args:
        data: The bytes to compress.
        model: A name on the Hugging Face Hub, `NAME@REVISION`, a folder, or a Transformers model,
            which is left unchanged. It is loaded only if the input contains text.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        context: The tokens in a segment, at most 8,192. By default 768, or the model's limit if
            that is lower. Longer segments compress better, and shorter ones decode sooner.
        device: A PyTorch device. By default the accelerator, or the device of a model in memory.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The compressed bytes, at most 33 more than the input.

    Raises:
        CompressionError: If the model's probabilities might not be reproducible elsewhere.
        CrossentError: If an argument is invalid, or the model cannot be loaded.

    Examples:
        >>> len(compress(bytes(100_000)))
        178

    References:
        Adler and Tang, arXiv:2601.10678, for coding tokens as binary decisions on quantised
        probabilities (PMATIC).
    """
    return _on_bytes(
        data, _encoder("the data", model, tokenizer, context, device, progress), "compress"
    )


def decompress(
    blob: bytes,
    model: Any = None,
    *,
    tokenizer: Any = None,
    batch_size: int | None = None,
    device: Any = None,
    progress: bool = True,
) -> bytes:
    """Restore exactly the bytes that were compressed.

    Args:
        blob: What `compress` returned.
        model: The model that compressed it. Only the default model is loaded without being given
            here, whatever name the input holds.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        batch_size: The segments decoded together. By default, as many as keep the KV cache within
            2.25 GiB.
        device: A PyTorch device. By default the accelerator, or the device of a model in memory.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The original bytes, verified by their checksum.

    Raises:
        CompressionError: If the input is damaged or needs another model, or if the model's
            probabilities have drifted beyond the tolerance.
        CrossentError: If an argument is invalid, or the model cannot be loaded.

    Examples:
        >>> decompress(compress(bytes(1000))) == bytes(1000)
        True
    """
    return _on_bytes(
        blob, _decoder("the data", model, tokenizer, batch_size, device, progress), "decompress"
    )


def compress_file(
    file: PathLike,
    out: PathLike | None = None,
    model: Any = DEFAULT_MODEL,
    *,
    force: bool = False,
    tokenizer: Any = None,
    context: int | None = None,
    device: Any = None,
    progress: bool = True,
) -> Compression:
    """Compress a file of up to 1 TiB, in constant memory. The input is kept.

    Args:
        file: The file to compress, or `"-"` for standard input.
        out: The file to write, or `"-"` for standard output. By default FILE.xent.
        model: A name on the Hugging Face Hub, `NAME@REVISION`, a folder, or a Transformers model,
            which is left unchanged. It is loaded only if the input contains text.
        force: Whether to replace an existing `out`. The input is never replaced.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        context: The tokens in a segment, at most 8,192. By default 768, or the model's limit if
            that is lower. Longer segments compress better, and shorter ones decode sooner.
        device: A PyTorch device. By default the accelerator, or the device of a model in memory.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The sizes, which print as a report.

    Raises:
        CrossentError: As for `compress`, or if a file cannot be read or written.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "zeros")
        ...     _ = file.write_bytes(bytes(100_000))
        ...     compress_file(file).compressed_bytes
        178
    """
    if file != "-" and os.path.isfile(file):
        check_size(os.path.getsize(file))  # Before it is copied.
    convert = _encoder(input_name(file), model, tokenizer, context, device, progress)
    return _convert_file(file, out or compressed_name(file), force, convert)


def decompress_file(
    file: PathLike,
    out: PathLike | None = None,
    model: Any = None,
    *,
    force: bool = False,
    tokenizer: Any = None,
    batch_size: int | None = None,
    device: Any = None,
    progress: bool = True,
) -> Compression:
    """Restore a compressed file. The output appears only if its checksum agrees.

    Args:
        file: The compressed file, or `"-"` for standard input.
        out: The file to write, or `"-"` for standard output. By default `file` without `.xent`.
        model: The model that compressed it. Only the default model is loaded without being given
            here, whatever name the input holds.
        force: Whether to replace an existing `out`. The input is never replaced.
        tokenizer: A name, a folder or a Transformers tokenizer. By default the model's own.
        batch_size: The segments decoded together. By default, as many as keep the KV cache within
            2.25 GiB.
        device: A PyTorch device. By default the accelerator, or the device of a model in memory.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The sizes, which print as a report.

    Raises:
        CrossentError: As for `decompress`, or if a file cannot be read or written.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     file = pathlib.Path(folder, "zeros.xent")
        ...     _ = file.write_bytes(compress(bytes(1000)))
        ...     decompress_file(file).bytes
        1000
    """
    convert = _decoder(input_name(file), model, tokenizer, batch_size, device, progress)
    return _convert_file(file, out or original_name(file), force, convert)


def _encoder(
    name: str, model: Any, tokenizer: Any, context: int | None, device: Any, progress: bool
) -> Converter:
    check_count("context", context)
    if context and context > MAX_CONTEXT:
        raise CrossentError(
            parameter("context") + f" is {context:,}, and the limit is {MAX_CONTEXT:,} tokens"
        )

    def convert(source: File, result: File) -> Compression:
        with _error_prefix(f"compress {name}"), ExitStack() as locks:
            load = partial(_load, model, tokenizer, device, locks, decoding=False)
            return encode(source, result, load, context, progress)

    return convert


def _decoder(
    name: str, model: Any, tokenizer: Any, batch_size: int | None, device: Any, progress: bool
) -> Converter:
    check_count("batch_size", batch_size)

    def load(locks: ExitStack, needed: ModelIdentity) -> "Predictor":
        if model is None and needed.name != DEFAULT_MODEL:
            raise CompressionError(
                f"it needs the model {needed}, which is not loaded unless you ask for it. If you "
                "trust it, give its name or folder with " + parameter("model")
            )
        return _load(model, tokenizer, device, locks, decoding=True)

    def convert(source: File, result: File) -> Compression:
        with _error_prefix(f"decompress {name}"), ExitStack() as locks:
            return decode(source, result, partial(load, locks), batch_size, progress)

    return convert


def _load(model: Any, tokenizer: Any, device: Any, locks: ExitStack, decoding: bool) -> "Predictor":
    """Import PyTorch, which takes seconds, only once the input is known to need a model."""
    for module in "constriction", "torch", "transformers":
        import_extra(module, "compress")
    from crossent.coding.compression.loading import load

    locks.enter_context(_MODEL_LOCK)
    return load(DEFAULT_MODEL if model is None else model, tokenizer, device, decoding)


def _on_bytes(data: bytes, convert: Converter, verb: str) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise CrossentError(
            f"{verb} takes bytes, not {type(data).__name__}. For a path, call {verb}_file"
            + (", and for text, pass text.encode()" if verb == "compress" else "")
        )
    with io.BytesIO(bytes(data)) as source, io.BytesIO() as result:
        convert(source, result)
        return result.getvalue()


@contextmanager
def _error_prefix(action: str) -> Iterator[None]:
    try:
        yield
    except CompressionError as error:
        raise CompressionError(f"cannot {action}: " + error.message + ".") from error.__cause__


def compressed_name(file: PathLike) -> str:
    return "-" if file == "-" else os.fspath(file) + SUFFIX


def original_name(file: PathLike) -> str:
    stem, suffix = os.path.splitext(file)
    if file != "-" and suffix.lower() != SUFFIX:
        raise CrossentError(
            f"{file} is not of the form NAME{SUFFIX}, so name the output with " + parameter("out")
        )
    return stem if file == "-" or stem != "-" else "./-"


def is_standard_output(out: PathLike) -> bool:
    return out == "-" or os.fspath(out) in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def _convert_file(file: PathLike, out: PathLike, force: bool, convert: Converter) -> Compression:
    """Convert between temporary copies: the input may be a pipe, and converting may fail."""
    if not is_standard_output(out):
        _check_target(out, file, force)
    with scratch() as source, scratch() as result:
        copy_input(file, source)
        report = convert(source, result)
        result.seek(0)
        try:
            _write_target(result, out, file, force)
        except OSError as error:
            raise CrossentError(f"cannot write {out}: {error.strerror}.") from error
    return replace(report, _file=input_name(file))


def _check_target(out: PathLike, file: PathLike, force: bool) -> None:
    check_output(out, ["/dev/stdin" if file == "-" else glob.escape(os.fspath(file))])
    if not force:
        check_absent(out)
    is_device = os.path.exists(out) and not os.path.isfile(out)
    if not (is_device or os.access(os.path.dirname(os.path.realpath(out)), os.W_OK)):
        raise CrossentError(f"cannot write {out}: its folder is read-only.")


def _write_target(result: File, out: PathLike, file: PathLike, force: bool) -> None:
    if is_standard_output(out):
        shutil.copyfileobj(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    _check_target(out, file, force)  # Again, since a file may have appeared in the meantime.
    # Copy the input's permissions, so that a private file stays private.
    mode = os.stat(file).st_mode & 0o777 if file != "-" and os.path.isfile(file) else None
    with atomic_write(out, mode=mode) as draft, draft.open("wb") as destination:
        shutil.copyfileobj(result, destination)
