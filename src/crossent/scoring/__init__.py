"""Judge a table of predictions.

`job` lines the tables up and finds their columns. Each batch is then read (`reading`), judged
(`judging`) and reduced to a `summary`; summaries add, and `concluding` turns their total into a
`Score`, which `verdict` puts into words.
"""

from crossent.scoring.api import score
from crossent.scoring.recalibration import Recalibration
from crossent.scoring.result import Score

__all__ = ["Recalibration", "Score", "score"]
