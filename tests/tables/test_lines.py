import gzip
import io
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest
from sample_tables import contents, saved

from crossent import TableError
from crossent.tables import lines, open_table

LIMIT = 1 << 21


@pytest.fixture(autouse=True)
def _low_limit(monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", LIMIT)


@pytest.mark.parametrize(
    "compress",
    [
        bytes,
        gzip.compress,
        lambda d: lzma.compress(d, preset=0),
        lambda d: pa.compress(d, "zstd", True),
    ],
)
@pytest.mark.parametrize(
    "start",
    ["", "label,p\n" + "cat,1\n" * 300, '{"p": "', '{"p": {"0": "', '{"p": 1}\n{"p": "'],
    ids=["first", "later", "JSON", "nested", "later JSON"],
)
def test_a_line_past_the_limit_is_refused(tmp_path, compress, start):
    with pytest.raises(TableError, match="longer than the limit of 2 MiB"):
        contents(saved(tmp_path, compress(start.encode() + b"x" * 3 * LIMIT)))


def test_standard_input_is_read_no_further_than_the_limit(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped := io.BytesIO(b"x" * 10 * LIMIT)))
    with pytest.raises(TableError, match="standard input: a line is longer"):
        open_table("-")
    assert piped.tell() < 2 * LIMIT


@pytest.mark.parametrize("orient", ["records", "columns"])
def test_a_json_table_on_one_line_may_be_longer(tmp_path, orient):
    frame = pd.DataFrame({"label": ["x" * 1000] * 5000, "p": 0.5})
    assert len(contents(saved(tmp_path, frame.to_json(orient=orient)))["p"]) == 5000


def test_an_object_in_an_array_has_the_limit_too(tmp_path):
    with pytest.raises(TableError, match="a JSON object is longer than the limit"):
        open_table(saved(tmp_path, json.dumps([{"p": "x," * 20_000_000}])))
