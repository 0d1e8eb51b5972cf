"""Score a table of predictions. The modules, in the order in which the data meets them:

- `api` and `opening` open the tables. `planning` aligns them (`indexes`, `long_form`, `widening`)
  and finds what their `columns` mean, given the `options` and any `grouping`. That gives a `job`.
- `run` (threads) or `distributed` (Dask) streams the batches. For each, `reader` checks the cells
  (with `entries`), `batch` or `stacking` computes every row's `metrics`, and `summary` reduces
  those to sums that merge, with `groups` for those of each group.
- `finalize` turns the merged sums into the `Score` of `result`: its `estimates`, `calibration` and
  `slices`. `gates` may fail it, and `report` and `charts` show it.

`comparing` ranks several models with the same steps.
"""

from crossent.scoring.api import score
from crossent.scoring.calibration.miscalibration import Calibration
from crossent.scoring.calibration.recalibration import Recalibration
from crossent.scoring.comparing.api import compare
from crossent.scoring.comparing.result import RankedModel, Ranking
from crossent.scoring.result import Columns, Comparison, Score, Slice, WorstRow

__all__ = [
    "Calibration",
    "Columns",
    "Comparison",
    "RankedModel",
    "Ranking",
    "Recalibration",
    "Score",
    "Slice",
    "WorstRow",
    "compare",
    "score",
]
