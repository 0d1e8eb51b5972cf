"""Where log-probabilities come from: a model that is run, or records that hold them already.

Summaries and reports know a source only by what is here, so they need no PyTorch.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelInfo:
    """Which model was run, and how.

    Attributes:
        name: Its name on the Hub, its folder or file, or else its class.
        revision: The commit, if it was loaded from the Hub by name.
        dtype: The narrowest floating-point type that it computed in, such as `"float32"`.
        device: The device that it ran on.
        head: Whether it was scored through a `Head`, and not from its own logits.
        quantization: How its weights are quantised, such as `"bitsandbytes"` or `"GGUF"`.
    """

    name: str
    revision: str | None
    dtype: str
    device: str
    head: bool
    quantization: str | None = None
