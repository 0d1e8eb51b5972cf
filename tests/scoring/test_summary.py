import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest
from scoring.cases import simulate

from crossent.scoring.finalize import finalize
from crossent.scoring.options import Options
from crossent.scoring.planning import plan
from crossent.scoring.run import reduce_batch
from crossent.scoring.summary import Thresholds
from crossent.tables import open_table
from crossent.units import NATS


def test_summaries_add_in_any_order_and_batch_size():
    case = simulate(120_000)
    frame = case.frame().assign(day=np.arange(120_000) // 1.5, site=case.y, w=case.p[:, 0] + 1)
    job = plan(open_table(frame), None, Options(by=("site",), cluster="day", weight="w"))
    [batch] = job.batches()

    def result(size, order):
        pieces = [batch.slice(start, start + size) for start in range(0, len(batch), size)]
        parts = [
            reduce_batch(job, piece, Thresholds(), None, False)[0] for piece in pieces[::order]
        ]
        return finalize(job, reduce(add, pickle.loads(pickle.dumps(parts))), NATS)

    whole, split = result(len(batch), 1), result(7001, -1)
    assert [w.row for w in whole.worst_rows] == [w.row for w in split.worst_rows]
    assert whole.clusters == split.clusters < 80_000
    assert whole.interval == pytest.approx(split.interval, rel=1e-12)
    assert whole.recalibration.temperature == pytest.approx(split.recalibration.temperature)
    assert whole.groups[1].cross_entropy == pytest.approx(split.groups[1].cross_entropy)
