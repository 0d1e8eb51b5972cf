"""How well a causal language model predicts a text.

`documents` reads the input in chunks, `tokenising` turns those into token records, and `windows`
lays the protocol over them. `batches` has the `models` fill in the records, a pool of windows at a
time. Each pool reduces to a `summary`; summaries add, and `concluding` turns their total into a
`TextScore`, which `verdict` puts into words.
"""

from crossent.errors import import_extra

import_extra("torch", "text")
import_extra("transformers", "text")

from crossent.text.api import score
from crossent.text.result import TextScore

__all__ = ["TextScore", "score"]
