"""Which way a GPU's tensors go, and what the ways without Triton cost. The CPU may stand in."""

import warnings
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE, IS_RECENT_NVIDIA, take_the_cpu_for_a_gpu
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from training import assert_same, labels, random, with_gradients

from crossent.distributions import Rows
from crossent.kernels.backends.arguments import Labels
from crossent.kernels.backends.autograd import gpu
from crossent.kernels.formulas.statistics import nll
from crossent.torch import Head, cross_entropy, losses, tiles

TARGET, LOGITS = labels(7, 5), random(5, 7)


@pytest.fixture
def without_triton(monkeypatch):
    if DEVICE == "cpu":
        take_the_cpu_for_a_gpu(monkeypatch.setattr, triton=False)
    monkeypatch.setattr(gpu, "_triton_works", {LOGITS.device: False})


@pytest.fixture
def untried(without_triton, monkeypatch):
    """A recent GPU on which Triton has yet to be tried. It gives a way to replace the launch."""
    monkeypatch.setattr(gpu, "_triton_works", {})
    monkeypatch.setattr(gpu, "is_recent_nvidia", lambda device: True)
    monkeypatch.setattr(gpu, "_is_capturing", lambda device: False)
    monkeypatch.setattr(gpu, "find_spec", lambda name: True)
    return lambda launch: monkeypatch.setattr(gpu, "_fill_by_triton", launch)


def check_the_loss():
    assert_same(lambda z: cross_entropy(z, TARGET), lambda z: F.cross_entropy(z, TARGET), LOGITS)


def no_compiler(formula, arguments, outputs):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


def wrong_on_long_rows(formula, arguments, outputs):
    gpu._fill_by_reference(formula, arguments, outputs)
    outputs[0][..., 2048:] = 0


@pytest.mark.parametrize(
    ("launch", "reason"), [(no_compiler, "find C compiler.$"), (wrong_on_long_rows, "wrong answer")]
)
def test_a_triton_that_fails_its_trial_is_left_with_one_warning(untried, launch, reason):
    untried(launch)
    with pytest.warns(UserWarning, match=reason) as caught:
        check_the_loss()
    assert len(caught) == 1


def test_a_triton_that_passes_is_tried_once_and_not_during_a_capture(untried, monkeypatch):
    launched, state = [], torch.get_rng_state()
    untried(lambda *call: launched.append(call[0] is gpu._TRIAL) or gpu._fill_by_reference(*call))
    with warnings.catch_warnings(action="error"):
        for capturing in (True, False, True):
            monkeypatch.setattr(gpu, "_is_capturing", lambda device, answer=capturing: answer)
            check_the_loss()
    assert launched == [True] * 2 + [False] * 4
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("device", "cuda", "major", "expected"),
    [
        ("cuda", "13", 8, True),
        ("cuda", "13", 7, False),
        ("cuda", None, 9, False),
        ("mps", None, 9, False),
    ],
    ids=["Ampere", "T4", "ROCm", "Apple"],
)
def test_only_recent_nvidia_cards_are_given_triton(device, cuda, major, expected, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    assert IS_RECENT_NVIDIA(torch.device(device)) is expected


@pytest.mark.parametrize("elements", [1, 7, 15, 30, 100])
def test_chunks_of_any_size_cover_broadcast_batch_axes(without_triton, elements, monkeypatch):
    monkeypatch.setattr(gpu, "_CHUNK_ELEMENTS", elements)
    target = labels(7, 2, 5, 1, ignored=0)
    assert_same(
        lambda z: nll(Labels(target), Rows(z, "logits")),
        lambda z: (
            -z.log_softmax(-1).expand(2, 5, 3, 7).take_along_dim(target[..., None], -1)[..., 0]
        ),
        random(5, 3, 7),
    )


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made within it, inside our operators too, held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not operator.is_view and not result.is_meta:
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(each.nbytes() for each in self.live))
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_head_without_triton_takes_a_fifth_of_the_memory(without_triton, dtype, monkeypatch):
    """2,048 tokens of 32,768 words, with the logits, chunks and least tile 64 times smaller."""
    monkeypatch.setattr(gpu, "_CHUNK_ELEMENTS", gpu._CHUNK_ELEMENTS // 64)
    monkeypatch.setattr(tiles, "_MIN_TILE_BYTES", tiles._MIN_TILE_BYTES // 64)
    layer, target = (random(256, 4, dtype=dtype), random(4096, 4, dtype=dtype)), labels(4096, 256)
    plain, ours, sweep = PeakMemory(), PeakMemory(), tiles.sweep
    with plain:
        with_gradients(lambda h, w: F.cross_entropy((h @ w.T).float(), target), *layer)

    def watched(*arguments):
        with ours:
            return sweep(*arguments)

    monkeypatch.setattr(tiles, "sweep", watched)
    with_gradients(lambda h, w: cross_entropy(Head(h, w), target), *layer)
    assert 0 < ours.peak < plain.peak / 5


@pytest.mark.parametrize("target", [TARGET, torch.full_like(TARGET, -100)], ids=["some", "none"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [{}, {"reduction": "none"}, {"label_smoothing": 0.1}, {"weight": random(7).abs()}],
    ids=str,
)
def test_a_small_batch_on_cuda_goes_to_pytorch_without_a_wait(target, dtype, options, monkeypatch):
    def loss(z):
        return cross_entropy(z, target, **options)

    monkeypatch.setattr(losses, "_is_on_cuda", lambda input: True)
    monkeypatch.setattr(losses, "_SMALL_ON_CUDA", -1)
    expected = with_gradients(loss, LOGITS.to(dtype))
    with monkeypatch.context() as patch:
        patch.setattr(losses, "_SMALL_ON_CUDA", 35)
        patch.setattr(losses, "logit_rows", None)
        patch.setattr(torch.Tensor, "item", None)
        found = with_gradients(loss, LOGITS.to(dtype))
    assert_close(found, expected)
