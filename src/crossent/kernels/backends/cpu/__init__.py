"""The CPU back end: kernels compiled by Numba to vector instructions, and run on threads."""

from crossent.kernels.backends.cpu.launch import run, supports, total

__all__ = ["run", "supports", "total"]
