"""`crossent recalibrate` changes the model's columns as the map does, and nothing else."""

import csv
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import printed, refusal
from scoring.cases import ANIMALS, simulate

from crossent import Recalibration, score

SOFTEN = Recalibration(("0", "1"), temperature=2, biases=(0, 0), columns=(None, "p"))
THREE = Recalibration(tuple(ANIMALS), 2, (0, 1, 0), columns=tuple(f"p_{x}" for x in ANIMALS))


@pytest.fixture(autouse=True)
def _maps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOFTEN.save("two.json")
    THREE.save("three.json")
    Recalibration(("stay", "churn"), 2, (0, 0), columns=(None, "p_churn")).save("churn.json")


def rewritten(tmp_path, text, *options, name="x.csv", saved="two.json"):
    (tmp_path / name).write_bytes(text.encode())
    printed("recalibrate", name, "--with", saved, "-o", f"new-{name}", *options)
    return (tmp_path / f"new-{name}").read_bytes().decode()


def test_a_saved_map_collects_the_gain_on_new_rows():
    case = simulate(6000)
    frame = case.frame("p_{}")
    frame.iloc[:, 1:] = case.p**3 / (case.p**3).sum(axis=1, keepdims=True)
    frame[:3000].to_csv("old.csv", index=False)
    frame[3000:].iloc[:, :0:-1].to_csv("new.csv", index=False)
    printed("score", "old.csv", "--save-recalibration", "map.json")
    assert "3,000 rows" in printed("recalibrate", "new.csv", "--with", "map.json", "-o", "out.csv")
    after = score("out.csv", truth=list(case.names[3000:])).cross_entropy
    assert after == pytest.approx(case.losses[3000:].mean(), abs=0.005)


def test_every_other_cell_of_a_text_file_stays_as_it_was(tmp_path):
    lines = [",zip, note ,p,note", '0,007,"a,""b""\nc",{},1.10', "1,=1+1, NA ,NA,", "2,1e3,é,{},x"]
    text = "\n".join([*lines, ""])
    expected = text.format(*map(repr, SOFTEN([0.9, 0.1]).tolist()))
    assert rewritten(tmp_path, text.format(0.9, 0.1)) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id;p\n1;0,9\n", [], "0,75"),
        ("id;chance (%)\n1;90\n", ["--prob", "chance (%)"], "75"),
        ("id;p_0\n1;0.1\n", ["--prob", "p_0"], "0.25"),
        (f"id;p\n1;{np.log(9)}\n", ["--logits"], "0.75"),
    ],
)
def test_a_column_keeps_its_class_its_scale_and_its_decimal_mark(tmp_path, text, options, expected):
    new = next(csv.reader(rewritten(tmp_path, text, *options).splitlines()[1:], delimiter=";"))[1]
    assert ("," in new) == ("," in expected)
    assert float(new.replace(",", ".")) == pytest.approx(float(expected.replace(",", ".")))


@pytest.mark.parametrize("options", [[], ["--prob", "p_*"]])
def test_both_classes_are_replaced_though_one_was_fitted(tmp_path, options):
    new = rewritten(tmp_path, "p_churn,p_stay\n0.9,0.1\n", *options, saved="churn.json")
    assert [*map(float, new.splitlines()[1].split(","))] == pytest.approx([0.75, 0.25])


def test_a_table_of_nothing_but_numbered_classes_needs_no_names(tmp_path):
    new = rewritten(tmp_path, "p_1,p_0\n0.9,0.1\n")
    assert [*map(float, new.splitlines()[1].split(","))] == pytest.approx([0.75, 0.25])


def test_parquet_keeps_its_types_nesting_and_index():
    frame = simulate(140_000).frame("p_{}").iloc[:, ::-1]
    frame = frame.assign(label=frame["label"].astype("category"), at=pd.Timestamp(0, tz="CET"))
    frame = frame.assign(extra=[{"a": 1, "b": [2]}] * len(frame)).set_index(frame.index * 2 + 0.5)
    frame.to_parquet("x.parquet")
    printed("recalibrate", "x.parquet", "--with", "three.json", "-o", "y.parquet")
    assert pq.read_schema("y.parquet") == pq.read_schema("x.parquet")
    new, old = (pd.read_parquet(name) for name in ("y.parquet", "x.parquet"))
    pd.testing.assert_frame_equal(new.drop(columns="extra"), THREE(old).drop(columns="extra"))


