"""A vocabulary that is split across the ranks, against PyTorch in float64 on the whole of it."""

from math import inf

import pytest
import torch
import torch.nn.functional as F
from devices import AS_ON_A_GPU
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, loss_parallel, parallelize_module
from torch.testing import assert_close
from training import js, kl, labels, random, with_gradients
from world import Watch, mine

import crossent
from crossent import CrossentError
from crossent.internals.distributed import group_named
from crossent.kernels import compile_from
from crossent.torch import (
    Head,
    TopK,
    cross_entropy,
    distillation_loss,
    linear_cross_entropy,
    token_stats,
)

WORLD, RANK, RANKS = distributed.group.WORLD, distributed.get_rank(), distributed.get_world_size()
MESH = init_device_mesh("cpu", (RANKS,))
ROWS, WIDTH, CLASSES = 10, 5, 7
# With these, the last rank has no words.
FEW = {2: 1, 3: 4, 4: 5}[RANKS]
HIDDEN, WEIGHT, TARGET = random(ROWS, WIDTH), random(CLASSES, WIDTH), labels(CLASSES, ROWS)
LOGITS = HIDDEN @ WEIGHT.T
REFUSAL = RuntimeError if AS_ON_A_GPU else CrossentError


def split(tensor, axis=0, mesh=MESH):
    placement = Replicate() if axis is None else Shard(axis)
    return distribute_tensor(tensor, mesh, [placement], src_data_rank=None)


def assert_same(ours, theirs, tensors, axes, **tolerance):
    """An axis of ... leaves a tensor plain, and None replicates it."""
    given = [t if axis is ... else split(t, axis) for t, axis in zip(tensors, axes, strict=True)]
    loss, *gradients = with_gradients(ours, *given)
    found = [loss, *[g.full_tensor() if isinstance(g, DTensor) else g for g in gradients]]
    tolerance = tolerance or {"rtol": 1e-10, "atol": 1e-12}
    assert_close(found, with_gradients(theirs, *tensors), **tolerance)


