"""What is particular to the Triton kernels: layouts of rows, the online softmax, and no waiting."""

import runpy
from math import inf, nan
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE, ON_TRITON
from torch.testing import assert_close
from training import assert_same, kl, labels, random, with_gradients

import crossent
from crossent import Counts, CrossentError, Logits
from crossent.distributions import Rows
from crossent.kernels.backends.autograd import launch
from crossent.kernels.formulas import statistics
from crossent.torch import Head, TopK, cross_entropy, distillation_loss, token_stats

pytestmark = pytest.mark.skipif(not ON_TRITON, reason="needs CROSSENT_DEVICE=interpreter or cuda")
on_a_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
LONG = 8301


def check_statistics(z, target, rtol=1e-5):
    def theirs(z):
        z = z.double()
        logs = z.log_softmax(-1)
        entropy = -(logs.exp() * logs.clamp(min=-1e300)).sum(-1)
        nll = -logs.gather(-1, target[..., None])[..., 0]
        return torch.stack([nll, entropy, z.logsumexp(-1)]).float()

    found = with_gradients(lambda z: torch.stack(token_stats(z, target)[:3]).float(), z)
    values, gradient = with_gradients(theirs, z)
    assert_close(found[0], values, rtol=rtol, atol=0)
    assert_close(found[1], gradient, rtol=max(rtol, torch.finfo(z.dtype).eps), atol=1e-6)


@pytest.mark.parametrize("outcomes", [2, 3, 1000, 2048, 2049, 8192, 50_257, 262_147])
def test_vocabularies(outcomes):
    target = torch.tensor([0, outcomes - 1])
    check_statistics(random(2, outcomes, dtype=torch.bfloat16, spread=2), target)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_rows_that_start_anywhere_in_a_vector(dtype):
    target = torch.tensor([0, 1, 2, 4, 2048, 2049, 2050, 2046])
    check_statistics(random(8, 2051, dtype=dtype), target)


@pytest.mark.parametrize("outcomes", [5, 2051])
@pytest.mark.parametrize(
    "view",
    [
        lambda z: z[:2, 0, 3:],
        lambda z: z[:2, 0, ::2].repeat(1, 4)[:, ::2],
        lambda z: z[:2, 1:],
        lambda z: z[:2, 0].T.contiguous().T,
        lambda z: z[0, 0].expand(2, -1),
    ],
    ids=["offset", "spaced", "two axes", "by column", "repeated"],
)
def test_strided_rows(view, outcomes):
    z = view(random(2, 3, outcomes, dtype=torch.float32))
    check_statistics(z, labels(z.shape[-1], *z.shape[:-1], ignored=0))


def test_short_rows_fill_several_programs():
    check_statistics(random(1500, 3, dtype=torch.float32), labels(3, 1500, ignored=0))


def test_tensors_that_are_out_of_step_with_the_logits():
    target, weight = random(3, 2 * 2051).abs()[:, :2051], random(2051).abs()
    assert_same(
        lambda z: cross_entropy(z, target, weight, label_smoothing=0.1),
        lambda z: F.cross_entropy(z, target, weight, label_smoothing=0.1),
        random(3, 2051),
    )


def test_the_top_may_rise_tie_or_come_late():
    z = random(6, 3 * LONG, dtype=torch.float32)
    z[0] = z[0].sort().values * 9
    z[1] = 7.0
    z[2, :-1] = -inf
    z[3, : 2 * LONG] = torch.finfo(z.dtype).min
    z[4, ::8192] = 12.0
    z[5] -= 1e4
    check_statistics(z, torch.full((6,), 3 * LONG - 1), rtol=2e-5)


def test_a_long_row_keeps_the_digits_of_a_near_certain_outcome():
    z = torch.zeros(1, 3 * LONG)
    z[0, 2 * LONG] = 40
    found = cross_entropy(z, torch.tensor([2 * LONG]))
    assert found.item() == pytest.approx((3 * LONG - 1) * 4.248354255e-18, rel=1e-5, abs=0)


@pytest.mark.parametrize("outcomes", [7, LONG])
def test_bad_rows_and_labels_give_nan_and_leave_the_others_alone(outcomes):
    z = random(7, outcomes, dtype=torch.float32)
    z[0, 1], z[1, -3], z[2] = nan, inf, -inf
    target = torch.tensor([0, 0, 0, outcomes, -1, 2**40 + 1, 2])
    losses, gradient = with_gradients(lambda z: cross_entropy(z, target, reduction="none"), z)
    assert losses.isnan().tolist() == gradient.isnan().any(-1).tolist() == [True] * 6 + [False]


def test_a_bad_stored_teacher_gives_nan():
    logs = torch.tensor([[-1.0, -2.0]] * 3 + [[-0.1, -0.1]])
    teacher = TopK(logs, torch.tensor([[0, 1], [1, 1], [0, 5], [0, 1]]))
    losses = distillation_loss(torch.zeros(4, 5), teacher=teacher, reduction="none")
    assert losses.isnan().tolist() == [False, True, True, True]


