"""The generalised Jensen–Shannon divergence and its gradient, against mpmath and PyTorch."""

from math import inf, log

import mpmath
import pytest
import torch
from torch.testing import assert_close
from training import assert_same, js, random, with_gradients

import crossent
from crossent import Logits
from crossent.kernels import is_compiled
from crossent.kernels.backends.autograd import launch
from crossent.torch import Head, distillation_loss, token_stats


def exact(teacher, student, beta):
    """One row's divergence, and then its gradient by the student's logits."""

    def softmax(logits):
        weights = [mpmath.exp(z) for z in logits]
        return [each / sum(weights) for each in weights]

    def divergence(*logits):
        pairs = zip(softmax(teacher.tolist()), softmax(logits), strict=True)
        shares = mpmath.mpf(beta), 1 - mpmath.mpf(beta)
        return sum(
            share * x * mpmath.log(x / mpmath.fdot(shares, pair))
            for pair in pairs
            for share, x in zip(shares, pair, strict=True)
            if x
        )

    with mpmath.workdps(80):
        z, step = [mpmath.mpf(each) for each in student.tolist()], mpmath.mpf(10) ** -25
        value = divergence(*z)
        moved = [divergence(*z[:n], z[n] + step, *z[n + 1 :]) for n in range(len(z))]
        slopes = [float((each - value) / step) for each in moved]
    return float(value), torch.tensor(slopes, dtype=student.dtype)


@pytest.mark.parametrize("beta", [1e-6, 0.1, 0.45, 0.5, 0.9, 1 - 1e-6])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_it_keeps_its_digits_from_near_equality_to_ruled_out_outcomes(backend, dtype, beta):
    gaps = torch.tensor([1e-5, 1e-3, 0.1, 0.5, 1, 3, 20, 1, 1], dtype=dtype)[:, None]
    teacher = random(9, 12, dtype=dtype)
    student = teacher + gaps * random(9, 12, dtype=dtype, seed=1)
    teacher[-1, :3], student[-2:, 2:5] = -inf, -inf
    student.requires_grad_()
    found = distillation_loss(student, teacher=teacher, direction="js", beta=beta, reduction="none")
    (gradients,) = torch.autograd.grad(found.sum(), student)
    rounding = 100 * torch.finfo(dtype).eps
    for row in range(9):
        value, gradient = exact(teacher[row], student[row], beta)
        assert found[row].item() == pytest.approx(value, rel=rounding, abs=0), row
        # NumPy computes in float64, and so the backward pass sees the normalisers newly rounded.
        floor = 0 if is_compiled(1) else beta * (1 - beta) * 0.01
        size = max(gradient.abs().max().item(), floor)
        assert_close(gradients[row], gradient, rtol=0, atol=rounding * size)


def test_its_ends(backend):
    def both(z):
        teacher = torch.tensor([[0.0, -inf, -inf], [1, 2, -inf]])
        return distillation_loss(z, teacher=teacher, direction="js", beta=0.2, reduction="none")

    found, gradient = with_gradients(both, torch.tensor([[-inf, 0.0, 1], [1, 2, -inf]]))
    assert found.tolist() == [pytest.approx(-0.2 * log(0.2) - 0.8 * log(0.8)), 0]
    assert gradient.abs().max() < 1e-7
    assert both(torch.tensor([[inf, 0, 0], [torch.nan, 0, 0]])).isnan().all()


def test_the_teachers_gradient_and_second_derivatives(backend):
    def ours(teacher, student):
        return token_stats(student, teacher=teacher, direction="js", beta=0.2).kl

    tensors = random(3, 5).requires_grad_(), random(3, 5, seed=1).requires_grad_()
    assert_same(ours, lambda p, q: js(p, q, 0.2), *tensors)
    assert torch.autograd.gradgradcheck(ours, tensors, fast_mode=True)


@pytest.mark.parametrize("logits", [lambda h, w: Logits(h @ w.T), Head], ids=["logits", "head"])
def test_the_measure_has_the_fused_gradient(backend, logits, monkeypatch):
    monkeypatch.delattr(launch, "vjp")
    other, tensors = random(4, 9), (random(4, 3), random(9, 3), random(4, 3, seed=1))
    assert_same(
        lambda h, w, g: crossent.js_divergence(logits(h, w), logits(g, w)),
        lambda h, w, g: js(h @ w.T, g @ w.T, 0.5),
        *tensors,
    )
    assert_same(
        lambda h, w: crossent.js_divergence(other.softmax(-1), logits(h, w)),
        lambda h, w: js(other, h @ w.T, 0.5),
        *tensors[:2],
    )
