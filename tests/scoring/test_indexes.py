import pandas as pd
import pytest
from scoring.cases import refusal, simulate

from crossent import score

COIN = simulate(classes=2)
YES = COIN.p[:, 1]


def stored(frame, form, path):
    if form == "frame":
        return frame
    getattr(frame, f"to_{form}")(path)
    return path


@pytest.mark.parametrize("other", ["truth", "against"])
@pytest.mark.parametrize(
    "forms",
    [
        ("parquet", "parquet"),
        ("parquet", "frame"),
        ("frame", "parquet"),
        ("parquet", "csv"),
        ("csv", "frame"),
        ("json", "parquet"),
    ],
)
def test_indexes_in_another_order_are_refused(tmp_path, other, forms):
    ours = pd.DataFrame({"prob": YES} | ({"label": COIN.y} if other == "against" else {}))
    theirs = pd.DataFrame({"prob": YES} if other == "against" else {"label": COIN.y})

    def given(*frames):
        data, second = map(stored, frames, forms, (tmp_path / "a", tmp_path / "b"))
        return {"data": data, other: second}

    mixed, also_mixed = (frame.sample(frac=1, random_state=0) for frame in (ours, theirs))
    assert "another order" in refusal(**given(mixed, theirs))
    assert "another order" in refusal(**given(ours, also_mixed))
    if forms[1] == "parquet":
        assert "another order" in refusal(**given(ours, also_mixed.rename_axis("n")))
    loss = pytest.approx(COIN.losses.mean())
    assert score(**given(mixed, also_mixed)).cross_entropy == loss
    # A test set keeps the row numbers of the whole, and its predictions are numbered afresh.
    assert score(**given(ours, theirs.set_axis(mixed.index * 3))).cross_entropy == loss


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2020", periods=200),
        pd.interval_range(0, 200),
        pd.MultiIndex.from_product([range(20), range(10)]),
    ],
)
def test_an_index_of_another_kind_pairs_by_position(tmp_path, index):
    pd.DataFrame({"prob": YES}).to_parquet(tmp_path / "p")
    assert score(tmp_path / "p", truth=pd.Series(COIN.y, index)).cross_entropy == COIN.loss


def test_a_shuffled_index_beside_rows_that_have_none(tmp_path):
    frame = pd.DataFrame({"prob": YES, "label": COIN.y}).sample(frac=1, random_state=0)
    frame[["prob"]].to_parquet(tmp_path / "p")
    for truth in (frame["label"].to_numpy(), pd.Categorical(frame["label"])):
        assert score(tmp_path / "p", truth=truth).cross_entropy == COIN.loss