def test_a_long_head_with_a_cap_overwrites_its_tile():
    target, teacher = torch.tensor([5, -100, 2050]), random(3, 2051)

    def ours(*layer):
        return distillation_loss(Head(*layer, scale=0.7, softcap=3), teacher=teacher, target=target)

    def theirs(*layer):
        z = 3 * torch.tanh(0.7 * F.linear(*layer) / 3)
        return (kl(teacher, z)[::2].mean() + F.cross_entropy(z, target)) / 2

    assert_same(ours, theirs, random(3, 4), random(2051, 4), random(2051))


@pytest.mark.parametrize("outcomes", [5, 2051])
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool])
def test_results_for_each_outcome_from_counts_of_any_type(dtype, outcomes):
    counts = (random(2, outcomes).abs() * 9 + 1).to(dtype)
    expected = -(counts / counts.sum(-1, keepdim=True)).log()
    assert_close(crossent.surprise(Counts(counts)), expected)


def test_an_empty_float16_batch():
    layer = random(0, 4, dtype=torch.float16), random(9, 4, dtype=torch.float16)
    loss, _, gradient = with_gradients(lambda *t: cross_entropy(Head(*t), labels(9, 0)), *layer)
    assert (loss, gradient.abs().max()) == (0, 0)


TARGET = labels(2051, 2, 2)
TOP = TopK(*random(2, 2, 2051, dtype=torch.float32).log_softmax(-1).topk(3))
WEIGHT = random(2051, dtype=torch.float32).abs()
LOSSES = {
    "logits": lambda h, w: cross_entropy((h @ w.T).mT, TARGET, WEIGHT, label_smoothing=0.1),
    "head": lambda h, w: cross_entropy(Head(h.transpose(0, 1), w), TARGET, token_count=3),
    "stats": lambda h, w: token_stats(Head(h, w, softcap=9), TARGET).entropy.sum(),
    "top-k": lambda h, w: distillation_loss(Head(h, w), teacher=TOP, target=TARGET),
    "measures": lambda h, w: crossent.kl_divergence(Logits(WEIGHT), Logits(h @ w.T)).sum(),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def stepping(loss):
    layer = [
        random(*shape, dtype=torch.float16).requires_grad_() for shape in [(2, 2, 8), (2051, 8)]
    ]

    def step():
        value = loss(*layer)
        return [value.detach(), *torch.autograd.grad(value, layer)]

    return step


@each_loss
def test_no_operator_waits_for_the_device(loss):
    step = stepping(loss)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step()
    # On the CPU, PyTorch's own operators read their scalar arguments with `item`.
    inner = [e for e in profile.events() if e.cpu_parent and e.cpu_parent.name.startswith("aten::")]
    used = {event.name for event in set(profile.events()) - set(inner)}
    assert used & {"crossent::forward", "crossent::by_tiles"}
    # `lift_fresh` is how a list or a NumPy array becomes a tensor.
    waiting = ["item", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"]
    assert not used & {f"aten::{name}" for name in waiting}


@on_a_gpu
@each_loss
def test_a_cuda_graph_replays_the_same_bits(loss):
    step, graph, stream = stepping(loss), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = step()
    with torch.cuda.graph(graph, stream=stream):
        found = step()
    graph.replay()
    assert_close(found, expected, rtol=0, atol=0)


@on_a_gpu
def test_a_full_gpu_repeats_bit_for_bit():
    """A race between warps shows only at scale."""
    target = labels(50_257, 4096)
    layer = random(4096, 64).float(), random(50_257, 64, spread=0.3).float()

    def ours(*layer):
        return cross_entropy(Head(*layer), target, reduction="sum")

    first, *others = (with_gradients(ours, *layer) for _ in range(5))
    assert_close(others, [first] * 4, rtol=0, atol=0)
    assert_same(
        ours,
        lambda h, w: F.cross_entropy(h @ w.T, target, reduction="sum"),
        *layer,
        rtol=1e-3,
        atol=1e-4,
    )


@on_a_gpu
def test_a_row_of_more_than_two_to_the_31_outcomes():
    count = 2**31 + 5
    found = cross_entropy(torch.zeros(1, 1).expand(1, count), torch.tensor([count - 1]))
    assert_close(found, torch.tensor(float(count)).log())


def test_tensors_on_two_devices_are_refused():
    rows = Rows(torch.zeros(2, 3, device="meta"), "logits")
    with pytest.raises(CrossentError, match="and meta: move them"):
        launch.fill(statistics.entropy, (rows,), [torch.empty(2)])


def test_the_benchmark_runs(monkeypatch, capsys):
    folder = Path(__file__).parents[4] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    runpy.run_path(str(folder / "gpu.py"))["main"](["--small", "--device", DEVICE])
    assert capsys.readouterr().out.count("| crossent |") == 4
