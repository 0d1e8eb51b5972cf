"""The training losses on the CPU, beside PyTorch's.

python benchmarks/training.py [PART [DTYPE]]     PART: logits, head, js, binary, small, memory or
                                                       model
"""

import math
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from timing import best_time, compare_times, duration, print_header, print_row, ratio

import crossent
from crossent import Logits
from crossent.torch import (
    Head,
    binary_cross_entropy_with_logits,
    cross_entropy,
    distillation_loss,
    linear_cross_entropy,
    patch,
)

VOCABULARY, HIDDEN_SIZE = 50_257, 768
torch.manual_seed(0)


def forward_backward(loss, *tensors):
    """A function that runs both passes, and returns the loss and the norm of each gradient."""

    def step():
        value = loss(*tensors)
        gradients = torch.autograd.grad(value, [each for each in tensors if each.requires_grad])
        return [value.item(), *(each.flatten()[:4096].float().norm().item() for each in gradients)]

    return step


def report(name, ours, peers, dtype, seconds=0.5):
    time, times = compare_times(ours, peers, 1e-3 if dtype == torch.float32 else 0.1, seconds)
    each = [f"{peer} {duration(t)} ({ratio(t / time)})" for peer, t in times.items()]
    print_row(name, duration(time), ", ".join(each))


def against_compiled(name, ours, theirs, *tensors):
    peers = {"eager": theirs, "compiled": torch.compile(theirs)}
    peers = {peer: forward_backward(loss, *tensors) for peer, loss in peers.items()}
    report(name, forward_backward(ours, *tensors), peers, tensors[0].dtype)


def logits(dtype):
    z, teacher = (3 * torch.randn(2, 2048, VOCABULARY)).to(dtype)
    z, target = z.clone().requires_grad_(), torch.randint(VOCABULARY, (2048,))
    name = "logits 2,048 × 50,257, forward and backward"
    against_compiled(name, cross_entropy, F.cross_entropy, z, target)

    def ours(z, teacher):
        return crossent.kl_divergence(Logits(teacher), Logits(z)).mean()

    def theirs(z, teacher):
        log_probs = z.log_softmax(-1), teacher.log_softmax(-1)
        return F.kl_div(*log_probs, reduction="batchmean", log_target=True)

    against_compiled("KL between two such logits, forward and backward", ours, theirs, z, teacher)


def head_inputs(tokens, dtype):
    hidden, weight = (
        torch.randn(tokens, HIDDEN_SIZE),
        torch.randn(VOCABULARY, HIDDEN_SIZE).mul_(0.05),
    )
    tensors = [each.to(dtype).requires_grad_() for each in (hidden, weight)]
    return *tensors, torch.randint(VOCABULARY, (tokens,))


def eager(hidden, weight, target):
    return F.cross_entropy(F.linear(hidden, weight), target)


def chunked(*tensors):
    return F.linear_cross_entropy(*tensors, options=torch.nn.LinearCrossEntropyOptions())


def head(dtype):
    tensors = head_inputs(1024, dtype)
    with torch.no_grad():
        peers = {"eager": lambda: eager(*tensors).item()}
        name = "`Head`, 1,024 × 768 × 50,257, forward"
        report(name, lambda: linear_cross_entropy(*tensors).item(), peers, dtype)
    peers = {
        "eager": forward_backward(eager, *tensors),
        "chunked": forward_backward(chunked, *tensors),
    }
    report(
        "the same, forward and backward",
        forward_backward(linear_cross_entropy, *tensors),
        peers,
        dtype,
    )


def small(dtype):
    for rows, classes in [(128, 10), (256, 1000), (512, 1000), (64, VOCABULARY)]:
        z = torch.randn(rows, classes, dtype=dtype, requires_grad=True)
        target = torch.randint(classes, (rows,))
        times = [
            best_time(lambda loss=loss, z=z, y=target: torch.autograd.grad(loss(z, y), z))
            for loss in (cross_entropy, F.cross_entropy)
        ]
        name = f"logits {rows} × {classes:,}, forward and backward"
        print_row(
            name, duration(times[0]), f"eager {duration(times[1])} ({times[1] / times[0]:.2f}×)"
        )


