"""The measures at their headline sizes, checks on, beside every peer.

python benchmarks/headlines.py [WORD]     WORD: probabilities, outcomes, logits or four
"""

import sys

import numpy as np
import scipy.special
import scipy.stats
import sklearn.metrics
import torch
import torch.nn.functional as F
from timing import best_time, compare_times, duration, print_header, print_row, ratio

import crossent
from crossent import Logits

rng = np.random.default_rng(0)


def on_probabilities():
    p, q = rng.dirichlet(np.ones(1000), (2, 10_000))
    tp, tq = torch.from_numpy(p), torch.from_numpy(q)
    yield (
        "entropy, 10,000 × 1,000 float64",
        lambda: crossent.entropy(p),
        {
            "SciPy": lambda: scipy.stats.entropy(p, axis=-1),
            "NumPy": lambda: -np.einsum("ij,ij->i", p, np.log(p)),
            "PyTorch": lambda: -(tp * tp.log()).sum(-1),
        },
    )
    yield (
        "KL, the same",
        lambda: crossent.kl_divergence(p, q),
        {
            "SciPy": lambda: scipy.stats.entropy(p, q, axis=-1),
            "NumPy": lambda: np.einsum("ij,ij->i", p, np.log(p / q)),
            "PyTorch": lambda: (tp * (tp / tq).log()).sum(-1),
        },
    )
    yield (
        "cross-entropy, the same",
        lambda: crossent.cross_entropy(p, q),
        {
            "SciPy": lambda: -scipy.special.xlogy(p, q).sum(-1),
            "NumPy": lambda: -np.einsum("ij,ij->i", p, np.log(q)),
            "PyTorch": lambda: -(tp * tq.log()).sum(-1),
        },
    )


def on_outcomes():
    q = rng.uniform(0.001, 0.999, 10_000_000)
    y = (rng.random(len(q)) < q).astype(np.int64)
    ty, tq = torch.from_numpy(y).double(), torch.from_numpy(q)
    yield (
        "binary log loss, 10 million rows",
        lambda: crossent.log_loss(y, q),
        {
            "scikit-learn": lambda: sklearn.metrics.log_loss(y, q),
            "PyTorch": lambda: F.binary_cross_entropy(tq, ty),
        },
    )


def on_logits():
    z, w = 3 * rng.standard_normal((2, 2048, 50_257), dtype=np.float32)
    y = rng.integers(0, 50_257, 2048)
    tz, tw, ty = map(torch.from_numpy, (z, w, y))

    def nll(z, y):
        return F.cross_entropy(z, y, reduction="none")

    def kl(z, w):
        return F.kl_div(
            w.log_softmax(-1), z.log_softmax(-1), reduction="none", log_target=True
        ).sum(-1)

    compiled_nll, compiled_kl = torch.compile(nll), torch.compile(kl)
    yield (
        "NLL from logits, 2,048 × 50,257 float32",
        lambda: crossent.nll(y, Logits(z)),
        {"PyTorch": lambda: nll(tz, ty), "compiled": lambda: compiled_nll(tz, ty)},
    )
    print_row("reading those logits (`torch.sum`)", duration(best_time(tz.sum)), "", "")
    yield (
        "KL from logits, the same",
        lambda: crossent.kl_divergence(Logits(z), Logits(w)),
        {"PyTorch": lambda: kl(tz, tw), "compiled": lambda: compiled_kl(tz, tw)},
    )


def on_four_numbers():
    p, q = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.3, 0.3, 0.2, 0.2])
    yield (
        "entropy of four numbers",
        lambda: crossent.entropy(p),
        {"SciPy": lambda: scipy.stats.entropy(p)},
    )
    yield (
        "KL of four numbers",
        lambda: crossent.kl_divergence(p, q),
        {"SciPy": lambda: scipy.stats.entropy(p, q)},
    )


def main(word=""):
    print_header("Work", "crossent", "Peers", "Beside the fastest")
    for cases in (on_probabilities, on_outcomes, on_logits, on_four_numbers):
        if word in cases.__name__:
            for name, ours, peers in cases():
                time, times = compare_times(ours, peers, rtol=1e-4 if cases is on_logits else 1e-10)
                each = [f"{peer} {duration(t)} ({ratio(t / time)})" for peer, t in times.items()]
                print_row(name, duration(time), ", ".join(each), ratio(min(times.values()) / time))


if __name__ == "__main__":
    main(*sys.argv[1:])
