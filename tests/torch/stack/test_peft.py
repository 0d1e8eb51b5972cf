"""`patch` with PEFT, in either order. CI runs these on the releases from 0.18."""

import peft
import pytest
import torch
import transformers
from causal_models import tiny, tiny_encoder_decoder
from stack import CLOSE, LABELS, TOKENS, check_fused, step
from torch.testing import assert_close

from crossent.torch import head_of, patch

pytestmark = pytest.mark.filterwarnings("error:this patched model")


def lora(*targets, **options):
    options = {"task_type": "CAUSAL_LM", "init_lora_weights": False} | options
    return lambda: peft.LoraConfig(target_modules=["q_proj", *targets], lora_alpha=4, **options)


ADAPTERS = {
    "lora": lora(),
    "saved head": lora(modules_to_save=["lm_head"]),
    "lora on the head": lora("lm_head", lora_dropout=0.3),
    "dora on the head": lora("lm_head", use_dora=True),
    "trainable tokens": lora(trainable_token_indices=[4, 7, 50]),
    "prompt": lambda: peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def wrap(model, config):
    torch.manual_seed(2)
    return peft.get_peft_model(model, config())


def in_order(first, model, config):
    return wrap(patch(model), config) if first == "patch" else patch(wrap(model, config))


@pytest.mark.parametrize("first", ["patch", "wrap"])
@pytest.mark.parametrize(("family", "tied"), [("gemma2", True), ("phi", False)])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_loss_is_fused_and_the_gradients_are_the_models_own(adapter, family, tied, first):
    patched = in_order(first, tiny(family, tie_word_embeddings=tied), ADAPTERS[adapter])
    check_fused(patched, wrap(tiny(family, tie_word_embeddings=tied), ADAPTERS[adapter]))


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_head_of_includes_the_adapter_unless_it_is_disabled(adapter):
    model = wrap(tiny("cohere"), ADAPTERS[adapter]).eval()
    assert_close(head_of(model, input_ids=TOKENS).logits(), model(TOKENS).logits, **CLOSE)
    with model.disable_adapter():
        assert_close(head_of(model, input_ids=TOKENS).logits(), tiny("cohere")(TOKENS).logits)


def test_generating_saving_and_merging(tmp_path):
    config = lora("lm_head")
    patched, model = in_order("patch", tiny("llama"), config), wrap(tiny("llama"), config)
    step(patched)
    options = {"input_ids": TOKENS, "max_new_tokens": 3, "do_sample": False}
    assert_close(patched.generate(**options), model.generate(**options))
    patched.save_pretrained(tmp_path, save_embedding_layers=False)
    check_fused(
        peft.PeftModel.from_pretrained(patch(tiny("llama")), tmp_path, is_trainable=True), model
    )
    check_fused(*(each.merge_and_unload().requires_grad_() for each in (patched, model)))


def test_half_precision_weights_with_an_adapter_in_float32():
    patched, model = (wrap(tiny("llama").bfloat16(), lora("lm_head")) for _ in range(2))
    found = check_fused(patch(patched), model, rtol=0.1, atol=0.1)
    assert found["loss"].dtype == torch.float32


@pytest.mark.parametrize("first", ["patch", "wrap"])
def test_an_encoder_decoder(first):
    # Older releases' class for this task needs a method that Transformers no longer has.
    config = lora("lm_head", task_type="SEQ_2_SEQ_LM" if peft.__version__ >= "0.22" else None)
    patched = in_order(first, tiny_encoder_decoder("bart"), config)
    check_fused(patched, wrap(tiny_encoder_decoder("bart"), config))


@pytest.mark.parametrize("first", ["patch", "wrap"])
def test_trainers_label_smoothing(first, tmp_path):
    rows = [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, LABELS, strict=True)]

    def train(model):
        options = {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "use_cpu": True}
        arguments = transformers.TrainingArguments(tmp_path, label_smoothing_factor=0.2, **options)
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        loss = trainer.train().training_loss
        return loss, trainer.evaluate(rows)["eval_loss"], model.state_dict()

    config = ADAPTERS["saved head"]
    found = train(in_order(first, tiny("llama"), config))
    assert_close(found, train(wrap(tiny("llama"), config)), **CLOSE)
