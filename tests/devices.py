"""Where the tests of tensors run.

By default, on the CPU's own kernels. CROSSENT_DEVICE=cuda moves them to a GPU, and
two more send CPU tensors the way of a GPU's: "interpreter" through Triton's interpreter, and
"reference" as on a GPU without Triton.
"""

import functools
import os
import sys
import warnings

import numpy as np
import torch

from crossent.distributions import is_readable
from crossent.kernels.backends.autograd import gpu, launch
from crossent.torch import binary, losses

CHOSEN = os.environ.get("CROSSENT_DEVICE", "cpu")
DEVICE = {"cpu": "cpu", "interpreter": "cpu", "reference": "cpu", "cuda": "cuda"}[CHOSEN]
AS_ON_A_GPU, ON_TRITON = CHOSEN != "cpu", CHOSEN in ("interpreter", "cuda")
IS_RECENT_NVIDIA = gpu.is_recent_nvidia
"""The real one, whatever stands in for it."""


def take_the_cpu_for_a_gpu(set_attribute=setattr, triton=True):
    def unreadable(array):
        return not torch.is_tensor(array) and is_readable(array)

    set_attribute(launch, "is_gpu", lambda device: True)
    set_attribute(gpu, "is_recent_nvidia", lambda device: triton)
    set_attribute(gpu, "_triton_works", {torch.device("cpu"): triton})
    set_attribute(losses, "_SMALL", -1)
    set_attribute(binary, "_SMALL", -1)
    for name, module in list(sys.modules.items()):
        if name.startswith("crossent") and getattr(module, "is_readable", None) is is_readable:
            set_attribute(module, "is_readable", unreadable)


def add_widening_products():
    """Only CUDA has products from half precision into float32."""

    def product(a, b, out_dtype):
        assert (a.dtype, a.itemsize, out_dtype) == (b.dtype, 2, torch.float32)
        return a.float() @ b.float()

    def add_product(total, a, b, out_dtype, *, out):
        assert total.dtype == out.dtype == out_dtype
        return torch.add(total, product(a, b, out_dtype), out=out)

    torch.library.impl("aten::mm.dtype", "cpu", product)
    torch.library.impl("aten::addmm.dtype_out", "cpu", add_product)


def start_the_interpreter():
    assert "triton" not in sys.modules, "Triton chooses the interpreter as it is imported"
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime import interpreter

    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    cast, run, prepare = builder.cast_impl, executor.__call__, interpreter._patch_lang

    def rounded(self, source, type):
        """The interpreter truncates to bfloat16, where a GPU rounds."""
        if type.scalar != tl.bfloat16:
            return cast(self, source, type)
        bits = torch.tensor(source.data).bfloat16().view(torch.uint16)
        return interpreter.TensorHandle(bits.numpy(), tl.bfloat16)

    def quietly(*arguments, **options):
        # Half of the time would go on preparing the language again for each `tl.sum`.
        interpreter._patch_lang = functools.cache(prepare)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return run(*arguments, **options)

    builder.cast_impl, executor.__call__ = rounded, quietly


if CHOSEN == "interpreter":
    start_the_interpreter()
    add_widening_products()
    take_the_cpu_for_a_gpu()
elif CHOSEN == "reference":
    take_the_cpu_for_a_gpu(triton=False)
elif CHOSEN == "cuda":
    assert gpu.uses_triton(torch.device("cuda", 0)), "these tests need Triton and a recent GPU"
    losses._SMALL_ON_CUDA = binary._SMALL_ON_CUDA = -1
    torch.set_default_device("cuda")
