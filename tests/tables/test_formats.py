import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sample_tables import COLUMNS, contents, saved

from crossent import TableError
from crossent.tables import open_table


def test_binary_formats(tmp_path):
    pytest.importorskip("python_calamine")
    frame = pd.DataFrame(COLUMNS)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    np.savez(tmp_path / "t.npz", seed=1, sizes=[1, 2], **COLUMNS)
    np.save(tmp_path / "t.npy", frame.to_records(index=False, column_dtypes={"label": "U4"}))
    for path in tmp_path.iterdir():
        assert contents(path) == COLUMNS


def test_json_keeps_late_fractions_and_nested_values(tmp_path):
    lines = [{"y": 1, "q": {'a"': 0.5}, "list": [0, 1]}] * 30_000 + [
        {"y": 0.5, "q": {'a"': 1}, "list": [0.1, 0.9]}
    ]
    table = open_table(saved(tmp_path, "\n".join(map(json.dumps, lines))))
    *_, last = table.batches()
    assert table.columns == ("y", 'q.a"', "list")
    assert (last["y"].numbers()[-1], list(last["list"].lists()[-1])) == (0.5, [0.1, 0.9])


def test_json_keys_may_first_appear_in_the_last_object(tmp_path):
    text = '{"q": {"a": 1}}\n' * 30_000 + '{"q": {"a": 1, "b": 2}, "y": 3}'
    *_, last = open_table(saved(tmp_path, text)).batches()
    assert (last["q.b"].numbers()[-1], last["y"].numbers()[-1]) == (2, 3)


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_json_with_a_mark_or_with_keys_that_differ_in_case(tmp_path, start):
    frame = pd.DataFrame(COLUMNS).assign(top=[{"Yes": -1, "yes": -2}] * 3)
    assert contents(saved(tmp_path, start + frame.to_json(orient="records", lines=True))) == COLUMNS


def test_long_texts_in_parquet_come_a_few_at_a_time(tmp_path):
    import pyarrow.parquet

    texts = [f"{number}" + "word " * 4000 for number in range(2000)]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "texts.parquet")
    parts = [batch["text"].cells for batch in open_table(tmp_path / "texts.parquet").batches()]
    assert [text for part in parts for text in part.to_pylist()] == texts
    assert max(part.nbytes for part in parts) < 2**25


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_feather_and_arrow_streams_are_read_whole_or_not_at_all(tmp_path, new_writer):
    table, path = pa.table(COLUMNS), tmp_path / "rows"
    with new_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
        file.write_table(table, max_chunksize=2)
    assert contents(path) == COLUMNS
    data = path.read_bytes()
    for size in range(0, len(data), 8):
        with pytest.raises(TableError):
            contents(saved(tmp_path, data[:size]))
