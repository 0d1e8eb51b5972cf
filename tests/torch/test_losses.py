"""The drop-in losses against PyTorch's."""

import inspect
from math import inf, nan

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE
from torch.testing import assert_close
from training import assert_same, labels, random, with_gradients

from crossent import CrossentError
from crossent.torch import CrossEntropyLoss, Head, cross_entropy, linear_cross_entropy

CLASSES = 75
WEIGHT = random(CLASSES).abs()
OPTIONS = [
    {},
    {"weight": WEIGHT},
    {"label_smoothing": 0.1},
    {"weight": WEIGHT, "label_smoothing": 0.3},
]
REDUCTIONS = ["mean", "sum", "none"]
LINEAR = getattr(F, "linear_cross_entropy", None)
with_linear = pytest.mark.skipif(LINEAR is None, reason="this PyTorch has no linear_cross_entropy")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cross_entropy, F.cross_entropy),
        (CrossEntropyLoss, torch.nn.CrossEntropyLoss),
        pytest.param(linear_cross_entropy, LINEAR, marks=with_linear),
    ],
)
def test_signatures_begin_as_pytorchs(ours, theirs):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (ours, theirs)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
@pytest.mark.parametrize("soft", [False, True])
def test_every_option_on_logits_and_on_a_head(backend, soft, options, reduction):
    # Soft targets are taken as they are given, whatever they sum to.
    target = random(23, CLASSES).relu() if soft else labels(CLASSES, 23)
    options = options | {"reduction": reduction}

    def theirs(*layer):
        return F.cross_entropy(F.linear(*layer), target, **options)

    layer = random(23, 6), random(CLASSES, 6), random(CLASSES)
    assert_same(lambda *layer: cross_entropy(F.linear(*layer), target, **options), theirs, *layer)
    assert_same(
        lambda *layer: cross_entropy(Head(*layer, tile_bytes=5 * 8 * CLASSES), target, **options),
        theirs,
        *layer,
    )


@pytest.mark.parametrize("shape", [(CLASSES,), (3, CLASSES, 41), (2, CLASSES, 3, 5), (0, CLASSES)])
def test_extra_dimensions(backend, shape):
    target = labels(CLASSES, *shape[:1], *shape[2:]) if len(shape) > 1 else torch.tensor(3)
    assert_same(
        lambda z: CrossEntropyLoss(WEIGHT, reduction="none")(z, target),
        lambda z: F.cross_entropy(z, target, WEIGHT, reduction="none"),
        random(*shape),
    )


@with_linear
@pytest.mark.parametrize("positions", [(), (4,)])
def test_linear_cross_entropy(positions):
    target = labels(CLASSES, 9, *positions, ignored=0)

    def of(loss):
        return lambda h, w, b: loss(h, w, target, linear_bias=b, ignore_index=int(target.max()))

    layer = random(9, 6), random(CLASSES, *positions, 6), random(CLASSES, *positions)
    assert_same(of(linear_cross_entropy), of(LINEAR), *layer)


@with_linear
def test_one_unbatched_token(backend):
    def of(loss):
        return lambda h, w: loss(h, w, torch.tensor(3), label_smoothing=np.float32(0.25))

    assert_same(of(linear_cross_entropy), of(LINEAR), random(6), random(CLASSES, 6))


def test_a_mean_with_nothing_to_divide_by_is_nan():
    z, target = torch.zeros(5, 3), torch.zeros(5, dtype=torch.long)
    assert cross_entropy(z, target, torch.tensor([0.0, 1, 1]), label_smoothing=0.1).isnan()
    assert cross_entropy(z, target, token_count=0).isnan()
    assert cross_entropy(z, target - 100, token_count=0) == 0


def test_a_soft_cap_does_not_hide_overflow():
    assert cross_entropy(torch.tensor([[inf, 0.0]]), torch.tensor([0]), softcap=30).isnan()


