"""`binary_cross_entropy_with_logits` against PyTorch's, and against mpmath where that fails."""

import inspect
from math import inf, nan

import mpmath
import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE
from torch.testing import assert_close
from training import assert_same, random, with_gradients

from crossent import CrossentError
from crossent.torch import binary_cross_entropy_with_logits as ours

theirs = F.binary_cross_entropy_with_logits
LOGITS, SOFT = random(3, 5, 7, spread=3), random(3, 5, 7, seed=1).sigmoid()
HARD = SOFT.round()


@pytest.fixture(params=["PyTorch's", "own"])
def either_path(request, monkeypatch):
    if request.param == "own":
        monkeypatch.setattr("crossent.torch.binary._SMALL", -1)


def test_the_signature_is_pytorchs():
    def defaults(function):
        return [(n, p.default) for n, p in inspect.signature(function).parameters.items()]

    assert defaults(ours) == defaults(theirs)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("target", [HARD, SOFT, 3 * SOFT - 1], ids=["hard", "soft", "any"])
@pytest.mark.parametrize(
    "weights",
    [
        {},
        {"pos_weight": random(7).exp()},
        {"weight": random(3, 1, 1)},
        {"weight": random(3, 5, 7), "pos_weight": random().exp()},
    ],
    ids=["plain", "by class", "by row", "both"],
)
def test_it_agrees_with_pytorch(backend, reduction, target, weights):
    options = {"reduction": reduction, **weights}
    assert_same(
        lambda z: ours(z, target, **options), lambda z: theirs(z, target, **options), LOGITS
    )


@pytest.mark.parametrize(
    "view", [lambda t: t[0, 0, 0], lambda t: t[0, 0], lambda t: t[..., :1], lambda t: t.mT[:, ::2]]
)
def test_any_shape_and_layout(backend, view):
    assert_same(lambda z: ours(view(z), view(SOFT)), lambda z: theirs(view(z), view(SOFT)), LOGITS)


def test_no_elements(either_path):
    for reduction in ("mean", "sum", "none"):
        found = [f(LOGITS[:0], SOFT[:0], reduction=reduction) for f in (ours, theirs)]
        assert_close(*found, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.long, torch.bfloat16])
def test_targets_of_other_types(backend, dtype):
    assert_same(lambda z: ours(z, HARD.to(dtype)), lambda z: theirs(z, HARD), LOGITS)


def test_the_rarer_derivatives(backend):
    assert_same(ours, theirs, LOGITS, SOFT)
    tensors = [each[0, :2].clone().requires_grad_() for each in (LOGITS, SOFT)]
    assert torch.autograd.gradgradcheck(ours, tensors, fast_mode=True)
    assert_close(torch.vmap(ours)(LOGITS, SOFT), torch.vmap(theirs)(LOGITS, SOFT))


def test_confident_predictions_keep_their_digits(backend):
    z = torch.tensor([-80.0, -20, 20, 80], requires_grad=True)
    loss = ours(z, (z > 0).float(), reduction="none")
    loss.sum().backward()
    odds = [mpmath.exp(-abs(each)) for each in z.tolist()]
    close = {"rel": 1e-5, "abs": 0}
    assert loss.tolist() == pytest.approx([float(mpmath.log1p(e)) for e in odds], **close)
    assert z.grad.abs().tolist() == pytest.approx([float(e / (1 + e)) for e in odds], **close)


def test_infinite_logits_cost_their_limit(either_path):
    z = torch.tensor([inf, -inf, inf, -inf, nan], requires_grad=True)
    loss = ours(z, torch.tensor([1.0, 0, 0, 1, 1]), reduction="none")
    loss.sum().backward()
    assert_close(loss, torch.tensor([0, 0, inf, inf, nan]), equal_nan=True)
    assert_close(z.grad, torch.tensor([0, 0, 1, -1, nan]), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_rounded_once(either_path, dtype):
    z, target, pos_weight = LOGITS.to(dtype), SOFT.to(dtype), random(7).exp().to(dtype)
    found = with_gradients(lambda z: ours(z, target, pos_weight=pos_weight), z)
    wide = with_gradients(
        lambda z: theirs(z, target.double(), pos_weight=pos_weight.double()), z.double()
    )
    rounding = {"rtol": torch.finfo(dtype).eps, "atol": 1e-7}
    assert_close(found, [each.to(dtype) for each in wide], **rounding)
    assert ours(z, target.float()).dtype == ours(z.float(), target).dtype == torch.float32
    with torch.autocast(DEVICE, dtype):
        assert_close(ours(z, target), theirs(z, target))


@pytest.mark.filterwarnings("ignore:size_average")
def test_the_deprecated_reductions(either_path):
    assert_close(ours(LOGITS, SOFT, None, False), theirs(LOGITS, SOFT, reduction="sum"))
    assert_close(ours(LOGITS, SOFT, reduce=False), theirs(LOGITS, SOFT, reduction="none"))


def test_it_compiles_whole():
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    options = {"pos_weight": random(7).exp()}
    assert_same(
        lambda z: compiled(z, SOFT, **options), lambda z: theirs(z, SOFT, **options), LOGITS
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": SOFT[0]}, r"target has shape \(5, 7\)"),
        ({"target": None}, "target must be a plain tensor"),
        ({"input": HARD.long()}, "floating-point"),
        ({"weight": random(5)}, "weight has shape"),
        ({"pos_weight": random(2, 3, 5, 7)}, "does not broadcast"),
        ({"pos_weight": 2.0}, "pos_weight must be a plain tensor"),
        ({"reduction": "average"}, "reduction"),
    ],
)
def test_bad_arguments(either_path, options, message):
    with pytest.raises(CrossentError, match=message):
        ours(**{"input": LOGITS, "target": SOFT} | options)
