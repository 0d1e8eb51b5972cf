"""The CPU back end: kernels compiled by Numba to vector instructions, and run on threads."""

from crossent.kernels.cpu.jit import jit
from crossent.kernels.cpu.launch import run, supports, total

__all__ = ["jit", "run", "supports", "total"]
