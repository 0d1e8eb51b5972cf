"""The exact search, compiled."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from crossent.coding.search import exact


@cache
def compiled_solve() -> Future[Any]:
    """`exact.solve` as machine code. It is made on another thread, which no deadline awaits."""
    return ThreadPoolExecutor(1).submit(_compile)


def is_compiled() -> bool:
    """Whether the machine code is at hand."""
    return compiled_solve.cache_info().currsize > 0 and compiled_solve().done()


def _compile() -> Any:
    from crossent.internals.numba import jit

    # The originals stay as they are: copies of them call each other in a namespace of their own.
    names = dict(vars(exact))
    for name, function in vars(exact).items():
        if isinstance(function, FunctionType) and function.__module__.startswith("crossent"):
            # Counting references to the board's arrays would take a third of the time, and one
            # function compiles in less than half the time of nine.
            inline = "never" if name == "solve" else "always"
            copy = FunctionType(function.__code__, names)
            names[name] = jit(copy, inline=inline, reference_counts=False)

    first = np.zeros(1, np.int64)
    board = exact.Board.of(first, np.ones((1, 1), bool), first, np.ones((1, 2), np.int64))
    names["solve"](board, first, first, 0, 0, 0)
    return names["solve"]
