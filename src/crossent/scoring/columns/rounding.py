"""Tell probabilities that were rounded when they were saved from ones that are wrong."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

# Beyond this, a sum is wrong however coarse its values are.
MAX_ROUNDING = 0.02


@dataclass(frozen=True)
class Grid:
    """The values that some rounding can give: so many decimals, or significant digits."""

    digits: int
    significant: bool = False
    base: float = 10.0

    def steps(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """The distance between neighbouring points of the grid, at each value."""
        if not self.significant:
            return np.broadcast_to(self.base**-self.digits, values.shape)
        logarithm = np.log(np.maximum(values, 1e-30)) / np.log(self.base)
        return np.asarray(self.base ** (np.floor(logarithm + 1e-6) + 1 - self.digits))

    def holds(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each row, whether its values lie on the grid, as nearly as float32 can store them."""
        points = values / self.steps(values)
        return np.asarray((np.abs(points - np.rint(points)) <= 2e-7 * points + 1e-9).all(axis=1))


_GRIDS = (
    *(Grid(decimals) for decimals in range(1, 8)),
    *(Grid(digits, significant=True) for digits in (2, 3, 4)),
    *(Grid(bits, significant=True, base=2.0) for bits in (8, 11)),  # bfloat16 and float16
)


@dataclass(frozen=True)
class Rounding:
    """The grids to which a table's values may have been rounded."""

    grids: tuple[Grid, ...]

    @classmethod
    def of(cls, first_rows: NDArray[np.float64]) -> Self:
        """The grids that hold nearly all of the first rows.

        So (0.5, 0.49) is a rounded row among others like it, and a fault among precise ones.
        """
        rows = first_rows[((first_rows >= 0) & (first_rows <= 1)).all(axis=1)]
        rows = rows[: max(10, 5000 // rows.shape[1])]
        return cls(tuple(g for g in _GRIDS if (~g.holds(rows)).sum() <= len(rows) // 10))

    def unexplained(
        self, values: NDArray[np.float64], gaps: NDArray[np.float64]
    ) -> NDArray[np.intp]:
        """The positions of the rows whose `gaps` from a sum of 1 are more than rounding."""
        left, values = np.arange(len(values)), values.clip(0, 2)
        for grid in self.grids:
            slack = np.minimum(grid.steps(values).sum(axis=1) / 2, MAX_ROUNDING)
            doubtful = ~(grid.holds(values) & (gaps <= slack + 1e-6))
            left, values, gaps = left[doubtful], values[doubtful], gaps[doubtful]
            if not len(left):
                break
        return left
