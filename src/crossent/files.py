"""Atomic output files, which appear whole or not at all, and temporary copies of input."""

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from crossent.errors import CrossentError, TableError, parameter

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs` (paths or globs)."""
    path = Path(path)
    if path.is_dir():
        raise CrossentError(f"cannot write {path}: it is a folder. Give a file's name.")
    if not path.parent.is_dir():
        raise CrossentError(f"cannot write {path}: there is no folder {path.parent}.")
    if path.is_file() and any(path.samefile(source) for source in _files(inputs)):
        raise CrossentError(f"cannot write {path}: it is an input. Choose another name.")


def check_absent(path: PathLike) -> None:
    """Refuse to replace a file or a broken link. Writing to a pipe or a device loses nothing."""
    if os.path.isfile(path) or (os.path.islink(path) and not os.path.exists(path)):
        raise CrossentError(
            f"{path} exists. Give "
            + parameter("force", True)
            + " to replace it, or choose another name."
        )


def _files(inputs: Iterable[PathLike]) -> Iterator[str]:
    for source in (os.path.expanduser(source) for source in inputs):
        yield from filter(os.path.exists, [source, *glob.glob(source, recursive=True)])


@contextmanager
def atomic_write(
    path: PathLike, inputs: Iterable[PathLike] = (), mode: int | None = None
) -> Iterator[Path]:
    """Write atomically: give a temporary path, which is renamed to `path` if the block succeeds.

    The temporary file has the same name in another folder, so writers can go by its suffix. It gets
    the permissions `mode`, or else those of the file that it replaces.
    """
    check_output(path, inputs)
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device is written to, never replaced.
        return
    target = Path(os.path.realpath(path))
    try:
        temporary_folder = tempfile.TemporaryDirectory(prefix=".crossent-", dir=target.parent)
    except OSError as error:
        raise CrossentError(f"cannot write {path}: {error.strerror}.") from error
    with temporary_folder as folder:
        temporary = Path(folder, Path(path).name)
        yield temporary
        if mode is not None:
            temporary.chmod(mode)
        elif target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def write_text(path: PathLike, text: str, inputs: Iterable[PathLike] = ()) -> None:
    """Write a UTF-8 file atomically."""
    with atomic_write(path, inputs) as temporary:
        temporary.write_text(text, encoding="utf-8")


def check_not_url(name: PathLike) -> None:
    """Refuse the name of a missing file if it is a URL, of which `Path` keeps only one slash."""
    if re.match(r"[A-Za-z][\w+.:-]+:/", os.fspath(name)):
        raise TableError(
            f"{name} is a URL, and only local files are read. Download it, or pipe it in as -. "
            "In Python, a table can also be passed as a data frame"
        )


def open_input(file: PathLike) -> AbstractContextManager[IO[bytes]]:
    """Open a file or a pipe, or standard input if `file` is the string "-"."""
    try:
        return nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb")
    except OSError as error:
        check_not_url(file)
        raise CrossentError(f"cannot read {file}: {error.strerror}.") from error


def copy_input(file: PathLike, destination: IO[bytes]) -> None:
    """Copy an input that `open_input` opens."""
    with open_input(file) as stream:
        try:
            shutil.copyfileobj(stream, destination)
        except OSError as error:
            raise CrossentError(
                f"cannot copy {input_name(file)} to the temporary folder: {error.strerror}."
            ) from error


def input_name(file: PathLike) -> str:
    """What messages call an input."""
    return "standard input" if file == "-" else os.fspath(file)


def scratch_copy(file: PathLike, owner: object) -> Path:
    """A copy of an input that can be read only once, which lasts as long as `owner`."""
    path = scratch_file(owner)
    with path.open("wb") as destination:
        copy_input(file, destination)
    return path


def scratch_file(owner: object) -> Path:
    """An empty private file, which is removed when `owner` is collected or Python exits."""
    handle, name = tempfile.mkstemp(prefix="crossent-")
    os.close(handle)
    weakref.finalize(owner, Path(name).unlink, missing_ok=True)
    return Path(name)
