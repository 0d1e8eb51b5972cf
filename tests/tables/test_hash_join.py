import numpy as np
import polars as pl
import pytest

from crossent import TableError
from crossent.tables import align_by_id, hash_join, open_table


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    """A few thousand rows are then split three times over."""
    for name, value in {"_MAX_LOADED_BYTES": 8000, "_PART_BYTES": 1000, "_MAX_PARTS": 3}.items():
        monkeypatch.setattr(hash_join, name, value)
    monkeypatch.setattr(hash_join, "batch_rows", lambda width: 700)


def listed(ids):
    return ", ".join(map(repr, ids[:5])) + " and more" * (len(ids) > 5)


@pytest.mark.parametrize(
    ("sources", "lookups", "distinct"), [(3000, 3000, 3100), (3000, 2, 3000), (50, 9000, 60)]
)
def test_a_join_on_disk_agrees_with_a_dict(sources, lookups, distinct):
    random = np.random.default_rng(sources)
    ids = [f"é{n}" for n in random.permutation(distinct)[:sources]]
    wanted = [f"é{n}" for n in random.integers(distinct, size=lookups)]
    rows = {id: row for row, id in enumerate(ids, 1)}
    source = open_table({"id": ids, "value": [*rows.values()]})
    aligned = align_by_id(source, open_table({"id": wanted}), ["id"])
    assert aligned.table.texts("value") == [str(rows.get(id, "")) for id in wanted]
    numbers = np.concatenate([batch["value"].rows for batch in aligned.table.batches()])
    assert numbers.tolist() == [rows.get(id, 0) for id in wanted]
    lacks, spare = [id for id in wanted if id not in rows], sorted({*ids} - {*wanted}, key=rows.get)
    assert (aligned.lacks.rows, aligned.lacks.ids) == (len(lacks), listed(lacks))
    assert (aligned.spare.rows, aligned.spare.ids) == (len(spare), listed(spare))


@pytest.mark.parametrize("same_order", [False, True])
@pytest.mark.parametrize("ids", [[*range(3000), 7], [7] * 3000], ids=["once", "always"])
def test_a_repeated_id_is_found_even_if_it_is_not_wanted(ids, same_order):
    with pytest.raises(TableError, match=r"repeats ids in 'id': '7'$"):
        align_by_id(open_table({"id": ids}), open_table({"id": ids if same_order else [1]}), ["id"])


def test_cells_of_every_kind_are_carried_along():
    cells = {
        "words": [["a", None], []],
        "pairs": [[{"label": "a", "score": 0.5}], None],
        "hash": [b"\xff", b""],
        "fixed": pl.Series([[0.5, 0.5], [1, 0]], dtype=pl.Array(pl.Float32, 2)),
    }
    frame = pl.DataFrame({"id": ["x", "y"]} | cells)
    head = align_by_id(open_table(frame), open_table({"id": [*"yzx"]}), ["id"]).table.head()
    for name in cells:
        first, second = frame[name].to_list()
        assert head[name].cells.to_pylist() == [second, None, first]


def test_files_may_hold_a_column_as_numbers_and_as_text(tmp_path):
    pl.DataFrame({"id": [1], "p": [0.1]}).write_parquet(first := tmp_path / "a.parquet")
    (second := tmp_path / "b.csv").write_text("id,p\n2,50%\n3,\n")
    aligned = align_by_id(open_table([first, second]), open_table({"id": [3, 2, 1]}), ["id"])
    np.testing.assert_array_equal(aligned.table.head()["p"].numbers(), [np.nan, 0.5, 0.1])
