"""Time prefix codes and question trees.

    python benchmarks/coding.py codes [OUTCOMES ...]    Huffman codes, beside heapq
    python benchmarks/coding.py proofs [TABLE ...]      optimal trees, beside a memoised search
    python benchmarks/coding.py large [TABLE ...]       trees within the time limit

A table is named KIND-ITEMS-COLUMNS-WEIGHTS, as in even-160-21-zipf. Its columns are `even` or
`rare` yes/no answers, `text` or `whole` numbers. Its weights are `equal`, `random` or `zipf`.
"""

import heapq
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier
from timing import duration, print_header, print_row, ratio, timed

from crossent import Counts
from crossent.coding import huffman, questions

COLUMNS = {
    "even": lambda rng, rows: rng.integers(2, size=rows),
    "rare": lambda rng, rows: (rng.random(rows) < 0.12).astype(int),
    "text": lambda rng, rows: rng.choice(list("abcdef"), rows),
    "whole": lambda rng, rows: rng.integers(6, size=rows),
}
WEIGHTS = {
    "equal": lambda rng, rows: np.ones(rows, int),
    "random": lambda rng, rows: rng.integers(1, 100, rows),
    "zipf": lambda rng, rows: 10**6 // rng.permutation(np.arange(1, rows + 1)),
}
# Each takes the memoised search about ten seconds or more.
PROOFS = [
    "even-160-21-equal",
    "even-160-21-random",
    "even-160-21-zipf",
    "even-1000-14-random",
    "even-400-17-random",
    "text-36-5-random",
    "whole-48-4-zipf",
]
LARGE = [
    "even-10000-200-zipf",
    "rare-10000-200-equal",
    "text-10000-200-equal",
    "whole-10000-200-zipf",
]


def make_table(case):
    kind, rows, columns, weights = case.split("-")
    rng, rows = np.random.default_rng(1), int(rows)
    attributes = {f"c{column}": COLUMNS[kind](rng, rows) for column in range(int(columns))}
    return pd.DataFrame({"name": range(rows), "weight": WEIGHTS[weights](rng, rows), **attributes})


def command(table):
    """The command's JSON for a table, its seconds and its peak megabytes, as a whole process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "items.csv")
        table.to_csv(path, index=False)
        line = ["/usr/bin/time", "-f", "%M", sys.executable, "-m", "crossent", "questions", path]
        line += ["--weight", "weight", "--json"]
        done, seconds = timed(subprocess.run, line, capture_output=True, check=True)
    return json.loads(done.stdout), seconds, int(done.stderr) / 1024


def memoised_search(table):
    """The baseline: try every question on every subset, with a memo. Subsets are bit masks."""
    groups = table.groupby(list(table.columns[2:]), as_index=False)["weight"].sum()
    weights, everything = groups.pop("weight").tolist(), (1 << len(groups)) - 1
    masks = set()
    for _, column in groups.items():
        for value in column.unique():
            for yes in [column == value] + [column >= value] * (column.dtype.kind in "if"):
                mask = sum(1 << int(row) for row in np.flatnonzero(yes))
                masks.add(min(mask, everything ^ mask))
    masks, memo = list(masks - {0}), {1 << row: 0 for row in range(len(groups))}

    def cost(subset):
        if subset in memo:
            return memo[subset]
        best = float("inf")
        for mask in masks:
            yes = subset & mask
            if yes and yes != subset and (total := cost(yes) + cost(subset ^ yes)) < best:
                best = total
        rest = subset
        while rest:
            best += weights[(rest & -rest).bit_length() - 1]
            rest &= rest - 1
        memo[subset] = best
        return best

    return cost(everything) / sum(weights)


def sklearn_questions(table):
    """The expected depth of scikit-learn's entropy tree, with each item as its own class.

    Each split costs it time for every class, so large trees are fitted four levels at a time.
    """
    features = pd.get_dummies(table.iloc[:, 2:]).to_numpy(np.float32)
    weights = table["weight"].to_numpy()
    warnings.filterwarnings("ignore", "The number of unique classes")

    def cost(rows):
        levels = 4 if len(rows) > 100 else None
        model = DecisionTreeClassifier(criterion="entropy", max_depth=levels, random_state=0)
        model.fit(features[rows], rows, sample_weight=weights[rows])
        depths = np.asarray(model.decision_path(features[rows]).sum(axis=1)).ravel() - 1
        leaves = model.apply(features[rows])
        parts = [rows[leaves == leaf] for leaf in np.unique(leaves)]
        return weights[rows] @ depths + sum(cost(p) for p in parts if 1 < len(p) < len(rows))

    return cost(np.arange(len(table))) / weights.sum()


def heapq_expected_length(weights):
    """The expected length alone, by the textbook heap."""
    heap, total = weights.tolist(), 0.0
    heapq.heapify(heap)
    while len(heap) > 1:
        merged = heapq.heappop(heap) + heap[0]
        heapq.heapreplace(heap, merged)
        total += merged
    return total / weights.sum()


def codes(cases):
    print_header("Outcomes", "Code", "Its codewords", "Length alone, by heapq")
    for size in map(int, cases or [10**4, 10**5, 10**6]):
        weights = 1 / np.random.default_rng(1).permutation(np.arange(1, size + 1))
        code, build_seconds = timed(huffman, Counts(weights))
        _, codeword_seconds = timed(lambda code=code: code.codewords)
        length, heap = timed(heapq_expected_length, weights)
        assert np.isclose(length, code.expected_length, rtol=1e-9)
        print_row(f"{size:,}", *map(duration, (build_seconds, codeword_seconds, heap)))


def proofs(cases):
    questions(make_table("even-100-16-random"), weight="weight", time_limit=60)  # Compile.
    print_header("Table", "Memoised search", "Call", "Ratio", "Command", "Ratio")
    for case in cases or PROOFS:
        table = make_table(case)
        answer, plain = timed(memoised_search, table)
        strategy, ours = timed(questions, table, weight="weight")
        assert strategy.optimal
        assert np.isclose(strategy.expected_questions, answer, rtol=1e-12)
        _, command_seconds, _ = command(table)
        cells = [
            duration(ours),
            ratio(plain / ours),
            duration(command_seconds),
            ratio(plain / command_seconds),
        ]
        print_row(case, duration(plain), *cells)


def large(cases):
    print_header("Table", "Command", "Memory", "Lower bound", "Tree", "Greedy", "scikit-learn")
    for case in cases or LARGE:
        table = make_table(case)
        result, seconds, megabytes = command(table)
        figures = [result[key] for key in ("lower_bound", "expected_questions", "greedy_questions")]
        averages = (f"{figure:.3f}" for figure in (*figures, sklearn_questions(table)))
        print_row(case, duration(seconds), f"{megabytes:.0f} MB", *averages)


if __name__ == "__main__":
    {"codes": codes, "proofs": proofs, "large": large}[sys.argv[1]](sys.argv[2:])
