"""`compress` and `decompress`, on bytes and on files."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from crossent.coding.compression import files
from crossent.coding.compression.container import MOST_CONTEXT, File, Identity, check_size
from crossent.coding.compression.decoding import decode
from crossent.coding.compression.encoding import encode
from crossent.coding.compression.result import Compression
from crossent.errors import CompressionError, CrossentError, check_count, import_extra
from crossent.files import PathLike, input_name
from crossent.lm.defaults import DEFAULT_MODEL

if TYPE_CHECKING:
    from crossent.coding.compression.forecaster import Forecaster

Work = Callable[[File, File], Compression]

# Running a model sets hooks on it, and PyTorch's precision for the whole process.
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
    """Any bytes, compressed by a language model where that helps, and otherwise by xz.

    `model` is a name, a folder or a Transformers model, which is left as it was. It codes segments
    of `context` tokens: 768 unless it reads fewer.

    >>> decompress(compress(bytes(1000))) == bytes(1000)
    True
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
    """The very bytes that were compressed, or else a `CompressionError`.

    A model other than the default is loaded only if it is given here, whatever the blob names.
    `batch_size` segments are decoded together, by default as many as fit in 2.25 GiB.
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
    """Compress a file of any size to `out`, by default FILE.xent, and report the sizes.

    The input is kept, and `out` is replaced only with `force`. "-" is standard input or output.
    """
    if file != "-" and os.path.isfile(file):
        check_size(os.path.getsize(file))  # Before it is copied.
    work = _encoder(input_name(file), model, tokenizer, context, device, progress)
    return files.convert(file, out or files.compressed_name(file), force, work)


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
    """Restore FILE.xent to `out`, by default FILE, which appears only if its checksum agrees."""
    work = _decoder(input_name(file), model, tokenizer, batch_size, device, progress)
    return files.convert(file, out or files.original_name(file), force, work)


def _encoder(
    name: str, model: Any, tokenizer: Any, context: int | None, device: Any, progress: bool
) -> Work:
    check_count("context", context)
    if context and context > MOST_CONTEXT:
        raise CrossentError(f"--context is {context:,}, and the limit is {MOST_CONTEXT:,} tokens")

    def work(source: File, result: File) -> Compression:
        with _saying(f"compress {name}"), ExitStack() as held:
            load = partial(_load, model, tokenizer, device, held, decoding=False)
            return encode(source, result, load, context, progress)

    return work


def _decoder(
    name: str, model: Any, tokenizer: Any, batch_size: int | None, device: Any, progress: bool
) -> Work:
    check_count("batch_size", batch_size)

    def load(held: ExitStack, named: Identity) -> "Forecaster":
        if model is None and named.name != DEFAULT_MODEL:
            raise CompressionError(
                f"it needs the model {named}, which is not loaded unless you ask for it. If you "
                "trust it, give its name or folder with --model"
            )
        return _load(model, tokenizer, device, held, decoding=True)

    def work(source: File, result: File) -> Compression:
        with _saying(f"decompress {name}"), ExitStack() as held:
            return decode(source, result, partial(load, held), batch_size, progress)

    return work


def _load(model: Any, tokenizer: Any, device: Any, held: ExitStack, decoding: bool) -> "Forecaster":
    """PyTorch takes seconds to import, so only a file with text in it waits for that."""
    for module in "constriction", "torch", "transformers":
        import_extra(module, "compress")
    from crossent.coding.compression.loading import load

    held.enter_context(_MODEL_LOCK)
    return load(DEFAULT_MODEL if model is None else model, tokenizer, device, decoding)


def _on_bytes(data: bytes, work: Work, verb: str) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise CrossentError(
            f"{verb} takes bytes, not {type(data).__name__}. For a path, call {verb}_file"
            + (", and for text, pass text.encode()" if verb == "compress" else "")
        )
    with io.BytesIO(bytes(data)) as source, io.BytesIO() as result:
        work(source, result)
        return result.getvalue()


@contextmanager
def _saying(action: str) -> Iterator[None]:
    try:
        yield
    except CompressionError as error:
        raise CompressionError(f"cannot {action}: {error}.") from error.__cause__
