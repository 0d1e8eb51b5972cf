"""A Transformers model whose loss comes from `Head`.

The model's own `forward` still runs. Hooks make its output layer return lazy logits, which the
loss reads as a head.
"""

from __future__ import annotations

import inspect
import traceback
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from crossent.errors import CrossentError, parameter
from crossent.internals.torch import forward_hooks, uncompiled, while_tracing
from crossent.torch.head import Head
from crossent.torch.lazy import LazyLogits, hooks, is_deferred
from crossent.torch.losses import cross_entropy
from crossent.torch.probing import probe, traced_head
from crossent.torch.ranks import KeptGroup

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

Model = TypeVar("Model", bound=nn.Module)


def patch(
    model: Model,
    *,
    z_loss: float = 0.0,
    label_smoothing: float = 0.0,
    eval_logits: bool = True,
    group: ProcessGroup | None = None,
) -> Model:
    """Make a Transformers model compute its loss through `Head`, without storing its logits.

    The `logits` that it returns are then a tensor that is computed only if something reads it.
    Where that happens in training, or the loss itself needs them, it warns once with the reason.

    Args:
        model: A causal or an encoder–decoder model. It may be quantised, offloaded, compiled,
            sharded, split by word or on the meta device. PEFT, Accelerate or DDP may wrap it
            before or after.
        z_loss: Adds this times the square of each token's log-sum-exp to the model's own loss.
        label_smoothing: From 0 to 1, for the model's own loss. Both apply in evaluation too.
        eval_logits: If false, a call with `labels=` returns no `logits` at all.
        group: A process group. The loss is then the mean over the tokens of all its ranks.

    Returns:
        The same model.

    Raises:
        CrossentError: An option is out of range, or the model would always build its logits. The
            error says why, and the model is left as it was.

    Examples:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> model = patch(GPT2LMHeadModel(GPT2Config(n_embd=8, n_head=1, n_layer=1)), z_loss=1e-4)
        >>> tokens = torch.tensor([[5, 11, 7]])
        >>> output = model(tokens, labels=tokens)
        >>> output.loss.shape, output.logits.shape
        (torch.Size([]), torch.Size([1, 3, 50257]))
    """
    if not (isinstance(z_loss, Real) and 0 <= float(z_loss) < inf):
        raise CrossentError(parameter("z_loss") + f" must be 0 or more, not {z_loss!r}")
    if not (isinstance(label_smoothing, Real) and 0 <= float(label_smoothing) <= 1):
        problem = f" must lie between 0 and 1, not {label_smoothing!r}"
        raise CrossentError(parameter("label_smoothing") + problem)
    inner, kept_group = _unwrapped(model), KeptGroup(group)
    calls_loss_function = probe(inner)
    for hook in list(forward_hooks(inner).values()):
        if isinstance(earlier := getattr(hook, "__self__", None), _Hooks):
            earlier.detach(inner)
    added = _Hooks(inner)
    added.calls_loss_function = calls_loss_function
    added.z_loss, added.label_smoothing = float(z_loss), float(label_smoothing)
    added.eval_logits, added.group = eval_logits, kept_group
    return model


def head_of(model: nn.Module, /, **inputs: Any) -> Head:
    """Run a Transformers model, and return its logits as a `Head`, with their scale and soft cap.

    Args:
        model: Any that `patch` accepts, patched or not. An adapter on its output layer counts.
        **inputs: What to call it with. No loss is computed, even with `labels=`.

    Returns:
        A head for `model(**inputs).logits`, in value and in gradient. In a causal model, position
        t predicts token t + 1: nothing is shifted. It shares the output layer's weights, so to
        read it once an optimiser has changed them is an error.

    Raises:
        CrossentError: No head can stand for the model's logits. The error says why.

    Examples:
        >>> from transformers import GPT2Config, GPT2LMHeadModel
        >>> from crossent.torch import token_stats
        >>> model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_head=1, n_layer=1))
        >>> tokens = torch.tensor([[5, 11, 7]])
        >>> token_stats(head_of(model, input_ids=tokens)[:, :-1], tokens[:, 1:]).nll.shape
        torch.Size([1, 2])
    """
    return traced_head(uncompiled(model), _unwrapped(model), inputs)


