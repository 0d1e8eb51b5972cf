import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from command import printed, refusal

from crossent.cli import COMMANDS, _app


def crossent(*args, **options):
    command = [sys.executable, "-m", "crossent", *args]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_version():
    assert printed("--version") == f"crossent {version('crossent')}"


def test_help_loads_none_of_the_work():
    imports = crossent("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "typer" in imports
    # Older releases of Typer import Rich themselves.
    code = "import sys, typer; print(*sys.modules)"
    by_typer = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"numba", "pyarrow", "duckdb", "jinja2", "matplotlib", "rich"}
    assert not heavy & (set(imports) - set(by_typer))


def test_a_missing_argument_is_a_usage_error():
    """Typer before 0.18 passes None in its place, if Click is 8.3 or later."""
    assert "Missing argument" in refusal("explain")


def test_an_error_is_its_message_alone_with_escapes_spelled_out():
    assert refusal("explain", "\x1b[2J.csv") == "there is no file \\x1b[2J.csv\n"


def test_standard_input_and_an_output_that_is_only_ascii():
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = crossent("explain", "-", "0.9,0.1", "--bits", input="0.5\n0.5\n", env=plain)
    assert (done.returncode, done.stderr) == (0, "")
    assert "1.737 bits" in done.stdout


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", "The entropy"), ("a.JSON", "{"), ("a.html", "<!doctype")]
)
def test_the_output_file_is_written_in_the_format_of_its_name(tmp_path, name, start):
    assert printed("explain", "1", "-o", tmp_path / name) == ""
    assert (tmp_path / name).read_text().startswith(start)


def test_a_page_leaves_the_json_alone_on_standard_output(tmp_path):
    assert json.loads(printed("explain", "1", "--json", "--html", tmp_path / "a.html"))["kl"] == 0
    assert (tmp_path / "a.html").exists()


def test_outputs_overwrite_neither_an_input_nor_each_other(tmp_path):
    source, other = tmp_path / "p.csv", tmp_path / "out"
    source.write_text("0.5\n0.5\n")
    assert "it is an input" in refusal("explain", source, "--html", source)
    assert "two outputs" in refusal("explain", source, "--html", other, "-o", other)
    assert source.read_text() == "0.5\n0.5\n"
    assert not other.exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_given_twice_is_refused_unless_it_is_a_list(name):
    options = typer.main.get_command(_app()).commands[name].params
    for option in (each for each in options if each.opts[0].startswith("-")):
        value = [] if option.is_flag else ["1"]
        message = refusal(name, option.opts[0], *value, option.opts[-1], *value, "missing.csv")
        assert ("is given 2 times" in message) != option.multiple


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_file_behind(tmp_path, name):
    """The run is held up in the middle: it has a copy of its input, and a part of its output."""
    code = (
        "import time, crossent.cli, crossent.tables.formats as f\n"
        "f._escape_formulas = lambda records: print(flush=True) or time.sleep(60)\n"
        "crossent.cli.main()"
    )
    command = [sys.executable, "-c", code, "score", "-", "--rows", tmp_path / "rows.csv"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as process:
        process.stdin.write(b"label,prob\n1,0.75\n0,0.25\n")
        process.stdin.close()
        process.stdout.readline()
        assert len([*tmp_path.iterdir()]) == 2
        process.send_signal(signal.Signals[name])
        assert (process.wait(), process.stderr.read()) == (128 + signal.Signals[name], b"")
    assert not [*tmp_path.iterdir()]


def test_the_handlers_of_signals_last_only_as_long_as_the_command():
    before = signal.getsignal(signal.SIGTERM)
    printed("explain", "1")
    assert signal.getsignal(signal.SIGTERM) == before