def test_a_sheets_whole_numbers_gain_no_point(tmp_path):
    pd.DataFrame({"id": [10, 200], "code": ["3.0", "4"], "p": 0.5}).to_excel("x.xlsx", index=False)
    printed("recalibrate", "x.xlsx", "--with", "two.json", "-o", "y.csv")
    assert (tmp_path / "y.csv").read_text() == "id,code,p\n10,3.0,0.5\n200,4,0.5\n"


def test_json_lines_keep_their_types(tmp_path):
    records = [{"n": 2**70, "in": {"p": 0.9, "s": "1"}, "ok": True}, {"n": 1, "in": {"p": None}}]
    text = "".join(json.dumps(record) + "\n" for record in records)
    new = rewritten(tmp_path, text, "--prob", "in.p", name="x.jsonl")
    records[0]["in"]["p"] = pytest.approx(0.75)
    assert [*map(json.loads, new.splitlines())] == records


@pytest.mark.parametrize("out", ["y.parquet", "y.csv.gz"])
def test_lists_stay_lists(out):
    case = simulate()
    pq.write_table(pa.table({"label": case.y, "probs": [*case.p.tolist()]}), "x.parquet")
    result = score("x.parquet", save_recalibration="map.json")
    printed("recalibrate", "x.parquet", "--with", "map.json", "-o", out)
    expected = score(case.y, result.recalibration(case.p)).cross_entropy
    assert score(out).cross_entropy == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "saved", "out", "words"),
    [
        ("id,feature_1\n1,0.5\n", "two.json", "y.csv", "was fitted to 'p'"),
        ("p\n0.5\n0.2\n7\n", "two.json", "y.csv", "row 3 of x.csv has 7"),
        ("p\n-2.5\n1.2\n", "two.json", "y.csv", "add --logits"),
        ("p_dog,p_cat,p_very_big_bird\n0.5,0.5,\n", "three.json", "y.csv", "only some of"),
        ("p_dog,p_cat\n0.5,0.5\n", "three.json", "y.csv", "cannot tell which columns"),
        ("risk,churn\n0.8,1\n0.3,0\n", "churn.json", "y.csv", "with --prob"),
        ("risk (%)\n0.8\n0.3\n", "two.json", "y.csv", "percentages or fractions"),
        ("p\n0.5\n", "two.json", "x.csv", "it is an input"),
        ("p\n0.5\n", "two.json", "y.xlsx", "Name a .csv"),
        ("p\n0.5\n", "x.csv", "y.csv", "not valid JSON"),
    ],
)
def test_a_fault_is_named_and_leaves_no_file(tmp_path, text, saved, out, words):
    (tmp_path / "x.csv").write_text(text)
    before = {*tmp_path.iterdir()}
    assert words in refusal("recalibrate", "x.csv", "--with", saved, "-o", out)
    assert {*tmp_path.iterdir()} == before
    assert (tmp_path / "x.csv").read_text() == text


def test_the_map_cannot_replace_an_input(tmp_path):
    simulate().frame().to_csv("x.csv")
    assert "it is an input" in refusal("score", "x.csv", "--save-recalibration", "x.csv")


def test_a_dask_frame_gives_a_dask_frame():
    frame = simulate().frame("p_{}").drop(columns="label").assign(n=range(200))
    lazy = dd.from_pandas(frame, npartitions=4)
    pd.testing.assert_frame_equal(THREE(lazy[lazy.n > 60]).compute(), THREE(frame[frame.n > 60]))
    series = SOFTEN(lazy.p_dog).compute()
    pd.testing.assert_series_equal(series, SOFTEN(frame.p_dog))
