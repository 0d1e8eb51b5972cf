"""The training losses on a GPU, in bfloat16, beside PyTorch, Liger and what the hardware allows.

python benchmarks/gpu.py [--small]
"""

import argparse
import statistics
import time
from importlib.metadata import version
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from timing import duration, print_header, print_row

from crossent.torch import Head, cross_entropy, distillation_loss, token_stats

if HAS_LIGER := bool(find_spec("liger_kernel")):
    import liger_kernel.transformers as liger


class Bench:
    def __init__(self, device, small):
        self.device, self.on_gpu = device, device != "cpu"
        self.tokens, self.width, self.words = (4, 16, 2056) if small else (8192, 4096, 128_256)
        self.repeats = 1 if small else 5
        self.target = torch.randint(self.words, (self.tokens,), device=device)

    def random(self, *shape, spread=1.0):
        return spread * torch.randn(shape, dtype=torch.bfloat16, device=self.device)

    def layer(self):
        weight = self.random(self.words, self.width, spread=2 * self.width**-0.5)
        return self.random(self.tokens, self.width), weight

    def seconds(self, call):
        """The median of several runs of calls, which queue on the device as training steps do."""

        def run():
            start = time.perf_counter()
            for _ in range(self.repeats):
                call()
            if self.on_gpu:
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / self.repeats

        run()
        return statistics.median(run() for _ in range(self.repeats))

    def extra_memory(self, call):
        """The peak, beyond the inputs and what the call returns."""
        if not self.on_gpu:
            return ""
        torch.cuda.reset_peak_memory_stats()
        results = call()
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        del results
        return f"{extra / 2**30:.2f} GiB"

    def compare(self, work, tensors, floor, losses):
        """Time each loss, forward and backward, once its answer has agreed with eager PyTorch's."""
        floor_name, least = floor
        print_row(work, floor_name, duration(least), "1.00×", "")
        losses["compiled"] = torch.compile(losses["eager"], disable=not self.on_gpu)
        expected = stepping(losses["eager"], tensors)()
        for name, loss in losses.items():
            try:
                print_row("", name, *self.measure(stepping(loss, tensors), expected, least))
            except Exception as error:
                if name == "crossent":
                    raise
                print_row("", name, f"failed: {error!r:.70}", "", "")

    def measure(self, step, expected, least):
        for found, true in zip(step(), expected, strict=True):
            assert (found - true).float().norm() < 0.03 * true.float().norm(), "the answers differ"
        seconds = self.seconds(step)
        return duration(seconds), f"{seconds / least:.2f}×", self.extra_memory(step)

    def copying(self, z):
        """The time for two reads and a write of the logits, at the speed of a copy."""
        copy = torch.empty_like(z)
        seconds = self.seconds(lambda: copy.copy_(z))
        return f"three passes at a copy's {2 * z.nbytes / seconds / 1e9:,.0f} GB/s", 1.5 * seconds

    def multiplying(self, student, *teachers):
        hidden, weight = student

        def products():
            logits = hidden @ weight.T
            return logits @ weight, logits.T @ hidden, [F.linear(*each) for each in teachers]

        return f"{3 + len(teachers)} bare products", self.seconds(products)


def stepping(loss, tensors):
    # Some releases of Liger overwrite their input.
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]

    def step():
        value = loss(*leaves)
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    return step


def logits(bench):
    z, y = bench.random(bench.tokens, bench.words, spread=2), bench.target
    losses = {"crossent": lambda z: cross_entropy(z, y), "eager": lambda z: F.cross_entropy(z, y)}
    # This is what Transformers does, and it has our precision.
    losses["eager, in float32"] = lambda z: F.cross_entropy(z.float(), y)
    if HAS_LIGER:
        losses["Liger"] = lambda z: liger.LigerCrossEntropyLoss()(z, y)
    bench.compare("logits", [z], bench.copying(z), losses)


def head(bench):
    layer, y = bench.layer(), bench.target
    losses = {
        "crossent": lambda h, w: cross_entropy(Head(h, w), y),
        "eager": lambda h, w: F.cross_entropy(F.linear(h, w).float(), y),
    }
    if HAS_LIGER:
        fused = liger.LigerFusedLinearCrossEntropyLoss(accum_dtype=torch.float32)
        losses["Liger"] = lambda h, w: fused(w, h, y)
    bench.compare("`Head`", layer, bench.multiplying(layer), losses)


def distillation(bench):
    student, teacher = bench.layer(), bench.layer()

    def eager(*student):
        logs = [F.linear(*layer).float().log_softmax(-1) for layer in (student, teacher)]
        return F.kl_div(*logs, reduction="batchmean", log_target=True)

    losses = {
        "crossent": lambda h, w: distillation_loss(Head(h, w), teacher=Head(*teacher)),
        "eager": eager,
    }
    if HAS_LIGER:
        losses["Liger"] = lambda h, w: liger.LigerFusedLinearJSD(jsd_beta=0.0)(h, w, *teacher, None)
    bench.compare("distillation", student, bench.multiplying(student, teacher), losses)


def nll_and_entropy(bench):
    z, y = bench.random(bench.tokens, bench.words, spread=2), bench.target

    def ours(z):
        stats = token_stats(z, y)
        return (stats.nll - 0.1 * stats.entropy).mean()

    def eager(z):
        logs = z.float().log_softmax(-1)
        return F.nll_loss(logs, y) + 0.1 * (logs.exp() * logs).sum(-1).mean()

    bench.compare("`token_stats`", [z], bench.copying(z), {"crossent": ours, "eager": eager})


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only check that everything runs")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.manual_seed(0)
    bench = Bench(options.device, options.small)
    card = torch.cuda.get_device_name() if bench.on_gpu else "no GPU"
    packages = ["torch", "triton", *["liger_kernel"] * HAS_LIGER]
    print(card, *(f"{name} {version(name)}" for name in packages), sep=", ")
    print(f"{bench.tokens:,} tokens, {bench.width:,} features, {bench.words:,} words\n")
    print_header("Work, forward and backward", "By", "Time", "Over the floor", "Extra memory")
    for benchmark in (logits, head, distillation, nll_and_entropy):
        benchmark(bench)


if __name__ == "__main__":
    main()
