"""Importing and calling the library leaves the settings of the caller's process as they were.

The test runs this file as a script, so that the first snapshot precedes every import of crossent.
"""

import csv
import gc
import json
import locale
import logging
import os
import random
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import rich.style  # noqa: F401  Importing it draws one number from `random`, whoever does so.


def configured_loggers():
    """A NullHandler, which many packages give their own logger on import, does not count."""
    for name, log in ({"": logging.root} | logging.root.manager.loggerDict).items():
        if isinstance(log, logging.Logger):
            handlers = [each for each in log.handlers if not isinstance(each, logging.NullHandler)]
            if log.level or handlers or log.filters:
                yield name, (log.level, handlers, log.filters)


def settings():
    """A snapshot of each setting, as text."""
    values = {
        "csv limit": csv.field_size_limit(),
        "environment": dict(os.environ),
        "working folder": os.getcwd(),
        "warnings filters": warnings.filters,
        "logging": (logging.root.manager.disable, dict(configured_loggers())),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "switch interval": sys.getswitchinterval(),
        "recursion limit": sys.getrecursionlimit(),
        "NumPy errors": np.geterr(),
        "NumPy printing": np.get_printoptions(),
        "Arrow threads": (pa.cpu_count(), pa.io_thread_count()),
        "signal handlers": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "locale": locale.setlocale(locale.LC_ALL),
        "random state": hash(random.getstate()),
        "NumPy random state": hash(repr(np.random.get_state())),  # noqa: NPY002
    }
    return {name: repr(value) for name, value in values.items()}


def use_the_library():
    """Take one step at a time, and yield its name."""
    import crossent

    yield "import"
    large = np.full((3000, 1000), 0.001)  # Enough for the compiled kernels and their threads.
    for p in ([0.5, 0.5, 0.0], large):
        crossent.entropy(p), crossent.cross_entropy(p, p), crossent.kl_divergence(p, p)
    yield "measures"
    for name in ("plain.csv", "long.csv", "rows.jsonl", "rows.parquet"):
        assert "nats" in str(crossent.score(name, label="label", prob="prob"))
        yield name
    try:
        crossent.score("ragged.csv", label="label", prob="prob")
    except crossent.TableError:
        yield "ragged.csv"
    from crossent.coding import huffman, questions

    str(huffman({"a": 0.5, "b": 0.25, "c": 0.25}))
    yield "huffman"
    str(questions("animals.csv"))
    yield "questions"


def write_inputs(folder):
    rows = [{"label": row % 2, "prob": 0.3 + row % 5 / 10, "note": "x"} for row in range(300)]
    plain = "label,prob,note\n" + "".join("{label},{prob},{note}\n".format(**row) for row in rows)
    texts = {
        "plain.csv": plain,
        # Arrow refuses the line with a space, so that Python parses the long cell after it.
        "long.csv": plain + f" \n1,0.5,{'x' * 200_000}\n",
        "ragged.csv": plain + "1,0.5,x,y\n",
        "rows.jsonl": "\n".join(map(json.dumps, rows)),
        "animals.csv": "name,legs,flies\nhen,2,no\ncrow,2,yes\ncat,4,no\nbee,6,yes\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")


def test_no_base_feature_changes_a_setting_of_the_process(tmp_path):
    write_inputs(tmp_path)
    done = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    changes = json.loads(done.stdout)
    assert len(changes) == 9
    assert {step: changed for step, changed in changes.items() if changed} == {}


if __name__ == "__main__":
    # Run as a script, tests/ is first on the path, where its folders would shadow packages.
    sys.path.remove(str(Path(__file__).parent))
    os.chdir(sys.argv[1])
    before, changes = settings(), {}
    for step in use_the_library():
        after = settings()
        changes[step] = {
            key: [before[key], after[key]] for key in after if after[key] != before[key]
        }
        before = after
    print(json.dumps(changes))
