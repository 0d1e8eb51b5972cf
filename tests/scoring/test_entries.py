"""Forecasts that name their classes in each row, bare percentages, and JSON by column."""

import json

import numpy as np
import pandas as pd
import pytest
from scoring.cases import ANIMALS, Case, command_refusal, refusal, simulate

from crossent import score

CASE, COIN = simulate(), simulate(classes=2)
YES = COIN.p[:, 1]
DICTS = [dict(zip(ANIMALS, row, strict=True)) for row in CASE.p.tolist()]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        json.dumps,
        lambda cell: str(dict(sorted(cell.items(), key=lambda item: item[1]))),
        lambda cell: str({np.str_(key): np.float64(value) for key, value in cell.items()}),
    ],
)
def test_dicts_in_the_cells_of_a_csv(tmp_path, spell):
    pd.DataFrame({"label": CASE.names, "out": map(spell, DICTS)}).to_csv(tmp_path / "p.csv")
    assert score(tmp_path / "p.csv").cross_entropy == CASE.loss
    assert score(tmp_path / "p.csv", prob="out").cross_entropy == CASE.loss


def test_dicts_with_numbers_or_escapes_for_keys():
    numbered = [str(dict(enumerate(row))) for row in CASE.p.tolist()]
    assert score({"y": CASE.y, "probs": numbered}).cross_entropy == CASE.loss
    cell = json.dumps({"café: it's, too": 0.25, "tea": 0.75})
    result = score({"label": ["café: it's, too", ""], "probs": [cell, ""]})
    assert (result.cross_entropy, result.unscored_rows) == (pytest.approx(np.log(4)), 1)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("{'a': 0.5, 'b': 0.5, 'c': 0.1}", "sums to 1.1"),
        ("{'a': 0.5, 'b': 0.", "is not a dict"),
        ("{'a': 0.9}", "sums to 0.9"),
        ("{'a': 0.5, 'b': 'x'}", "is not a number"),
    ],
)
def test_a_fault_in_the_last_dict_names_its_row(last, message):
    error = refusal({"label": ["a"] * 3000, "probs": ["{'a': 0.5, 'b': 0.5}"] * 2999 + [last]})
    assert "row 3000" in error
    assert message in error


def test_percentages_under_a_header_that_says_so():
    assert score({"rain": COIN.y, "chance (%)": 100 * YES}).cross_entropy == COIN.loss
    assert score({"rain": COIN.y, "Bob [%]": 100 * YES}, prob="bob [%]").cross_entropy == COIN.loss
    classes = {f"{name} (%)": 100 * CASE.p[:, i] for i, name in enumerate(ANIMALS)}
    assert score({"label": CASE.names} | classes).cross_entropy == CASE.loss
    rare = {"label": ["a", "c"], "a %": [60, 70], "b %": [39.5, 29], "c %": [0.5, 1]}
    assert score(rare).cross_entropy == pytest.approx(-np.log(0.6 * 0.01) / 2)
    typed = {"rain": [1, 0, 1], "chance (%)": ["80", "30%", "0,5"]}
    assert score(typed).cross_entropy == pytest.approx(-np.log(0.8 * 0.7 * 0.005) / 3)


def test_a_spreadsheets_percentages_are_fractions_already():
    assert score({"rain": COIN.y, "chance (%)": YES}).cross_entropy == COIN.loss


def test_features_in_dicts_or_percentages_stay_out_of_the_way():
    features = {"sand (%)": 100 * YES, "clay (%)": 100 - 100 * YES, "soil": [*map(str, DICTS)]}
    assert score(features | {"label": COIN.y, "prob": YES}).cross_entropy == COIN.loss
    assert "--prob xgboost" in command_refusal(features | {"label": COIN.y, "xgboost": YES})


def test_percentages_may_start_under_1():
    rare = simulate(9000, 2).p[:, 1] ** 6
    rain = np.random.default_rng(1).random(9000) < (rare := np.sort(rare))
    case = Case(rain * 1, np.c_[1 - rare, rare])
    assert rare[2500] < 0.01
    assert score({"label": rain, "chance (%)": 100 * rare}).cross_entropy == case.loss


def test_files_on_two_scales_are_refused(tmp_path):
    for name, scale in (("a.csv", 100), ("b.csv", 1)):
        pd.DataFrame({"label": COIN.y, "chance (%)": scale * YES}).to_csv(
            tmp_path / name, index=False
        )
    for files in (["a.csv", "b.csv"], ["b.csv", "a.csv"]):
        message = refusal([tmp_path / name for name in files], label="label", prob="chance (%)")
        assert f"may hold fractions in {tmp_path / 'b.csv'}" in message


@pytest.mark.parametrize("names", [ANIMALS, [0, 1, 2], [3, 1, 2]])
@pytest.mark.parametrize("suffix", ["", ".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize("form", ["objects", "lists", "columns"])
def test_classes_that_are_named_in_each_row(tmp_path, names, suffix, form):
    order = np.argsort(-CASE.p)
    labels, scores = np.array(names)[order], np.take_along_axis(CASE.p, order, 1)
    rows = zip(labels.tolist(), scores.tolist(), strict=True)
    model = {
        "objects": {
            "out": [[{"label": k, "score": v} for k, v in zip(*row, strict=True)] for row in rows]
        },
        "lists": {"labels": labels.tolist(), "scores": scores.tolist()},
        "columns": {f"#{i + 1} Score": scores[:, i] for i in range(3)}
        | {f"#{i + 1} Class": labels[:, i] for i in range(3)},
    }[form]
    data = pd.DataFrame({"label": np.array(names)[CASE.y]} | model)
    if suffix:
        path = tmp_path / f"p{suffix}"
        options = {"orient": "records", "lines": True} if suffix == ".jsonl" else {"index": False}
        getattr(data, f"to_{suffix[1:].rstrip('l')}")(path, **options)
        data = path
    assert score(data).cross_entropy == pytest.approx(CASE.losses.mean())


def test_a_class_may_first_be_named_in_the_last_row():
    cells = ["{'a': 0.5, 'b': 0.5}"] * 2999 + ["{'c': 0.25, 'a': 0.75}"]
    result = score({"label": ["a", "b"] * 1499 + ["a", "c"], "probs": cells})
    assert (result.cross_entropy, result.classes) == (
        pytest.approx(np.log(2) * 3001 / 3000),
        ("a", "b", "c"),
    )


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["p.json", "p.json.gz"])
def test_json_as_pandas_writes_it_by_default(tmp_path, name, indent):
    for frame in (
        CASE.frame(),
        CASE.frame().set_axis([f"r{row}" for row in range(200)]),
        pd.DataFrame({"probs": list(CASE.p), "label": CASE.y}),
        pd.DataFrame({"probs": DICTS, "label": CASE.names}),
    ):
        frame.to_json(tmp_path / name, indent=indent)
        assert score(tmp_path / name).cross_entropy == pytest.approx(CASE.losses.mean())


@pytest.mark.parametrize("indent", [None, 190])
def test_json_lines_of_nested_objects_are_still_rows(tmp_path, indent):
    line = json.dumps({"truth": {"0": 1, "1": 0}, "probs": {"0": 0.25, "1": 0.75}}, indent=indent)
    (tmp_path / "p.jsonl").write_text(f"{line}\n\n{line}\n")
    assert score(tmp_path / "p.jsonl").cross_entropy == pytest.approx(np.log(4))
