"""What holds for every metric in `METRICS`, so that a new one is tested by being listed."""

import numpy as np
import pytest
from scoring.cases import report, simulate
from sklearn.metrics import average_precision_score

from crossent import score
from crossent.kernels import compile_from
from crossent.scoring.metrics import METRICS, row_metrics
from crossent.scoring.reader import Forecast

CASE = simulate()
WEIGHTS = np.random.default_rng(0).random(200) * 3


@pytest.mark.parametrize("truth", [CASE.y, CASE.p[::-1].copy()], ids=["labels", "soft labels"])
@pytest.mark.parametrize("logits", [False, True])
def test_large_files_get_the_same_metrics_as_small_ones(truth, logits):
    forecast = Forecast(np.log(CASE.p) if logits else CASE.p, logits)
    with compile_from(0):
        compiled = row_metrics(truth, forecast, None)
    with compile_from(np.inf):
        plain = row_metrics(truth, forecast, None)
    for name, values in plain.items():
        np.testing.assert_allclose(compiled[name], values, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)
def test_each_metric_is_a_weighted_mean_in_the_json_and_the_report(metric):
    frame = CASE.frame().assign(w=WEIGHTS, site=np.arange(200) % 2)
    result = score(frame, weight="w", by="site")
    sites = [getattr(score(rows, weight="w"), metric.name) for _, rows in frame.groupby("site")]
    data, weights = result.to_dict(), frame.groupby("site")["w"].sum()
    assert data[metric.name] == pytest.approx(np.average(sites, weights=weights))
    assert metric.label in report(result)
    if metric.by_group:
        assert [group[metric.name] for group in data["groups"]] == pytest.approx(sites)


@pytest.mark.parametrize("positive", ["fraud", "ok"])
def test_average_precision_is_that_of_the_positive_class(positive):
    random = np.random.default_rng(0)
    p = random.beta(1, 9, 500)
    labels = np.where(random.random(500) < p, "fraud", "ok")
    table = {"label": labels, "p_fraud": p, "p_ok": 1 - p}
    result = score(table, positive=positive)
    expected = average_precision_score(labels == positive, table[f"p_{positive}"])
    assert result.average_precision == pytest.approx(expected)
    assert f"average precision for {positive}" in str(result)