def peak_memory_rise(call):
    """The bytes by which the call raises this process's resident memory, on Linux."""

    def status(name):
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(name))

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def loss_memory(loss, dtype):
    hidden, weight, target = head_inputs(8192, dtype)
    forward_backward(loss, hidden[:64], weight, target[:64])()
    return (
        peak_memory_rise(forward_backward(loss, hidden, weight, target))
        - hidden.nbytes
        - weight.nbytes
    )


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def memory(dtype):
    ours, theirs = (in_new_process(loss_memory, f, dtype) for f in (linear_cross_entropy, eager))
    name = "peak memory beyond inputs and gradients, 8,192 tokens"
    print_row(
        name, f"{ours / 1e6:,.0f} MB", f"eager {theirs / 1e6:,.0f} MB ({ratio(theirs / ours)})"
    )


def plain_js(student, teacher):
    p, q = teacher.log_softmax(-1), student.log_softmax(-1)
    mixture = torch.logaddexp(p, q) - math.log(2)
    return (
        sum(F.kl_div(mixture, each, reduction="batchmean", log_target=True) for each in (p, q)) / 2
    )


def distillation_step(way, on_logits, dtype):
    """The time of both passes, their peak memory, and their results."""
    torch.manual_seed(0)
    hidden, weight, _ = head_inputs(1024, dtype)
    taught = hidden.detach().roll(1, 0), weight.detach()
    layer = Head if way != "eager" else F.linear
    losses = {
        "eager": plain_js,
        "measure": lambda q, p: crossent.js_divergence(
            *[z if isinstance(z, Head) else Logits(z) for z in (p, q)]
        ).mean(),
    }
    loss = losses.get(way, lambda q, p: distillation_loss(q, teacher=p, direction=way))
    if on_logits:
        step = forward_backward(
            loss, F.linear(hidden, weight).detach().requires_grad_(), F.linear(*taught)
        )
    else:
        step = forward_backward(lambda *parts: loss(layer(*parts), layer(*taught)), hidden, weight)
    answer = step()
    return best_time(step, seconds=0, min_repeats=2), peak_memory_rise(step), answer


def js(dtype):
    ways = {"js": "JS", "measure": "`js_divergence`", "forward": "KL", "eager": "eager JS"}
    for on_logits, name in [(False, "`Head`s, 1,024 × 768 × 50,257"), (True, "their logits")]:
        found = {way: distillation_step(way, on_logits, dtype) for way in ways}
        for way in ("js", "measure"):
            rtol = 1e-3 if dtype == torch.float32 else 0.1
            torch.testing.assert_close(found[way][2], found["eager"][2], rtol=rtol, atol=0)
        cells = [
            f"{ways[way]} {duration(t)}, {peak / 1e6:,.0f} MB"
            for way, (t, peak, _) in found.items()
        ]
        print_row(f"distillation between {name}", "; ".join(cells[:-1]), cells[-1])


def binary(dtype):
    for shape in [(128, 10), (256, 1000), (1024, 1000), (4096, 4096), (2**24,)]:
        z = torch.randn(shape, dtype=dtype, requires_grad=True)
        target = torch.rand(shape).round().to(dtype)
        for pos_weight in (None, torch.rand(shape[1:], dtype=dtype)):
            ours, theirs = (
                forward_backward(partial(loss, pos_weight=pos_weight), z, target)
                for loss in (binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits)
            )
            name = "binary, " + " × ".join(f"{n:,}" for n in shape)
            name += "" if pos_weight is None else ", `pos_weight`"
            report(name, ours, {"eager": theirs}, dtype, seconds=0.2)


def model_step(patched, dtype):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=dtype)
    model = (patch(model) if patched else model).train()
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(VOCABULARY, (8, 256))

    def step(tokens=tokens):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step(tokens[:1, :8])
    return peak_memory_rise(step), best_time(step, seconds=0, min_repeats=1)


def model(dtype):
    (ours, time), (theirs, their_time) = (
        in_new_process(model_step, p, dtype) for p in (True, False)
    )
    print_row(
        "a training step of DistilGPT-2, 8 × 256 tokens, with `patch`",
        f"{duration(time)}, {ours / 1e6:,.0f} MB",
        f"without {duration(their_time)} ({ratio(their_time / time)}), {theirs / 1e6:,.0f} MB",
    )


def main(part="", dtype="float32"):
    print_header(f"Work, {dtype}", "crossent", "PyTorch")
    for benchmark in (logits, head, js, binary, small, memory, model):
        if part in benchmark.__name__:
            benchmark(getattr(torch, dtype))


if __name__ == "__main__":
    main(*sys.argv[1:])