def test_soft_targets_are_differentiable(own_operators):
    hidden, weight, target = random(9, 6), random(CLASSES, 6), random(9, CLASSES).softmax(-1)
    for logits in (Head, F.linear):
        assert_same(
            lambda h, w, t, logits=logits: cross_entropy(logits(h, w), t, WEIGHT),
            lambda h, w, t: F.cross_entropy(F.linear(h, w), t, WEIGHT),
            *(hidden, weight, target),
        )


@pytest.mark.parametrize("logits", [Head, F.linear])
def test_z_loss_soft_cap_and_token_weights(backend, logits):
    target = labels(CLASSES, 23)

    def ours(h, w, token_weight):
        options = {"z_loss": 0.1, "softcap": 3, "token_weight": token_weight}
        return cross_entropy(logits(h, w), target, **options)

    def theirs(h, w, token_weight):
        z = 3 * torch.tanh(F.linear(h, w) / 3)
        each = F.cross_entropy(z, target, reduction="none") + 0.1 * z.logsumexp(-1) ** 2
        return (each * token_weight)[target != -100].mean()

    assert_same(ours, theirs, random(23, 6), random(CLASSES, 6), random(23))


@pytest.mark.parametrize("logits", [Head, F.linear])
def test_uneven_batches_accumulate_to_one(logits):
    target = labels(CLASSES, 23)
    target[:2] = -100

    def ours(h, w):
        count, parts = (target != -100).sum(), [2, 5, 16]
        batches = zip(h.split(parts), target.split(parts), strict=True)
        return sum(cross_entropy(logits(h, w), y, token_count=count) for h, y in batches)

    assert_same(
        ours, lambda h, w: F.cross_entropy(h @ w.T, target), random(23, 6), random(CLASSES, 6)
    )


@pytest.fixture(params=[8, 2200], ids=["small", "large"])
def rows(request):
    return request.param


def test_only_the_target_is_possible(rows):
    z = torch.full((rows, 1001), -inf)
    z[:, 900] = 2.0
    for target in (torch.full((rows,), 900), z.softmax(-1)):
        loss, gradient = with_gradients(lambda z, target=target: cross_entropy(z, target), z)
        assert (loss, gradient.abs().max()) == (0, 0)


def test_every_target_ignored_is_zero_and_attached(rows):
    target = torch.full((rows,), -100)
    for logits in (Head, F.linear):
        layer = random(rows, 4, dtype=torch.float32), random(1001, 4, dtype=torch.float32)
        found = with_gradients(lambda *layer, of=logits: cross_entropy(of(*layer), target), *layer)
        assert [each.abs().max() for each in found] == [0, 0, 0]


@pytest.mark.parametrize("bad", [nan, inf])
def test_nan_and_infinite_logits_are_passed_on(rows, bad):
    z = random(rows, 1001, dtype=torch.float32)
    z[2, 17] = bad
    loss, gradient = with_gradients(lambda z: cross_entropy(z, labels(1001, rows, ignored=0)), z)
    assert loss.isnan()
    assert gradient.isnan().any(-1).nonzero().tolist() == [[2]]


def test_the_logits_are_unchanged_and_backward_can_repeat(rows):
    z = random(rows, 1001, dtype=torch.float32).requires_grad_()
    before, loss = z.detach().clone(), cross_entropy(z, labels(1001, rows))
    first, second = (torch.autograd.grad(loss, z, retain_graph=True) for _ in "12")
    assert_close([z, first], [before, second], rtol=0, atol=0)


