import numpy as np
import pandas as pd
import pytest
from scoring.cases import simulate

from crossent.stats.calibration_error import CalibrationError, bin_of, judged_class


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("one_hot", [False, True])
def test_batches_merge_to_the_weighted_mean_gap_by_bin(classes, one_hot):
    case, w = simulate(1000, classes), np.linspace(0, 2, 1000)
    p = case.p[:, 1] if classes == 2 else case.p.max(axis=1)
    hit = case.y == (1 if classes == 2 else case.p.argmax(axis=1))
    gaps = pd.Series(w * (hit - p)).groupby(pd.cut(p, np.linspace(0, 1, 11), labels=False)).sum()
    truth = np.eye(classes)[case.y] if one_hot else case.y
    batches = np.split(np.arange(1000), 4)
    parts = (CalibrationError.of(*judged_class(case.p[at], truth[at]), w[at]) for at in batches)
    assert sum(parts, CalibrationError()).value == pytest.approx(gaps.abs().sum() / w.sum())


def test_an_edge_goes_in_the_bin_above():
    assert bin_of(np.array([0, 0.3, 1 - 0.7, 1 - 0.9, 0.299, 1])).tolist() == [0, 3, 3, 1, 2, 9]
