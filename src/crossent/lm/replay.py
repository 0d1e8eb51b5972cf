"""Keep a model's last hidden states on disk, so that its body runs once for each row."""

import hashlib
import os
from collections.abc import Callable, Sequence
from typing import IO

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.lm.packing import Row


class Replay:
    """A cache of the hidden states at each row's wanted positions, in a temporary `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[bytes, tuple[int, int]] = {}
        self._empty = torch.empty(0)

    def states(self, rows: Sequence[Row], compute: Callable[[], Tensor]) -> Tensor:
        """The states of these rows, of shape (wanted positions, width)."""
        keys = [hashlib.sha256(b"|".join(map(bytes, row[:2]))).digest() for row in rows]
        if all(key in self._places for key in keys):
            data = bytearray().join(self._read(*self._places[key]) for key in keys)
            flat = torch.frombuffer(data, dtype=self._empty.dtype).to(self._empty.device)
            return flat.view(-1, self._empty.shape[1])
        states = compute()
        self._empty = states[:0].clone()
        parts = states.cpu().split([len(row.wanted) for row in rows])
        for key, part in zip(keys, parts, strict=True):
            self._places[key] = self._write(part.contiguous().view(torch.uint8).numpy().tobytes())
        return states

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _write(self, data: bytes) -> tuple[int, int]:
        try:
            return self._file.seek(0, os.SEEK_END), self._file.write(data)
        except OSError as error:
            raise CrossentError(
                f"cannot keep the reference's hidden states: {error.strerror}. Set TMPDIR to a "
                "folder with more room, or score less text"
            ) from error
