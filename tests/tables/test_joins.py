import numpy as np
import pytest
from command import refusal

from crossent import TableError
from crossent.tables import align_by_id, group_by_id, join_by_position, open_table


def table(ids, name="left", **columns):
    return open_table({'the "id"; --': ids} | columns, name=name)


KEY = table([1]).columns[0]


def test_rows_are_matched_by_id_and_remember_their_own_numbers():
    ids = np.random.default_rng(0).permutation(140_000)
    left, right = table(np.arange(140_000.0)), table(ids, "right", value=ids / 2)
    for batch in join_by_position(left, align_by_id(right, left, [KEY]).table).batches():
        np.testing.assert_array_equal(batch["value"].numbers() * 2, batch.rows - 1)
        np.testing.assert_array_equal(ids[batch["value"].rows - 1], batch.rows - 1)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "b", "b", "c"], "right repeats ids in .*: 'b'"),
        (["a", " ", "c"], "row 2 of right has no id"),
    ],
)
def test_empty_and_repeated_ids_are_listed(ids, message):
    with pytest.raises(TableError, match=message):
        align_by_id(table(ids, "right"), table(["a", "b", "c"]), [KEY])


def test_ids_that_only_one_table_has_are_counted_and_listed():
    aligned = align_by_id(table(list("cdefghij"), "right"), table(list("abcc")), [KEY])
    assert aligned.table.texts(KEY) == ["", "", "c", "c"]
    assert (aligned.lacks.rows, aligned.lacks.ids) == (2, "'a', 'b'")
    assert (aligned.spare.rows, aligned.spare.ids) == (7, "'d', 'e', 'f', 'g', 'h' and more")


def test_ids_of_several_columns_stay_apart():
    left = open_table({"a": ["x, y", "x"], "b": ["z", "y, z"]})
    right = open_table({"a": ["x", "x, y"], "b": ["y, z", "z"], "value": [2, 1]})
    assert align_by_id(right, left, ["a", "b"]).table.texts("value") == ["1", "2"]


def test_ids_in_another_order_name_the_parameter_that_matches_them(tmp_path):
    model, truth = tmp_path / "model.csv", tmp_path / "truth.csv"
    model.write_text("id,prob\na,0.8\nb,0.3\n")
    truth.write_text("id,label\nb,0\na,1\n")
    with pytest.raises(TableError, match="add id='id'"):
        list(join_by_position(open_table(model), open_table(truth), ["id"]).batches())
    assert "add --id id." in refusal("score", model, "--truth", truth)


def test_gathered_ids_are_never_split_between_batches():
    batches = list(group_by_id(table(np.tile(np.arange(50_000), 3)), [KEY]).batches())
    assert len(batches) > 1
    assert all(set(np.bincount(batch[KEY].labels().codes)) == {3} for batch in batches)
