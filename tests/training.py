"""What the tests of the training losses share."""

import torch
from torch.testing import assert_close


def random(*shape, dtype=torch.float64, seed=0, spread=1.0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return (spread * torch.randn(shape, generator=generator, dtype=torch.float64)).to(dtype)


def labels(classes, *shape, ignored=0.25):
    generator = torch.Generator().manual_seed(classes)
    target = torch.randint(classes, shape, generator=generator)
    return target.where(torch.rand(shape, generator=generator) >= ignored, -100)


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
