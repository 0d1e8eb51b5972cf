"""Lazy logits against real ones: the same values and gradients, whatever is done to them."""

import copy
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from training import random
from transformers.trainer_pt_utils import LabelSmoother

import crossent
from crossent.torch import Head, cross_entropy, distillation_loss, token_stats
from crossent.torch.lazy import Origin, State, is_deferred, lazy

WORDS = 11
PARTS = [random(*shape).requires_grad_() for shape in [(2, 5, 4), (WORDS, 4), (WORDS,)]]
BY_WORD = random(1, WORDS).cos().requires_grad_()


def both():
    """Lazy logits, real ones, and the reasons for which the lazy ones have been built."""
    head, reasons = Head(*PARTS), []
    state = State(head, Origin(reasons.append), head.dtype, head.device, tracked=True)
    return lazy(state), F.linear(*PARTS), reasons


def target_for(logits):
    return torch.arange(logits.shape[:-1].numel()).view(logits.shape[:-1]) % WORDS


def check(function, builds=None):
    ours, theirs, reasons = both()
    found, expected = function(ours), function(theirs)
    if builds is not None:
        assert bool(reasons) == builds
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.requires_grad == expected.requires_grad
    assert_close(found.view_as(found), expected, rtol=1e-4, atol=1e-5)
    if expected.requires_grad:
        grads = [
            torch.autograd.grad(each.sin().sum(), [*PARTS, BY_WORD], materialize_grads=True)
            for each in (found, expected)
        ]
        assert_close(*grads, rtol=1e-3, atol=1e-4)


def mean_loss(z):
    return F.cross_entropy(z.reshape(-1, WORDS), target_for(z).flatten(), ignore_index=3)


STEPS = {
    "scaled": lambda z: z * 0.3,
    "scaled from the left": lambda z: 2 * z,
    "divided": lambda z: z / 3,
    "capped": lambda z: 2.0 * torch.tanh(z / 2.0),
    "shifted": lambda z: z + BY_WORD,
    "lowered": lambda z: z - BY_WORD,
    "by word": lambda z: BY_WORD * z,
    "added to itself": lambda z: z + z * 0.5,
    "narrowed": lambda z: z.float().double(),
    "sliced": lambda z: z[..., :2, :].contiguous(),
    "masked": lambda z: z[target_for(z) != 1],
    "flattened": lambda z: z.flatten(0, -2),
    "cloned": lambda z: z.clone(),
    "detached": lambda z: z.detach(),
}
OTHERS = {
    "negated": lambda z: -z,
    "negative factor": lambda z: z * -2,
    "normalised": lambda z: z.log_softmax(-1),
    "normalised by token": lambda z: z.log_softmax(0),
    "reordered": lambda z: z[..., torch.arange(WORDS).flip(0)],
    "in place": lambda z: z.clone().div_(2),
    "transposed": lambda z: z[None].transpose(0, 1).flatten(0, 1),
    "without gradients": torch.no_grad()(lambda z: z * 2),
}
ENDS = {
    "loss": mean_loss,
    "argmax": lambda z: z.argmax(-1),
    "smoother": lambda z: LabelSmoother(0.2)({"logits": z}, target_for(z)),
}


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("step", STEPS)
def test_what_models_and_losses_do_builds_nothing(step, end):
    check(lambda z: ENDS[end](STEPS[step](z)), builds=False)


@given(
    st.lists(st.sampled_from([*STEPS, *OTHERS]), max_size=4), st.sampled_from([*ENDS, "nothing"])
)
def test_any_chain_of_operations_gives_the_real_result(steps, end):
    def chain(z):
        for name in steps:
            z = (STEPS | OTHERS)[name](z)
        return ENDS.get(end, lambda z: z)(z)

    check(chain)


class Doubled(torch.autograd.Function):
    """Its forward pass keeps them lazy, and its gradient is its own."""

    @staticmethod
    def forward(ctx, logits):
        return 2 * logits

    @staticmethod
    def backward(ctx, grad):
        return -grad


def changed_through_a_view(z):
    before, copied = z[:, 1:], z[:, 1:].contiguous()
    z[0][..., 2] = 7
    return torch.cat([before, copied, z], 1)


def changed_after(select):
    """A view sees a later write to the logits, and a copy does not."""

    def read(z):
        selected = select(z)
        z.mul_(2)
        return selected

    return read


class Logged(torch.autograd.Function):
    """It reads its result before it returns it."""

    @staticmethod
    def forward(ctx, logits):
        result = 2 * logits
        result.max()
        return result

    @staticmethod
    def backward(ctx, grad):
        return -grad


def first_read_in(mode):
    def read(z):
        with mode():
            z[:, 1:].max()
        return z.exp()

    return read


def checkpointed(function):
    return partial(checkpoint, function, use_reentrant=False)


