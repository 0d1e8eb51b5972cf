"""Training on two gloo ranks of one thread each, over the loopback interface.

python benchmarks/data_parallel.py [PART]     PART: group, vocabulary, ddp or fsdp
"""

import os
import statistics
import sys
import tempfile
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from timing import duration, print_header, print_row, ratio
from training import VOCABULARY, eager, head_inputs, peak_memory_rise

from crossent.torch import cross_entropy, linear_cross_entropy, patch

RANKS = 2


def median_times(calls, rounds):
    """The median time of each call, interleaved. Collectives need the same count on every rank."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            dist.barrier()
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def manual_all_reduce(logits, target):
    """The same loss from PyTorch's, with one all-reduce."""
    total = F.cross_entropy(logits, target, reduction="sum")
    sums = torch.stack([total.detach(), (target != -100).sum()])
    dist.all_reduce(sums)
    return (sums[0] + RANKS * (total - total.detach())) / sums[1]


def with_group(loss):
    return lambda *tensors: loss(*tensors, group=dist.group.WORLD)


def group_costs():
    def forward_backward(loss, *tensors):
        return lambda: torch.autograd.grad(loss(*tensors), tensors[:-1])

    rows = []
    for shape, rounds in [((128, 10), 500), ((256, 1000), 200), ((1024, VOCABULARY), 15)]:
        tensors = torch.randn(shape, requires_grad=True), torch.randint(shape[1], shape[:1])
        calls = [
            forward_backward(f, *tensors)
            for f in (with_group(cross_entropy), cross_entropy, manual_all_reduce)
        ]
        torch.testing.assert_close(calls[0](), calls[2]())
        rows.append([f"logits {shape[0]:,} × {shape[1]:,}", *median_times(calls, rounds)])
    tensors = head_inputs(256, torch.float32)
    losses = with_group(linear_cross_entropy), linear_cross_entropy
    calls = [
        forward_backward(f, *tensors)
        for f in (*losses, lambda h, w, y: manual_all_reduce(h @ w.T, y))
    ]
    torch.testing.assert_close(calls[0](), calls[2]())
    return [*rows, ["`Head`, 256 × 768 × 50,257", *median_times(calls, 11)]]


def split_vocabulary():
    """The time and peak memory of both passes, for ours and then for `loss_parallel`."""
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.parallel import loss_parallel

    torch.manual_seed(0)
    mesh, (hidden, weight, target) = (
        init_device_mesh("cpu", (RANKS,)),
        head_inputs(2048, torch.float32),
    )
    hidden, weight = (
        distribute_tensor(each.detach(), mesh, [placement]).requires_grad_()
        for each, placement in [(hidden, Replicate()), (weight, Shard(0))]
    )

    def compare(ours, theirs, *tensors):
        def step(loss):
            value = loss(*tensors, target)
            gradient = torch.autograd.grad(value, tensors)[0]
            gradient = gradient.redistribute(placements=tensors[0].placements)
            return value.item(), gradient.to_local()[:4].clone()

        def in_context():
            with loss_parallel():
                return step(theirs)

        calls = [lambda: step(ours), in_context]
        torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-4, atol=1e-8)
        return list(zip(median_times(calls, 3), map(peak_memory_rise, calls), strict=True))

    logits = F.linear(hidden, weight).detach().requires_grad_()
    return {
        "logits 2,048 × 50,257": compare(cross_entropy, F.cross_entropy, logits),
        "`Head`, 2,048 × 768 × 50,257": compare(linear_cross_entropy, eager, hidden, weight),
    }


def cell(seconds, peak, *others):
    return f"{duration(seconds)}, {peak / 1e6:,.0f} MB"


def ddp(model):
    return torch.nn.parallel.DistributedDataParallel(model)


def fsdp(model):
    """The tied output layer is in its own FSDP group, so it is resharded after the forward pass."""
    from torch.distributed.fsdp import fully_shard

    for block in model.transformer.h:
        fully_shard(block)
    fully_shard([model.transformer.wte, model.transformer.ln_f, model.lm_head])
    return fully_shard(model)


def model_step(wrap, patched):
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    model = wrap(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval())
    if patched:
        patch(model, group=dist.group.WORLD)
    optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.randint(VOCABULARY, (8, 256))

    def step(tokens=tokens):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    for _ in range(2):  # DDP rebuilds its buckets in its second step.
        loss = step(tokens[:1, :8])
    dist.all_reduce(loss)
    peaks = []
    (seconds,) = median_times([lambda: peaks.append(peak_memory_rise(step))], 1)
    return seconds, peaks[0], loss.item()


def one_rank(rank, folder, results, work, arguments):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    result = work(*arguments)
    if rank == 0:
        results.put(result)
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(work, *arguments):
    """Run `work` on every rank, in new processes, and return rank 0's result."""
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (folder, results, work, arguments), RANKS)
    return results.get()


def main(part=""):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if part in "group":
        print_header("Forward and backward, each rank", "`group=`", "without", "PyTorch, by hand")
        for name, *times in on_ranks(group_costs):
            print_row(name, *map(duration, times))
    if part in "vocabulary":
        print_header("Split by word, both passes, with gradients", "crossent", "`loss_parallel`")
        for name, (ours, theirs) in on_ranks(split_vocabulary).items():
            gains = ", ".join(ratio(b / a) for a, b in zip(ours, theirs, strict=True))
            print_row(name, cell(*ours), f"{cell(*theirs)} ({gains})")
    wraps = [wrap for wrap in (ddp, fsdp) if part in wrap.__name__]
    if wraps:
        print_header("A step of DistilGPT-2, 8 × 256 tokens a rank", "with `patch`", "without")
    for wrap in wraps:
        ours, theirs = (on_ranks(model_step, wrap, patched) for patched in (True, False))
        torch.testing.assert_close(ours[2], theirs[2], rtol=1e-3, atol=0)
        gain = ratio(theirs[0] / ours[0])
        print_row(wrap.__name__.upper(), cell(*ours), f"{cell(*theirs)} ({gain})")


if __name__ == "__main__":
    main(*sys.argv[1:])
