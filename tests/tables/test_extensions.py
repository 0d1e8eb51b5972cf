import subprocess
import sys
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from crossent import score
from crossent.tables import open_table

IDS = [UUID(int=1), UUID(int=2**127), UUID(int=1)]
KINDS = {
    "period": pd.Series(pd.PeriodIndex(["2024-01", "2024-02", "2024-01"], freq="M")),
    "cut": pd.cut(pd.Series([1, 7, 2]), [0, 5, 10]),
    "interval": pd.Series(pd.IntervalIndex.from_tuples([(0, 1), (1, 2), (0, 1)], closed="left")),
    "uuid": pd.Series(IDS),
    "bytes": pd.Series([b"\xff", b"\xfe", b"\xff"]),
    "huge": pd.Series([2**70, 1, 2**70]),
}


def frame(*kinds):
    return pd.DataFrame({"label": [1, 0, 0], "prob": 0.5} | {kind: KINDS[kind] for kind in kinds})


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_of_a_rare_type_may_be_used_or_not(kind):
    assert open_table(frame(kind)).texts(kind) == [*map(str, KINDS[kind])]
    assert score(frame(kind), base=2).cross_entropy == pytest.approx(1)
    assert len(score(frame(kind), label="label", prob="prob", by=kind).groups) == 2


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_files_give_the_same_texts_to_a_process_without_pandas(tmp_path, suffix):
    kinds, path = ["period", "interval", "uuid"], tmp_path / f"rows.{suffix}"
    ids = pa.array([each.bytes for each in IDS], pa.uuid())
    table = pa.table(frame("period", "interval")).append_column("uuid", ids)
    if suffix == "parquet":
        pa.parquet.write_table(table, path)
    else:
        with pa.ipc.new_file(path, table.schema) as file:
            file.write(table)
    expected = [[*map(str, KINDS[kind])] for kind in kinds]
    assert [*map(open_table(path).texts, kinds)] == expected
    assert score(path).rows == 3
    code = f"import crossent.tables as t; print([*map(t.open_table({str(path)!r}).texts, {kinds})])"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == str(expected)
