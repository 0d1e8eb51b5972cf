"""Two steps of a large job as compiled loops. NumPy would pass over the batch a dozen times.

Numba's cache watches only this file. After a change to a function that it calls, touch it.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from crossent.internals.numba import jit
from crossent.scoring.calibration.sampling import rank_of, size_of
from crossent.stats.intervals import Floats
from crossent.tables.columns import scramble

for _function in scramble, rank_of, size_of:
    register_jitable(error_model="numpy")(_function)


@jit
def fill_ranks(ranks: Floats, rows: NDArray[np.int64], surprise: Floats, weights: Any) -> None:
    for row in range(len(ranks)):
        weight = 1.0 if weights is None else weights[row]
        ranks[row] = rank_of(rows[row], size_of(surprise[row], weight))


@jit
def add_by_code(totals: Floats, codes: NDArray[np.intp], columns: tuple[Floats, ...]) -> None:
    """Add a count, and then each column, to the line of `totals` that each row's code names."""
    for row in range(len(codes)):
        line = np.uintp(codes[row])
        if line >= len(totals):
            raise IndexError("a code is out of range")
        totals[line, 0] += 1
        for place in range(len(columns)):
            totals[line, place + 1] += columns[place][row]