def _unwrapped(model: Any) -> Any:
    """The Transformers model that DDP, `torch.compile` or PEFT runs."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    if uncompiled(model) is not model:
        return _unwrapped(uncompiled(model))
    return model.get_base_model() if hasattr(model, "get_base_model") else model


class _Hooks:
    """The hooks that `patch` puts on a model, and its options.

    They are methods, so that `deepcopy` and `pickle` give a copy of the model its own. Models that
    0.2.0 pickled name this class, `begin`, `end`, `loss`, `keep_hidden` and `anchor`, and lack the
    attributes that have defaults here.
    """

    z_loss = label_smoothing = 0.0
    calls_loss_function, warned, detached = True, False, False
    arguments: tuple[str, ...] = ()
    keep_hidden = staticmethod(hooks.mark_input)
    anchor = staticmethod(hooks.check_output)

    def __init__(self, model: Any) -> None:
        self.own_loss = getattr(model, "loss_function", None)
        self.eval_logits, self.group = True, KeptGroup(None)
        self.arguments = tuple(inspect.signature(type(model).forward).parameters)[1:]
        model.loss_function = self.loss
        layer, bypass = model.get_output_embeddings(), _Bypass(self, model)
        hooks.hook_into(layer)
        parts = [model.get_decoder()] if hasattr(model, "get_decoder") else []
        parts = list(dict.fromkeys([*model.children(), *parts]))
        self.handles = [
            model.register_forward_pre_hook(self.begin, with_kwargs=True),
            model.register_forward_hook(self.end, always_call=True),
            *(
                part.register_forward_pre_hook(bypass.begin)
                for part in parts
                if hasattr(part, "main_input_name") and part is not model
            ),
        ]

    def detach(self, model: Any) -> None:
        self.detached = True  # The user may have wrapped `loss` in a function of their own.
        if model.loss_function == self.loss:
            model.loss_function = self.own_loss
        for handle in self.handles:
            handle.remove()

    def has_options(self) -> bool:
        return bool(self.z_loss or self.label_smoothing) or self.group.get() is not None

    def warn(self, reason: str) -> None:
        if torch.compiler.is_compiling():
            _warn(reason)  # A graph that read `warned` would be compiled again when that changed.
        elif not self.warned:
            self.warned = True
            _warn(reason)

    def start(self, model: Any, loss: Callable[..., Tensor] | None, ends: bool) -> None:
        layer = model.get_output_embeddings()
        if layer is not None:
            hooks.hook_into(layer)  # An adapter, or resizing the vocabulary, makes a new one.
        labelled = loss is not None
        warns = (model.training and torch.is_grad_enabled()) or (labelled and ends)
        call = hooks.Call(self.warn if warns else None, loss, ends=ends)
        # In a compiled graph, `nn.CrossEntropyLoss` would miss the `__torch_function__` of lazy
        # logits. Models that have a `loss_function` call `F.cross_entropy`, which does not.
        call.traceable = self.calls_loss_function and (labelled or not ends)
        hooks.make_current(call)

    def begin(self, model: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if not _skips_loss():
            labels = (dict(zip(self.arguments, args, strict=False)) | kwargs).get("labels")
            self.start(model, None if labels is None else self.cross_entropy, ends=True)

    def cross_entropy(self, logits: Any, target: Tensor, *args: Any, **options: Any) -> Tensor:
        """What `F.cross_entropy` means in the model's own loss: ours, with the options."""
        call, group = hooks.current(), self.group.get()
        if call is not None:
            call.has_loss = True
        if group is not None and options.get("reduction", "mean") != "mean":
            raise CrossentError(
                parameter("group") + " takes a mean over the ranks, but this model's loss reduces "
                "the tokens in its own way. Patch it without one."
            )
        if self.label_smoothing:
            options["label_smoothing"] = self.label_smoothing
        if isinstance(options.get("token_count"), Tensor):
            options["token_count"] = options["token_count"].to(target.device)
        return cross_entropy(logits, target, *args, **options, z_loss=self.z_loss, group=group)

    def loss(self, *args: Any, **kwargs: Any) -> Any:
        """What takes the place of the model's `loss_function`, and runs it."""
        own_loss: Any = self.own_loss
        if self.detached or _skips_loss():
            return own_loss(*args, **kwargs)
        loss, count = self.cross_entropy, kwargs.get("num_items_in_batch")
        if count is not None and self.group.get() is not None:
            # Where `Trainer` gives each of n ranks the count of them all, the group adds up n times
            # that count, and `Trainer` multiplies the loss by n. So it applies once either way.
            loss, kwargs["num_items_in_batch"] = partial(loss, token_count=count), None
        elif count is not None:
            kwargs["num_items_in_batch"] = count + (count == 0)  # A mean over no tokens is 0.
        logits = next((each for each in (*args, *kwargs.values()) if is_deferred(each)), None)
        if logits is None:
            with _CrossEntropyIs(loss):
                return own_loss(*args, **kwargs)
        origin = logits.state.origin
        origin.loss = loss
        try:
            return own_loss(*args, **kwargs)
        finally:
            origin.loss = cross_entropy

    def end(self, model: Any, args: Any, output: Any) -> Any:
        call = hooks.current()
        if call is None or call.skips_loss:
            return output
        labelled = call.loss is not None
        drops = labelled and not self.eval_logits and isinstance(output, dict)
        drops = drops and isinstance(output.get("logits"), LazyLogits)
        hooks.finish(call, keeps_logits=not drops)
        if call.origin is not None:
            call.origin.loss = cross_entropy
            if not (model.training and torch.is_grad_enabled()):
                call.origin.on_build = None
        if labelled and output is not None and not call.has_loss and self.has_options():
            raise CrossentError(
                f"this call of {type(model).__name__} computed its loss in another way than patch "
                "does, so z_loss, label_smoothing and group cannot apply. Patch it without them."
            )
        if drops:
            return type(output)(**{name: each for name, each in output.items() if name != "logits"})
        return output


