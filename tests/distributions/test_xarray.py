"""xarray arrays are matched by the names of their dimensions, and by their coordinates."""

import numpy as np
import pytest

import crossent
from crossent import Counts, ShapeError, TableError, kl_divergence, log_loss

xr = pytest.importorskip("xarray")

VALUES = np.random.default_rng(0).dirichlet(np.ones(3), (3, 3))
P = xr.DataArray(VALUES, {"day": [3, 1, 2], "site": [*"xyz"], "kind": [*"abc"]})
REVERSED = P[::-1, ::-1, ::-1]


@pytest.mark.parametrize("q", [REVERSED, REVERSED.transpose(), P.drop_vars(P.coords).transpose()])
def test_the_same_distributions_in_another_order_do_not_diverge(q):
    assert kl_divergence(P, q) == pytest.approx(np.zeros((3, 3)))
    assert kl_divergence(P[0, 0], Counts(P[0, 0, ::-1])) == pytest.approx(0)


def test_labels_and_weights_follow_their_coordinates():
    labels = P["kind"][P.argmax("kind")]
    expected = -np.average(np.log(VALUES.max(-1)), weights=VALUES[..., 0])
    weights = P[::-1, :, 0].transpose()
    assert log_loss(
        labels, REVERSED.transpose("site", "day", "kind"), sample_weight=weights
    ) == pytest.approx(expected)


def test_dimensions_are_not_paired_by_position_against_their_names():
    with pytest.raises(ShapeError, match="'site' of p would be paired with 'day'"):
        kl_divergence(P, P[:, 0])


def test_score_reads_the_names_of_the_classes_and_checks_the_order_of_the_rows():
    labels, q = P["kind"][P[0].argmax("kind")], P[0, :, ::-1]
    result = crossent.score({"label": labels, "prob": q})
    assert result.cross_entropy == pytest.approx(-np.log(VALUES[0].max(-1)).mean())
    with pytest.raises(TableError, match="same rows in another order"):
        crossent.score({"label": labels, "prob": q[::-1]})
