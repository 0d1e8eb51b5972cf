"""The record of one token, which each stage fills in a little further."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Tokens: TypeAlias = NDArray[Any]
"""An array of `TOKEN` records, in the order of the text."""

END = -1
"""The id of a record past a document's last token, which asks what the model expects there."""

TOKEN = np.dtype(
    [
        # From the tokenizer. The texts of a document's tokens add up to the document.
        ("document", np.int64),
        ("name", object),
        ("id", np.int64),
        ("text", object),
        ("start", np.int64),
        ("bytes", np.int32),
        ("special_strings", np.int32),
        # From the protocol: whether the token counts, and how many tokens the model saw before it.
        ("scored", bool),
        ("position", np.int32),
        # From the models, in nats. `boundary` is the surprise that a new word would start here.
        ("surprise", np.float64),
        ("entropy", np.float32),
        ("guess", np.int32),
        ("boundary", np.float64),
        ("rival_surprise", np.float64),
        ("rival_guess", np.int32),
        ("kl", np.float32),
    ],
    align=True,
)


def document_starts(tokens: Tokens) -> NDArray[np.intp]:
    """The index of each document's first record."""
    return np.flatnonzero(np.diff(tokens["document"], prepend=0))


def spelled(tokens: Tokens) -> str:
    return "".join(tokens["text"])
