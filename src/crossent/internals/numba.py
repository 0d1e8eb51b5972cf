"""Numba's compiler, with a disk cache that loads quickly and notices every edit that matters."""

import hashlib
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys


def has_feature(name: str) -> bool:
    """Whether the processor that Numba compiles for has this, in LLVM's spelling."""
    chosen = numba.config.CPU_FEATURES
    return f"+{name}" in (get_host_cpu_features() if chosen is None else chosen).split(",")


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache first loads all that compiling needs, SciPy included: a third of a second.

    Machine code needs only the runtime, and the compiler loads the rest itself if it is called.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (EOFError, OSError, UnpicklingError):
            # A file was cut short, as by a full disk. Emptying the index lets it be written again.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def jit(
    function: Callable[..., Any],
    *,
    calls: Iterable[Callable[..., Any]] = (),
    inline: str = "never",
    reference_counts: bool = True,
) -> Any:
    """Compile a function that releases the GIL and divides as NumPy does.

    Numba's cache notices edits only to the function's own file, so name any functions from other
    files that it `calls`. One without `reference_counts` cannot allocate arrays.
    """
    if files := {Path(inspect.getfile(each)) for each in calls}:
        function.__qualname__ += "_" + source_digest(frozenset(files))
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        inline=inline,
        _nrt=reference_counts,
    )
    # Numba tries the package's folder and then the user's cache, and raises if both are read-only.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


@cache
def source_digest(files: frozenset[Path]) -> str:
    """A digest of what some files hold, wherever they lie."""
    contents = sorted(file.read_bytes() for file in files)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:20]
