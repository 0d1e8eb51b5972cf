"""What the tests of the training losses share."""

import torch
from devices import DEVICE
from torch.testing import assert_close


def random(*shape, dtype=torch.float64, seed=0, spread=1.0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    normal = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
    return (spread * normal).to(DEVICE, dtype)


def labels(classes, *shape, ignored=0.25):
    generator = torch.Generator().manual_seed(classes)
    target = torch.randint(classes, shape, generator=generator, device="cpu")
    kept = torch.rand(shape, generator=generator, device="cpu") >= ignored
    return target.where(kept, -100).to(DEVICE)


def with_gradients(function, *tensors):
    """The result, and the gradients of an uneven weighting of it."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    weighting = random(*result.shape, dtype=torch.bfloat16, seed=5).to(result.dtype)
    gradients = torch.autograd.grad(result, leaves, weighting, materialize_grads=True)
    return [result.detach(), *gradients]


def assert_same(ours, theirs, *tensors, rtol=1e-10, atol=1e-12):
    assert_close(
        with_gradients(ours, *tensors), with_gradients(theirs, *tensors), rtol=rtol, atol=atol
    )


def kl(p_logits, q_logits):
    return (p_logits.softmax(-1) * (p_logits.log_softmax(-1) - q_logits.log_softmax(-1))).sum(-1)


def js(p_logits, q_logits, beta):
    mixture = (beta * p_logits.softmax(-1) + (1 - beta) * q_logits.softmax(-1)).log()
    return beta * kl(p_logits, mixture) + (1 - beta) * kl(q_logits, mixture)
