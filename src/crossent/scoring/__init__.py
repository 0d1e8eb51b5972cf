"""Judge a table of predictions.

`job` lines the tables up and finds their `layouts`. Each batch is then read (`reading`), judged
(`judging`) and reduced to a `summary`. Summaries add; `concluding` turns their total into a
`Score`, with its `calibration`, and `verdict` puts that into words.
"""

from crossent.scoring.api import score
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.result import Score

__all__ = ["Recalibration", "Score", "score"]
