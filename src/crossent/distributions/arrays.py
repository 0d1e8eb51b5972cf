"""Recognising and converting NumPy, PyTorch and JAX arrays, without importing PyTorch or JAX."""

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
_BELOW_FLOAT64 = ("float32", "float16", "bfloat16")


def is_jax_array(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray)


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_foreign(value: Any) -> bool:
    """Whether this is an array of PyTorch, JAX or another array API library besides NumPy."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    return isinstance(value, Deferred) or is_tensor(value) or hasattr(value, "__array_namespace__")


def namespace(array: Array) -> Any:
    """The array API namespace of this array."""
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
    """Whether the values can be read without a device sync: on the CPU, and not being traced."""
    if is_tensor(array):
        if sys.modules["torch"].compiler.is_compiling() or not array.is_cpu:
            return False
        from crossent.internals.torch import is_concrete

        return is_concrete(array)
    if not is_foreign(array):
        return True
    # A JAX tracer has no device.
    return getattr(getattr(array, "device", None), "platform", None) == "cpu"


def to_numpy(array: Array) -> NDArray[Any]:
    """The values as a NumPy array, detached from any gradient."""
    if isinstance(array, Deferred):
        array = array.whole()
    if is_tensor(array):
        array = array.detach().cpu()
        array = array.float() if dtype_name(array) == "bfloat16" else array
    return np.asarray(array)


def convert_to_same_library(truth: Array, model: Array) -> tuple[Array, Array]:
    """Both arrays, with a NumPy one moved to the library and device of the other."""
    if is_foreign(truth) and is_foreign(model):
        if namespace(truth) is not namespace(model):
            kinds = " and ".join(type(array).__module__.split(".")[0] for array in (truth, model))
            raise CrossentError(f"cannot mix arrays of {kinds}: convert them to one library")
    elif is_foreign(truth):
        # The model keeps its precision: rounding a probability to 1 would cost infinity.
        model = _convert_like(np.array(model), truth)
    elif is_foreign(model):
        narrow = dtype_name(truth) == "float64" and dtype_name(model) in _BELOW_FLOAT64
        truth = _convert_like(np.array(truth, np.float32 if narrow else None), model)
    return truth, model


def _convert_like(array: NDArray[Any], like: Array) -> Array:
    return namespace(like).asarray(array, device=getattr(like, "device", None))
