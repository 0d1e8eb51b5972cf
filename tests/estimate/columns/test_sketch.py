"""Sketches stay bounded, keep their accuracy, and do not depend on how the rows arrive."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import crossent
from crossent import estimate
from crossent.estimate.columns.run import run
from crossent.estimate.columns.sketch import MAX_VALUES
from crossent.tables import open_table

ROWS = 150_000


@cache
def large():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=ROWS)
    return pd.DataFrame(
        {
            "id": rng.permutation(ROWS),
            "key": pd.Series(np.arange(ROWS)).map("k{}".format),
            "zipf": pd.Series(rng.zipf(1.1, ROWS) + y).map("w{}".format),
            "offset": 1.7e9 + rng.normal(y),
            "outliers": np.where(rng.random(ROWS) < 0.001, -1e300, rng.normal(y)),
            "late fraction": np.append(rng.integers(20_000, size=ROWS - 1), 0.5),
            "y": y,
        }
    )


@cache
def expected():
    return crossent.columns(large(), target="y")


def without_name(result):
    return result.to_dict() | {"name": None, "other": None}


def test_a_sketch_is_bounded():
    for sketch in run(open_table(large()), list(large())).values():
        assert len(sketch.histogram.cells) <= MAX_VALUES >= len(sketch.sample.keys)
        assert len(sketch.sample.names) <= 3 * MAX_VALUES
        assert sketch.histogram.counts.sum() == ROWS


def test_the_figures_are_near_those_of_all_the_rows():
    table, found = large(), {each.name: each for each in expected().columns}
    for name, column in found.items():
        assert column.distinct == pytest.approx(table[name].nunique(), rel=0.02)
        assert column.entropy == pytest.approx(estimate.entropy(table[name]).value, rel=0.01)
    for name in ("offset", "outliers"):
        exact = estimate.mutual_information(table[name], table.y).value
        assert found[name].gain == pytest.approx(exact, rel=0.005)
    assert [(found[name].kind, found[name].gain) for name in ("id", "key")] == [("id", 0)] * 2
    assert found["zipf"].pooled


def test_order_and_batches_make_no_difference(tmp_path):
    shuffled = large().sample(frac=1, random_state=0)
    for index, (start, stop) in enumerate([(0, 7), (7, 9000), (9000, ROWS)]):
        shuffled[start:stop].to_csv(tmp_path / f"part-{index}.csv", index=False)
    for source in (tmp_path, large().sort_values("y")):
        assert without_name(crossent.columns(source, target="y")) == without_name(expected())


def test_a_cluster_gives_the_same_figures(tmp_path):
    from clusters import cluster
    from dask import dataframe

    path = tmp_path / "rows.parquet"
    large().to_parquet(path, row_group_size=40_000)
    half = large()[:50_000].assign(y=0)
    with cluster(tmp_path) as client:
        gains = crossent.columns(path, target="y", client=client)
        drifts = crossent.columns(path, dataframe.from_pandas(half, 3), client=client)
    assert without_name(gains) == without_name(expected())
    assert without_name(drifts) == without_name(crossent.columns(path, half))