def cases(classes):
    """Ours and PyTorch's, as functions of the logits."""
    y, other, by_class = labels(classes, ROWS), random(ROWS, classes), random(classes).exp()
    kept, soft, top = (
        y != -100,
        other.softmax(-1),
        TopK(*other.log_softmax(-1).topk(classes // 2 or 1)),
    )
    teacher = random(ROWS, 3), random(classes, 3)
    taught = F.linear(*teacher)

    def both(target, *weight, **options):
        return [
            lambda z, f=f: f(z, target, *weight, **options)
            for f in (cross_entropy, F.cross_entropy)
        ]

    def stats(z):
        entropy = torch.distributions.Categorical(logits=z).entropy()
        nll = F.cross_entropy(z, y, reduction="none")
        return kept * torch.stack([nll, entropy, z.logsumexp(-1), kl(z, other)])

    def capped(z):
        z = 2 * (z / 2).tanh()
        return F.cross_entropy(z, y) + 0.1 * z.logsumexp(-1)[kept].square().mean()

    def pooled(z):
        rest = z.scatter(-1, top.indices, -1e4).logsumexp(-1, keepdim=True)
        return torch.cat([z.gather(-1, top.indices), rest.clamp(min=-300)], -1) / 2

    return {
        "plain": both(y),
        "by token": both(y, reduction="none"),
        "class weights and smoothing": both(y, by_class, label_smoothing=0.2),
        "soft": both(soft),
        "DTensors throughout": (
            lambda z: (
                cross_entropy(z, split(y, None), split(by_class, None))
                + cross_entropy(z, split(soft, 1))
            ),
            lambda z: F.cross_entropy(z, y, by_class) + F.cross_entropy(z, soft),
        ),
        "capped": (lambda z: cross_entropy(z, y, softcap=2, z_loss=0.1), capped),
        "statistics": (
            lambda z: torch.stack(token_stats(z, y, teacher=split(other, 1), direction="reverse")),
            stats,
        ),
        "a whole teacher": (
            lambda z: distillation_loss(z, teacher=Head(*teacher), target=y),
            lambda z: (kl(taught, z)[kept].mean() + F.cross_entropy(z, y)) / 2,
        ),
        "a split teacher": (
            lambda z: distillation_loss(
                z, teacher=Head(teacher[0], split(teacher[1])), direction="js", beta=0.3
            ),
            lambda z: js(taught, z, 0.3).mean(),
        ),
        "a stored teacher": (
            lambda z: distillation_loss(z, teacher=top, temperature=2),
            lambda z: 4 * kl(pooled(other), pooled(z)).mean(),
        ),
    }


def tiled(hidden, weight, bias):
    return Head(hidden, weight, bias, tile_bytes=3 * 8 * len(weight))


@pytest.mark.parametrize("classes", [CLASSES, FEW], ids=["uneven", "empty"])
@pytest.mark.parametrize("name", cases(CLASSES))
def test_logits_and_heads(name, classes):
    ours, theirs = cases(classes)[name]
    assert_same(ours, theirs, [random(ROWS, classes, seed=3)], [1])
    layer = HIDDEN, random(classes, WIDTH), random(classes, seed=1)
    assert_same(lambda *t: ours(tiled(*t)), lambda *t: theirs(F.linear(*t)), layer, [..., 0, 0])


@pytest.mark.parametrize("name", ["plain", "a split teacher"])
def test_the_compiled_kernels(name):
    ours, theirs = cases(71)[name]
    with compile_from(0):
        layer = HIDDEN, random(71, WIDTH), random(71, seed=1)
        assert_same(lambda *t: ours(tiled(*t)), lambda *t: theirs(F.linear(*t)), layer, [..., 0, 0])


@pytest.mark.parametrize("placement", [None, 0], ids=["replicated", "sequence parallel"])
def test_hidden_states_as_a_dtensor(placement):
    kept = TARGET != -100
    assert_same(
        lambda h, w: (
            linear_cross_entropy(h, w, TARGET) + cross_entropy(Head(h, w)[kept], TARGET[kept])
        ),
        lambda h, w: 2 * F.cross_entropy(h @ w.T, TARGET),
        [HIDDEN, WEIGHT],
        [placement, 0],
    )


def test_classes_on_the_second_of_three_axes():
    y = labels(CLASSES, 2, 3)
    assert_same(
        lambda z: cross_entropy(z, y), lambda z: F.cross_entropy(z, y), [random(2, CLASSES, 3)], [1]
    )


def test_the_gradient_of_a_split_teacher():
    assert_same(
        lambda p, q: token_stats(q, teacher=p, direction="js").kl,
        lambda p, q: js(p, q, 0.5),
        [random(ROWS, CLASSES), LOGITS],
        [1, 1],
    )


@pytest.mark.parametrize("size", [2, 6])
def test_padding(size):
    teacher = random(ROWS, 9)
    assert_same(
        lambda h, w: distillation_loss(Head(h, w), teacher=teacher, vocab_size=size),
        lambda h, w: kl(teacher[:, :size], h @ w[:size].T).mean(),
        [HIDDEN, WEIGHT],
        [..., 0],
    )


def test_extreme_logits_keep_their_digits():
    z = torch.tensor(
        [[-inf] * 5 + [0.0], [0.0] * 5 + [50], [1e30] * 6, [-inf] * 6, [inf] + [0] * 5]
    )
    found = cross_entropy(split(z, 1), torch.full((5,), 5), reduction="none")
    expected = torch.tensor([0, 5 * torch.e**-50, torch.tensor(6.0).log(), torch.nan, torch.nan])
    assert_close(found, expected, rtol=1e-5, atol=0, equal_nan=True)


def test_no_tokens_and_autocast():
    assert linear_cross_entropy(HIDDEN[:0], split(WEIGHT), TARGET[:0]) == 0
    assert cross_entropy(split(LOGITS[:0], 1), TARGET[:0]) == 0
    with torch.autocast("cpu"):
        assert_same(
            lambda h, w: linear_cross_entropy(h, w, TARGET),
            lambda h, w: F.cross_entropy(h @ w.T, TARGET),
            [HIDDEN.float(), WEIGHT.float()],
            [..., 0],
            rtol=0.02,
            atol=0.01,
        )


def test_a_column_parallel_layer_agrees_with_loss_parallel():
    torch.manual_seed(0)
    style = ColwiseParallel(output_layouts=Shard(-1), use_local_output=False)
    layer = parallelize_module(nn.Linear(WIDTH, CLASSES).double(), MESH, style)

    def results(loss):
        hidden = HIDDEN.clone().requires_grad_()
        value = loss(hidden)
        found = value, *torch.autograd.grad(value, [hidden, *layer.parameters()])
        return [each.full_tensor() if isinstance(each, DTensor) else each for each in found]

    with loss_parallel():
        expected = results(lambda h: F.cross_entropy(layer(h), TARGET))
    assert_close(results(lambda h: cross_entropy(layer(h), TARGET)), expected)
    assert_close(
        results(lambda h: cross_entropy(Head(h, layer.weight, layer.bias), TARGET)), expected
    )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("by_data", [1, RANKS] + [2] * (RANKS == 4))
def test_with_a_group(by_data, reduction):
    mesh = init_device_mesh("cpu", (by_data, RANKS // by_data), mesh_dim_names=("data", "words"))
    rows = torch.arange(ROWS).tensor_split([3, 3, 8][: by_data - 1])[mesh.get_local_rank("data")]
    expected = with_gradients(
        lambda w: F.cross_entropy(HIDDEN @ w.T, TARGET, reduction=reduction), WEIGHT
    )
    # Ranks that share their tokens may be in the group too, and those tokens count once.
    for group in (mesh.get_group("data"), WORLD):
        loss, gradient = with_gradients(
            lambda w, group=group: linear_cross_entropy(
                HIDDEN[rows], w, TARGET[rows], reduction=reduction, group=group
            ),
            split(WEIGHT, mesh=mesh["words"]),
        )
        gradient = gradient.full_tensor() / by_data
        distributed.all_reduce(gradient, group=mesh.get_group("data"))
        assert_close([loss, gradient], expected)


def test_only_a_few_numbers_are_sent_for_each_token(monkeypatch):
    sent = []

    def counted(send, position):
        return lambda *given, **options: (
            sent.append(given[position].numel()) or send(*given, **options)
        )

    monkeypatch.setattr(distributed, "all_reduce", counted(distributed.all_reduce, 0))
    monkeypatch.setattr(distributed, "all_gather", counted(distributed.all_gather, 1))
    logits = split(random(ROWS, 500), 1)
    with Watch() as watch:
        with_gradients(lambda z: cross_entropy(z, TARGET), logits)
    assert sum(sent) == 5 * ROWS + 8
    assert not [name for name in watch.collectives if "functional" in name], "DTensor sent more"
    sent.clear()
    with_gradients(
        lambda h, w: linear_cross_entropy(h, w, TARGET), HIDDEN, split(random(500, WIDTH))
    )
    assert sum(sent) <= (11 + WIDTH) * ROWS + 8


def test_it_compiles_whole():
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, backend="aot_eager")
    assert_same(
        lambda h, w: compiled(h, w, TARGET),
        lambda h, w: F.cross_entropy(h @ w.T, TARGET),
        [HIDDEN, WEIGHT],
        [..., 0],
    )


def test_a_weight_that_fsdp_has_sharded_is_refused_where_the_tokens_differ():
    weight = fully_shard(nn.Linear(WIDTH, CLASSES).double()).weight
    uneven = {2: [3, 7], 3: [3, 7, 0]}[RANKS]
    for hidden, target in [
        (HIDDEN + (RANK == 1) * 1e-3, TARGET),
        (HIDDEN[:1] * (1 + RANK), None),
        (HIDDEN, TARGET.roll(RANK)),
        (mine(HIDDEN, uneven), mine(TARGET, uneven)),
    ]:
        with pytest.raises(REFUSAL, match=r"hold different tokens\. Under fully_shard"):
            token_stats(Head(hidden, weight), target)
    mesh = init_device_mesh("cpu", (RANKS, 1), mesh_dim_names=("replicate", "shard"))
    weight = fully_shard(nn.Linear(WIDTH, CLASSES).double(), mesh=mesh).weight
    with pytest.raises(REFUSAL, match="hold different tokens"):
        linear_cross_entropy(HIDDEN + RANK, weight, TARGET)


def test_shards_that_are_not_the_dtensors_own_are_refused():
    logits = DTensor.from_local(random(ROWS, CLASSES + RANK), MESH, [Shard(1)])
    with pytest.raises(REFUSAL, match="shape and stride"):
        cross_entropy(logits, TARGET)


def test_what_has_no_right_answer_is_refused():
    logits, head = split(LOGITS, 1).requires_grad_(), Head(HIDDEN, split(WEIGHT))
    whole = LOGITS.clone().requires_grad_()
    for call, message in [
        (lambda: cross_entropy(split(LOGITS, 0), TARGET), "must be sharded by word"),
        (lambda: Head(HIDDEN, split(WEIGHT, 1)), "must be sharded by word"),
        (lambda: Head(HIDDEN, split(WEIGHT, None)), "must be sharded by word"),
        (lambda: Head(split(HIDDEN), WEIGHT), "hidden is a DTensor"),
        (lambda: cross_entropy(logits, split(TARGET)), "needs all of it"),
        (lambda: cross_entropy(logits, TARGET, token_weight=split(random(ROWS))), "all of it"),
        (lambda: distillation_loss(LOGITS, teacher=head), "Shard both"),
        (lambda: token_stats(logits, teacher=whole), "Detach it"),
        (lambda: token_stats(logits, teacher=split(random(ROWS, 9), 1), vocab_size=5), "alike"),
        (lambda: crossent.entropy(head), "only the losses"),
        (head.logits, "hidden must be one too"),
        (lambda: cross_entropy(logits, logits.exp()).backward(), "only first derivatives"),
        (
            lambda: torch.autograd.grad(cross_entropy(logits, TARGET), logits, create_graph=True),
            "only first derivatives",
        ),
    ]:
        with pytest.raises(CrossentError, match=message):
            call()


def test_a_group_is_found_by_its_name():
    assert group_named(WORLD.group_name) is WORLD
