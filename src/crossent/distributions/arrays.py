"""Arrays of several libraries, told apart without importing any of them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossent.distributions.forms import Array, Deferred
from crossent.errors import CrossentError

# A NumPy dtype takes microseconds to work out its name.
_NAMES = {np.dtype(code): np.dtype(code).name for code in "?bBhHiIlLqQefd"}
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""How NumPy, which has no such type, carries the bits of a bfloat16 tensor to a kernel."""
_NAMES[BFLOAT16] = "bfloat16"
_NARROW = ("float32", "float16", "bfloat16")


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_foreign(value: Any) -> bool:
    """Whether this is an array of PyTorch, JAX or another library that keeps its own."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    return isinstance(value, Deferred) or is_tensor(value) or hasattr(value, "__array_namespace__")


def namespace(array: Array) -> Any:
    """The array API for this array."""
    if not is_foreign(array):
        return np
    if isinstance(array, Deferred):
        return namespace(array.parts()[0])
    if is_tensor(array):
        import array_api_compat.torch

        return array_api_compat.torch
    return array.__array_namespace__()


def dtype_name(array: Array) -> str:
    """Such as "float32", in whichever library."""
    if isinstance(array, np.ndarray) and array.dtype in _NAMES:
        return _NAMES[array.dtype]
    return str(array.dtype).rpartition(".")[2]


def is_readable(array: Array) -> bool:
    """Whether the values are at hand: not on an accelerator, and not being traced."""
    if is_tensor(array):
        torch = sys.modules["torch"]
        return not torch.compiler.is_compiling() and (
            array.is_cpu
            and not torch._C._are_functorch_transforms_active()
            and not isinstance(array, torch._subclasses.FakeTensor)
        )
    if not is_foreign(array):
        return True
    # A JAX tracer has no device.
    return getattr(getattr(array, "device", None), "platform", None) == "cpu"


def to_numpy(array: Array) -> NDArray[Any]:
    """A readable array's values, for a look at them."""
    if isinstance(array, Deferred):
        array = array.whole()
    if is_tensor(array):
        array = array.detach().cpu()
        array = array.float() if dtype_name(array) == "bfloat16" else array
    return np.asarray(array)


def in_one_library(truth: Array, model: Array) -> tuple[Array, Array]:
    """Both arrays, with a NumPy one moved to the library and device of the other."""
    if is_foreign(truth) and is_foreign(model):
        if namespace(truth) is not namespace(model):
            kinds = " and ".join(type(array).__module__.split(".")[0] for array in (truth, model))
            raise CrossentError(f"cannot mix arrays of {kinds}: convert them to one library")
    elif is_foreign(truth):
        # The model keeps its precision: rounding a probability to 1 would cost infinity.
        model = _moved(np.array(model), truth)
    elif is_foreign(model):
        narrow = dtype_name(truth) == "float64" and dtype_name(model) in _NARROW
        truth = _moved(np.array(truth, np.float32 if narrow else None), model)
    return truth, model


def _moved(array: NDArray[Any], like: Array) -> Array:
    return namespace(like).asarray(array, device=getattr(like, "device", None))
