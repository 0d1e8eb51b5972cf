"""Held-out loss and time of the recalibration, beside probmetrics and scikit-learn.

    CROSSENT_DATA=FOLDER python benchmarks/calibration.py

Every method is fitted to four of the same five folds and judged on the fifth. A time is that of
one fit, which for crossent is all of `score`, with its own cross-validation. The last column is
what `score` itself reports for all the rows. A peer that is not installed is left out.
"""

import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from timing import duration, print_header, print_row, timed

import crossent


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its probabilities."""

    def fit(self, q, y):
        self.classes_ = np.arange(q.shape[1])
        return self

    def predict(self, q):
        return q.argmax(axis=1)

    def predict_proba(self, q):
        return q


def ours(y, q):
    return crossent.score({"label": y, "probs": q}).recalibration


def scikit_learn(method):
    def fit(y, q):
        model = CalibratedClassifierCV(FrozenEstimator(Given().fit(q, y)), method=method)
        return model.fit(q, y).predict_proba

    return fit


def probmetrics(y, q):
    from probmetrics.calibrators import get_calibrator

    return get_calibrator("logistic").fit(q, y).predict_proba


def real_cases(folder):
    for name, label in (("hpc_cv", "obs"), ("segment_naive_bayes", "Class")):
        frame = pd.read_csv(folder / f"{name}.csv")
        q = frame.select_dtypes(float)
        classes = [column.removeprefix(".pred_") for column in q]
        yield name, frame[label].map(classes.index).to_numpy(), q.to_numpy()
    scores = np.load(folder / "agnews_gpt2_scores.npy").astype(float)
    yield "agnews", np.load(folder / "agnews_targets.npy").astype(int), softmax(scores, axis=1)


def simulated_cases():
    random = np.random.default_rng(0)

    def case(name, t, p):
        return name, (random.random(len(t)) < expit(t)).astype(int), np.column_stack([1 - p, p])

    t = random.normal(0, 1.5, 20_000)
    yield case("t³/6", t, expit(t**3 / 6))
    yield case("a 1% event, doubled", t / 1.5 - 5.1, 2 * expit(t / 1.5 - 5.1))
    x = random.normal(size=(22_000, 5))
    t = 3 * x[:, 0] + 2 * x[:, 1] * x[:, 2]
    forest = RandomForestClassifier(30, random_state=0)
    forest.fit(x[:2000], random.random(2000) < expit(t[:2000]))
    p = forest.predict_proba(x[2000:])[:, 1]
    yield case("a forest, clipped at 1e-15", t[2000:], p.clip(1e-15, 1 - 1e-15))


def held_out(method, y, q):
    predictions, times = np.empty_like(q), []
    for train, test in KFold(5, shuffle=True, random_state=0).split(q):
        recalibrate, seconds = timed(method, y[train], q[train])
        predictions[test] = recalibrate(q[test])
        times.append(seconds)
    return f"{log_loss(y, predictions):.4f} in {duration(min(times))}"


def main():
    warnings.simplefilter("ignore")
    methods = {"crossent": ours} | (
        {"probmetrics": probmetrics} if find_spec("probmetrics") else {}
    )
    methods |= {f"scikit-learn, {name}": scikit_learn(name) for name in ("sigmoid", "isotonic")}
    data = os.environ.get("CROSSENT_DATA")
    print_header("Data", "Raw", *methods, "`after`")
    for name, y, q in [
        *(real_cases(Path(data, "predictions")) if data else ()),
        *simulated_cases(),
    ]:
        result = crossent.score({"label": y, "probs": q})
        cells = [held_out(method, y, q) for method in methods.values()]
        print_row(name, f"{result.cross_entropy:.4f}", *cells, f"{result.calibration.after:.4f}")


if __name__ == "__main__":
    main()
