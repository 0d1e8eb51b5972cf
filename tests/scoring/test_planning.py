"""Comparisons with another model, whose table must be about the same rows."""

import numpy as np
import pytest
from scoring.cases import refusal, report, simulate

from crossent import score

CASE, AGAINST = simulate(), simulate(seed=1)
AGAINST.y = CASE.y


def test_another_model_in_any_layout_gives_the_paired_difference():
    differences = CASE.losses - AGAINST.losses
    ours = CASE.frame().assign(id=range(200))
    theirs = AGAINST.frame("p_{}").assign(id=range(200))
    long = theirs.set_axis(ours.columns, axis=1).melt(["id", "label"], var_name="class")
    for result in (
        score(ours, against=theirs.iloc[:, ::-1]),
        score(ours, against=theirs.drop(columns="label")),
        score(ours, against=theirs[::-1], id="id"),
        score(ours, against=long),
        score(
            ours.drop(columns="label"), against=theirs[::-1], truth=ours[["id", "label"]], id="id"
        ),
        score(ours.join(theirs.iloc[:, 1:4]), against_prob="p_*"),
        score(CASE.p, truth=CASE.y, against=AGAINST.p),
    ):
        assert result.cross_entropy == CASE.loss
        assert result.against.cross_entropy == AGAINST.loss
        assert result.against.difference == pytest.approx(differences.mean())
        assert result.against.standard_error == pytest.approx(differences.std(ddof=1) / 200**0.5)
        assert result.against.wins == np.sum(differences < 0)
        assert result.per_class[0].difference == pytest.approx(differences[CASE.y == 0].mean())
        assert "this model is better than the other model" in report(result)


def test_a_model_ties_with_itself():
    against = score(CASE.frame(), against=CASE.frame()).against
    assert (against.difference, against.interval) == (0, (0, 0))


def test_files_about_other_rows_are_refused():
    ours = CASE.frame()
    changed = ours.assign(label=[*CASE.names[:-1], "cat" if CASE.y[-1] == 0 else "dog"])
    unscored = ours.assign(label=[*CASE.names[:-1], None])
    for theirs in (ours[:-1], ours[::-1].reset_index(drop=True), changed, unscored):
        assert "not about the same rows" in refusal(ours, against=theirs)
    apart = {"truth": CASE.names, "against": changed}
    assert "not about the same rows" in refusal(ours.drop(columns="label"), **apart)
    assert "row 200 of the other model" in refusal(ours, against=changed)
    assert "has the id" in refusal(
        ours.assign(id=range(200)), against=ours.assign(id=range(1, 201))
    )
