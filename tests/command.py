"""The `crossent` command, run in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout

import pytest

from crossent.cli import main


def run(*args):
    """The exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    return stop.value.code, out.getvalue(), err.getvalue()


def printed(*args):
    """The report, with runs of white space as single spaces."""
    status, out, err = run(*args)
    assert (status, err) == (0, "")
    return " ".join(out.split())


def as_json(*args):
    status, out, err = run(*args, "--json")
    assert (status, err) == (0, "")
    return json.loads(out, parse_constant=pytest.fail)


def refusal(*args):
    status, out, err = run(*args)
    assert (status, out) == (2, "")
    return err
