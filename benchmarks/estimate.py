"""The estimates' errors and coverage by simulation, and the speed of counting and of `columns`.

python benchmarks/estimate.py [errors | noise | counting | ranking | table FOLDER [ROWS [text]]]
"""

import subprocess
import sys
from math import log
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import integrate, special, stats
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import mutual_info_score
from timing import best_time, compare_times, duration, print_header, print_row, ratio, timed

import crossent
from crossent import Counts, estimate

RUNS = 200
ZIPF = 1 / np.arange(1, 1001) / np.sum(1 / np.arange(1, 1001))


def normals(correlation, rows):
    def draw(rng):
        x, noise = rng.normal(size=(2, rows))
        return np.exp(x), correlation * x + np.sqrt(1 - correlation**2) * noise

    return draw, -log(1 - correlation**2) / 2


def shifted_js(shift):
    """JS of two normals, which is the information in a number about a fair choice of the two."""

    def term(x):
        p, q = stats.norm.pdf(x), stats.norm.pdf(x - shift)
        return special.rel_entr(p, (p + q) / 2)

    return integrate.quad(term, -12, 12)[0]


def classes(shift, rows):
    def draw(rng):
        y = rng.integers(2, size=rows)
        return rng.normal(size=rows) + shift * y, y

    return draw, shifted_js(shift)


def noisy_copy(values, kept, rows):
    def draw(rng):
        x, other = rng.integers(values, size=(2, rows))
        return x, np.where(rng.random(rows) < kept, x, other)

    row = kept * np.eye(values)[0] + (1 - kept) / values
    return draw, log(values) - stats.entropy(row)


def two_normals(shift, rows, other_rows):
    return lambda rng: (rng.normal(size=rows), rng.normal(shift, size=other_rows))


def draws(rows, *laws):
    return lambda rng: [rng.choice(len(p), rows, p=p) for p in laws]


def cases():
    """The name, the function, a way to draw its samples, the true value, and scikit-learn's."""
    entropy, information = estimate.entropy, estimate.mutual_information
    js, kl = estimate.js_divergence, estimate.kl_divergence
    flatter = ZIPF**0.7 / np.sum(ZIPF**0.7)

    def regression(x, y):
        return mutual_info_regression(x[:, None], y, random_state=0)[0]

    def classification(x, y):
        return mutual_info_classif(x[:, None], y, random_state=0)[0]

    for name, p, rows in [
        ("Zipf over 1,000", ZIPF, 500),
        ("Zipf over 1,000", ZIPF, 100),
        ("Zipf over 1,000", ZIPF, 10_000),
        ("uniform over 10", np.full(10, 0.1), 50),
        ("a 2% event", [0.98, 0.02], 100),
    ]:
        yield f"entropy, {name}, {rows:,}", entropy, draws(rows, p), stats.entropy(p), None
    for values, kept, rows in [(10, 0, 50), (10, 0.5, 50), (10, 0.5, 1000), (100, 0.5, 1000)]:
        name = f"MI, {values} values, {kept:.0%} copied, {rows:,}"
        yield name, information, *noisy_copy(values, kept, rows), None
    for rho, rows in [(0, 1000), (0.6, 100), (0.6, 1000), (0.6, 10_000), (0.99, 10_000)]:
        yield f"MI, normals at {rho}, {rows:,}", information, *normals(rho, rows), regression
    for shift, rows in [(0.3, 500), (1, 500), (3, 500), (1, 10_000)]:
        name = f"MI, classes {shift}σ apart, {rows:,}"
        yield name, information, *classes(shift, rows), classification
    for shift, n, m in [(0, 5000, 5000), (0.5, 5000, 5000), (1, 200, 5000), (3, 200, 200)]:
        name, draw = f"normals {shift}σ apart, {n:,} and {m:,}", two_normals(shift, n, m)
        yield f"JS, {name}", js, draw, shifted_js(shift), None
        yield f"KL, {name}", kl, draw, shift**2 / 2, None
    draw = draws(2000, ZIPF, flatter)
    yield "JS, two Zipf laws, 2,000", js, draw, crossent.js_divergence(ZIPF, flatter), None
    yield "KL, two Zipf laws, 2,000", kl, draw, stats.entropy(ZIPF, flatter), None


def errors():
    print_header("Case, samples", "Truth", "Mean", "RMS error", "Coverage", "scikit-learn's error")
    for name, function, draw, truth, peer in cases():
        samples = [draw(np.random.default_rng(seed)) for seed in range(RUNS)]
        results = [function(*each) for each in samples]
        values = np.array([result.value for result in results])
        covered = np.mean([low <= truth <= high for low, high in (r.interval for r in results)])
        theirs = f"{rms([peer(*each) for each in samples[:50]], truth):.4f}" if peer else ""
        figures = (f"{each:z.4f}" for each in (truth, values.mean(), rms(values, truth)))
        print_row(name, *figures, f"{covered:.0%}", theirs)


def rms(values, truth):
    return np.sqrt(np.mean((np.asarray(values) - truth) ** 2))


