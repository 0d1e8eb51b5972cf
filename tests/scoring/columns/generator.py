"""Seeded tables of predictions: a known truth and model, among columns that resemble them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scoring.cases import draw, softmax

TRUTHS = ["label", "y_true", "target", "truth", "obs", "Actual", "outcome", "y"]
ODD_TRUTHS = ["churned", "survived", "species", "diagnosis", "FTR", "is_fraud"]
SINGLES = ["prob", "probability", "y_prob", "p", "pred_proba", "y_score"]
ODD_SINGLES = ["xgboost", "model_b", "risk", "alice", "oof_v3"]
SETS = ["p_{}", ".pred_{}", "prob_{}", "{}", "P({})"]
ODD_SETS = ["net_{}", "{}_v2", "m1.{}"]
WORDS = ["elm", "ash", "oak", "fir", "yew"]
FORMS = ["single", "single", "single", "columns", "columns", "list", "pick", "ranked", "outcome"]


@dataclass
class Generated:
    frame: pd.DataFrame
    loss: float
    is_conventional: bool


def generate(seed):
    random = np.random.default_rng([14, seed])

    def one(items):
        return items[random.integers(len(items))]

    rows, form = one([60, 120, 200, 200, 500, 500, 2600]), one(FORMS)
    width = 2 if form in ("single", "pick", "outcome") else one([2, 3, 4, 5])
    odd_truth, odd_model = (random.random(2) < 0.3).tolist()
    logits = random.normal(0, one([1.0, 1.5, 2.0]), (rows, width)) + random.normal(0, 0.7, width)
    y = draw(random, softmax(logits))
    q = softmax(logits * one([0.7, 1, 1, 1.4]) + random.normal(0, 0.3, logits.shape))
    spellings = [[0, 1], [False, True], ["no", "yes"]] if width == 2 else [[*range(width)]]
    has_words = form in ("columns", "pick", "ranked") or (form == "single" and odd_model)
    classes = np.array(one(spellings + [WORDS[:width]] * 2 * has_words), object)
    truth = one(ODD_TRUTHS if odd_truth else TRUTHS)

    if form == "single":
        model = {one(ODD_SINGLES if odd_model else SINGLES): q[:, 1]}
    elif form == "outcome":
        truth, model, odd_truth, odd_model = "win_outcome", {"win": q[:, 1]}, False, False
    elif form == "columns":
        pattern = one(ODD_SETS if odd_model else SETS)
        model = {pattern.format(classes[k]): q[:, k] for k in random.permutation(width)}
    elif form == "list":
        model = {"head_out" if odd_model else "probs": list(q)}
    elif form == "pick":
        pick, confidence = (
            ("call", "sureness") if odd_model else ("prediction_label", "prediction_score")
        )
        model = {pick: classes[q.argmax(1)], confidence: q.max(1)}
    else:
        order = np.argsort(-q)
        model = {f"#{k + 1} Score": q[np.arange(rows), order[:, k]] for k in range(width)}
        model |= {f"#{k + 1} Class": classes[order[:, k]] for k in range(width)}

    groups = [{truth: classes[y]}, model]
    decoys = _decoys(random, y, q, classes, has_pick=form == "pick")
    groups += [decoys[i] for i in random.permutation(len(decoys))[: random.integers(1, 6)]]
    frame = pd.DataFrame(
        {k: v for i in random.permutation(len(groups)) for k, v in groups[i].items()}
    )
    if random.random() < 0.5:
        sortable = [column for column in frame if np.ndim(frame[column].iloc[0]) == 0]
        frame = frame.sort_values(one([truth, *sortable]), ascending=one([True, False]))
    loss = -np.log(q[np.arange(rows), y]).mean()
    return Generated(frame.infer_objects(), loss, not (odd_truth or odd_model))


def _decoys(random, y, q, classes, has_pick):
    """Groups of columns. Several are correlated with the truth or the model, as features are."""
    rows, width = q.shape
    signal = (y - y.mean()) / (y.std() + 1e-9)

    def share(strength):
        return 1 / (1 + np.exp(-strength * signal - random.normal(0, 1, rows)))

    topics, sex = random.dirichlet([1] * width, rows), random.integers(0, 2, rows)
    return [
        {"id": np.arange(rows)},
        {"is_member": random.integers(0, 2, rows)},
        {"has_link": (share(0.8) > 0.6) * 1},
        {"special": [False] * rows},
        {"notes": [None] * rows},
        {"late_flag": np.where(np.arange(rows) > 0.9 * rows, random.integers(0, 2, rows), np.nan)},
        {"fold": np.arange(rows) * random.choice([width, 5]) // rows},
        {"split": random.choice(["train", "test"], rows)},
        {"region": random.choice(["north", "south", "east", "west", "mid"][:width], rows)},
        {"market_share": random.random(rows)},
        {"credit_score": share(0.7)},
        {"p_value": random.random(rows), "prob_of_rain_tomorrow": share(0.2)},
        {"age": random.integers(18, 90, rows), "income": random.lognormal(10, 1, rows)},
        {"threshold": [0.3] * rows, "flagged": (q[:, 1] > 0.3) * 1},
        {"best": classes[q.argmax(1)]},
        {"predicted": classes[q.argmax(1)]} if not has_pick else {},
        {"certainty": q.max(1)} if not has_pick else {},
        {"likelihood_of_truth": q[np.arange(rows), y]},
        {f"topic_{k}": topics[:, k] for k in range(width)},
        {"sex_m": sex, "sex_f": 1 - sex},
        {"f0": random.random(rows), "f1": share(0.5)},
        {"humidity (%)": random.integers(5, 100, rows)},
        {"embedding": list(random.normal(0, 1, (rows, width)))},
    ]
