import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, Case, refusal, report, simulate

from crossent import score

CASE = simulate()


def with_values(values, y=CASE.y):
    return {"label": np.array(ANIMALS)[y]} | dict(zip(ANIMALS, values.T, strict=True))


SOFT = CASE.p * 0.9 + 0.1 / 3


@pytest.mark.parametrize(
    "values",
    [
        SOFT.round(2),
        SOFT.round(3),
        SOFT.round(2).astype(np.float32),
        np.char.mod("%.0f%%", SOFT * 100),
        np.char.mod("%.2g", SOFT),
        (SOFT.astype(np.float32).view(np.uint32) + 0x8000 & 0xFFFF0000).view(np.float32),
    ],
)
def test_rounded_rows_are_rescaled_and_the_report_says_so(values):
    result = score(with_values(values))
    if values.dtype.kind == "U":
        values = np.char.replace(values, "%", "e-2")
    values = values.astype(float)
    assert result.cross_entropy == Case(CASE.y, values / values.sum(1, keepdims=True)).loss
    assert result.rescaled_rows == np.sum(abs(values.sum(1) - 1) > 3.5e-4) > 0
    assert "Rescaled" in report(result)


@pytest.mark.parametrize(
    ("values", "row"),
    [
        (SOFT, [0.5, 0.3, 0.19]),
        (SOFT.round(3), [0.5, 0.3, 0.195]),
        (SOFT.round(2), [0.5, 0.3, 0.17]),
    ],
)
def test_a_gap_larger_than_the_files_rounding_is_an_error(values, row):
    assert "row 200 of the data sums to" in refusal(with_values(np.vstack([values[:-1], row])))


def test_a_fault_in_a_tiny_table_does_not_hide_its_columns():
    data = {"label": ["a", "b"], "a": [0.5, 0.2], "b": [0.3, 0.5], "c": [0.1, 0.2]}
    assert "row 1 of the data sums to 0.9 over a, b and c" in refusal(data)
    assert "has 1.2 in 'a'" in refusal({"label": ["a", "b"], "a": [1.2, 0.2], "b": [-0.2, 0.8]})
    assert "are empty" in refusal({"label": [0, 1], "probs": [[], []]})


def test_rounding_never_excuses_more_than_two_percent():
    assert "sums to 0.9" in refusal(with_values(np.full((200, 3), 0.3)))


@pytest.mark.parametrize("pattern", ["{}", "p_{}"])
@pytest.mark.parametrize("share", [0.3, 0.005])
def test_a_missing_class_column_is_not_rounding(pattern, share):
    coin = simulate(classes=2)
    case = Case(coin.y, np.column_stack([coin.p * (1 - share), np.full(200, share)]))
    assert "column missing?" in refusal(case.frame(pattern).iloc[:, :3])


@pytest.mark.parametrize("blank", ["", "NA", " ", "NaN", None])
def test_rows_with_no_outcome_are_unscored(blank):
    future = pd.DataFrame({"label": [blank] * 2, "dog": [0.5, None], "cat": [0.5, None]})
    result = score(pd.concat([future, CASE.frame()]))
    assert (result.rows, result.unscored_rows, result.cross_entropy) == (200, 2, CASE.loss)
    assert result.worst_rows[0].row == CASE.losses.argmax() + 3


def test_outcomes_may_start_late_or_never():
    labels = [None] * 140_000 + [1, 0]
    result = score({"label": labels, "prob": np.full(len(labels), 0.3)})
    assert (result.rows, result.unscored_rows) == (2, 140_000)
    assert "none of the 2 rows" in refusal({"label": [None, None], "prob": [0.2, 0.3]})


@pytest.fixture(scope="module")
def long_text():
    return "label,a,b\n" + "a,0.123456,0.876544\n\n" * 150_000


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("c,0.5,0.5", "unknown label 'c'"),
        ("a,,0.5", "an outcome but no probability in 'a'"),
        ("a,0.5,NaN", "an outcome but no probability in 'b'"),
        ("a,1.5,-0.5", "not a probability"),
        ("a,inf,0", "not a probability"),
        ("a,0.5,0.4", "sums to 0.9"),
        ("a,0.5,oops", "'oops' in 'b' is not a number"),
        ("a,0.5", "has 2 fields"),
    ],
)
@pytest.mark.parametrize("first", [True, False])
def test_a_fault_is_named_in_the_first_row_and_the_last(tmp_path, long_text, line, problem, first):
    path = tmp_path / "long.csv"
    path.write_text(long_text.replace("\n", f"\n{line}\n", 1) if first else long_text + line)
    message = refusal(path)
    assert f"row {1 if first else 150_001} of" in message
    assert problem in message


def test_a_late_tie_is_a_half(tmp_path):
    path = tmp_path / "ties.csv"
    path.write_text("label,prob\n" + "1,0.8\n0,0.2\n" * 15_000 + "0.5,0.8\n")
    expected = (-30_000 * np.log(0.8) - np.log(0.8 * 0.2) / 2) / 30_001
    assert score(path).cross_entropy == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_bad_weights_are_refused(weight):
    data = {"label": [1, 0], "prob": [0.2, 0.3], "w": [1, weight]}
    assert "row 2 of the data: 'w' is" in refusal(data, weight="w")