def noise():
    """How often independent variables get an estimate above 0. It should be 2.5% or less."""
    kinds = {
        "normal": lambda rng, n: rng.normal(size=n),
        "10 values": lambda rng, n: rng.integers(10, size=n),
        "5% event": lambda rng, n: rng.random(n) < 0.05,
        "Zipf text": lambda rng, n: rng.choice(1000, n, p=ZIPF).astype(str),
        "near id": lambda rng, n: rng.integers(20 * n, size=n).astype(str),
    }
    print_header("300 samples", *kinds)
    rng = np.random.default_rng(0)
    for name, x in kinds.items():
        runs = (
            [estimate.mutual_information(x(rng, 300), y(rng, 300)).value > 0 for _ in range(500)]
            for y in kinds.values()
        )
        print_row(name, *(f"{np.mean(each):.1%}" for each in runs))


def counting():
    rng = np.random.default_rng(0)
    integers, data = rng.integers(1000, size=5_000_000), rng.bytes(20_000_000)
    words = pd.Series(np.array([f"word{n}" for n in range(1000)])[integers[:2_000_000]])
    categories, polars_words = words.astype("category"), pl.Series(words)
    x, y = rng.integers(50, size=(2, 1_000_000))
    print_header("Work", "crossent", "Peer", "Ratio")

    def row(name, ours, peer_name, peer):
        seconds, theirs = compare_times(ours, {peer_name: peer}, rtol=1e-9)
        print_row(name, duration(seconds), peer_name, ratio(theirs[peer_name] / seconds))

    for name, samples, peer_name, counts in [
        ("5 million integers", integers, "np.bincount", lambda: np.bincount(integers)),
        ("20 MB of bytes", data, "np.bincount", lambda: np.bincount(np.frombuffer(data, "u1"))),
        ("2 million strings", words, "pandas", words.value_counts),
        ("a categorical", categories, "pandas", categories.value_counts),
        ("strings in Polars", polars_words, "Polars", lambda: polars_words.value_counts()["count"]),
    ]:
        row(
            f"entropy, {name}",
            lambda samples=samples: crossent.entropy(Counts.of(samples)),
            peer_name,
            lambda counts=counts: stats.entropy(counts()),
        )
    row(
        "mutual information, a million pairs",
        lambda: crossent.mutual_information(Counts.of(x, y)),
        "mutual_info_score",
        lambda: mutual_info_score(x, y),
    )


def ranking():
    """50 numeric columns of 100,000 rows, whose classes lie from 0 to 2σ apart."""
    rng, shifts = np.random.default_rng(0), np.linspace(0, 2, 50)
    y = rng.integers(2, size=100_000)
    x = rng.normal(np.outer(y, shifts))
    table, truth = pd.DataFrame(x).assign(y=y), [shifted_js(shift) for shift in shifts]
    gains = {each.name: each.gain for each in crossent.columns(table, target="y").columns}
    seconds = best_time(lambda: crossent.columns(table, target="y"))
    theirs, their_seconds = timed(mutual_info_classif, x, y, random_state=0)
    print_header("", "Time", "RMS error")
    print_row(
        "crossent", duration(seconds), f"{rms([gains[str(n)] for n in range(50)], truth):.4f}"
    )
    print_row("mutual_info_classif", duration(their_seconds), f"{rms(theirs, truth):.4f}")
    print(ratio(their_seconds / seconds))


def table(folder, rows="10000000", ids="integer"):
    """Whole processes, on a table of an id, three numbers, a category and a target."""
    rng, rows = np.random.default_rng(0), int(rows)
    paths = [Path(folder, f"columns-{rows}-{ids}.{kind}") for kind in ("csv", "parquet")]
    if not all(map(Path.exists, paths)):
        y, index = rng.integers(2, size=rows), pl.Series(np.arange(rows))
        frame = pl.DataFrame(
            {
                "id": index if ids == "integer" else "user-" + index.cast(str),
                "signal": rng.normal(y),
                "price": rng.lognormal(3, size=rows).round(2),
                "age": rng.integers(18, 90, rows),
                "town": pl.Series([f"town{n}" for n in range(200)])[rng.integers(200, size=rows)],
                "y": y,
            }
        )
        frame.write_csv(paths[0])
        frame.write_parquet(paths[1])
    print_header("File", "columns --target", "Reading it with Polars", "Ratio")
    for path in paths:
        ours = process(f"import crossent; str(crossent.columns({str(path)!r}, target='y'))")
        theirs = process(f"import polars; polars.read_{path.suffix[1:]}({str(path)!r})")
        cells = (f"{duration(seconds)}, {peak:,} MB" for seconds, peak in (ours, theirs))
        print_row(path.name, *cells, f"{theirs[0] / ours[0]:.2f}×")


def process(code):
    """The better time of two runs in a new process, and its peak memory in MB, on Linux."""
    command = [sys.executable, "-c", code + "; print(open('/proc/self/status').read())"]
    runs = [timed(subprocess.check_output, command, text=True) for _ in range(2)]
    return min(seconds for _, seconds in runs), int(runs[0][0].split("VmHWM:")[1].split()[0]) >> 10


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, noise, counting, ranking, table)}
    name, *arguments = sys.argv[1:] or ["errors"]
    parts[name](*arguments)
