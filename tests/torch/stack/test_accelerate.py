"""Models that Accelerate has prepared, offloaded or spread over devices."""

import accelerate
import pytest
import torch
from accelerate.state import AcceleratorState
from causal_models import tiny
from stack import CLOSE, LABELS, TOKENS, check_fused
from torch.testing import assert_close

from crossent.torch import head_of, patch
from crossent.torch.lazy import is_deferred

pytestmark = pytest.mark.filterwarnings("error:this patched model")
ORDERS = [
    lambda wrap, model: wrap(patch(model)),
    lambda wrap, model: patch(wrap(model)),
]


@pytest.fixture
def accelerator():
    AcceleratorState._reset_state(True)
    yield accelerate.Accelerator(cpu=True, mixed_precision="bf16")
    AcceleratorState._reset_state(True)


@pytest.mark.parametrize("in_order", ORDERS, ids=["patch", "wrap"])
def test_a_prepared_model_with_mixed_precision(accelerator, in_order):
    patched = in_order(accelerator.prepare, tiny("gemma2"))
    model = accelerator.prepare(tiny("gemma2"))
    check_fused(patched, model, rtol=0.05, atol=0.02)
    with torch.no_grad():
        expected = model(TOKENS).logits
        assert_close(patched(TOKENS, labels=LABELS).logits.shape, expected.shape)
        assert_close(patched(TOKENS).logits, expected, rtol=0.02, atol=0.02)
        assert_close(
            head_of(model, input_ids=TOKENS).logits().float(), expected, rtol=0.02, atol=0.02
        )


@pytest.mark.parametrize("in_order", ORDERS, ids=["patch", "wrap"])
@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_an_offloaded_model(place, in_order, tmp_path):
    def offload(model):
        if place == "cpu":
            return accelerate.cpu_offload(model, torch.device("cpu"))
        return accelerate.dispatch_model(
            model, {"model": "cpu", "lm_head": "disk"}, main_device="cpu", offload_dir=tmp_path
        )

    patched = in_order(offload, tiny("phi")).eval()
    assert patched.lm_head.weight.is_meta
    expected = tiny("phi")(TOKENS, labels=LABELS)
    with torch.no_grad():
        output = patched(TOKENS, labels=LABELS)
    assert is_deferred(output.logits)
    assert_close(output[:2], expected[:2], **CLOSE)
    assert_close(head_of(patched, input_ids=TOKENS).logits(), expected.logits, **CLOSE)
    assert patched.lm_head.weight.is_meta


def test_labels_and_their_count_move_to_the_output_layers_device():
    """The meta device stands in for a second GPU. Unlike one, it mixes with scalars on the CPU."""
    model = patch(tiny("llama"))
    accelerate.hooks.add_hook_to_module(model.lm_head, accelerate.hooks.AlignDevicesHook("meta"))
    output = model(TOKENS, labels=LABELS, num_items_in_batch=torch.tensor([70]))
    assert output.loss.is_meta
    assert is_deferred(output.logits)
