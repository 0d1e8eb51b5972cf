"""How well a causal language model predicts a text.

`corpus` reads the input in chunks, and `tokens` turns those into windows of token records. A
`scorer` fills in the records, a pool of windows at a time, and each pool reduces to a `summary`.
`run` does this in one process and `distributed` on a cluster. Summaries add up to a `result`,
whose `metrics` the `report` puts into words.
"""

from crossent.errors import import_extra

import_extra("torch", "text")
import_extra("transformers", "text")

from crossent.text.api import score
from crossent.text.result import TextScore

__all__ = ["TextScore", "score"]
