"""Logits as a tensor that is computed only if something reads its values.

`hooks.py` makes an output layer return such a tensor, which holds a `Head`. An operation on it then
goes one of three ways, so the code that handles the logits needs no change:

- `expressions.py`: its result is again a head, as with scaling or slicing, and so is lazy too.
- `reductions.py`: it gives a number for each token, as a loss does, and runs a tile at a time.
- `tensor.py`: any other builds the logits, and runs on those.
"""

from crossent.torch.lazy.state import Origin, State, WatchedHead
from crossent.torch.lazy.tensor import LazyLogits, head_in, is_deferred, lazy

__all__ = ["LazyLogits", "Origin", "State", "WatchedHead", "head_in", "is_deferred", "lazy"]
