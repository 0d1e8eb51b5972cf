import json

import pytest
from sample_tables import saved

from crossent import score
from crossent.tables import open_table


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
