"""An error names a parameter once, and Python and the command each spell it their own way."""

import pytest

from crossent.cli.options import as_option
from crossent.errors import parameter


@pytest.mark.parametrize(
    ("message", "python", "command"),
    [
        (parameter("time_limit"), "time_limit=", "--time-limit"),
        (parameter("logits", True), "logits=True", "--logits"),
        (parameter("label", "my class"), "label='my class'", "--label 'my class'"),
        (parameter("prob", ["a", "b"]), "prob=['a', 'b']", "--prob a --prob b"),
        (parameter("classes", [0, 1]), "classes=[0, 1]", "--classes 0,1"),
        (parameter("client"), "client=", "--scheduler"),
        (parameter("counts", python="Counts(q)"), "Counts(q)", "--counts"),
    ],
)
def test_both_spellings(message, python, command):
    assert (message, message.spelled(as_option)) == (python, command)
