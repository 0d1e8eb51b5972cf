"""Which back end takes NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy as np

from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import Arguments, arrays_of, full_shape
from crossent.kernels.backends.protocol import Backend

# Below this many elements NumPy takes under a millisecond, and loading Numba a quarter second.
SMALL = 12_000
_COMPILE_FROM: ContextVar[float] = ContextVar("compile_from", default=SMALL)


@contextmanager
def compile_from(elements: float) -> Iterator[None]:
    """Within the block, compiled kernels take only input of at least so many elements."""
    token = _COMPILE_FROM.set(elements)
    try:
        yield
    finally:
        _COMPILE_FROM.reset(token)


def is_compiled(elements: int) -> bool:
    """Whether input of this size is worth a compiled formula."""
    return elements >= _COMPILE_FROM.get()


def is_default() -> bool:
    """Whether no `compile_from` is in force."""
    return _COMPILE_FROM.get() == SMALL


def are_numpy(arrays: list[Any]) -> bool:
    return all(isinstance(array, np.ndarray | np.generic) for array in arrays)


def backend(arguments: Arguments) -> Backend:
    if is_compiled(prod(full_shape(arguments))):
        from crossent.kernels.backends.cpu import launch

        if launch.supports(arrays_of(arguments)):
            return launch
    return reference
