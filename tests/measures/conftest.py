import numpy as np
import pytest
from sizes import repeat  # noqa: F401

from crossent import Counts, Logits


class Path:
    """Runs a measure on one row, by way of one back end.

    The kernels are reached as users reach them, by size: `across` repeats the row many times,
    and `along` pads it with outcomes that cannot happen.
    """

    def __init__(self, name):
        self.name = name

    def __call__(self, measure, *rows, **options):
        result = measure(*map(self.sized, rows), **options)
        if self.name in ("scalar", "along"):
            return result
        assert (result == result[0]).all()
        return result[0]

    def sized(self, row):
        if isinstance(row, Counts | Logits):
            return type(row)(self._sized(row.values, -np.inf if type(row) is Logits else 0))
        return self._sized(row, 0)

    def _sized(self, row, impossible):
        row = row if isinstance(row, np.ndarray) else np.array(row, dtype=float)
        if self.name == "along":
            return np.concatenate([row, np.full(20_001, impossible, row.dtype)])
        return {"scalar": row, "reference": row[None], "across": np.tile(row, (20_001, 1))}[
            self.name
        ]


@pytest.fixture(params=["scalar", "reference", "across", "along"])
def path(request):
    return Path(request.param)
