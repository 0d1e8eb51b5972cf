import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, Case, report, simulate, softmax

from crossent import CrossentError, Logits, score


def test_the_recalibration_takes_every_form_and_never_gives_0_or_1():
    case = simulate(2000)
    sharp = Case(case.y, softmax(3 * np.log(case.p)) * [2, 1, 1])
    sharp.p /= sharp.p.sum(axis=1, keepdims=True)
    result = score(sharp.frame("p_{}"))
    recalibrate = result.recalibration
    better = recalibrate(sharp.p)
    assert Case(case.y, better).losses.mean() == pytest.approx(result.calibration.after, abs=0.01)
    assert recalibrate(Logits(np.log(sharp.p) + 5)) == pytest.approx(better)
    assert recalibrate(
        pd.DataFrame(sharp.p, columns=ANIMALS).iloc[:, [1, 2, 0]]
    ).to_numpy() == pytest.approx(better[:, [1, 2, 0]])
    assert 0 < recalibrate([1, 0, 0]).min() < recalibrate([1, 0, 0]).max() < 1
    assert "overconfident" in report(result)
    with pytest.raises(CrossentError, match="3 classes"):
        recalibrate([0.5, 0.5])
