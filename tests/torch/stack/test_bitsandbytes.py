"""QLoRA. On a CPU with AVX512-BF16, a pass in evaluation mode would repack the weights for good."""

import bitsandbytes
import peft
import pytest
import torch
import transformers
from causal_models import tiny
from stack import TOKENS, check_fused, step
from torch.testing import assert_close

from crossent.torch import patch
from crossent.torch.probing import output_layer


def quantised(folder, **options):
    tiny("llama", hidden_size=64, intermediate_size=64, num_hidden_layers=2).save_pretrained(folder)
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", **options
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map="cpu"
    )
    for layer in model.modules():
        if isinstance(layer, bitsandbytes.nn.Linear4bit):
            layer.support_avx512bf16_for_cpu = True  # So that this can fail on any CPU.
    return model


def adapted(model):
    torch.manual_seed(2)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config).train()


@pytest.mark.parametrize(
    "prepare", [lambda model: adapted(patch(model)), lambda model: patch(adapted(model).eval())]
)
def test_every_lora_matrix_gets_its_gradient(tmp_path, prepare):
    patched, model = prepare(quantised(tmp_path)).train(), adapted(quantised(tmp_path))
    found = check_fused(patched, model, atol=1e-2)
    assert sum(each.any() for name, each in found.items() if "lora_B" in name) == 14


def test_a_trial_run_leaves_the_weights_as_they_were(tmp_path):
    model = quantised(tmp_path)
    output_layer(model)
    assert_close(step(adapted(model))[1], step(adapted(quantised(tmp_path)))[1])


def test_a_quantised_output_layer_computes_its_logits_with_a_warning(tmp_path):
    options = {"llm_int8_skip_modules": ["embed_tokens"]}
    models = [quantised(tmp_path, **options) for _ in range(2)]
    patched, model = patch(adapted(models[0])), adapted(models[1])
    with pytest.warns(UserWarning, match="a Linear4bit, computes them in its own way"):
        assert_close(step(patched)[1], step(model)[1], rtol=1e-3, atol=1e-2)
    assert type(patched(TOKENS).logits) is torch.Tensor
