"""`crossent.columns`, on tables whose answers are known."""

import pickle
from math import log

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics import mutual_info_score

import crossent
from crossent import CrossentError, TableError, estimate
from crossent.tables import open_table


def by_name(*tables, **options):
    return {each.name: each for each in crossent.columns(*tables, **options).columns}


def customers(seed, rows=4000):
    rng = np.random.default_rng(seed)
    churned = rng.integers(2, size=rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows) + seed * rows,
            "key": [f"user-{seed}-{row}" for row in range(rows)],
            "spend": rng.normal(churned),
            "plan": np.where(rng.random(rows) < 0.2 + 0.4 * churned, "basic", "full"),
            "noise": rng.normal(size=rows),
            "town": rng.integers(500, size=rows).astype(str).astype(object) + "th",
            "age": np.where(rng.random(rows) < 0.25, np.nan, rng.integers(18, 80, rows)),
            "refund": churned * rng.uniform(1, 9, rows),
            "churned": churned,
        }
    )


def test_each_columns_own_figures():
    table = customers(0)
    found = by_name(table)
    for name, column in found.items():
        assert column.distinct == table[name].nunique()
        assert column.missing == table[name].isna().mean()
        assert column.entropy == pytest.approx(estimate.entropy(table[name]).value)
    kinds = [found[name].kind for name in ("id", "key", "spend", "plan")]
    assert kinds == ["id", "id", "numbers", "text"]
    assert (found["spend"].bins, found["age"].bins) == (32, None)


def test_gains_are_those_of_the_functions_and_ids_and_noise_gain_nothing():
    table = customers(0).sort_values("churned").assign(id=np.arange(4000))
    result = crossent.columns(table, target="Churned", base=2)
    gains = {each.name: each.gain for each in result.columns if each.gain}
    assert list(gains) == ["refund", "spend", "plan"]
    for name, gain in gains.items():
        expected = estimate.mutual_information(table[name], table.churned, base=2)
        assert gain == pytest.approx(expected.value)
    assert [each.name for each in result.columns if each.leak] == ["refund"]
    assert str(result).startswith("'refund' gives away 'churned'")
    assert "the order of 'id' follows the target" in str(result)
    assert pickle.loads(pickle.dumps(result)) == result


def test_noise_ranks_below_the_features_of_real_data():
    table = load_breast_cancer(as_frame=True).frame
    table["noise"] = np.random.default_rng(0).normal(size=len(table))
    found = by_name(table, target="target")
    assert found["noise"].gain == 0
    assert list(found).index("noise") >= 27
    assert not any(each.leak for each in found.values())


@pytest.mark.parametrize("rows", [500, 60_000])
def test_a_target_of_measurements(rows):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    y = 0.6 * x + 0.8 * noise
    found = by_name({"x": x, "copy": np.exp(y), "y": y}, target="y")
    assert found["x"].gain == pytest.approx(0.2231, abs=2 / np.sqrt(rows))
    assert (found["copy"].leak, found["x"].leak) == (True, False)


def test_a_class_that_the_first_rows_lack_is_counted():
    table = {"y": ["a"] * 3000 + ["b"] * 3000 + [None] * 3000, "x": np.repeat([5, 1, 3], 3000)}
    assert by_name(table, target="y")["x"].gain == pytest.approx(log(3))


def test_tables_from_one_source_do_not_drift():
    results = [
        crossent.columns(customers(seed, 1000), customers(seed + 50, 300)) for seed in range(20)
    ]
    assert sum(any(each.drifted for each in result.columns) for result in results) <= 1
    assert str(results[0]).startswith("No drift beyond noise in 9 columns.")


def test_drift_is_measured_and_what_moved_is_named():
    a, b = customers(0), customers(1).drop(columns="town").assign(region="north")
    b["noise"] += 0.5
    b.loc[::2, "plan"] = None
    result = crossent.columns(a, b.rename(columns={"noise": "Noise"}))
    plan, noise, *rest = result.columns
    assert plan.js == pytest.approx(estimate.js_divergence(a.plan, b.plan).value)
    assert plan.moves[0] == crossent.estimate.columns.Move("(missing)", 0, 0.5)
    assert (noise.js, noise.psi) == pytest.approx((0.0303, 0.25), rel=0.2)
    assert not any(each.js or each.psi or each.drifted for each in rest)
    assert (result.removed, result.added) == (("town",), ("region",))


def test_the_same_rows_in_another_format_do_not_drift(tmp_path):
    table = customers(0).assign(
        rate=np.tile(np.float32([0.1, 0.7]), 2000),
        paid=np.tile([True, False], 2000),
        day=pd.to_datetime(np.arange(4000) % 5, unit="D"),
    )
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",", na_rep="NA")
    for other in (tmp_path / "b.csv", pl.from_pandas(table)):
        assert not any(each.js for each in by_name(tmp_path / "a.parquet", other).values())


@pytest.mark.parametrize("gap", ['""', ""])
@pytest.mark.parametrize("gone", [slice(0, None, 2), slice(100, None)])
def test_the_blank_lines_of_a_lone_column_are_its_gaps(tmp_path, gap, gone):
    cells = np.resize(np.array(["red", "blue", "grey"], object), 200)
    (tmp_path / "a.csv").write_bytes("\r\r\n".join(["x", *cells, "", ""]).encode())
    cells[gone] = gap
    (tmp_path / "b.csv").write_text("\n".join(["x", *cells, ""]))
    found = by_name(tmp_path / "a.csv", tmp_path / "b.csv")["x"]
    assert (found.missing, found.other_missing, found.drifted) == (0, 0.5, True)
    assert open_table(tmp_path / "b.csv").counts("x", empty="(empty)")["(empty)"] == 100


