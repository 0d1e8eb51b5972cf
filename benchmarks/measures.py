"""Every measure, form, type and shape beside the fastest of its peers: 4 million elements each.

python benchmarks/measures.py [WORD [ELEMENTS]]     runs the rows whose name has WORD
"""

import sys
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from scipy import special, stats
from scipy.spatial.distance import jensenshannon
from sklearn import metrics
from timing import compare_times, print_header, print_row, ratio

import crossent
from crossent import Counts, Logits

FORMS = {"probabilities": np.asarray, "counts": Counts, "logits": Logits}
rng = np.random.default_rng(0)


def shapes(elements):
    side = int(elements**0.5)
    return {
        "tall": ((elements // 10, 10), -1),
        "wide": ((40, elements // 40), -1),
        "two columns": ((elements // 2, 2), -1),
        "one vector": ((elements,), -1),
        "axis 0": ((side, side), 0),
    }


def sample(form, dtype, shape, axis):
    weights = rng.uniform(0.05, 1, shape)
    if form == "probabilities":
        weights /= weights.sum(axis, keepdims=True)
    return (np.log(weights) if form == "logits" else weights).astype(dtype)


def cases(form, a, b, axis):
    """For each measure: our call, then SciPy's or scikit-learn's, then PyTorch's."""
    p, q, ta, tb = FORMS[form](a), FORMS[form](b), torch.from_numpy(a), torch.from_numpy(b)
    y = rng.integers(0, a.shape[axis], a.sum(axis).shape)
    if form == "logits":
        weights = probs = lambda x: special.softmax(x, axis)
        log_probs = lambda x: special.log_softmax(x, axis)  # noqa: E731
        torch_probs, torch_log_probs = lambda x: x.softmax(axis), lambda x: x.log_softmax(axis)
    else:
        weights = np.asarray
        probs = (lambda x: x / x.sum(axis, keepdims=True)) if form == "counts" else np.asarray
        torch_probs = (lambda x: x / x.sum(axis, keepdim=True)) if form == "counts" else lambda x: x
        log_probs, torch_log_probs = lambda x: np.log(probs(x)), lambda x: torch_probs(x).log()

    def torch_js():
        u, v = torch_probs(ta), torch_probs(tb)
        mean = (u + v) / 2
        return (u * (u / mean).log() + v * (v / mean).log()).sum(axis) / 2

    calls = {
        "entropy": (
            lambda: crossent.entropy(p, axis=axis),
            lambda: stats.entropy(weights(a), axis=axis),
            lambda: -(torch_probs(ta) * torch_log_probs(ta)).sum(axis),
        ),
        "cross_entropy": (
            lambda: crossent.cross_entropy(p, q, axis=axis),
            lambda: -special.xlogy(probs(a), probs(b)).sum(axis),
            lambda: -(torch_probs(ta) * torch_log_probs(tb)).sum(axis),
        ),
        "kl_divergence": (
            lambda: crossent.kl_divergence(p, q, axis=axis),
            lambda: special.rel_entr(probs(a), probs(b)).sum(axis),
            lambda: (torch_probs(ta) * (torch_log_probs(ta) - torch_log_probs(tb))).sum(axis),
        ),
        "js_divergence": (
            lambda: crossent.js_divergence(p, q, axis=axis),
            # For close rows in float32, SciPy takes the root of a negative number.
            lambda: np.fmax(jensenshannon(weights(a), weights(b), axis=axis) ** 2, 0),
            torch_js,
        ),
        "perplexity": (
            lambda: crossent.perplexity(p, axis=axis),
            lambda: np.exp(stats.entropy(weights(a), axis=axis)),
            lambda: (-(torch_probs(ta) * torch_log_probs(ta)).sum(axis)).exp(),
        ),
        "decompose": (
            lambda: crossent.decompose(p, q, axis=axis).cross_entropy,
            lambda: (
                stats.entropy(u := weights(a), axis=axis) + stats.entropy(u, weights(b), axis=axis)
            ),
            lambda: (
                ((u := torch_probs(ta)) * ((v := torch_log_probs(ta)) - torch_log_probs(tb))).sum(
                    axis
                )
                - (u * v).sum(axis)
            ),
        ),
        "surprise": (
            lambda: crossent.surprise(p, axis=axis),
            lambda: -log_probs(a),
            lambda: -torch_log_probs(ta),
        ),
        "nll": (
            lambda: crossent.nll(y, q, axis=axis),
            lambda: -np.take_along_axis(log_probs(b), np.expand_dims(y, axis), axis).squeeze(axis),
            lambda: (
                -torch_log_probs(tb).gather(axis, torch.as_tensor(y).unsqueeze(axis)).squeeze(axis)
            ),
        ),
    }
    if a.ndim == 2 and axis == -1:
        classes = np.arange(a.shape[1])
        calls["log_loss"] = (
            lambda: crossent.log_loss(y, q),
            lambda: metrics.log_loss(y, probs(b), labels=classes),
            lambda: F.nll_loss(torch_log_probs(tb), torch.from_numpy(y)),
        )
    if a.ndim == 2 and form == "counts":
        calls["conditional_entropy"] = (
            lambda: crossent.conditional_entropy(p),
            lambda: stats.entropy(a.ravel()) - stats.entropy(a.sum(1)),
            lambda: -(ta * (ta / ta.sum(1, keepdim=True)).log()).sum() / ta.sum(),
        )
        calls["mutual_information"] = (
            lambda: crossent.mutual_information(p),
            lambda: special.rel_entr(a, np.outer(a.sum(1), a.sum(0) / a.sum())).sum() / a.sum(),
            lambda: (ta * (ta / ta.sum(1).outer(ta.sum(0) / ta.sum())).log()).sum() / ta.sum(),
        )
    if a.ndim == 1 and form != "counts":
        labels = (rng.random(a.shape) < 0.5).astype(a.dtype)
        to_probability = special.expit if form == "logits" else np.asarray
        loss = F.binary_cross_entropy_with_logits if form == "logits" else F.binary_cross_entropy
        calls["binary_cross_entropy"] = (
            lambda: crossent.binary_cross_entropy(labels, q),
            lambda: (
                -special.xlogy(labels, u := to_probability(b)) - special.xlog1py(1 - labels, -u)
            ),
            lambda: loss(tb, torch.from_numpy(labels), reduction="none"),
        )
    return calls


def main(word="", elements="4_000_000"):
    warnings.simplefilter("ignore")
    layouts = shapes(int(elements))
    table = {}
    for form in FORMS:
        for dtype, rtol in (("float64", 1e-7), ("float32", 2e-2)):
            for layout, (shape, axis) in layouts.items():
                a, b = (sample(form, dtype, shape, axis) for _ in "ab")
                for measure, (ours, scipy_call, torch_call) in cases(form, a, b, axis).items():
                    if word in f"{measure} {form} {dtype}":
                        time, peers = compare_times(
                            ours, {"SciPy": scipy_call, "PyTorch": torch_call}, rtol, 0.02
                        )
                        cell = " / ".join(ratio(peer / time) for peer in peers.values())
                        table.setdefault(measure, {}).setdefault((form, dtype), {})[layout] = cell
    print_header("Measure", "Form", "Type", *layouts)
    for measure, rows in table.items():
        for key, cells in rows.items():
            print_row(f"`{measure}`", *key, *(cells.get(layout, "") for layout in layouts))


if __name__ == "__main__":
    main(*sys.argv[1:])