class _CrossEntropyIs(TorchFunctionMode):
    """A context in which `F.cross_entropy` is another function, for logits that were built."""

    def __init__(self, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.loss = loss

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self.loss if func is nn.functional.cross_entropy else func)(*args, **kwargs or {})


class _Bypass:
    """A hook on the transformer inside the model, for PEFT before 0.21.

    That calls the model's `forward` directly, so that `_Hooks.begin` and `_Hooks.end` never run.
    """

    def __init__(self, owner: _Hooks, model: Any) -> None:
        # A strong reference would keep the model's memory until the garbage collector ran.
        self.owner, self.model = owner, (lambda: None) if model is None else weakref.ref(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bypass, (self.owner, self.model())

    def begin(self, part: nn.Module, args: Any) -> None:
        call, model = hooks.current(), self.model()
        if model is not None and (call is None or not call.ends):
            # The labels are out of sight. Assume some, unless `_Hooks.loss` will be given them.
            loss = None if self.owner.calls_loss_function else self.cross_entropy
            self.owner.start(model, loss, ends=False)

    def cross_entropy(self, *args: Any, **options: Any) -> Tensor:
        """The options of `patch` are for the model's own loss, and not for its caller's."""
        loss = self.owner.cross_entropy if _is_in_forward(self.model()) else cross_entropy
        return loss(*args, **options)


def _is_in_forward(model: nn.Module | None) -> bool:
    """No hook tells when a `forward` that was called directly returns, but the stack does."""
    forwards = [] if model is None else [model.forward, type(model).forward]
    codes = [getattr(inspect.unwrap(each), "__code__", None) for each in forwards]
    return any(frame.f_code in codes for frame, _ in traceback.walk_stack(inspect.currentframe()))


@while_tracing
def _warn(reason: str) -> None:
    warnings.warn(f"this patched model builds its logits after all, since {reason}", stacklevel=2)


def _skips_loss() -> bool:
    call = hooks.current()
    return call is not None and call.skips_loss
