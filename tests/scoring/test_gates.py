import pytest
from command import refusal, run
from scoring.cases import simulate

from crossent import score

CASE = simulate(400, 2)


@pytest.fixture
def file(tmp_path):
    p = CASE.p[:, 1]
    lines = (f"{y},{q},0.5,{q + 1e-3 * (0.5 - q)}\n" for y, q in zip(CASE.y, p, strict=True))
    (tmp_path / "x.csv").write_text("label,good,coin,twin\n" + "".join(lines))
    return tmp_path / "x.csv"


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("--prob coin --fail-above 0.7", 0),
        ("--prob coin --fail-above 0.7 --bits", 1),
        ("--prob coin --against-prob good --fail-if-worse", 1),
        ("--prob good --against-prob coin --fail-if-worse", 0),
        ("--prob good --against-prob twin --fail-if-worse", 0),
        ("--prob twin --against-prob good --fail-if-worse", 0),
    ],
)
def test_a_failed_gate_exits_with_1_after_the_report(file, options, status):
    found, out, err = run("score", file, *options.split())
    assert (found, "Cross-entropy is" in out, "above" in err) == (status, True, bool(status))


def test_a_gate_that_could_never_fail_is_refused(file):
    assert "--against" in refusal("score", file, "--prob", "good", "--fail-if-worse")
    assert "takes a loss" in refusal("score", file, "--prob", "good", "--fail-above", "nan")


@pytest.mark.parametrize(("ours", "theirs"), [(0.5, 0.01), (1.0, 1.0), (1.0, 0.5)])
def test_a_higher_or_infinite_loss_does_not_pass_for_want_of_an_interval(ours, theirs):
    data = {"label": [0] * 99 + [1], "a": [ours] * 100, "b": [theirs] * 100}
    assert score(data, label="label", prob="a", against_prob="b", fail_if_worse=True).failures
