"""Score a table of predictions. The modules, in the order in which the data meets them:

- `api` opens the tables, and `job` aligns them (`indexes`, `long_form`, `widening`) and finds what
  their `columns` mean, given the `options`.
- `run` (threads) or `distributed` (Dask) streams the batches. For each, `reader` checks the cells
  (with `entries`), `batch` computes every row's `metrics`, and `summary`
  reduces those to sums that merge.
- `finalize` turns the merged sums into the `Score` of `result`, and fits its `calibration`.
- `report` puts a `Score` into words, tables and charts.
"""

from crossent.scoring.api import score
from crossent.scoring.calibration.miscalibration import Calibration
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.result import Columns, Comparison, Score, Slice, WorstRow

__all__ = [
    "Calibration",
    "Columns",
    "Comparison",
    "Recalibration",
    "Score",
    "Slice",
    "WorstRow",
    "score",
]
