"""Time `crossent score`, as a whole process, beside peers that compute only the log loss.

    python benchmarks/score.py FOLDER [CASE ...]

The files are generated in FOLDER once (4 GB for all the cases). Each program runs three times,
or once on the largest files; the table has its best time and peak memory. The answers must agree.
"""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

GENERATE = """
import numpy as np, pyarrow as pa, polars as pl, pyarrow.csv, pyarrow.parquet
random = np.random.default_rng(0)
def table(step):
    p = np.exp(random.normal(0, 1.5, (step, classes)))
    p /= p.sum(axis=1, keepdims=True)
    label = (p.cumsum(axis=1)[:, :-1] < random.random((step, 1))).sum(axis=1)
    p = np.maximum(p.round(8), 1e-8)
    if classes == 2:
        return pa.table({"label": label, "prob": p[:, 1]})
    return pa.table({"label": np.array(names)[label], **dict(zip(names, p.T.copy()))})
def write(path, tables):
    with open(path, "wb") as file:
        if path.endswith("jsonl"):
            for each in tables:
                pl.from_arrow(each).write_ndjson(file)
            return
        Writer = pa.csv.CSVWriter if path.endswith("csv") else pa.parquet.ParquetWriter
        with Writer(file, (first := next(tables)).schema) as writer:
            writer.write_table(first)
            for each in tables:
                writer.write_table(each)
step = min(rows // files, 1_000_000, 5_000_000 // classes)
if truth:
    whole = table(rows).add_column(0, "id", [np.arange(rows)])
    write(path, iter([whole.drop_columns("label")]))
    write(truth, iter([whole.select(["id", "label"]).take(random.permutation(rows))]))
else:
    for index in range(files):
        write(path.replace("*", str(index)), map(table, [step] * (rows // files // step)))
"""

PEERS = {
    "pandas + scikit-learn": """
import pandas as pd
from sklearn.metrics import log_loss  # Given the labels as text, it takes over ten times as long.
frame = pd.read_json(path, lines=True) if format == "jsonl" else getattr(pd, f"read_{format}")(path)
frame = frame.merge(pd.read_csv(truth), on="id") if truth else frame
label = frame["label"] if classes == 2 else pd.Categorical(frame["label"], names).codes
print(log_loss(label, frame["prob"] if classes == 2 else frame[names]))
""",
    "Polars": """
import polars as pl
frame = {"csv": pl.scan_csv, "parquet": pl.scan_parquet, "jsonl": pl.scan_ndjson}[format](path)
frame = frame.join(pl.scan_csv(truth), on="id") if truth else frame
label, prob = pl.col("label"), pl.col("prob")
if classes == 2:
    p_true = pl.when(label == 1).then(prob).otherwise(1 - prob)
else:
    p_true = pl.coalesce(pl.when(label == name).then(pl.col(name)) for name in names)
print(frame.select(-p_true.log().mean()).collect(engine="streaming").item())
""",
    "DuckDB": """
import duckdb
duckdb.sql("SET enable_progress_bar = false")
cases = " ".join(f"WHEN '{name}' THEN {name}" for name in names)
p_true = "if(label = 1, prob, 1 - prob)" if classes == 2 else f"CASE label {cases} END"
source = f"'{path}' JOIN '{truth}' USING (id)" if truth else f"'{path}'"
print(duckdb.sql(f"SELECT -avg(ln({p_true})) FROM {source}").fetchall()[0][0])
""",
}


@dataclass(frozen=True)
class Case:
    """`rows` in all, over some `files`. If `joined`, the labels are in a shuffled file apart."""

    rows: int
    classes: int
    format: str
    runs: int = 3
    peers: tuple[str, ...] = tuple(PEERS)
    files: int = 1
    joined: bool = False

    @property
    def title(self):
        layout = f", {self.files:,} files" * (self.files > 1) + ", joined by id" * self.joined
        return f"{self.rows:,} × {self.classes:,}, {self.format}{layout}"

    def paths(self, folder):
        """The file or pattern of the predictions, and any file of the truth."""
        path = folder / f"{'*' if self.files > 1 else 'model'}.{self.format}"
        return str(path), str(folder / "truth.csv") if self.joined else None

    def program(self, folder, body):
        """A command that runs `body` with this case's variables set."""
        preamble = (
            f"path, truth = {self.paths(folder)!r}\n"
            f"rows, classes, files = {self.rows}, {self.classes}, {self.files}\n"
            f"format = {self.format!r}\n"
            "names = [f'c{index:04}' for index in range(classes)]\n"
        )
        return [sys.executable, "-W", "ignore", "-c", preamble + body]


FAST_PEERS = ("Polars", "DuckDB")
CASES = {
    "small": Case(3_000, 4, "csv"),
    "csv": Case(10_000_000, 4, "csv"),
    "parquet": Case(10_000_000, 4, "parquet"),
    "binary-csv": Case(10_000_000, 2, "csv"),
    "binary-parquet": Case(10_000_000, 2, "parquet"),
    "json": Case(2_000_000, 4, "jsonl", peers=FAST_PEERS),
    "join": Case(10_000_000, 2, "csv", 1, joined=True),
    "many-csv": Case(500_000, 2, "csv", 1, FAST_PEERS, files=5_000),
    "many-json": Case(500_000, 2, "jsonl", 1, FAST_PEERS, files=5_000),
    "wide-csv": Case(50_000, 1_000, "csv", 1),
    "wide-parquet": Case(50_000, 1_000, "parquet", 1),
    "long-csv": Case(100_000_000, 2, "csv", 1, FAST_PEERS),
}


def measure(command, runs):
    """The best time in seconds, the peak memory in MB, and what the command printed."""
    times, peaks = [], []
    for _ in range(runs):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        times.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
    return min(times), max(peaks), output


def compare(name, case, folder):
    if not (files := folder / name).exists():
        (draft := folder / f"{name}-draft").mkdir(exist_ok=True)
        subprocess.run(case.program(draft, GENERATE), check=True)
        draft.rename(files)
    path, truth = case.paths(files)
    ours = [sys.executable, "-m", "crossent", "score", path]
    ours += ["--truth", truth, "--id", "id"] if truth else []
    answer = json.loads(subprocess.check_output([*ours, "--json"]))["cross_entropy"]
    seconds, memory, _ = measure(ours, case.runs)
    cells = [case.title, f"{seconds:.2f} s, {memory:.0f} MB"]
    for peer, body in PEERS.items():
        if peer not in case.peers:
            cells.append("not run")
            continue
        theirs, their_memory, output = measure(case.program(files, body), case.runs)
        assert math.isclose(float(output), answer, rel_tol=1e-6), (peer, output, answer)
        cells.append(f"{theirs:.2f} s ({theirs / seconds:.2f}×), {their_memory:,.0f} MB")
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    folder, *chosen = sys.argv[1:] or sys.exit(__doc__)
    Path(folder).mkdir(exist_ok=True)
    print("| Rows × classes | crossent | " + " | ".join(PEERS) + " |\n" + "|---" * 5 + "|")
    for name in chosen or CASES:
        compare(name, CASES[name], Path(folder))
