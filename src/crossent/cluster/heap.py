"""Memory for the short-lived arrays of a task, which a Dask worker would otherwise map afresh.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set. With that, glibc asks the system for every
array over 128 KiB and gives it back at once, and page faults can take most of a task's time.
But glibc first looks for a gap in its heap, and cannot give back a gap below memory that is in use.
Leaving one changes no setting of the process.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Small enough to come from the heap.
_BLOCK_BYTES = 120 << 10


@contextmanager
def gap_in_heap(size: int) -> Iterator[None]:
    """Within the block, arrays of up to `size` bytes in all reuse the same pages."""
    # The blocks lie end to end, untouched. All but the last are freed at once.
    last = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(size // _BLOCK_BYTES)][-1]
    yield
    del last
