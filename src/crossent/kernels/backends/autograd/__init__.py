"""Kernels on PyTorch tensors, as operators that autograd and `torch.compile` understand."""

from crossent.kernels.backends.autograd.operators import run, total

__all__ = ["run", "total"]
