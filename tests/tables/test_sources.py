import bz2
import gc
import gzip
import io
import lzma
import tempfile
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from command import refusal
from sample_tables import CLEAN, COLUMNS, contents, saved

from crossent import TableError
from crossent.tables import open_table


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "compress",
    [
        bytes,
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zipped,
        lambda d: pa.compress(d, "zstd", True),
    ],
)
@pytest.mark.parametrize(
    "text", [CLEAN, pd.DataFrame(COLUMNS).to_json(orient="records", lines=True)]
)
def test_the_format_is_told_from_the_bytes_whatever_the_name(tmp_path, compress, text):
    assert contents(saved(tmp_path, compress(text.encode()), "it's [1]*.dat")) == COLUMNS


def test_standard_input_is_copied_until_the_table_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert contents("-") == COLUMNS
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_glob_is_one_table_whose_faults_name_their_own_file(tmp_path):
    saved(tmp_path, "label,p\ncat,0.25\ndog,0.5\n", "part-2.csv")
    last = saved(tmp_path, "p;label\n1;café\n", "part-10.csv")
    assert contents(tmp_path / "part-*.csv") == COLUMNS
    last.write_text("p,label\nx,cow\n")
    with pytest.raises(TableError, match=r"row 1 of \S*part-10.csv"):
        contents(tmp_path / "part-*.csv")
    last.write_text("q,label\n1,cow\n")
    with pytest.raises(TableError, match="different columns: 'p', 'q'"):
        contents(tmp_path / "part-*.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.encode(encoding))
    assert contents(path, encoding=encoding) == COLUMNS
    with pytest.raises(TableError, match="encoding='cp1252' or encoding='utf-16'"):
        contents(path)
    assert "--encoding cp1252 or --encoding utf-16" in refusal("score", path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("label,p\n", "has no rows"),
        ("label,p\ncat,0,25\ndog,0,5\n", "row 1 of .* has 3 fields, but the header has 2"),
        ("label,p\n\ncat,1\n,\n \ndog\ncow,1\n", "row 2 of .* has 1 field"),
        ('p,label\n1,cat\n1,"dog\n1,cow\n', "row 2 of .* never closed"),
        ('label,p\ncat,"1,234"\ndog,5\n', "row 1 of .* decimal comma or a thousands comma"),
        ("label,p,p\ncat,1,2\n", r"no column 'p'"),
        ('{"label": "cat", "p": 1}\n{"label": \n', "(?i)malformed JSON"),
        (b"PAR1 and no more", "cannot read"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
    ],
)
def test_broken_files_say_what_is_wrong(tmp_path, data, message):
    with pytest.raises(TableError, match=message):
        contents(saved(tmp_path, data))


def test_a_folder_from_spark_has_empty_parts_and_markers(tmp_path):
    for name, text in {"_SUCCESS": "", "part-0.csv": "", "part-1.csv": CLEAN}.items():
        saved(tmp_path, text, name)
    assert contents(tmp_path) == contents(tmp_path / "*") == COLUMNS


def zstd(data):
    return pa.compress(data, "zstd", True)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zipped, zstd])
@pytest.mark.parametrize("layout", ["csv", "lines", "columns"])
def test_compressed_text_that_is_cut_at_any_byte_is_refused(tmp_path, compress, layout):
    frame = pd.DataFrame(COLUMNS)
    texts = {"csv": CLEAN, "lines": frame.to_json(orient="records", lines=True)}
    first = compress(texts.get(layout, frame.to_json()).encode())
    data = first if compress is zipped else first + compress(b"\n")
    assert contents(saved(tmp_path, data)) == COLUMNS
    for size in set(range(len(data))) - {len(first)}:
        with pytest.raises(TableError):
            open_table(saved(tmp_path, data[:size])).head()


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd])
def test_a_json_array_that_is_cut_at_any_byte_is_refused(tmp_path, compress):
    data = compress(b'[{"p":1},{"p":2}]')
    for size in range(len(data)):
        with pytest.raises(TableError):
            open_table(saved(tmp_path, data[:size])).head()


def test_a_compressed_part_that_is_cut_to_nothing_is_not_skipped(tmp_path):
    saved(tmp_path, gzip.compress(CLEAN.encode()), "part-0.csv.gz")
    saved(tmp_path, b"", "part-1.csv.gz")
    with pytest.raises(TableError, match=r"part-1\.csv\.gz is empty"):
        contents(tmp_path)


def test_a_format_that_is_not_read_is_named(tmp_path):
    pd.DataFrame(COLUMNS).to_pickle(tmp_path / "rows")
    with pytest.raises(TableError, match="it is a pickle"):
        open_table(tmp_path / "rows")
