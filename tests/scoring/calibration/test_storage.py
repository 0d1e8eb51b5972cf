"""The stored format. `recalibration-1.json` is pinned: it must open for ever, so never edit it."""

import json
from pathlib import Path

import numpy as np
import pytest
from scoring.cases import simulate, softmax

from crossent import CrossentError, Recalibration, score

PINNED = Path(__file__).with_name("recalibration-1.json")


def by_the_manual(stored, q):
    """The map as docs/calibration.md defines it, for one row."""
    q = np.maximum(q, stored["floor"])
    x = np.log([q[k] / np.delete(q, k).sum() for k in range(len(q))])
    logits = np.log(q) / stored["temperature"] + stored["biases"]
    for k in range(len(q) if stored["curves"] else 0):
        logits[k] += np.interp(x[k], stored["knots"], stored["curves"][k % len(stored["curves"])])
    if stored["mixing"]:
        logits += stored["mixing"] @ np.arcsinh(x)
    return softmax(logits[None])[0] * (1 - 1e-12) + 1e-12 / len(q)


def test_the_pinned_file_opens_and_means_what_it_meant():
    loaded, rows = Recalibration.load(PINNED), [[0.7, 0.2, 0.1], [0, 1, 0]]
    assert loaded.classes == ("cat", "dog", "émeu")
    expected = [by_the_manual(json.loads(PINNED.read_text()), row) for row in rows]
    assert loaded(rows) == pytest.approx(np.array(expected), rel=1e-12)
    assert loaded(rows[0]) == pytest.approx([0.7697810564, 0.1563672991, 0.0738516445], abs=1e-9)


@pytest.mark.parametrize("classes", [2, 3, 40])
def test_a_fitted_map_comes_back_the_same(classes, tmp_path):
    case, path = simulate(4000, classes), tmp_path / "map.json"
    q = softmax(np.sin(2 * np.log(case.p)) / 2 - np.log(case.p) ** 2)
    fitted = score({"label": case.y, "probs": q}).recalibration
    fitted.save(path)
    stored = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert stored["curves"]
    assert Recalibration.load(path) == fitted
    assert fitted(q)[0] == pytest.approx(by_the_manual(stored, q[0]), rel=1e-9)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": "other"}, "not a saved recalibration"),
        ({"version": 2}, "Upgrade crossent"),
        ({"extra": 1}, "'extra' is unknown"),
        ({"classes": ["a", "a", "b"]}, "'classes'"),
        ({"columns": 3}, "'columns'"),
        ({"floor": 0}, "'floor'"),
        ({"temperature": "2"}, "'temperature'"),
        ({"biases": [0, float("nan"), 0]}, "'biases'"),
        ({"knots": [1, 0, 2, 3]}, "'knots'"),
        ({"curves": [[0, 1]]}, "'curves'"),
        ({"mixing": None}, "'mixing'"),
    ],
)
def test_a_damaged_file_is_refused(change, words, tmp_path):
    (path := tmp_path / "map.json").write_text(json.dumps(json.loads(PINNED.read_text()) | change))
    with pytest.raises(CrossentError, match=words):
        Recalibration.load(path)


def test_files_that_cannot_be_read_or_written(tmp_path):
    path = tmp_path / "map.json"
    with pytest.raises(CrossentError, match="cannot save"):
        Recalibration(("a", "b"), np.inf, (0, 0)).save(path)
    with pytest.raises(CrossentError, match="cannot read"):
        Recalibration.load(path)
    path.write_bytes(PINNED.read_bytes()[:99])
    with pytest.raises(CrossentError, match="not valid JSON"):
        Recalibration.load(path)
    path.write_text(PINNED.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Recalibration.load(path) == Recalibration.load(PINNED)
