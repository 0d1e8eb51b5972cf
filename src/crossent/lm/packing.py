"""The rows of a batch. Sequences that share a prefix can be packed in one row, which reads it once.

A packed row is the prefix and then each sequence's own branch. Its attention mask hides the
branches from each other, and their positions all go on from the prefix, as in tree attention.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Integers = NDArray[np.int64]


class Row(NamedTuple):
    """Token ids, and the indexes at which logits are `wanted`.

    If it is packed, `branches` numbers each token's branch, with 0 for the prefix.
    """

    ids: Integers
    wanted: Integers
    branches: Integers | None = None


def packed(rows: Sequence[Row]) -> Row:
    """One row that gives the wanted logits of all these, in their order."""
    if len(rows) == 1:
        return rows[0]
    shortest = min(len(row.ids) for row in rows)
    differs = np.ptp([row.ids[:shortest] for row in rows], axis=0) > 0
    shared = int(np.append(differs, True).argmax())
    parts = [rows[0].ids[:shared], *(row.ids[shared:] for row in rows)]
    lengths = [len(part) for part in parts]
    wanted = [
        np.where(row.wanted < shared, row.wanted, row.wanted - shared + start)
        for row, start in zip(rows, np.cumsum(lengths), strict=False)
    ]
    return Row(np.concatenate(parts), np.concatenate(wanted), np.arange(len(parts)).repeat(lengths))


def padded(rows: Sequence[Row], dtype: torch.dtype) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """A batch's ids, the wanted indexes into them when flat, and what packed rows need besides."""
    length = max(len(row.ids) for row in rows)
    ids, branches = np.zeros((2, len(rows), length), np.int64)
    for index, row in enumerate(rows):
        ids[index, : len(row.ids)] = row.ids
        if row.branches is not None:
            branches[index] = -1
            branches[index, : len(row.ids)] = row.branches
    wanted = np.concatenate([row.wanted + index * length for index, row in enumerate(rows)])
    others = _tree_attention(torch.tensor(branches), dtype) if branches.max() > 0 else {}
    return torch.tensor(ids), torch.tensor(wanted), others


def _tree_attention(branches: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    keys = branches[:, None, :]
    sees = ((keys == 0) | (keys == branches[:, :, None])).tril()
    mask = torch.zeros(sees.shape, dtype=dtype).masked_fill(~sees, torch.finfo(dtype).min)
    return {"attention_mask": mask[:, None], "position_ids": sees.sum(-1) - 1}
