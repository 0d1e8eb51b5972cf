import bz2
import gc
import gzip
import io
import json
import lzma
import tempfile
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from crossent import TableError
from crossent.tables import open_table

CLEAN = "label,p\ncat,0.25\ndog,0.5\ncafé,1\n"
COLUMNS = {"label": ["cat", "dog", "café"], "p": [0.25, 0.5, 1.0]}


def contents(source, **options):
    table = open_table(source, **options)
    batches = table.batches([table.find("p")])
    numbers = np.concatenate([batch["p"].numbers() for batch in batches])
    return {"label": table.texts("label"), "p": numbers.tolist()}


def saved(tmp_path, data, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2).strip(),
        CLEAN.replace("\n", "\n\n  \n,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n", 1),
        "\ufeff" + CLEAN,
        "My results\n" + CLEAN,
        "My results,\n,\n" + CLEAN,
        "Model,v2\nExported,2024-01-31\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'label,p\n"cat","25%"\ndog,50 %\ncafé,100%\n',
        'label,note,p\ncat,"two,\nlines",0.25\ndog,5" nail,0.5\ncafé,,1\n',
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    assert contents(saved(tmp_path, text)) == COLUMNS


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


def test_binary_formats(tmp_path):
    frame = pd.DataFrame(COLUMNS)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, startcol=1, index=False)
    np.savez(tmp_path / "t.npz", seed=1, sizes=[1, 2], **COLUMNS)
    np.save(tmp_path / "t.npy", frame.to_records(index=False, column_dtypes={"label": "U4"}))
    for path in tmp_path.iterdir():
        assert contents(path) == COLUMNS


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        lambda c: pd.DataFrame(c).astype({"label": "category", "p": "float16"}),
        lambda c: pd.DataFrame(c).convert_dtypes().set_index("label"),
        lambda c: pd.DataFrame(c).to_dict("records"),
        pl.DataFrame,
        pl.LazyFrame,
        lambda c: pl.DataFrame(c).cast({"label": pl.Categorical, "p": pl.Decimal(5, 2)}),
        lambda c: dict(zip(c, pa.table(pl.DataFrame(c)).columns, strict=True)),
        pa.table,
        pa.record_batch,
    ],
)
def test_frames(make):
    assert contents(make(COLUMNS)) == COLUMNS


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


def test_json_keeps_late_fractions_and_nested_values(tmp_path):
    lines = [{"y": 1, "q": {'a"': 0.5}, "list": [0, 1]}] * 30_000 + [
        {"y": 0.5, "q": {'a"': 1}, "list": [0.1, 0.9]}
    ]
    table = open_table(saved(tmp_path, "\n".join(map(json.dumps, lines))))
    *_, last = table.batches()
    assert table.columns == ("y", 'q.a"', "list")
    assert (last["y"].numbers()[-1], list(last["list"].lists()[-1])) == (0.5, [0.1, 0.9])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.encode(encoding))
    assert contents(path, encoding=encoding) == COLUMNS
    with pytest.raises(TableError, match="--encoding"):
        contents(path)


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


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "t.npz", p=np.array([{}, {}]))
    np.save(tmp_path / "t.npy", np.array([{}, {}]))
    for path in tmp_path.iterdir():
        with pytest.raises(TableError, match="cannot read"):
            open_table(path)


def test_bare_numbers_have_no_header(tmp_path):
    assert open_table(saved(tmp_path, "1\n0\n1\n")).texts("0") == ["1", "0", "1"]
    assert open_table(saved(tmp_path, "0,1\n0.2,0.8\n")).texts("1") == ["0.8"]


def test_arrow_is_handed_no_python_object(tmp_path, monkeypatch):
    """Its threads may release one while Python exits, which aborts the process."""
    calls, open_csv = [], pa.csv.open_csv
    monkeypatch.setattr(pa.csv, "open_csv", lambda *args: calls.append(args) or open_csv(*args))
    assert contents(saved(tmp_path, CLEAN + " \n")) == COLUMNS
    assert {(type(stream), parse.invalid_row_handler) for stream, _, parse, _ in calls} == {
        (pa.OSFile, None)
    }


def test_irregular_rows_deep_in_a_file_lose_and_repeat_nothing(tmp_path):
    rows = [f'"{i}\n{"x" * 100}",{i}\n\n,\n' for i in range(30_000)]
    text = "label,p\n" + "".join(rows[:25_000]) + " \n" + "".join(rows[25_000:])
    assert contents(saved(tmp_path, text))["p"] == [*range(30_000)]
    with pytest.raises(TableError, match=r"row 30001 of .* has 3 fields"):
        contents(saved(tmp_path, text + "cat,0,5"))


def test_json_keys_may_first_appear_in_the_last_object(tmp_path):
    text = '{"q": {"a": 1}}\n' * 30_000 + '{"q": {"a": 1, "b": 2}, "y": 3}'
    *_, last = open_table(saved(tmp_path, text)).batches()
    assert (last["q.b"].numbers()[-1], last["y"].numbers()[-1]) == (2, 3)


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_json_with_a_mark_or_with_keys_that_differ_in_case(tmp_path, start):
    frame = pd.DataFrame(COLUMNS).assign(top=[{"Yes": -1, "yes": -2}] * 3)
    assert contents(saved(tmp_path, start + frame.to_json(orient="records", lines=True))) == COLUMNS


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_a_table_from_r_has_row_names_without_a_header(tmp_path, separator):
    text = '"label" "p"\n"1" "cat" 0.25\n"2" "dog" 0.5\n"3" "café" 1\n'
    assert contents(saved(tmp_path, text.replace(" ", separator))) == COLUMNS


def test_one_column_with_decimal_commas(tmp_path):
    assert [*open_table(saved(tmp_path, "p\n0,25\n0,5\n1\n")).head()["p"].numbers()] == COLUMNS["p"]


def test_a_folder_from_spark_has_empty_parts_and_markers(tmp_path):
    for name, text in {"_SUCCESS": "", "part-0.csv": "", "part-1.csv": CLEAN}.items():
        saved(tmp_path, text, name)
    assert contents(tmp_path) == contents(tmp_path / "*") == COLUMNS


def test_long_texts_in_parquet_come_a_few_at_a_time(tmp_path):
    import pyarrow.parquet

    texts = [f"{number}" + "word " * 4000 for number in range(2000)]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "texts.parquet")
    parts = [batch["text"].cells for batch in open_table(tmp_path / "texts.parquet").batches()]
    assert [text for part in parts for text in part.to_pylist()] == texts
    assert max(part.nbytes for part in parts) < 2**25
