"""The back end for CUDA tensors: each formula is traced as Triton source, which Triton compiles.

`launch.py` is the way in. It imports Triton.
"""
