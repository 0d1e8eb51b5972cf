import math
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import as_json, printed, refusal, run

from crossent import score

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = EXAMPLES / "predictions.csv"


def test_the_example_needs_no_options_and_fits_a_screen():
    lines = run("score", EXAMPLE)[1].splitlines()
    assert lines[0].startswith("Cross-entropy is 0.6594 nats over 1,200 rows")
    assert len(lines) <= 30
    assert "Truth: label. Model: p_billing" in printed("score", EXAMPLE)


def test_the_example_is_what_its_script_writes(tmp_path):
    runpy.run_path(shutil.copy(EXAMPLES / "make_predictions.py", tmp_path), run_name="__main__")
    assert (tmp_path / EXAMPLE.name).read_text() == EXAMPLE.read_text()


def test_the_json_is_the_python_result():
    data = as_json("score", EXAMPLE, "--by", "channel", "--against", EXAMPLE, "--bits")
    assert data == score(EXAMPLE, by="channel", against=EXAMPLE, base=2).to_dict()
    keys = """unit rows unscored_rows classes cross_entropy interval baseline skill accuracy brier
        impossible_rows calibration per_class worst_rows groups against"""
    assert set(keys.split()) <= set(data)
    assert {"miscalibration", "after"} <= set(data["calibration"])
    assert {"cross_entropy", "difference", "interval"} <= set(data["against"])


def test_infinity_is_a_string_and_clip_avoids_it(tmp_path):
    path = tmp_path / "sure.csv"
    path.write_text("label,prob\n1,1\n0,1\n")
    assert as_json("score", path)["cross_entropy"] == "Infinity"
    clipped = as_json("score", path, "--clip", "0.1")["cross_entropy"]
    assert clipped == pytest.approx(-math.log(0.9 * 0.1) / 2)


def test_errors_are_a_message_alone(tmp_path):
    assert refusal("score", tmp_path / "none.csv").startswith("there is no file")
    assert "has no column 'team'. Its columns are 'ticket'" in refusal(
        "score", EXAMPLE, "--by", "team"
    )
    assert "--clip must lie" in refusal("score", EXAMPLE, "--clip", "0.7")


def test_a_small_file_from_standard_input_loads_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "crossent",
        "score",
        "-",
        "--by",
        "channel",
    ]
    done = subprocess.run(command, input=EXAMPLE.read_text(), capture_output=True, text=True)
    assert "0.6594 nats" in done.stdout
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in loaded
    assert not loaded & {"pandas", "numba", "matplotlib", "scipy", "duckdb", "jinja2"}
