"""The back end for CUDA tensors: each kernel is recorded as Triton source, which Triton compiles.

`launch.py` is the way in. It imports Triton, which `products.py` does not need.
"""
