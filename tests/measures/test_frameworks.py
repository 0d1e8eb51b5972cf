"""JAX and PyTorch arrays come back as they went in, and can be differentiated."""

from math import inf, log

import numpy as np
import pytest
from numpy.testing import assert_allclose

import crossent
from crossent import Counts, CrossentError, Logits

jax = pytest.importorskip("jax")
jnp = pytest.importorskip("jax.numpy")
torch = pytest.importorskip("torch")

random = np.random.default_rng(0)
A, B = random.uniform(0.1, 0.9, (2, 3, 4))
LABELS = np.array([0, 3, 1])
MEASURES = {
    "surprise": lambda a, b: crossent.surprise(a) * crossent.surprise(Logits(b), axis=0),
    "entropy": lambda a, b: crossent.entropy(Counts(a), base=2) * crossent.entropy(Logits(b)),
    "perplexity": lambda a, b: crossent.perplexity(Counts(a), Logits(b), axis=0),
    "kl of logits": lambda a, b: crossent.kl_divergence(Logits(a), Logits(b)),
    "kl of weights": lambda a, b: crossent.kl_divergence(a / a.sum(-1)[:, None], Counts(b)),
    "js": lambda a, b: crossent.js_divergence(Logits(a), Counts(b)),
    "decompose": lambda a, b: crossent.decompose(Counts(a), Counts(b)).kl_terms,
    "joint": lambda a, b: (
        crossent.mutual_information(Counts(a)) * crossent.conditional_entropy(Logits(b))
    ),
    "nll": lambda a, b: crossent.nll(LABELS, Logits(a)) * crossent.nll(LABELS, Counts(b)),
    "binary": lambda a, b: (
        crossent.binary_cross_entropy(a, b) * crossent.binary_cross_entropy(a, Logits(b))
    ),
    "log loss": lambda a, b: crossent.log_loss(LABELS, Logits(a), sample_weight=b[:, 0], clip=1e-9),
}


@pytest.mark.parametrize("name", MEASURES)
def test_torch_values_and_two_derivatives(name):
    measure, tensors = MEASURES[name], [torch.tensor(x, requires_grad=True) for x in (A, B)]
    assert_allclose(measure(*tensors).detach(), measure(A, B), rtol=1e-12)
    assert torch.autograd.gradcheck(measure, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(measure, tensors, fast_mode=True)


@pytest.mark.parametrize("name", MEASURES)
def test_jax_under_jit_and_grad(name):
    measure, tensor = MEASURES[name], torch.tensor(A, requires_grad=True)
    total = jax.jit(jax.value_and_grad(lambda a, b: measure(a, b).sum()))
    value, gradient = total(jnp.asarray(A), jnp.asarray(B))
    measure(tensor, torch.tensor(B)).sum().backward()
    assert value.dtype == jnp.float32
    assert_allclose(value, np.sum(measure(A, B)), rtol=1e-5)
    assert_allclose(gradient, tensor.grad, rtol=1e-4, atol=1e-5)


def gradients(function, values):
    tensor = torch.tensor(values, requires_grad=True)
    function(tensor).backward()
    return [tensor.grad, jax.jit(jax.grad(function))(jnp.asarray(values))]


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda z: crossent.entropy(Logits(z)), [0, 0, -inf], [0, 0, 0]),
        (lambda z: crossent.nll(1, Logits(z)), [0, 0, -inf], [0.5, -0.5, 0]),
        (lambda z: crossent.kl_divergence([1, 0, 0], Logits(z)), [0, 0, -inf], [-0.5, 0.5, 0]),
        (lambda p: crossent.cross_entropy(p, [0.5, 0.25, 0.25]), [1.0, 0, 0], [0, log(2), log(2)]),
        (lambda q: crossent.kl_divergence([1, 1e-30], q), [1, 1.5e-30], [0, 1 / 3]),
        (lambda z: crossent.log_loss([1, 1], Logits(z)), [0, inf], [-0.25, 0]),
    ],
)
def test_gradients_at_the_edges(function, values, expected):
    for gradient in gradients(function, values):
        assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize("measure", [crossent.kl_divergence, crossent.js_divergence])
def test_the_curvature_at_equality_is_the_fisher_information(measure):
    z = jnp.array([0.0, 0.0, -1.0])
    p = jax.nn.softmax(z)
    hessian = jax.jit(jax.hessian(lambda w: measure(Logits(z), Logits(w))))(z)
    scale = 1 if measure is crossent.kl_divergence else 1 / 4
    assert_allclose(hessian, scale * (jnp.diag(p) - jnp.outer(p, p)), atol=1e-6)


@pytest.mark.parametrize("array", [torch.tensor, jnp.asarray])
def test_values_at_hand_are_checked(array):
    with pytest.raises(CrossentError, match="row 1 of p sums to 7"):
        crossent.entropy(array([[0.5, 0.5], [3, 4]]))
    with pytest.raises(CrossentError, match="label 2 in row 0"):
        crossent.nll(array([2]), array([[0.5, 0.5]]))


def test_under_a_tracer_a_bad_row_is_nan():
    rows = [[0.5, 0.5], [3, 4], [1.5, -0.5]]
    expected = [log(2), np.nan, np.nan]
    assert_allclose(jax.jit(crossent.entropy)(jnp.asarray(rows)), expected)
    assert_allclose(torch.vmap(crossent.entropy)(torch.tensor(rows)), expected)
    labels, q = jnp.array([1, 2, -1]), jnp.full((3, 2), 0.5)
    assert_allclose(jax.jit(crossent.nll)(labels, q), expected)


def test_half_precision_is_computed_in_float32():
    p = torch.full((300,), 1 / 300, dtype=torch.bfloat16)
    for found in (crossent.entropy(p), crossent.entropy(jnp.full(300, 1 / 300, jnp.bfloat16))):
        assert "float32" in str(found.dtype)
        assert_allclose(found, log(300), rtol=1e-6)


def test_tensor_labels_do_not_round_the_predictions():
    y, q = [0, 1], np.array([1 - 1e-9, 0.5])
    assert_allclose(crossent.log_loss(torch.tensor(y), q), crossent.log_loss(y, q), rtol=1e-14)
    assert crossent.log_loss([0.0, 1.0], torch.tensor([0.5, 0.5])).dtype == torch.float32


def test_libraries_do_not_mix():
    with pytest.raises(CrossentError, match="cannot mix"):
        crossent.kl_divergence(torch.tensor([1.0]), jnp.array([1.0]))


@pytest.mark.parametrize("measure", [crossent.kl_divergence, crossent.js_divergence])
@pytest.mark.parametrize("gap", [1.0, 1e-4], ids=["distant", "close"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap], ids=["", "jit", "vmap"])
def test_jax_keeps_its_digits_on_either_branch(measure, gap, transform):
    p = np.array([[0.9, 0.1, 0], [0.05, 0.15, 0.8]])
    p, q = (each.astype(np.float32) for each in (p, p + gap * (p[::-1] / 2 + 1 / 6 - p)))
    assert_allclose(transform(measure)(jnp.asarray(p), jnp.asarray(q)), measure(p, q), rtol=1e-5)