def test_a_bfloat16_gradient_is_rounded_once(rows):
    z = torch.zeros(rows, 1001, dtype=torch.bfloat16)
    z[:, 0] = 13.8125  # The target's probability is 0.999.
    target = torch.zeros(rows, dtype=torch.long)
    _, ours = with_gradients(lambda z: cross_entropy(z, target), z)
    _, exact = with_gradients(lambda z: F.cross_entropy(z, target), z.double())
    assert_close(ours, exact.bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("head", [False, True])
def test_no_less_accurate_than_pytorch(head, dtype):
    target = labels(5003, 200)
    tensors = (
        [random(200, 64), random(5003, 64, spread=0.4)] if head else [random(200, 5003, spread=3)]
    )
    tensors = [tensor.to(dtype) for tensor in tensors]

    def ours(*tensors):
        return cross_entropy(Head(*tensors) if head else tensors[0], target, reduction="none")

    def theirs(*tensors):
        return F.cross_entropy(F.linear(*tensors) if head else tensors[0], target, reduction="none")

    exact = with_gradients(theirs, *(tensor.double() for tensor in tensors))
    found = with_gradients(ours, *tensors), with_gradients(theirs, *tensors), exact
    for our, their, true in zip(*found, strict=True):
        assert our.dtype == their.dtype
        assert (our - true).norm() <= 1.1 * (their - true).norm()


def test_a_scaled_float16_loss_keeps_its_small_gradients():
    target, layer = labels(5003, 200), (random(200, 16, spread=0.1), random(5003, 16, spread=0.1))

    def scaled(logits):
        return lambda h, w: cross_entropy(logits(h, w), target, token_count=1e6) * 2.0**15

    with torch.autocast(DEVICE, torch.float16):
        *_, ours = with_gradients(scaled(Head), *(tensor.float() for tensor in layer))
    *_, exact = with_gradients(scaled(F.linear), *layer)
    assert (ours - exact).norm() < 2e-3 * exact.norm()


@pytest.mark.parametrize("logits", [Head, F.linear])
def test_under_autocast(rows, logits):
    target, layer = labels(1001, rows), (random(rows, 8).float(), random(1001, 8).float())
    with torch.autocast(DEVICE):
        assert_same(
            lambda h, w: cross_entropy(logits(h, w), target),
            lambda h, w: F.cross_entropy(F.linear(h, w), target),
            *layer,
            rtol=0.02,
            atol=2e-3,
        )


def test_offsets_beyond_two_to_the_31():
    # Untouched pages cost nothing, so only these rows take memory.
    z = torch.empty(2**31 + 2**20, dtype=torch.bfloat16).as_strided((3, 100_000), (2**30 + 9, 1))
    z.copy_(random(3, 100_000))
    target = torch.tensor([5, 99_999, 70_000])
    assert_same(
        lambda z: cross_entropy(z, target, reduction="none"),
        lambda z: F.cross_entropy(z.float(), target, reduction="none").bfloat16(),
        z,
        rtol=0.01,
        atol=0,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: {"target": y.index_fill(0, torch.tensor(3), 1001)}, r"target\[3\] is 1001"),
        (
            lambda y: {"target": y.index_fill(0, torch.tensor(3), -1)},
            "is -1, which is out of bounds",
        ),
        (lambda y: {"target": y[:, None]}, "target has shape"),
        (lambda y: {"target": y.float()}, "class indices"),
        (lambda y: {"target": y.tolist()}, "must be a tensor"),
        (lambda y: {"weight": torch.ones(3)}, "1001 classes"),
        (lambda y: {"token_weight": torch.ones(1)}, "token_weight has shape"),
        (lambda y: {"reduction": "average"}, "reduction must be"),
        (lambda y: {"reduction": "sum", "token_count": 3}, "token_count"),
        (lambda y: {"label_smoothing": -0.1}, "label_smoothing"),
        (lambda y: {"softcap": 0}, "softcap must be a positive"),
    ],
)
def test_bad_arguments(rows, change, message):
    target = labels(1001, rows)
    for logits in (torch.zeros(rows, 1001), Head(torch.zeros(rows, 2), torch.zeros(1001, 2))):
        with pytest.raises(CrossentError, match=message):
            cross_entropy(logits, **{"target": target} | change(target))
