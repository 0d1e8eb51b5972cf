import numpy as np
import pandas as pd
import pytest
from scoring.cases import refusal, simulate

from crossent import score


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.tsv", "rows.parquet"])
def test_every_row_is_written_in_order(tmp_path, name):
    case, path = simulate(140_000 if name == "rows.parquet" else 50), tmp_path / name
    frame = case.frame()
    frame.loc[3, "label"] = None
    score(frame, against=frame, rows=path, base=2)
    separator = "\t" if "tsv" in name else ","
    rows = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=separator)
    expected = case.losses / np.log(2)
    expected[3] = np.nan
    np.testing.assert_allclose(rows["surprise_bits"], expected, rtol=1e-9)
    np.testing.assert_allclose(rows["against_bits"], expected, rtol=1e-9)
    assert list(rows["row"]) == list(range(1, len(frame) + 1))
    assert rows["label"].fillna("").equals(frame["label"].fillna(""))


def test_text_cannot_become_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-1", "plain"]
    data = {"id": texts, "label": ["=a"] * 6, "=a": [0.75] * 6, "b": [0.25] * 6}
    score(data, id="id", by="id", rows=tmp_path / "rows.csv")
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert list(rows["id"]) == list(rows["group"]) == [f"'{t}" for t in texts[:4]] + texts[4:]
    assert set(rows["label"]) == {"'=a"}


@pytest.mark.parametrize("target", ["model.csv", "truth.csv", "other.csv"])
def test_an_input_is_never_overwritten(tmp_path, target):
    files = {"model.csv": "prob\n0.2\n", "truth.csv": "label\n1\n", "other.csv": "prob\n0.3\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = {"truth": tmp_path / "truth.csv", "against": tmp_path / "other.csv"}
    assert "it is an input" in refusal(tmp_path / "m*.csv", rows=tmp_path / target, **options)
    assert (tmp_path / target).read_text() == files[target]


def test_a_late_fault_leaves_no_file(tmp_path):
    labels = np.append(np.arange(300_000) % 2, 7)
    assert "row 300001" in refusal(
        {"label": labels, "prob": labels / 9}, rows=tmp_path / "rows.csv"
    )
    assert not list(tmp_path.iterdir())
