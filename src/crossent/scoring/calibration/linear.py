"""Products and solves in pieces so small that BLAS does not wake its threads.

On a busy machine, waiting for them takes forty times as long as the work, and their number is a
setting of the process, which is not ours to change.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.stats.intervals import Floats

Singles = NDArray[np.floating[Any]]

# OpenBLAS shares out products of over 2¹⁸ multiplications, and solves of over 10,000 elements.
_MAX_PRODUCT, _MAX_SOLVE = 200_000, 9000


def products(a: Singles, b: Singles) -> Floats:
    """a · bᵀ over the last two axes, for matrices that are short and wide."""
    size = _MAX_PRODUCT // max(a.shape[-2] * b.shape[-2], 64)
    count = a.shape[-1] // size
    cut = count * size
    left, right = (
        x[..., :cut].reshape(*x.shape[:-1], count, size).swapaxes(-2, -3) for x in (a, b)
    )
    rest = a[..., cut:] @ b[..., cut:].swapaxes(-1, -2)
    return np.asarray((left @ right.swapaxes(-1, -2)).sum(axis=-3, dtype=float) + rest)


def times(a: Floats, b: Floats) -> Floats:
    """a · b, a row at a time."""
    return np.asarray((a[:, None] @ b)[:, 0])


def solve(matrix: Floats, sides: Floats) -> Floats:
    """Solve a positive definite system for the columns of `sides`, by block elimination."""
    size = max(_MAX_SOLVE // (len(matrix) + sides.shape[1] + 1), 1)
    if len(matrix) <= size:
        return np.asarray(np.linalg.solve(matrix, sides), np.float64)
    rest, beside = len(matrix) - size, np.hstack([matrix[:, size:], sides])
    first = np.linalg.solve(matrix[:size, :size], beside[:size]).astype(np.float64)
    reduced = beside[size:] - times(matrix[size:, :size], first)
    last = solve(reduced[:, :rest], reduced[:, rest:])
    return np.vstack([first[:, rest:] - times(first[:, :rest], last), last])
