"""Each group has the figures that scoring it alone gives, in an order that shows where it fails."""

import numpy as np
import pandas as pd
import pytest
from command import as_json
from scipy.special import expit
from scoring.cases import refusal, report, simulate

from crossent import score
from crossent.report import Table, Trend
from crossent.scoring import groups

CASE, ROWS = simulate(1200), np.arange(1200)
FRAME = CASE.frame("p_{}").assign(
    site=np.array(["x", "y", "z"])[ROWS % 3],
    w=ROWS % 5,
    day=ROWS // 16,
    date=pd.Timestamp("2023-12-20") + pd.to_timedelta(ROWS * 2, "h"),
    age=np.random.default_rng(0).normal(40, 15, 1200),
)


def table_of(result):
    return [block for block in result.blocks() if isinstance(block, Table)][1]


@pytest.mark.parametrize(
    "options", [{}, {"weight": "w"}, {"cluster": "day", "weight": "w"}, {"multilabel": True}]
)
def test_a_group_has_the_figures_of_its_rows_alone(options):
    frame, options = FRAME, {"prob": "p_*", "base": 2} | options
    if "multilabel" in options:
        frame = FRAME.drop(columns="label").join(pd.get_dummies(FRAME["label"], "y", dtype=int))
        options["label"] = "y_*"
    for group in score(frame, by="site", **options).groups:
        alone = score(frame[frame["site"] == group.name], **options)
        assert (group.baseline, group.skill) == pytest.approx((alone.baseline, alone.skill))
        assert group.interval == pytest.approx(alone.interval)


def test_clusters_that_are_pooled_keep_the_interval(monkeypatch):
    case = simulate(6000)
    frame = case.frame().assign(site=np.arange(6000) % 2, day=np.arange(6000))
    exact = score(frame, by="site", cluster="day").groups[0].interval
    monkeypatch.setattr(groups, "_MAX_PAIRS", 1000)
    pooled = score(frame, by="site", cluster="day").groups[0].interval
    assert pooled != exact
    assert np.diff(pooled) == pytest.approx(np.diff(exact), rel=0.15)


def test_a_failing_segment_comes_before_a_hard_one():
    random, site = np.random.default_rng(0), np.repeat(["hard", "failing"], 2000)
    truth, said = (np.where(site == "hard", 0.5, rate) for rate in (0.02, 0.2))
    result = score({"label": random.random(4000) < truth, "prob": said, "site": site}, by="site")
    failing, hard = result.groups
    assert failing.cross_entropy < hard.cross_entropy
    assert [row[0] for row in table_of(result).rows] == ["failing", "hard"]


def test_a_group_with_one_outcome_is_first_if_the_model_fails_there_and_otherwise_last():
    site = np.repeat(["easy", "missed", "mixed"], [50, 50, 400])
    label = np.where(site == "mixed", np.arange(500) % 4 == 0, site == "missed")
    table = {"label": label, "prob": np.where(site == "mixed", 0.25, 0.01), "site": site}
    rows = table_of(score(table, by="site")).rows
    assert [row[0] for row in rows] == ["missed", "mixed", "easy"]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("period", "form"), [("day", "%F"), ("week", "%G-W%V"), ("month", "%Y-%m"), ("year", "%Y")]
)
def test_periods_are_those_of_pandas(period, form, as_text):
    dates = FRAME["date"].dt.tz_localize("Asia/Tokyo")
    result = score(FRAME.assign(date=dates.astype(str) if as_text else dates), by=f"date:{period}")
    expected = pd.Series(CASE.losses).groupby(dates.dt.strftime(form)).mean()
    assert [group.name for group in result.groups] == list(expected.index)
    assert [group.cross_entropy for group in result.groups] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    "form", ["%Y-%m", "%b %Y", "%d.%m.%Y", "%B %d %Y", "%b %d, %Y, %I:%M %p", "%a, %d %b %Y %T GMT"]
)
def test_a_month_is_read_from_any_spelling_that_leaves_no_doubt(form):
    result = score(FRAME.assign(date=FRAME["date"].dt.strftime(form)), by="date:month")
    expected = FRAME["date"].dt.strftime("%Y-%m").value_counts()
    assert {group.name: group.rows for group in result.groups} == dict(expected)


@pytest.mark.parametrize("column", ["age", "w", "p_cat"])
def test_quantile_bins_are_those_of_pandas(column):
    bins = pd.qcut(FRAME[column], 4, labels=False, duplicates="drop")
    result = score(FRAME, by=f"{column}:4")
    expected = pd.Series(CASE.losses).groupby(bins).mean()
    assert [group.cross_entropy for group in result.groups] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    "names",
    [
        ["-2", "9", "10"],
        ["9 Jan 2024", "1 Feb 2024", "1 Jan 2025"],
        ["Dec 2023", "Jan 2024", "Apr 2024"],
        ["(5, 10]", "(10, 50]", "50+"],
    ],
)
def test_dates_numbers_and_bins_keep_their_order_and_are_a_line(names):
    result = score(FRAME.assign(x=np.array(names)[ROWS % 3]), by="x")
    (trend,) = (block for block in result.blocks() if isinstance(block, Trend))
    assert trend.labels == [row[0] for row in table_of(result).rows] == names
    skills = [100 * group.skill for group in result.groups]
    assert [point.value for point in trend.series["this model"]] == pytest.approx(skills, abs=0.05)


def test_columns_cross(tmp_path):
    FRAME.to_csv(tmp_path / "x.csv", index=False)
    data = as_json("score", tmp_path / "x.csv", "--by", "site", "--by", "date:month")
    keys = [FRAME["site"], FRAME["date"].dt.strftime("%Y-%m")]
    expected = pd.Series(CASE.losses).groupby(keys).mean()
    found = {tuple(group["values"]): group["cross_entropy"] for group in data["groups"]}
    assert found == pytest.approx(dict(expected))
    assert data["groups"][0]["group"] == "x, 2023-12"


def test_a_winner_is_named_only_beyond_noise():
    random, site = np.random.default_rng(0), np.arange(8000) % 20
    t = random.normal(0, 1.5, 8000)
    a, b = (expit(t + random.normal(0, 0.3, 8000)) for _ in range(2))
    data = {"label": random.random(8000) < expit(t), "a": a, "b": np.where(site, b, 0.5), "s": site}
    rows = table_of(score(data, prob="a", against_prob="b", by="s")).rows
    assert [row[-1] for row in rows] == ["this model", *["unclear"] * 19]


def test_rows_that_cannot_support_an_interval_say_why():
    data = {"label": np.arange(1000) == 0, "prob": np.full(1000, 0.002), "s": np.arange(1000) % 2}
    result = score(data, label="label", prob="prob", by="s")
    assert result.interval is result.groups[0].interval is None
    assert "all but 1 of the 1,000 rows" in result.to_dict()["interval_reason"]
    assert result.interval_reason in report(result)
    assert result.interval_reason in result.to_html()


@pytest.mark.parametrize(
    ("by", "words"),
    [
        ("date:hour", "COL:day"),
        ("age:1", "quantile bins"),
        ("site:4", "'x' in 'site' is not a number"),
        ("slashed:month", "year first"),
        ("monthly:week", "always shows its week"),
        (["site", "typo"], "no column 'typo'"),
    ],
)
def test_a_bad_grouping_is_refused(by, words):
    assert words in refusal(FRAME.assign(slashed="01/02/2024", monthly="2024-01"), by=by)
