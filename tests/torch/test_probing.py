"""Probing, and all that rests on it, on a device that has no float64, as Apple's MPS."""

import lzma

import pytest
import torch
from causal_models import VOCABULARY, tiny
from devices import AS_ON_A_GPU, take_the_cpu_for_a_gpu
from tiny_models import prose, tokenizer, trained
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from training import labels

import crossent
from crossent.torch import head_of, patch
from crossent.torch.probing import UnsupportedModelError, output_layer

TOKENS = labels(VOCABULARY, 4, 9, ignored=0)


class WithoutFloat64(TorchFunctionMode):
    """Every tensor is taken to be on such a device, unless it comes from a call of `cpu`."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if type(result) is torch.Tensor:
            if func is torch.Tensor.cpu or any(hasattr(each, "on_host") for each in args):
                result = result.view_as(result)
                result.on_host = True
            elif result.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
        return result


@pytest.fixture
def mps(monkeypatch):
    if AS_ON_A_GPU:
        pytest.skip("a test of the CPU alone")
    take_the_cpu_for_a_gpu(monkeypatch.setattr, triton=False)
    with pytest.raises(TypeError), WithoutFloat64():
        torch.ones(2).double()
    return WithoutFloat64()


def test_patch_and_head_of_need_no_float64(mps):
    ours, expected = tiny("gemma2"), tiny("gemma2")(TOKENS, labels=TOKENS)
    with mps:
        loss = patch(ours)(TOKENS, labels=TOKENS).loss
        loss.backward()
        logits = head_of(ours, input_ids=TOKENS).logits()
    assert_close((loss, logits), expected[:2])


def test_text_and_compress_need_no_float64(mps):
    lm, text, options = trained(), prose(300), {"tokenizer": tokenizer()}
    expected = crossent.text.score(lm, text, **options).total
    with mps:
        result = crossent.text.score(lm, text, **options)
        packed = crossent.coding.compress(text.encode(), model=lm, **options)
        unpacked = crossent.coding.decompress(packed, model=lm, **options)
    assert result.model.head
    assert result.total == pytest.approx(expected)
    assert unpacked == text.encode()
    assert len(packed) < len(lzma.compress(unpacked, lzma.FORMAT_ALONE)), "it used no model"


@pytest.mark.parametrize(
    ("family", "scale", "softcap"),
    [("llama", 1, None), ("gemma2", 1, 3), ("cohere", 0.3, None), ("granite", 1 / 3, None)],
)
def test_the_scale_and_cap_are_found(family, scale, softcap):
    assert output_layer(tiny(family))[1:] == pytest.approx((scale, softcap))


def test_a_bias_that_the_layer_does_not_hold_is_refused():
    lm = tiny("llama")
    lm.lm_head.register_forward_hook(lambda layer, inputs, logits: logits + torch.arange(99.0))
    with pytest.raises(UnsupportedModelError, match="differ from those of its output layer"):
        output_layer(lm)