def as_a_leaf(z):
    leaf = z.detach()
    leaf.requires_grad = True
    (mean_loss(Doubled.apply(leaf)) + leaf.sin().sum()).backward()
    return leaf.grad


def reshaped_in_place(z):
    z.unsqueeze_(0)
    return z.view_as(z) + z.ndim


READS = {
    "a write after a mask": changed_after(lambda z: z[target_for(z) != 1]),
    "a write after a copy": changed_after(lambda z: z[:, 1:].reshape(-1, WORDS)),
    "a write after a view": changed_after(lambda z: z[1].contiguous().flatten(0, 0)),
    "a write after a view of a copy": lambda z: changed_after(lambda y: y.flatten(0, 1))(
        z[:, 1:].contiguous()
    ),
    "a function that reads its result": lambda z: Logged.apply(z).exp(),
    "first without gradients": first_read_in(torch.no_grad),
    "first in inference mode": first_read_in(torch.inference_mode),
    "in a checkpoint": checkpointed(lambda z: z.logsumexp(-1).sin()),
    "in a checkpoint, after its loss": checkpointed(lambda z: mean_loss(z) + z.exp().mean()),
    "after a checkpoint's loss": lambda z: checkpointed(mean_loss)(z) + z.exp().mean(),
    "after our loss in a checkpoint": lambda z: checkpointed(token_stats)(z).entropy + z.max(),
    "as a leaf": as_a_leaf,
    "reshaped in place": reshaped_in_place,
    "rounded": lambda z: z.detach().bfloat16().double() * 1000,
    "a bias on detached ones": lambda z: mean_loss(z.detach() + BY_WORD),
    "a function of one's own": lambda z: mean_loss(Doubled.apply(z)),
    "a write through a view": changed_through_a_view,
    "classes second": lambda z: F.cross_entropy(z.mT, target_for(z)),
    "a keyword": lambda z: torch.softmax(input=z, dim=-1),
    "a multiple added": lambda z: torch.add(BY_WORD, z, alpha=2),
    "NumPy's keywords": lambda z: z.argmax(axis=-1),
    "NumPy": lambda z: torch.tensor(z.detach().cpu().numpy()),
    "a pickle": lambda z: pickle.loads(pickle.dumps(z.detach())),
    "a deep copy": lambda z: copy.deepcopy(z.detach()),
    "rows": lambda z: sum(row.exp() for row in z),
    "a measure": lambda z: crossent.entropy(crossent.Logits(z)),
}


@pytest.mark.parametrize("name", READS)
def test_whatever_reads_them_gets_them(name):
    check(READS[name], builds=True)


@pytest.mark.parametrize("select", [lambda z: z, lambda z: z[:, 1:]], ids=["whole", "a view"])
def test_a_function_whose_gradient_would_miss_an_edit_is_refused_with_advice(select):
    def edited(z):
        selected = select(z)
        z.div_(3)
        return selected

    with pytest.raises(crossent.CrossentError, match=r"logits\.view_as\(logits\)"):
        Doubled.apply(edited(both()[0]))
    check(lambda z: Doubled.apply((y := edited(z)).view_as(y)))


def test_a_hook_sees_later_losses_and_warns_of_earlier_ones():
    def hooked(z):
        z.register_hook(lambda grad: -grad)
        return mean_loss(z)

    check(hooked)
    check(lambda z: torch.autograd.grad(z.sin().sum(), z)[0])
    loss = mean_loss(ours := both()[0])
    with pytest.warns(UserWarning, match="will miss the gradient"):
        torch.autograd.grad(loss, ours, allow_unused=True)
    with pytest.warns(UserWarning, match="will miss the gradient"):
        ours.retain_grad()


@pytest.mark.parametrize("step", ["sliced", "capped", "detached"])
@pytest.mark.parametrize(
    "loss",
    [
        lambda z: cross_entropy(z.flatten(0, 1), target_for(z).flatten(), z_loss=0.1),
        lambda z: token_stats(z, target_for(z)).entropy,
        lambda z: distillation_loss(z * 2, teacher=z, direction="js"),
    ],
)
def test_our_own_losses_build_nothing(loss, step):
    check(lambda z: loss(STEPS[step](z)), builds=False)


@pytest.mark.parametrize("gradients", [False, True])
def test_reading_them_in_parts_builds_them_only_if_the_gradient_keeps_the_parts(gradients):
    ours, theirs, reasons = both()
    ours.state.origin.tokens = 10
    parts = ours.reshape(-1, WORDS).split(3, dim=0)
    with torch.set_grad_enabled(gradients):
        found = torch.cat([F.log_softmax(part, dim=-1).exp() for part in parts])
    assert_close(found, theirs.flatten(0, 1).softmax(-1))
    assert is_deferred(ours)
    assert bool(reasons) == gradients
