"""The losses with `group=`, against PyTorch in float64 on the rows of all the ranks."""

import copy
import pickle
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import distributed, nn
from torch._subclasses import FakeTensorMode
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from torch.testing import assert_close
from training import kl, labels, random
from world import Watch, mine

from crossent import CrossentError
from crossent.kernels import compile_from
from crossent.torch import (
    CrossEntropyLoss,
    Head,
    cross_entropy,
    distillation_loss,
    linear_cross_entropy,
)

WORLD, RANK, RANKS = distributed.group.WORLD, distributed.get_rank(), distributed.get_world_size()
ROWS, WIDTH, CLASSES = 14, 5, 7
UNEVEN = {2: [3, 11], 3: [3, 9, 2]}[RANKS]
HIDDEN, WEIGHT, TARGET = random(ROWS, WIDTH), random(CLASSES, WIDTH), labels(CLASSES, ROWS)
LOGITS, TEACHER = HIDDEN @ WEIGHT.T, random(ROWS, CLASSES)
BY_CLASS, BY_TOKEN = random(CLASSES).exp(), random(ROWS)
SPLITS = {
    "uneven": (UNEVEN, TARGET),
    "one rank all ignored": (UNEVEN, TARGET.where(torch.arange(ROWS) >= 3, -100)),
    "one rank without rows": ({2: [ROWS, 0], 3: [5, 0, 9]}[RANKS], TARGET),
}


def mean(values, target):
    return values[target != -100].mean()


def nll(z, y):
    return F.cross_entropy(z, y, reduction="none")


def both(**options):
    return (
        lambda z, y, rows: cross_entropy(z, y, group=WORLD, **options),
        lambda z, y: F.cross_entropy(z, y, **options),
    )


# Ours on a rank's logits, labels and row numbers, and PyTorch's on all the logits and labels.
LOSSES = {
    "plain": both(),
    "sum": both(reduction="sum"),
    "smoothing": both(label_smoothing=0.2),
    "class weights and smoothing": both(weight=BY_CLASS, label_smoothing=0.2),
    "ignore_index": (
        lambda z, y, rows: cross_entropy(z, y.where(y >= 0, 2), ignore_index=2, group=WORLD),
        lambda z, y: F.cross_entropy(z, y.where(y >= 0, 2), ignore_index=2),
    ),
    "soft": (
        lambda z, y, rows: cross_entropy(z, TEACHER[rows].softmax(-1), BY_CLASS, group=WORLD),
        lambda z, y: F.cross_entropy(z, TEACHER.softmax(-1), BY_CLASS),
    ),
    "token_weight": (
        lambda z, y, rows: cross_entropy(z, y, token_weight=BY_TOKEN[rows], group=WORLD),
        lambda z, y: mean(BY_TOKEN * nll(z, y), y),
    ),
    "module with z_loss": (
        lambda z, y, rows: CrossEntropyLoss(z_loss=0.1, group=WORLD)(z, y),
        lambda z, y: mean(nll(z, y) + 0.1 * z.logsumexp(-1) ** 2, y),
    ),
    "distillation": (
        lambda z, y, rows: distillation_loss(
            z, teacher=TEACHER[rows], target=y, temperature=2, group=WORLD
        ),
        lambda z, y: mean(2 * kl(TEACHER / 2, z / 2) + nll(z, y) / 2, y),
    ),
    "a function of the loss": (
        lambda z, y, rows: cross_entropy(z, y, group=WORLD).exp(),
        lambda z, y: F.cross_entropy(z, y).exp(),
    ),
}


class Model(nn.Module):
    def __init__(self, loss, head=False):
        super().__init__()
        self.first = nn.Parameter(random(WIDTH, WIDTH, spread=0.5))
        self.last = nn.Parameter(WEIGHT.clone())
        self.loss, self.head = loss, head

    def forward(self, inputs, *others):
        hidden = inputs @ self.first
        return self.loss(Head(hidden, self.last) if self.head else hidden @ self.last.T, *others)


def ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def gradients(model):
    found = [parameter.grad for parameter in model.parameters()]
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in found]


def step(model, *inputs):
    loss = model(*inputs)
    loss.backward()
    return [loss.detach(), *gradients(model)]


