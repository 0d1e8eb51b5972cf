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
    for batch in join_by_position(left, align_by_id(right, left, KEY)).batches():
        np.testing.assert_array_equal(batch["value"].numbers() * 2, batch.rows - 1)
        np.testing.assert_array_equal(ids[batch["value"].rows - 1], batch.rows - 1)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "b", "b", "c"], "right repeats ids in .*: 'b'"),
        (["x", "y", "z"], "right is missing ids that left has: 'a', 'b', 'c'"),
        (["a"], "right is missing ids that left has: 'b', 'c'"),
        (list("abcdefghij"), "left is missing ids that right has: 'd', .* 'h' and more"),
        (["a", " ", "c"], "row 2 of right has no id"),
    ],
)
def test_missing_and_repeated_ids_are_listed(ids, message):
    with pytest.raises(TableError, match=message):
        align_by_id(table(ids, "right"), table(["a", "b", "c"]), KEY)


def test_ids_in_another_order_name_the_parameter_that_matches_them(tmp_path):
    model, truth = tmp_path / "model.csv", tmp_path / "truth.csv"
    model.write_text("id,prob\na,0.8\nb,0.3\n")
    truth.write_text("id,label\nb,0\na,1\n")
    with pytest.raises(TableError, match="add id='id'"):
        list(join_by_position(open_table(model), open_table(truth), ["id"]).batches())
    assert "add --id id." in refusal("score", model, "--truth", truth)


def test_gathered_ids_are_never_split_between_batches():
    batches = list(group_by_id(table(np.tile(np.arange(50_000), 3)), KEY).batches())
    assert len(batches) > 1
    assert all(set(np.bincount(batch[KEY].labels().codes)) == {3} for batch in batches)
