"""Formulas on a GPU or another accelerator: by Triton where that works, or else by PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from math import prod

import torch
from torch import Tensor

from crossent.distributions import Rows
from crossent.errors import first_line
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import Arguments, Labels, Role, full_shape, map_leaves
from crossent.kernels.backends.protocol import Formula, Operations, Row, Value, as_tuple

# The reference holds several float32 temporaries of its input's size, so it gets this many at once.
_CHUNK_ELEMENTS = 2**21

_triton_works: dict[torch.device, bool] = {}


def fill(formula: Formula, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
    """Write the formula's results into the outputs. Its numbers must all be tensors."""
    run = _fill_by_triton if uses_triton(outputs[0].device) else _fill_by_reference
    run(formula, arguments, outputs)


def is_recent_nvidia(device: torch.device) -> bool:
    """Whether this is an NVIDIA GPU from Ampere on. ROCm's devices go by the name of CUDA too."""
    if device.type != "cuda" or torch.version.cuda is None:
        return False
    return bool(torch.cuda.get_device_properties(device).major >= 8)


def uses_triton(device: torch.device) -> bool:
    """Whether Triton gives right answers on this device. The first call tries it, and waits."""
    if device not in _triton_works:
        if not is_recent_nvidia(device) or find_spec("triton") is None:
            _triton_works[device] = False
        elif _is_capturing(device):
            return False
        else:
            problem = _try_triton(device)
            _triton_works[device] = not problem
            if problem:
                message = f"crossent uses slower PyTorch operations on {device}, since {problem}"
                warnings.warn(message, stacklevel=2)
    return _triton_works[device]


def _is_capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return bool(torch.cuda.is_current_stream_capturing())


def _trial(xp: Operations, logits: Rows, label: Labels) -> Row:
    """The softmax, with the NLL in place of the label's probability. It uses most operations."""
    top = xp.max(lambda z: z, logits.values)
    total = xp.sum(lambda z: xp.exp(z - top), logits.values)
    nll = top + xp.log(total) - xp.pick(logits.values, label)

    def term(z: Value, is_label: Value) -> Value:
        return xp.where(is_label, nll, xp.exp(z - top) / total)

    return xp.each(term, logits.values, xp.one_hot(logits.values, label))


_TRIAL = Formula(_trial, per_outcome=True)


def _try_triton(device: torch.device) -> str:
    """What goes wrong with a tiny call on short rows and on long ones, if anything does."""
    for outcomes in (5, 2051):
        logits = torch.arange(3.0 * outcomes, device=device).sin().view(3, -1).bfloat16()
        arguments = Rows(logits, "logits"), Labels(torch.arange(3, device=device))
        found = torch.zeros_like(logits, dtype=torch.float32)
        try:
            _fill_by_triton(_TRIAL, arguments, [found])
        except Exception as error:  # A missing compiler or header, or a Triton that is too old.
            return f"Triton cannot build its kernels: {type(error).__name__}: {first_line(error)}"
        if not torch.allclose(found, reference.run(_TRIAL, arguments), rtol=1e-4, atol=0):
            return "Triton's kernels gave a wrong answer there"
    return ""


def _fill_by_triton(formula: Formula, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
    from crossent.kernels.backends.cuda import launch

    launch.fill(formula, arguments, outputs)


def _fill_by_reference(formula: Formula, arguments: Arguments, outputs: Sequence[Tensor]) -> None:
    *batch, outcomes = full_shape(arguments)
    for chunk in _chunks(batch, max(1, _CHUNK_ELEMENTS // max(1, outcomes))):

        def take(leaf: Tensor, role: Role, chunk: tuple[slice, ...] = chunk) -> Tensor:
            return (leaf.expand(*batch, -1) if role == "rows" else leaf.expand(batch))[chunk]

        results = as_tuple(reference.run(formula, map_leaves(arguments, take)))
        for output, result in zip(outputs, results, strict=True):
            output[chunk] = result


def _chunks(batch: Sequence[int], max_rows: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cover the batch axes, with at most so many rows in each."""
    if prod(batch) <= max_rows:
        yield ()
        return
    step = max(1, max_rows // prod(batch[1:]))
    for start in range(0, batch[0], step):
        for inner in _chunks(batch[1:], max_rows):
            yield slice(start, start + step), *inner
