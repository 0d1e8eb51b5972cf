"""However the models are laid out, `compare` gives the ranking that plain NumPy gives."""

import numpy as np
import pandas as pd
import pytest
from browser import PHONE, fits_the_screen, open_page  # noqa: F401
from command import as_json, printed, refusal
from scipy.special import expit
from scoring.cases import report, simulate

from crossent import CrossentError, compare, score

RANDOM = np.random.default_rng(0)
T = RANDOM.normal(0, 1.5, 2000)
WIDE = pd.DataFrame(
    {
        "game": np.arange(2000) + 100,
        "label": (RANDOM.random(2000) < expit(T)) * 1,
        "sharp": expit(2.5 * T),
        "true": expit(T),
        "twin": expit(T + RANDOM.normal(0, 0.02, 2000)),
    }
).rename(columns={"true": "fair"})
NAMES = ["sharp", "fair", "twin"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def losses(wide):
    return -np.log(wide[NAMES].where(wide["label"] == 1, 1 - wide[NAMES])).dropna()


def long(wide):
    rows = wide.melt([c for c in wide if c not in NAMES], NAMES, "who", "prob")
    return rows.dropna(subset="prob").sample(frac=1, random_state=0)


def as_files(wide, **options):
    tables = {name: rows.drop(columns="who") for name, rows in long(wide).groupby("who")}
    return compare({name: tables[name] for name in NAMES}, id="game", **options)


def as_columns(wide, **options):
    return compare(wide, prob=NAMES, **options)


def as_rows(wide, **options):
    return compare(long(wide), model_column="who", id="game", **options)


LAYOUTS = pytest.mark.parametrize("ranked", [as_files, as_columns, as_rows])


@LAYOUTS
def test_the_ranking_its_ties_and_the_loss_after_recalibration(ranked):
    result, means = ranked(WIDE), losses(WIDE).mean().sort_values()
    assert [m.name for m in result.models] == list(means.index)
    assert [m.cross_entropy for m in result.models] == pytest.approx(list(means))
    assert [m.difference for m in result.models] == pytest.approx(list(means - means.min()))
    assert [m.tied for m in result.models] == [True, True, False]
    assert result.models[2].after == pytest.approx(score(WIDE, prob="sharp").calibration.after)
    assert f"cannot tell it from {means.index[1]}." in report(result)


@LAYOUTS
def test_skipping_the_hard_games_wins_nothing(ranked):
    wide = WIDE.assign(sharp=WIDE["sharp"].where(abs(T) > 1), twin=WIDE["twin"].where(T < 3))
    wide.loc[WIDE["fair"] < 0.05, "fair"] = np.nan
    result, common = ranked(wide), losses(wide)
    assert (result.rows, result.missing_rows) == (len(common), 2000 - len(common))
    assert {m.name: m.cross_entropy for m in result.models} == pytest.approx(dict(common.mean()))
    assert {m.name: m.missing_rows for m in result.models} == dict(wide[NAMES].isna().sum())
    assert f"compared on the {len(common):,} that they have in common" in report(result)


@LAYOUTS
@pytest.mark.parametrize("options", [{"weight": "w"}, {"cluster": "day"}, {"where": "day!=3"}])
def test_intervals_are_those_of_against_but_wider_for_more_models(ranked, options):
    wide = WIDE.assign(w=np.arange(2000) % 4 + 2, day=np.arange(2000) // 20)
    best, _, worst = ranked(wide, label="label", **options).models
    pair = score(wide, prob="sharp", against_prob=best.name, **options).against
    assert worst.difference == pytest.approx(pair.difference)
    assert 1.15 < np.diff(worst.interval) / np.diff(pair.interval) < 1.3
    two = compare(wide, prob=["sharp", best.name], **options).models[1]
    assert two.interval == pytest.approx(pair.interval)


def test_models_are_found_in_columns_patterns_arrays_and_globs():
    expected = pytest.approx(sorted(losses(WIDE).mean()))
    for name in NAMES:
        WIDE[name].rename("prob").to_csv(f"run-{name}.csv", index=False)
    for result in (
        compare(WIDE),
        compare(WIDE.rename(columns={name: f"p_{name}" for name in NAMES}), prob="p_*"),
        compare([WIDE[name].to_numpy() for name in NAMES], truth=WIDE["label"]),
        compare("run-*.csv", truth=WIDE["label"].to_numpy()),
    ):
        assert [m.cross_entropy for m in result.models] == expected


def test_patterns_are_models_whose_classes_may_be_in_any_order():
    case, other = simulate(), simulate(seed=1)
    other.y = case.y
    frame = case.frame("new_{}").join(other.frame("old_{}").iloc[:, :0:-1])
    models = compare(frame, prob=["old_*", "new_*"]).models
    assert [(m.name, m.cross_entropy) for m in models] == [
        ("new_*", case.loss),
        ("old_*", other.loss),
    ]


def test_forecasters_in_the_long_form_with_the_truth_apart():
    rows = long(WIDE).drop(columns="label")
    both = pd.concat([rows.assign(option=1), rows.assign(option=0, prob=1 - rows["prob"])])
    truth = WIDE[["game", "label"]]
    result = compare(both, model_column="who", id="game", class_column="option", truth=truth)
    assert [m.cross_entropy for m in result.models] == pytest.approx(sorted(losses(WIDE).mean()))


def test_an_infinite_loss_is_last_and_has_a_finite_loss_after_recalibration():
    result = as_columns(WIDE.assign(sharp=WIDE["sharp"].round(1)))
    assert (result.models[2].difference, result.models[2].tied) == (np.inf, False)
    assert result.models[2].after < 0.6
    assert "sharp gave probability 0 to what happened. clip= makes" in report(result)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (WIDE, {"prob": "fair"}, "two models or more"),
        (simulate().frame("p_{}"), {"prob": "p_*"}, "is one model"),
        (WIDE.assign(twin=RANDOM.random(2000)), {}, "twin"),
        (long(WIDE), {"model_column": "who"}, "needs id="),
        (pd.concat([long(WIDE)] * 2), {"model_column": "who", "id": "game"}, "a second forecast"),
        (
            long(WIDE).assign(label=np.arange(6000) % 2),
            {"model_column": "who", "id": "game"},
            "different outcomes for the same id",
        ),
        (long(WIDE), {"model_column": "who", "id": "game", "where": "label=7"}, "names none"),
        (
            [WIDE[["game", "label", "fair"]].rename(columns={"game": "id"})[:n] for n in (9, 8)],
            {},
            "add id='id'",
        ),
        (WIDE.assign(twin=np.nan), {"prob": NAMES, "label": "label"}, "by every model"),
    ],
)
def test_what_cannot_be_compared_is_refused(data, options, words):
    with pytest.raises(CrossentError, match=words):
        compare(data, **options)


