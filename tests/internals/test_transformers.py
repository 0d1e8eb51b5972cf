"""Each test fails if Transformers changes an undocumented part that crossent relies on."""

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from tiny_models import model

from crossent.internals import transformers as internals
from crossent.lm.defaults import DEFAULT_MODEL, DEFAULT_REVISION

IDS = torch.arange(2, 14).view(2, 6)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_a_preallocated_cache_stays_in_place_and_gives_the_same_logits(family):
    lm = model(family, num_hidden_layers=2)
    caches = internals.find_caches(lm(IDS[:, :2], use_cache=True))
    (cache,) = caches.values()
    internals.preallocate(cache, 6)
    addresses = [layer.keys.data_ptr() for layer in cache.layers]
    steps = [lm(IDS[:, [at]], use_cache=True, **caches).logits for at in range(2, 6)]
    assert [type(layer) for layer in cache.layers] == [internals._PreallocatedLayer] * 2
    assert [layer.keys.data_ptr() for layer in cache.layers] == addresses
    torch.testing.assert_close(torch.cat(steps, 1), lm(IDS).logits[:, 2:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_the_size_of_a_cache_counts_every_layer(family):
    (cache,) = internals.find_caches(model(family, num_hidden_layers=2)(IDS)).values()
    # Two layers, with keys and values of 16 floats for each token.
    assert internals.cache_bytes(cache) == 2 * 2 * 16 * 4 * IDS.numel()


def test_gpt2_still_uses_the_unfused_tanh_gelu():
    (gelu,) = filter(internals.is_unfused_gelu, model("gpt2").modules())
    inputs = torch.linspace(-5, 5, 99)
    torch.testing.assert_close(gelu(inputs), torch.nn.functional.gelu(inputs, approximate="tanh"))


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        *((each, {}, True) for each in ("qwen3_moe", "gpt_oss", "granitemoe", "jetmoe", "olmoe")),
        ("doge", {"is_moe": True}, True),
        ("doge", {}, False),
        ("qwen2_moe", {"mlp_only_layers": [0]}, False),
        ("gpt2", {}, False),
    ],
)
def test_experts_are_found_by_their_layers(family, settings, expected):
    config = transformers.AutoConfig.for_model(family, num_hidden_layers=1, **settings)
    with torch.device("meta"):
        lm = transformers.AutoModelForCausalLM.from_config(config)
    assert internals.has_experts(lm) == expected


def test_rotary_frequencies_are_the_only_float_buffers_of_gpt2_and_llama():
    assert not internals.float_buffers(model("gpt2"))
    assert {each.shape for each in internals.float_buffers(model("llama"))} == {(4,)}


def test_a_snapshots_folder_is_named_after_its_commit():
    found = internals.find_file(DEFAULT_MODEL, "config.json", DEFAULT_REVISION)
    assert found.parent.name == DEFAULT_REVISION
    assert internals.find_file(str(found.parent), "absent.json", None) is None
