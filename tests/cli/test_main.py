import json
import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from command import printed, refusal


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