def test_score_points_to_compare_and_the_command_gives_the_python_result():
    WIDE.to_csv("wide.csv", index=False)
    long(WIDE).rename(columns={"who": "forecaster"}).to_csv("long.csv", index=False)
    assert "crossent compare" in refusal("score", "wide.csv")
    assert "compare with --model-column forecaster." in printed("score", "long.csv")
    data = as_json("compare", "long.csv", "--model-column", "forecaster", "--id", "game", "--bits")
    assert data == compare("long.csv", model_column="forecaster", id="game", base=2).to_dict()
    assert data["models"][0]["cross_entropy"] == pytest.approx(
        losses(WIDE).mean().min() / np.log(2)
    )


def test_the_page_names_and_draws_the_models_as_text(open_page, tmp_path):  # noqa: F811
    WIDE.rename(columns={"twin": "<img src=x>"}).drop(columns="fair").to_csv("w.csv", index=False)
    printed("compare", "w.csv", "--html", "page.html")
    for page in (open_page(tmp_path / "page.html"), open_page(tmp_path / "page.html", PHONE)):
        text = page.inner_text("body")
        assert all(x in text for x in ["<img src=x> is the best", "w.csv", "Reliability"])
        assert fits_the_screen(page)


def test_when_no_row_is_common_the_advice_leaves_out_whoever_answered_least():
    rows = long(WIDE)
    rows = rows[np.where(rows["who"] == "twin", rows["game"] < 105, rows["game"] >= 105)]
    with pytest.raises(CrossentError, match=r"twin lacks 1,995.*where='who!=twin'"):
        compare(rows, model_column="who", id="game")
    assert compare(rows, model_column="who", id="game", where="who!=twin").rows == 1995


def test_a_few_rows_show_no_gain_from_recalibration():
    few, many = (str(compare(WIDE[:n], label="label", prob=NAMES)) for n in (8, 80))
    assert ("recalibrated" in few, "recalibrated" in many) == (False, True)
