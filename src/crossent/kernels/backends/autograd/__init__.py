"""The back end for PyTorch tensors: operators that autograd and `torch.compile` understand.

`operators.py` is the way in. `launch.py` hands the tensors to the CPU's or the GPU's back end.
"""
