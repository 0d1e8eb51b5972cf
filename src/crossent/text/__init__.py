"""How well a causal language model predicts a text.

`corpus` reads the input in chunks, and `tokens` turns those into windows of token records. A
`scorer` fills in the records, a pool of windows at a time, and each pool reduces to a `summary`.
An `evaluation` does this by `run` in one process, or by `distributed` on a cluster. Records with
`stored` log-probabilities reduce to the same summaries. These add up to a `result`, to `choices`
or to a `ranking`. Only an evaluation needs PyTorch.
"""

from crossent.text.api import score
from crossent.text.choices import ChoiceScore
from crossent.text.ranking import TextRanking
from crossent.text.result import TextScore

__all__ = ["ChoiceScore", "TextRanking", "TextScore", "score"]
