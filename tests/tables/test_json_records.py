import json

import pyarrow as pa
import pytest
from sample_tables import saved

from crossent import TableError, score
from crossent.tables import json_patterns, json_records, open_table


def test_a_field_with_thousands_of_keys_stays_one_column(tmp_path):
    rows = ({"label": n % 2, "prob": 0.5, "q": {"a": 1}, "seen": {f"k{n}": 1}} for n in range(5000))
    path = saved(tmp_path, "\n".join(map(json.dumps, rows)))
    assert open_table(path).columns == ("label", "prob", "q.a", "seen")
    assert score(path, label="label", prob="prob", base=2).cross_entropy == pytest.approx(1)


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{}, {}]"])
def test_a_record_of_40_megabytes(tmp_path, layout):
    records = (json.dumps({"text": "x" * size}) for size in (1, 40_000_000))
    table = open_table(saved(tmp_path, layout.format(*records)))
    assert [*map(len, table.texts("text"))] == [1, 40_000_000]


USUAL = {"label": "café", "n": 1, "p": 0.25, "lp": [-0.5, None], "q": {"a": 0.5}, "note": None}


@pytest.mark.parametrize(
    "late",
    [
        {},
        {"new": 1},
        {"q": {"a": 0.5, "b": 0.5}},
        {"n": 0.5},
        {"p": 2**53 + 1},
        {"p": "50%"},
        {"p": {"x": 1}},
        {"lp": ["x"]},
        {"label": [1]},
        {"note": {"x": 1}},
    ],
    ids=str,
)
def test_a_last_line_unlike_the_first_ones_reads_as_after_a_full_scan(tmp_path, monkeypatch, late):
    monkeypatch.setattr(json_patterns, "_BLOCK_BYTES", 100_000)
    path = saved(tmp_path, f"{json.dumps(USUAL)}\r\n" * 5000 + json.dumps(USUAL | late))
    expected = open_table(path)
    monkeypatch.setattr(json_records, "_SMALL_BYTES", 0)
    found = open_table(path)
    assert (found.columns, found.mixed) == (expected.columns, expected.mixed)
    for name in found.columns:
        assert cells_as_text(found, name) == cells_as_text(expected, name)
    assert (found.head()["p"].cells.type == pa.float64()) == (not late)


def cells_as_text(table, name):
    cells = pa.chunked_array(batch[name].cells for batch in table.batches([name]))
    return cells.cast(pa.list_(pa.string()) if name == "lp" else pa.string()).to_pylist()


@pytest.mark.parametrize("line", ['{"p": 0.5', '{"p": 0.5 "p": 1}', '{"p": 01.5}', '{"p": 1e999x}'])
def test_a_malformed_line_of_a_large_file_is_refused_on_opening_it(tmp_path, line):
    usual = '{"p": 0.5}\n' * 60_000
    with pytest.raises(TableError, match=r"(?i)malformed JSON.*\b6000[12]\b"):
        open_table(saved(tmp_path, f"{usual}{line}\n{usual}"))


def test_a_repeated_key_is_named_without_the_advice_of_duckdb(tmp_path):
    path = saved(tmp_path, '{"p": 0.5}\n' * 200_000 + '{"p": 0.5, "p": 0.1}')
    with pytest.raises(TableError, match=r'line 200001: .* duplicate key "p"$'):
        open_table(path).texts("p")
