"""Where the data comes from and goes to. Only the string "-" is standard input or output."""

import glob
import os
import shutil
import sys
from collections.abc import Callable
from typing import TypeVar

from crossent.coding.compression.container import File
from crossent.coding.compression.storing import scratch
from crossent.errors import CrossentError
from crossent.files import PathLike, check_absent, check_output, copy_input, whole_file

SUFFIX = ".xent"

Report = TypeVar("Report")


def compressed_name(file: PathLike) -> str:
    return "-" if file == "-" else os.fspath(file) + SUFFIX


def original_name(file: PathLike) -> str:
    stem, suffix = os.path.splitext(file)
    if file != "-" and suffix.lower() != SUFFIX:
        raise CrossentError(f"{file} is not of the form NAME{SUFFIX}, so name the output with -o")
    return stem if file == "-" or stem != "-" else "./-"


def is_standard_output(out: PathLike) -> bool:
    return out == "-" or os.fspath(out) in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def convert(
    file: PathLike, out: PathLike, force: bool, work: Callable[[File, File], Report]
) -> Report:
    """Work on copies, since the input may be a pipe or may change, and the work may fail."""
    if not is_standard_output(out):
        _check(out, file, force)
    with scratch() as source, scratch() as result:
        copy_input(file, source)
        report = work(source, result)
        result.seek(0)
        try:
            _write(result, out, file, force)
        except OSError as error:
            raise CrossentError(f"cannot write {out}: {error.strerror}.") from error
    return report


def _check(out: PathLike, file: PathLike, force: bool) -> None:
    check_output(out, ["/dev/stdin" if file == "-" else glob.escape(os.fspath(file))])
    if not force:
        check_absent(out)
    is_device = os.path.exists(out) and not os.path.isfile(out)
    if not (is_device or os.access(os.path.dirname(os.path.realpath(out)), os.W_OK)):
        raise CrossentError(f"cannot write {out}: its folder is read-only.")


def _write(result: File, out: PathLike, file: PathLike, force: bool) -> None:
    if is_standard_output(out):
        shutil.copyfileobj(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    _check(out, file, force)  # The work was long, and a file may have appeared.
    # A private file stays private.
    mode = os.stat(file).st_mode & 0o777 if file != "-" and os.path.isfile(file) else None
    with whole_file(out, mode=mode) as draft, draft.open("wb") as destination:
        shutil.copyfileobj(result, destination)