def test_a_separator_at_the_end_of_each_line_makes_no_column(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,,\n" + "1,a,,\n2,b,,\n" * 10)
    (tmp_path / "b.csv").write_text("x,y,\n" + "1,a,\n" * 3000 + "2,b,note\n")
    assert sorted(by_name(tmp_path / "a.csv")) == ["x", "y"]
    assert crossent.columns(tmp_path / "a.csv", tmp_path / "b.csv").added == ("column 3",)


def test_a_column_that_separates_the_classes_is_a_leak_wherever_the_bins_fall():
    table = load_iris(as_frame=True).frame
    table["late"] = table.target + np.random.default_rng(1).normal(0, 0.01, 150)
    assert [each.name for each in by_name(table, target="target").values() if each.leak] == ["late"]
    x = np.random.default_rng(0).normal(size=5000)
    assert by_name({"x": x, "y": x.round(1)}, target="y")["x"].share == 1


def test_duplicated_rows_and_gaps_do_not_make_a_leak_of_unique_values():
    table = customers(0).assign(amount=np.random.default_rng(1).integers(10**9, size=4000))
    table["cabin"] = table.key.mask((table.churned == 0) & (table.id < 200))
    found = by_name(pd.concat([table, table[:80]]), target="churned")
    assert [found[name].kind for name in ("id", "key", "amount")] == ["id", "id", "numbers"]
    assert found["amount"].gain == 0
    expected = mutual_info_score(table.cabin.isna(), table.churned)
    assert found["cabin"].gain == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [("Jahr", 1900, "numbers"), ("dayOfYear", 1, "numbers"), ("ID", 1900, "id"), ("row", 1, "id")],
)
def test_consecutive_integers_are_an_id_unless_they_count_time(name, start, kind):
    found = by_name({name: start + np.arange(100), "y": np.arange(100) > 60}, target="y")[name]
    assert (found.kind, found.leak) == (kind, kind == "numbers")


def test_long_integers_keep_their_order():
    x = np.random.default_rng(0).normal(size=2000)
    table = {"nanoseconds": (1.7e18 + 1e15 * x).astype(np.int64), "x": x}
    assert by_name(table, target="x")["nanoseconds"].leak
    assert by_name(table, target="nanoseconds")["x"].leak


def test_numbers_beside_text_are_still_numbers():
    x = np.random.default_rng(0).normal(size=2000)
    found = by_name({"x": np.where(x < -1, "<LOD", x.astype(str)), "y": x > 0}, target="y")["x"]
    assert (found.kind, found.leak) == ("numbers and text", True)


@pytest.mark.parametrize("gap", ["", "NA", "null", "?", " n/a "])
@pytest.mark.parametrize("start", [0, 500])
def test_a_gap_among_numbers_in_text_is_missing(gap, start):
    cells = np.arange(0.5, 1000).astype(str).astype(object)
    cells[start : start + 250] = gap
    found = by_name({"x": cells})["x"]
    assert (found.kind, found.missing, found.distinct) == ("numbers", 0.25, 750)


def test_texts_that_differ_in_one_byte_or_in_length_stay_apart():
    texts = ["a" * before + "b" + "a" * after for before in range(30) for after in range(30)]
    assert by_name({"x": [*texts, "b\0", "b\0\0"]})["x"].distinct == 902


def test_the_encoding_of_a_text_makes_no_difference_but_its_case_does():
    assert by_name({"x": ["caf\xe9", "cafe\u0301", "\uff43af\xe9 ", "Caf\xe9"]})["x"].distinct == 2


def test_integers_too_long_for_a_float_stay_apart():
    ids = 10**18 + np.arange(100)
    found = by_name({"typed": ids, "written": ids.astype(str)})
    assert [(each.distinct, each.kind) for each in found.values()] == [(100, "id")] * 2


@pytest.mark.parametrize("rows", [1, 2, 30])
def test_degenerate_columns_have_a_report(rows):
    table = {
        "empty": [None] * rows,
        "same": ["a"] * rows,
        "wild": np.resize([np.inf, -np.inf, 1e308, 5e-324, -0.0], rows),
        "lists": [[1, 2]] * rows,
    }
    for options in ({}, {"other": table}, *({"target": name} for name in list(table)[:3])):
        result = crossent.columns(table, **options)
        assert result.skipped == ("lists",)
        assert "Left out, as the cells are lists" in result.to_html()
        assert not any(each.gain or each.js for each in result.columns)


@pytest.mark.parametrize(
    ("table", "options", "error", "message"),
    [
        ({"a": [1], "b": [2]}, {"target": "c"}, TableError, "no column 'c'"),
        ({"a": [1]}, {"target": "a"}, TableError, "no column of single values but 'a'"),
        ({"a": [1]}, {"other": {"b": [1]}}, TableError, "no column in common"),
        ({"a": [1]}, {"other": {"a": [1]}, "target": "a"}, CrossentError, "Drop target="),
        (customers(0, 5000), {"target": "key"}, TableError, "over 4,096 different texts"),
    ],
)
def test_bad_input(table, options, error, message):
    with pytest.raises(error, match=message):
        crossent.columns(table, **options)
