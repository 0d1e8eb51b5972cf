"""Numba's compiler, with a disk cache wherever one can be written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL and divides as NumPy does."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    # Numba tries the package's folder and then the user's cache, and raises if both are read-only.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
