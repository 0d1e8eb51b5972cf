import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from command import as_json, refusal

from crossent import TableError, score
from crossent.tables import open_table

ROWS = {"label": [1, 0, 1], "prob": [0.5, 0.75, 0.5], "day": ["1/2", "1/2", None], "site": [*"abb"]}


@pytest.mark.parametrize("pattern", ["", "**/*.parquet"])
def test_partition_folders_are_columns(tmp_path, pattern):
    root = tmp_path / "run=7"
    pa.parquet.write_to_dataset(pa.table(ROWS), root, partition_cols=["day", "site"])
    (root / "_SUCCESS").touch()
    table = open_table(root / pattern)
    assert table.columns == tuple(ROWS)
    assert (table.texts("day"), table.texts("site")) == (["1/2", "1/2", ""], ROWS["site"])
    assert score(root / pattern, label="label", prob="prob", by="site").rows == 3
    assert as_json("questions", root / pattern)["columns"]["site"] == "text"


def test_one_partition_is_a_column_of_its_folder_but_not_of_its_file(tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    (path := tmp_path / "lr=0.1" / "rows.csv").write_text("label,prob\n1,0.5\n")
    assert open_table(tmp_path).columns == ("label", "prob", "lr")
    assert open_table(path).columns == ("label", "prob")


@pytest.mark.parametrize(
    ("log", "data", "kind"),
    [
        ("_delta_log/0.json", "", "Delta Lake"),
        ("_delta_log/0.json", "day=1", "Delta Lake"),
        ("metadata/v1.metadata.json", "data/day=1", "Iceberg"),
        (".hoodie/hoodie.properties", "day=1", "Hudi"),
    ],
)
def test_a_table_that_keeps_its_old_rows_is_refused(tmp_path, log, data, kind):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    (tmp_path / data).mkdir(parents=True, exist_ok=True)
    files = [tmp_path / data / f"part-{version}.parquet" for version in range(2)]
    for file in files:
        pd.DataFrame(ROWS).to_parquet(file)
    for source in (tmp_path, tmp_path / "**/*.parquet", files):
        with pytest.raises(TableError, match=f"{kind} table .* deleted or overwritten"):
            open_table(source)


@pytest.mark.parametrize("command", ["score", "explain", "code", "questions"])
@pytest.mark.parametrize("url", ["s3://bucket/day=1/rows.csv", "https://example.invalid/rows"])
def test_a_url_is_refused_as_one(command, url):
    assert f"{url} is a URL, and only local files are read" in refusal(command, url)
