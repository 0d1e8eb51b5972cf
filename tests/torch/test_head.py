"""The core measures on tensors and heads, and what a head costs."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from devices import AS_ON_A_GPU, CHOSEN, DEVICE
from torch.testing import assert_close
from training import assert_same, kl, labels, random, with_gradients

import crossent
from crossent import CrossentError, Logits
from crossent.kernels.backends import reference
from crossent.torch import Head, cross_entropy, distillation_loss, token_stats

CLASSES = 75
TARGET = labels(CLASSES, 3, 7, ignored=0)
OTHER = random(3, 8, CLASSES)[:, 1:]
SOFT = OTHER.softmax(-1)
LAYER = random(3, 7, 6), random(CLASSES, 6), random(CLASSES)


def js(z, w):
    mean = (z.softmax(-1) + w.softmax(-1)).log()
    return (kl(z, mean) + kl(w, mean)) / 2


def nll(z):
    return F.cross_entropy(z.mT, TARGET, reduction="none")


def cross(z, w):
    return -(z.softmax(-1) * w.log_softmax(-1)).sum(-1)


MEASURES = {
    "entropy": (crossent.entropy, lambda z: cross(z, z)),
    "nll": (lambda q: crossent.nll(TARGET, q), nll),
    "log loss": (lambda q: crossent.log_loss(TARGET, q), lambda z: nll(z).mean()),
    "cross-entropy of q": (lambda q: crossent.cross_entropy(SOFT, q), lambda z: cross(OTHER, z)),
    "cross-entropy of p": (
        lambda p: crossent.cross_entropy(p, SOFT[0, 0]),
        lambda z: cross(z, OTHER[0, 0]),
    ),
    "kl of q": (lambda q: crossent.kl_divergence(Logits(OTHER), q), lambda z: kl(OTHER, z)),
    "kl of p": (lambda p: crossent.kl_divergence(p, Logits(OTHER)), lambda z: kl(z, OTHER)),
    "both sides": (lambda p: crossent.cross_entropy(p, p), lambda z: cross(z, z)),
    "binary": (
        lambda q: crossent.binary_cross_entropy(SOFT, q),
        lambda z: F.binary_cross_entropy_with_logits(z, SOFT, reduction="none"),
    ),
    "js": (lambda p: crossent.js_divergence(p, Logits(OTHER)), lambda z: js(z, OTHER)),
}


@pytest.mark.parametrize("name", MEASURES)
def test_measures_of_logits_and_of_a_head(backend, name):
    ours, theirs = MEASURES[name]
    assert_same(lambda z: ours(Logits(z)), theirs, F.linear(*LAYER))
    assert_same(
        lambda *layer: ours(Head(*layer, scale=0.7, softcap=4, tile_bytes=4 * 8 * CLASSES)),
        lambda *layer: theirs(4 * torch.tanh(0.7 * F.linear(*layer) / 4)),
        *LAYER,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_large_tensors_take_the_kernels_in_any_type(dtype, monkeypatch):
    z, w = random(50, 1001, dtype=dtype), random(1001, dtype=dtype)
    exact = with_gradients(kl, z.double(), w.double())
    if CHOSEN != "reference":
        monkeypatch.delattr(reference, "run")
    with torch.autocast(DEVICE):
        found = with_gradients(lambda z, w: crossent.kl_divergence(Logits(z), Logits(w)), z, w)
    assert [each.dtype for each in found] == [torch.float32, dtype, dtype]
    for ours, true in zip(found, exact, strict=True):
        assert_close(ours, true.to(ours.dtype), rtol=max(1e-5, torch.finfo(dtype).eps), atol=1e-7)


def test_wide_heads_over_several_blocks_and_tiles():
    target = labels(4500, 150)
    assert_same(
        lambda *layer: cross_entropy(Head(*layer, tile_bytes=2**21), target),
        lambda *layer: F.cross_entropy(F.linear(*layer), target),
        *(
            random(*shape, dtype=torch.float32, spread=0.3)
            for shape in [(150, 200), (4500, 200), (4500,)]
        ),
        rtol=1e-5,
        atol=1e-7,
    )


@pytest.fixture
def multiplied(monkeypatch):
    """The number of rows in each matrix product."""
    rows, products = [], Head(*LAYER)._products
    for name, position in [("fill_logits", 0), ("hidden_gradient", 0), ("add_weight_gradient", 1)]:

        def counted(*arguments, product=getattr(products, name), position=position):  # noqa: B008
            rows.append(len(arguments[position]))
            return product(*arguments)

        monkeypatch.setattr(products, name, counted)
    return rows


@pytest.mark.parametrize(
    ("loss", "trained", "count"),
    [
        (cross_entropy, "hw", 3),
        (cross_entropy, "h", 2),
        (cross_entropy, "w", 2),
        (torch.no_grad()(cross_entropy), "hw", 1),
        (lambda head, y: cross_entropy(head, y, token_weight=random(3, 7), z_loss=0.1), "hw", 3),
        (lambda head, y: distillation_loss(head, teacher=head, target=y), "hw", 4),
        (lambda head, y: token_stats(head, y).entropy.sum(), "hw", 4),
    ],
)
def test_the_products_that_a_loss_costs(multiplied, loss, trained, count):
    hidden, weight = (
        t.clone().requires_grad_(n in trained) for t, n in zip(LAYER, "hw", strict=False)
    )
    target = labels(CLASSES, 3, 7)
    result = loss(Head(hidden, weight, tile_bytes=4 * 8 * CLASSES), target)
    if result.requires_grad:
        (2 * result).backward()
    assert sum(multiplied) == count * (target.numel() if AS_ON_A_GPU else (target != -100).sum())
    assert max(multiplied) <= 4


@pytest.mark.parametrize("trained", [0, 1])
def test_the_other_gradient_is_right_when_one_is_frozen(trained):
    def of(logits):
        return lambda t: cross_entropy(logits(*LAYER[:trained], t, *LAYER[trained + 1 :]), TARGET)

    assert_same(of(Head), of(lambda *layer: F.linear(*layer).mT), LAYER[trained])


def test_backward_twice_and_through_a_checkpoint():
    layer = [tensor.clone().requires_grad_() for tensor in LAYER]
    expected = torch.autograd.grad(5 * nll(F.linear(*layer)).mean(), layer)
    loss = cross_entropy(Head(*layer), TARGET)
    (2 * loss).backward(retain_graph=True)
    (3 * loss).backward()
    assert_close([tensor.grad for tensor in layer], expected)
    loss = torch.utils.checkpoint.checkpoint(
        lambda *layer: cross_entropy(Head(*layer), TARGET), *layer, use_reentrant=False
    )
    assert_close(torch.autograd.grad(5 * loss, layer), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Head(LAYER[0], LAYER[1].T), "must be"),
        (lambda: Head(*LAYER[:2], LAYER[2][1:]), "bias has shape"),
        (lambda: Head(LAYER[0], torch.nn.Linear(6, 9)), "takes tensors"),
        (lambda: Head(*LAYER, scale=-1), "scale"),
        (lambda: crossent.entropy(Head(LAYER[0].float(), LAYER[1])), "one floating-point type"),
        (lambda: crossent.surprise(Head(*LAYER)), "one value for each row"),
        (lambda: crossent.entropy(Head(*LAYER), axis=0), "another axis"),
        (lambda: crossent.entropy(Head(LAYER[0] / 0 * 0, LAYER[1])), r"row \(0, 0\) of p has NaN"),
        (lambda: crossent.nll(TARGET + CLASSES, Head(*LAYER)), "not a column"),
    ],
)
def test_bad_heads(call, message):
    with pytest.raises(CrossentError, match=message):
        call()


MASK = TARGET != -100


@pytest.mark.parametrize(
    "index",
    [0, (1, 2), np.s_[:, :-1], np.s_[..., 1:, :], np.s_[1, ...], np.s_[None], [2, 0], MASK, ...],
    ids=str,
)
def test_a_head_is_indexed_as_its_logits_are(index):
    def entropy(logits):
        return token_stats(logits[index]).entropy

    assert_same(
        lambda *layer: entropy(Head(*layer, scale=0.7, softcap=4)),
        lambda *layer: entropy(4 * torch.tanh(0.7 * F.linear(*layer) / 4)),
        *LAYER,
    )


@pytest.mark.parametrize("index", [np.s_[..., :3], np.s_[:, :, 0], np.s_[..., None], 99], ids=str)
def test_an_index_cannot_reach_the_outcomes(index):
    with pytest.raises(crossent.ShapeError, match="a Head"):
        Head(*LAYER)[index]
