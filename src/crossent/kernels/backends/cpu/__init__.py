"""The CPU back end: formulas compiled by Numba to SIMD instructions, and run on threads.

`launch.py` is the way in.
"""
