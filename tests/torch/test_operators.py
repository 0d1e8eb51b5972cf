"""The operators under PyTorch's checks, its compiler and its transforms."""

import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from training import assert_same, labels, random

import crossent
from crossent import Logits
from crossent.torch import Head, TopK, cross_entropy, distillation_loss, token_stats

pytestmark = pytest.mark.usefixtures("own_operators")

TARGET, TEACHER = labels(7, 5), random(5, 7)
TOP = TopK(*TEACHER.log_softmax(-1).topk(3))
LAYER = random(5, 3), random(7, 3)
LOSSES = {
    "logits": lambda h, w: cross_entropy(h @ w.T, TARGET, label_smoothing=0.1, softcap=2.0),
    "head": lambda h, w: cross_entropy(Head(h, w), TARGET, z_loss=0.1, token_weight=h[:, 0]),
    "stats": lambda h, w: torch.stack(token_stats(Head(h, w), TARGET, teacher=TEACHER)),
    "top-k": lambda h, w: distillation_loss(Head(h, w), teacher=TOP, temperature=2.0),
    "measures": lambda h, w: (
        crossent.kl_divergence(Logits(TEACHER), Logits(h @ w.T))
        + crossent.entropy(Head(h, w), base=2)
    ),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def leaves():
    return [tensor.clone().requires_grad_() for tensor in LAYER]


@each_loss
def test_first_second_batched_and_forward_derivatives(loss):
    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(loss, leaves(), check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(loss, leaves(), fast_mode=True)


@each_loss
def test_function_transforms(loss):
    hidden, weight = LAYER
    expected = torch.autograd.functional.jacobian(loss, LAYER)
    assert_close(torch.func.jacrev(loss, (0, 1))(*LAYER), expected)
    batched = torch.vmap(loss, (0, None))(torch.stack([hidden, -hidden]), weight)
    assert_close(batched[1], loss(-hidden, weight))


@each_loss
def test_compiles_as_one_graph(loss):
    assert_same(torch.compile(loss, fullgraph=True, backend="aot_eager"), loss, *LAYER)


def test_inductor_with_changing_sizes_and_options():
    def loss(h, w, target, z_loss):
        return cross_entropy(Head(h, w, softcap=9 * z_loss), target, z_loss=z_loss) + cross_entropy(
            h @ w.T, target, label_smoothing=z_loss
        )

    compiled = torch.compile(loss, fullgraph=True)
    for rows, z_loss in [(5, 0.1), (9, 0.2)]:
        layer, rest = (random(rows, 3), LAYER[1]), (labels(7, rows), z_loss)
        assert_same(
            lambda *t, rest=rest: compiled(*t, *rest), lambda *t, rest=rest: loss(*t, *rest), *layer
        )
    beyond = *(t.requires_grad_() for t in (random(9, 3), random(7, 3))), torch.full((9,), 7), 0.2
    if DEVICE == "cuda":
        assert compiled(*beyond).isnan()
    else:
        with pytest.raises(RuntimeError, match="out of bounds"):
            compiled(*beyond)


@pytest.mark.parametrize("name", ["logits", "head", "stats"])
def test_opcheck(name):
    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "crossent":
                calls.append((operator, args, torch.is_grad_enabled()))
            return operator(*args, **kwargs or {})

    with Record():
        result = LOSSES[name](*leaves())
        forward_calls = len(calls)
        result.sum().backward()
    assert forward_calls == 1
    for number, (operator, args, _) in enumerate(calls):

        def fresh(tensor, forward=number < forward_calls):
            return tensor.detach().requires_grad_(forward and tensor.requires_grad)

        torch.library.opcheck(
            operator, torch.utils._pytree.tree_map_only(torch.Tensor, fresh, args)
        )


def test_other_devices_use_the_reference():
    z, target = torch.zeros(5, 7, device="meta"), TARGET.to("meta")
    for loss in (
        cross_entropy(z, target),
        cross_entropy(Head(z, z.T @ z), target),
        crossent.entropy(Logits(z)),
    ):
        assert loss.device.type == "meta"
    assert_close(
        torch.vmap(cross_entropy)(TEACHER, torch.arange(5) + 3)[:4],
        F.cross_entropy(TEACHER[:4], torch.arange(4) + 3, reduction="none"),
    )
    assert torch.vmap(cross_entropy)(TEACHER, torch.arange(5) + 3)[4].isnan()