@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_and_gradients_are_those_of_one_large_batch(name, split, head):
    wrap = fully_shard if head == (RANKS == 2) else ddp  # The two worlds share out the pairings.
    (ours, theirs), (sizes, target) = LOSSES[name], SPLITS[split]
    rows = mine(torch.arange(ROWS), sizes)
    found = step(wrap(Model(ours, head)), HIDDEN[rows], target[rows], rows)
    assert_close(found, step(Model(theirs), HIDDEN, target), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("head", [False, True])
def test_the_compiled_kernels_with_a_rank_without_rows(head, own_operators):
    (ours, theirs), (sizes, target) = LOSSES["plain"], SPLITS["one rank without rows"]
    with compile_from(0):
        found = step(ddp(Model(ours, head)), mine(HIDDEN, sizes), mine(target, sizes), None)
    assert_close(found, step(Model(theirs), HIDDEN, target))


@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize("rows", [0, 3])
def test_no_tokens_on_any_rank_cost_nothing(rows, head):
    model = ddp(Model(LOSSES["plain"][0], head))
    found = step(model, HIDDEN[:rows], torch.full((rows,), -100), None)
    assert [each.abs().sum().item() for each in found] == [0, 0, 0]


def test_tokens_with_nothing_to_divide_by_give_nan_on_every_rank():
    target = torch.tensor([-100 if RANK else 1])
    assert cross_entropy(LOGITS[:1], target, 0 * BY_CLASS, group=WORLD).isnan()


@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_a_loss_that_is_not_finite_reaches_every_rank(bad):
    logits = torch.tensor([[0.0, 1.0, bad if RANK == 0 else 2.0]], requires_grad=True)
    loss, expected = cross_entropy(logits, torch.tensor([2]), group=WORLD), torch.tensor(-bad)
    assert_close(loss, expected, equal_nan=True)
    own = F.cross_entropy(logits, torch.tensor([2]))
    assert_close(*(torch.autograd.grad(each, logits) for each in (loss, own)), equal_nan=True)


def test_the_gradient_of_class_weights_includes_the_divisor():
    weights = [BY_CLASS.clone().requires_grad_() for _ in range(2)]
    cross_entropy(mine(LOGITS, UNEVEN), mine(TARGET, UNEVEN), weights[0], group=WORLD).backward()
    distributed.all_reduce(weights[0].grad)
    shares = weights[1][TARGET.clamp(min=0)] * (TARGET >= 0)
    ((shares * nll(LOGITS, TARGET)).sum() / shares.sum()).backward()
    assert_close(weights[0].grad / RANKS, weights[1].grad)


@pytest.mark.parametrize("wrap", [ddp, fully_shard])
def test_accumulation_adds_up_the_ranks_own_counts(wrap):
    model = wrap(Model(lambda z, y, n: cross_entropy(z, y, token_count=n, group=WORLD), head=True))
    sizes, target = SPLITS["one rank all ignored"]
    inputs, own = mine(HIDDEN, sizes), mine(target, sizes)
    loss = 0
    for last, part in enumerate([slice(1), slice(1, None)]):
        if wrap is fully_shard:
            model.set_requires_gradient_sync(bool(last))
        with model.no_sync() if wrap is ddp and not last else nullcontext():
            share = model(inputs[part], own[part], (own != -100).sum())
            share.backward()
        loss += share.detach()
    assert_close([loss, *gradients(model)], step(Model(F.cross_entropy), HIDDEN, target))


def test_a_subgroup_takes_only_its_own_ranks():
    members = sorted({0, RANKS - 1} if RANKS > 2 else {1})
    group = distributed.new_group(members)
    if RANK not in members:
        with pytest.raises(CrossentError, match="not a member"):
            cross_entropy(LOGITS, TARGET, group=group)
        return
    loss = CrossEntropyLoss(group=group)
    model = nn.parallel.DistributedDataParallel(Model(copy.deepcopy(loss)), process_group=group)
    rows = torch.cat([torch.arange(ROWS).split(UNEVEN)[each] for each in members])
    found = step(model, mine(HIDDEN, UNEVEN), mine(TARGET, UNEVEN))
    assert_close(found, step(Model(F.cross_entropy), HIDDEN[rows], TARGET[rows]))

    loaded = pickle.loads(pickle.dumps(loss))
    with pytest.raises(CrossentError, match="does not survive pickling"):
        loaded(LOGITS, TARGET)
    loaded.group = group
    assert_close(loaded(LOGITS, TARGET), F.cross_entropy(LOGITS, TARGET))


def test_a_module_keeps_the_world_through_copies_and_pickles():
    loss = CrossEntropyLoss(group=WORLD)
    for _ in range(2):
        loss = pickle.loads(pickle.dumps(copy.deepcopy(loss)))
    found = loss(mine(LOGITS, UNEVEN), mine(TARGET, UNEVEN))
    assert_close(found, F.cross_entropy(LOGITS, TARGET))


@pytest.mark.parametrize("large", [0, 1])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_neither_rounds_the_count_nor_overflows_the_sum(dtype, large, monkeypatch):
    if large == RANK:  # The other ranks start from PyTorch's loss.
        monkeypatch.setattr("crossent.torch.losses._SMALL", -1)
    sizes = [70_001, *[258] * (RANKS - 1)]
    logits, target = random(sum(sizes), 3, dtype=dtype), labels(3, sum(sizes), ignored=0)
    whole, own = logits.double().requires_grad_(), mine(logits, sizes).requires_grad_()
    with compile_from(float("inf")):
        loss = cross_entropy(own, mine(target, sizes), group=WORLD)
        (loss * 1024).backward()
    expected = F.cross_entropy(whole, target)
    (expected * 1024 * RANKS).backward()
    assert loss == expected.to(dtype)
    assert (own.grad != mine(whole.grad, sizes).to(dtype)).float().mean() < 0.01


def test_counts_past_float32_are_exact():
    logits, count = torch.zeros(1, 2, dtype=torch.float64), 2**40 + RANK
    loss = cross_entropy(logits, torch.tensor([0]), token_count=count, group=WORLD)
    expected = RANKS * torch.tensor(2.0).double().log() / (RANKS * 2**40 + sum(range(RANKS)))
    assert_close(loss, expected, rtol=1e-15, atol=0)


CALLS = {
    "cross_entropy": lambda h, w, y, **group: cross_entropy(h @ w.T, y, **group),
    "linear_cross_entropy": linear_cross_entropy,
    "module": lambda h, w, y, **group: CrossEntropyLoss(z_loss=0.1, **group)(Head(h, w), y),
    "distillation": lambda h, w, y, **group: distillation_loss(
        Head(h, w), teacher=Head(h, 2 * w), target=y, **group
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_one_all_reduce_with_a_group_and_none_without(name):
    for group, expected in [({}, []), ({"group": WORLD}, ["c10d::allreduce_"])]:
        with Watch() as watch:
            CALLS[name](HIDDEN, WEIGHT.clone().requires_grad_(), TARGET, **group).backward()
        assert watch.collectives == expected


@pytest.mark.parametrize("name", CALLS)
def test_no_value_is_read_back(name):
    """Fake tensors have none to read."""
    with FakeTensorMode():
        hidden, weight = torch.empty(4, WIDTH), torch.empty(CLASSES, WIDTH, requires_grad=True)
        CALLS[name](hidden, weight, torch.zeros(4).long(), group=WORLD).backward()
    assert weight.grad.shape == weight.shape


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(mode):
    with mode():
        loss = linear_cross_entropy(mine(HIDDEN, UNEVEN), WEIGHT, mine(TARGET, UNEVEN), group=WORLD)
    assert_close(loss, F.cross_entropy(LOGITS, TARGET))


@pytest.mark.skipif(RANKS > 2, reason="compiling is slow")
def test_it_compiles_to_one_graph():
    model = Model(CrossEntropyLoss(group=WORLD), head=True)
    model.compile(fullgraph=True, backend="aot_eager")
    found = step(ddp(model), mine(HIDDEN, UNEVEN), mine(TARGET, UNEVEN))
    assert_close(found, step(Model(F.cross_entropy), HIDDEN, TARGET))


def test_misuse_is_refused_before_any_collective():
    mesh = init_device_mesh("cpu", (RANKS,))
    with Watch() as watch:
        with pytest.raises(CrossentError, match="reduction is 'none'"):
            cross_entropy(LOGITS, TARGET, reduction="none", group=WORLD)
        for group in (True, "world", [0, 1], mesh):
            with pytest.raises(CrossentError, match="must be a process group"):
                cross_entropy(LOGITS, TARGET, group=group)
    assert not watch.collectives
