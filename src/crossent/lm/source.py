"""Where log-probabilities come from: a model that is run, or records that hold them already.

Summaries and reports know a source only by what is here, so they need no PyTorch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from crossent.errors import CrossentError, parameter

NO_GUESS = -1


@dataclass(frozen=True)
class ModelInfo:
    """Which model was run, and how. Stored log-probabilities have only a name, their key.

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
    dtype: str | None
    device: str | None
    head: bool
    quantization: str | None = None


class Vocabulary(Protocol):
    """What gives the text of token ids."""

    def decode_each(self, ids: NDArray[np.integer]) -> list[str]: ...


class Source(NamedTuple):
    """A source of log-probabilities, without its weights.

    Every source gives each token's surprise. One that cannot give a token's entropy or size
    makes it NaN, and a top guess `NO_GUESS`, and the figures that need them are left out.
    """

    info: ModelInfo
    vocabulary: Vocabulary
    vocab_size: int | None = None


def choose_context(
    asked: int | None,
    default: int,
    limits: Iterable[tuple[int | None, str]],
    error: type[CrossentError] = CrossentError,
) -> int:
    """The context that was asked for, or else the default, within each named model's limit."""
    limit, name = min(((n, name) for n, name in limits if n), default=(asked or default, ""))
    if asked and asked > limit:
        problem = f" is {asked:,}, but {name} reads at most {limit:,} tokens"
        raise error(parameter("context") + problem)
    return int(asked or min(limit, default))
