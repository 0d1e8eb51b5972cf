"""Ordinary calls of the measures, each beside the line that a user would otherwise write.

python benchmarks/everyday.py [WORD]     runs the groups whose name has WORD
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import stats
from scipy.spatial.distance import jensenshannon
from timing import compare_times, duration, print_header, print_row

import crossent
from crossent import Logits

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


def distributions(*shape):
    return rng.dirichlet(np.ones(shape[-1]), (2, *shape[:-1]))


def race(work, ours, peer_name, peer, rtol=1e-9):
    seconds, peers = compare_times(ours, {peer_name: peer}, rtol)
    print_row(work, duration(seconds), peer_name, f"{peers[peer_name] / seconds:.2f}×")


def all_pairs():
    p, q = distributions(1500, 100)
    race(
        "KL of all pairs, 1,500 × 1,500 × 100",
        lambda: crossent.kl_divergence(p[:, None], q[None]),
        "one matrix product",
        lambda: (p * np.log(p)).sum(1)[:, None] - p @ np.log(q).T,
    )


def small_loops():
    for shape in [(50,), (500,), (5000,), (1000, 10)]:
        p, q = distributions(*shape)
        for _ in range(1000):
            crossent.kl_divergence(p, q), crossent.js_divergence(p, q)
        race(
            f"KL of {shape}, in a loop",
            lambda p=p, q=q: crossent.kl_divergence(p, q),
            "`scipy.stats.entropy`",
            lambda p=p, q=q: stats.entropy(p, q, axis=-1),
        )
        race(
            f"JS of {shape}, in a loop",
            lambda p=p, q=q: crossent.js_divergence(p, q),
            "`jensenshannon`",
            lambda p=p, q=q: jensenshannon(p, q, axis=-1) ** 2,
        )


def jitted(function, *arrays):
    compiled, arrays = jax.jit(function), [jnp.asarray(each) for each in arrays]
    return lambda: compiled(*arrays).block_until_ready()


def with_jax():
    p, q = distributions(10_000, 1000)
    bare = jitted(lambda p, q: (p * jnp.log(p / q)).sum(-1), p, q)
    race("KL, 10,000 × 1,000", lambda: crossent.kl_divergence(p, q), "bare, in `jax.jit`", bare)
    for dtype, rtol in [(np.float64, 1e-9), (np.float32, 1e-4)]:
        pair, name = (p.astype(dtype), q.astype(dtype)), np.dtype(dtype).name
        peer = jitted(lambda p, q: jax.scipy.special.rel_entr(p, q).sum(-1), *pair)
        ours = jitted(crossent.kl_divergence, *pair)
        race(f"the same in `jax.jit`, {name}", ours, "`rel_entr`", peer, rtol)
    z, y = rng.normal(size=(10_000, 1000)).astype(np.float32), rng.integers(0, 1000, 10_000)

    def plain(z, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], -1).sum()

    ours = jitted(jax.grad(lambda z, y: crossent.nll(y, Logits(z)).sum()), z, y)
    peer = jitted(jax.grad(plain), z, y)
    race("NLL's gradient in `jax.jit`", ours, "`log_softmax`", peer, 1e-4)


def with_gradients():
    def gradient(loss, z):
        return lambda: torch.autograd.grad(loss(z).sum(), z)[0]

    def eager_js(z):
        a, b = teacher.log_softmax(-1), z.log_softmax(-1)
        mean = torch.logaddexp(a, b) - np.log(2)
        return (a.exp() * (a - mean) + b.exp() * (b - mean)).sum(-1) / 2

    teacher, z = torch.randn(512, 32_000), torch.randn(512, 32_000, requires_grad=True)
    ours = gradient(lambda z: crossent.js_divergence(Logits(teacher), Logits(z)), z)
    race("JS's gradient, 512 × 32,000 logits", ours, "PyTorch", gradient(eager_js, z), 1e-2)
    z = torch.randn(64, 6, requires_grad=True)
    ours = gradient(lambda z: crossent.entropy(Logits(z)), z)
    peer = gradient(lambda z: torch.distributions.Categorical(logits=z).entropy(), z)
    race("entropy's gradient, 64 × 6 logits", ours, "`Categorical.entropy`", peer, 1e-3)


if __name__ == "__main__":
    print_header("Work", "crossent", "Peer", "Ratio")
    for group in (all_pairs, small_loops, with_jax, with_gradients):
        if (sys.argv[1:] or [""])[0] in group.__name__:
            group()
