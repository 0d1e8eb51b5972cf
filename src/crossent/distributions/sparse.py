"""Sparse distributions, as blocks of short dense rows that the usual kernels can take.

No measure depends on an outcome that both distributions rule out, nor on the outcomes' order. So a
row needs only its stored values, padded with zeros to the length of others like it.
"""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossent.distributions.arrays import is_sparse
from crossent.distributions.counts import Counts
from crossent.distributions.forms import Distribution, Form, Logits, Rows, zero_probability
from crossent.distributions.validation import check_rows
from crossent.errors import DistributionError, ShapeError

BLOCK_VALUES = 1 << 18

Indices = NDArray[np.integer]


class SparseRows(NamedTuple):
    """Distributions in compressed sparse rows: row i is `starts[i]:starts[i + 1]` of the values."""

    values: NDArray[Any]
    outcomes: Indices
    starts: Indices
    width: int
    form: Form
    name: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    def blocks(self) -> Iterator[Block]:
        """All the rows, in groups whose lengths are within a factor of two."""
        lengths = np.diff(self.starts)
        octaves = np.frexp(lengths)[1]
        for octave in np.unique(octaves):
            rows = np.flatnonzero(octaves == octave)
            places = np.arange(max(lengths[rows].max(), 1))
            for part in np.array_split(
                rows, min(len(rows), len(rows) * len(places) // BLOCK_VALUES + 1)
            ):
                is_stored = places < lengths[part, None]
                yield Block(part, is_stored, (self.starts[part, None] + places)[is_stored])

    def packed(self, block: Block) -> Rows:
        return Rows(block.pad(self.values[block.entries]), self.form, name=self.name)

    def dense(self, start: int, stop: int) -> Rows:
        """Some consecutive rows in full."""
        starts = self.starts[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        values = np.zeros((len(starts) - 1, self.width), self.values.dtype)
        rows = np.repeat(np.arange(len(values)), np.diff(starts))
        values[rows, self.outcomes[entries]] = self.values[entries]
        return Rows(values, self.form, name=self.name)

    def check(self, row: int) -> None:
        """Raise if this row is not a distribution."""
        entries = slice(self.starts[row], self.starts[row + 1])
        values, outcomes = np.append(self.values[entries], 0), self.outcomes[entries].tolist()
        check_rows(Rows(values[None], self.form, name=self.name, axes=([row], [*outcomes, None])))


class Block(NamedTuple):
    """Some sparse `rows` side by side: which places hold a value, and which `entries` those are."""

    rows: Indices
    is_stored: NDArray[np.bool_]
    entries: Indices

    def pad(self, values: NDArray[Any], fill: float = 0) -> NDArray[Any]:
        padded = np.full(self.is_stored.shape, fill, values.dtype)
        padded[self.is_stored] = values
        return padded


def holds_sparse(data: Distribution) -> bool:
    if type(data) in (list, np.ndarray):  # A small call must not pay for the other tests.
        return False
    return is_sparse(data.values if isinstance(data, (Counts, Logits)) else data)


def read_sparse(data: Distribution, name: str, axis: int = -1) -> SparseRows:
    """A SciPy matrix or array, bare or in `Counts`. One of one dimension gives a single row."""
    if isinstance(data, Logits):
        raise DistributionError(
            f"{name} is sparse, and a logit that is not stored could mean 0 or -inf. "
            "Pass a dense array, or sparse Counts."
        )
    matrix = data.values if isinstance(data, Counts) else data
    if 0 in matrix.shape or matrix.ndim > 2:
        raise ShapeError(f"sparse {name} must be a vector or a matrix, not of shape {matrix.shape}")
    if not isinstance(axis, Integral) or not -matrix.ndim <= axis < matrix.ndim:
        raise ShapeError(f"{name} has shape {matrix.shape}, so it has no axis {axis!r}")
    if matrix.dtype.kind == "c":
        raise DistributionError(f"{name} holds complex numbers")
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix if axis % 2 else matrix.T
    matrix = matrix.tocsr().astype(np.float32 if matrix.dtype == np.float32 else float, copy=False)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    form: Form = "counts" if isinstance(data, Counts) else "probabilities"
    return SparseRows(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], form, name)


def union(p: SparseRows, q: SparseRows) -> tuple[SparseRows, SparseRows]:
    """Both, with a value stored wherever either has one."""
    from scipy.sparse import csr_array

    # SciPy's sum merges the rows. The two stay apart as its real and imaginary parts.
    real = p.values.astype(np.result_type(p.values, q.values, np.complex64))
    imaginary = np.zeros(len(q.values), real.dtype)
    imaginary.imag = q.values
    both = csr_array((real, p.outcomes, p.starts), p.shape)
    both = both + csr_array((imaginary, q.outcomes, q.starts), q.shape)
    pattern = {"outcomes": both.indices, "starts": both.indptr}
    return p._replace(values=both.data.real, **pattern), q._replace(
        values=both.data.imag, **pattern
    )


def beside(sparse: SparseRows, vector: Rows) -> Iterator[tuple[Indices, Rows, Rows]]:
    """Blocks of rows, each beside one dense distribution at the same outcomes.

    A last outcome stands for all that the row rules out, which no measure tells apart.
    """
    values, zero = vector.values.astype(float).reshape(-1), zero_probability(vector.form)
    top, is_logits = values.max(), vector.form == "logits"
    # Scaling by a power of two keeps the sums finite, and rounds nothing.
    exponent = np.frexp(top)[1]
    weights = np.exp(values - top) if is_logits else np.ldexp(values, -exponent)
    total, possible = weights.sum(), np.count_nonzero(values != zero)
    for block in sparse.blocks():
        outcomes, rows = sparse.outcomes[block.entries], sparse.packed(block)
        gathered = block.pad(values[outcomes], zero)
        rest = np.maximum(total - block.pad(weights[outcomes]).sum(axis=1), total * 2.0**-500)
        rest = top + np.log(rest) if is_logits else np.ldexp(rest, exponent)
        # Whether anything is left decides between infinity and a number, so it is counted.
        rest[np.count_nonzero(gathered != zero, axis=1) == possible] = zero
        yield (
            block.rows,
            rows._replace(values=np.pad(rows.values, ((0, 0), (0, 1)))),
            vector._replace(values=np.column_stack([gathered, rest]), axes=()),
        )
