"""What a lazy tensor stands for, and the output weights that it must keep to be read later."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crossent.errors import CrossentError
from crossent.internals.torch import current_checkpoint, version
from crossent.torch.head import Head, scaled_and_capped
from crossent.torch.losses import cross_entropy


class Origin:
    """What the lazy logits from one run of an output layer have in common.

    Attributes:
        on_build: Called with the reason, before the logits are built.
        loss: What `F.cross_entropy` means for them.
        borrowed: The head's view of the layer's weight, until that is copied.
        version: That weight's version when the model's call ended.
        tokens: How many rows of logits there are.
        kept: How many rows have been built with a gradient, which keeps them in memory.
        in_call: Whether the model is still running.
        checkpoint: The one that the layer ran in, if any.
    """

    def __init__(self, on_build: Callable[[str], None] | None = None) -> None:
        self.on_build = on_build
        self.loss: Callable[..., Tensor] = cross_entropy
        self.borrowed: Tensor | None = None
        self.version: int | None = None
        self.tokens, self.kept, self.in_call = 0, 0, True
        self.checkpoint = current_checkpoint()

    def copy_weight(self) -> None:
        """Let the logits be read even after the weights have changed."""
        if self.borrowed is not None:
            self.borrowed.data, self.borrowed = self.borrowed.detach().clone(), None

    def copy_weight_in_backward(self, parameter: Tensor) -> None:
        """Copy it when any gradient reaches the layer, and only if the logits are still held.

        That comes before any optimiser's step, and most training loops never pay for the copy.
        """
        if self.borrowed is None:
            return
        self.watch_weight()
        held = weakref.ref(self)

        @torch.utils.hooks.unserializable_hook
        def copy_if_held(grad: Tensor) -> None:
            if (origin := held()) is not None:
                origin.copy_weight()

        if parameter.requires_grad:
            weakref.finalize(self, parameter.register_hook(copy_if_held).remove)

    def watch_weight(self) -> None:
        """From now on, `check_weight` raises if the borrowed weight has changed."""
        self.version = None if self.borrowed is None else version(self.borrowed)

    def check_weight(self) -> None:
        if self.version is None:
            return
        if self.borrowed is not None and version(self.borrowed) != self.version:
            raise CrossentError(
                "the output layer's weights have changed since these logits were returned. "
                "Read them before the change, or call the model again."
            )


@dataclass(frozen=True, eq=False)
class WatchedHead(Head):
    """A head that has left its lazy logits, and still refuses to be read with later weights."""

    origin: Origin | None = field(default=None, repr=False)

    def parts(self) -> tuple[Any, ...]:
        if self.origin is not None and not torch.compiler.is_compiling():
            self.origin.check_weight()
        return super().parts()

    def whole(self) -> Tensor:
        return self.from_parts(*self.parts()).whole() if self.origin else super().whole()

    def __getstate__(self) -> dict[str, Any]:
        self.parts()
        return vars(self) | {"origin": None}


class View(NamedTuple):
    """A lazy tensor shares its memory with another, `base`, and is `take` of that one's values."""

    base: Any
    take: Callable[[Tensor], Tensor]


@dataclass(eq=False)
class State:
    """What a lazy tensor stands for.

    Attributes:
        head: Its hidden states are contiguous just when the logits would be.
        tracked: Whether gradients were on at every step that led to it.
        sign: 0 for the head's logits, 1 for their log-softmax, and −1 for minus that.
        view: What it is a view of. A write to either must show in the other.
        value: The tensor, once it is built.
        node: The `grad_fn` of that as it was built, which an edit in place replaces.
        bypassed: Whether a result was computed from the head, so that its gradient skips `value`.
        row_sums: Of minus the log-softmax, where `gather` has computed them on its way.
    """

    head: Head
    origin: Origin
    dtype: torch.dtype
    device: torch.device
    tracked: bool
    sign: int = 0
    view: View | None = None
    value: Tensor | None = None
    node: Any = None
    bypassed: bool = False
    row_sums: Tensor | None = None

    def lineage(self) -> list[State]:
        """This state, that of the tensor which it is a view of, and so on."""
        return [self] if self.view is None else [self, *self.view.base.state.lineage()]

    def is_built(self) -> bool:
        return any(each.value is not None for each in self.lineage())

    def requires_grad(self) -> bool:
        parts = [part for part in self.head.parts()[:3] if part is not None]
        return self.tracked and any(part.requires_grad for part in parts)

    def derived(self, head: Head | None = None, view: View | None = None, **changes: Any) -> State:
        """The state of an operation's result, which is a new tensor unless it is a `view`."""
        head = self.head if head is None else head
        if view is None:
            head = replace(head, hidden=head.hidden.contiguous())
        tracked = self.tracked and torch.is_grad_enabled()
        fresh = State(head, self.origin, self.dtype, self.device, tracked, self.sign, view)
        return replace(fresh, **changes)

    def compute(self, head: Head) -> Tensor:
        """The values, from this state's head or from some of its rows."""
        with head_precision(head):
            logits = head.gathered().to(self.device, self.dtype)
        if head.scale != 1 or head.softcap is not None:
            logits = scaled_and_capped(logits, head.scale, head.softcap)
        if self.sign:
            logits = logits.log_softmax(-1, dtype=self.dtype)
        return -logits if self.sign < 0 else logits


def head_precision(head: Head) -> AbstractContextManager[Any]:
    """Multiply a head in the type that it was made in, and give losses in at least float32."""
    if head.device.type == "meta":
        return nullcontext()
    half = head.dtype.itemsize == 2
    return torch.autocast(head.device.type, head.dtype if half else None, enabled=half)
