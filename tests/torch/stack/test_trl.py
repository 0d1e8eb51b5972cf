"""TRL's trainers on a patched model, and the examples of DPO and GRPO against TRL's values."""

import importlib
from pathlib import Path

import datasets
import pytest
import tokenizers
import torch
import torch.nn.functional as F
import transformers
import trl
from causal_models import VOCABULARY, tiny
from stack import CLOSE
from torch.testing import assert_close
from training import assert_same, labels, random
from world import Watch

from crossent import CrossentError
from crossent.torch import Head, distillation_loss, patch

ROWS = labels(VOCABULARY - 3, 32, 24, ignored=0) + 3
TEXTS = [" ".join(map(str, row[: 24 - number % 5].tolist())) for number, row in enumerate(ROWS)]
PAIRS = [{"prompt": text[:8], "chosen": text[8:], "rejected": text[8:30]} for text in TEXTS[:4]]
OPTIONS = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
OPTIONS |= {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "logging_steps": 1}


def tokenizer():
    words = {str(number): number for number in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="1"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ends = {"pad_token": "<pad>", "eos_token": "</s>"}
    words |= {"<pad>": words.pop("0"), "</s>": words.pop("2")}
    core.model = tokenizers.models.WordLevel(words, unk_token="1")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **ends)


def make(kind, model, rows, folder, others=None, **options):
    config = getattr(trl, f"{kind}Config")(str(folder), **OPTIONS | options)
    data = datasets.Dataset.from_list(rows)
    return getattr(trl, f"{kind}Trainer")(
        model, args=config, train_dataset=data, processing_class=tokenizer(), **others or {}
    )


def example(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return importlib.import_module(name)


def with_gradients(loss, model):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def other_weights():
    return tiny("granite", initializer_range=0.45)


@pytest.mark.filterwarnings("error:this patched model")
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_sft_trains_and_logs_the_same_without_building_the_logits(tmp_path, smoothing):
    def train(model):
        options = {"per_device_train_batch_size": 16, "per_device_eval_batch_size": 16}
        options |= {"loss_type": "nll", "label_smoothing_factor": smoothing}
        trainer = make("SFT", model, [{"text": text} for text in TEXTS], tmp_path, **options)
        with Watch() as watch:
            trainer.train()
            trainer.evaluate(trainer.train_dataset)
        names = ("loss", "entropy", "accuracy")
        history = trainer.state.log_history
        logged = [log[key] for log in history for key in log if key.endswith(names)]
        built = any(len(shape) == 3 and shape[-1] == VOCABULARY for shape in watch.shapes)
        return (logged, model.state_dict()), built

    found, built = train(patch(tiny("llama")))
    assert not built
    assert_close(found, train(tiny("llama"))[0], **CLOSE)


def test_an_option_of_patch_applies_to_sft_or_is_refused(tmp_path):
    def train(**options):
        model, rows = patch(tiny("llama"), **options), [{"text": text} for text in TEXTS]
        return (
            make("SFT", model, rows, tmp_path, loss_type="nll", max_steps=1).train().training_loss
        )

    if hasattr(trl.trainer, "add_fused_lm_head"):
        with pytest.raises(CrossentError, match="Patch it without them"):
            train(z_loss=0.1)
    else:
        assert train(z_loss=0.1) > train() + 1


def test_dpo_agrees_with_trl_and_trl_takes_a_patched_model(tmp_path, monkeypatch):
    model, reference = patch(tiny("granite")), other_weights()
    trainer = make("DPO", model, PAIRS, tmp_path, {"ref_model": reference}, beta=0.05)
    batch = trainer.data_collator(list(trainer.train_dataset))
    expected = with_gradients(trainer.compute_loss(model, batch), model)
    inputs = [batch[name] for name in ("input_ids", "attention_mask", "completion_mask")]
    model = tiny("granite")
    loss = example("dpo", monkeypatch).dpo_loss(model, other_weights(), *inputs, beta=0.05)
    assert_close(with_gradients(loss, model), expected, **CLOSE)


def test_grpo_agrees_with_trl_and_trl_takes_a_patched_model(tmp_path, monkeypatch):
    model, rewards = patch(tiny("granite")), {"reward_funcs": lambda completions, **_: [0.0] * 8}
    trainer = make("GRPO", model, PAIRS, tmp_path, rewards, loss_type="bnpo", temperature=1.0)
    trainer.beta, trainer.current_gradient_accumulation_steps = 0.04, 1
    trainer.args.use_bias_correction_kl = False
    tokens, advantages = ROWS[:4], torch.tensor([1.0, -0.5, 0.3, -2.0])
    attended = (torch.arange(24) < torch.tensor([[24], [20], [9], [15]])).long()
    completions = attended * (torch.arange(24) >= 6)
    batch = tokens, attended, completions
    log_probs = example("dpo", monkeypatch).log_probs
    with torch.no_grad():
        old = log_probs(tiny("granite", initializer_range=0.48), *batch)
        reference = log_probs(other_weights(), *batch)
    inputs = {
        "prompt_ids": tokens[:, :6],
        "prompt_mask": attended[:, :6],
        "completion_ids": tokens[:, 6:],
        "completion_mask": completions[:, 6:],
        "advantages": advantages,
        "old_per_token_logps": old[:, 5:],
        "ref_per_token_logps": reference[:, 5:],
    }
    expected = with_gradients(trainer.compute_loss(model, inputs), model)
    model = tiny("granite")
    grpo_loss = example("grpo", monkeypatch).grpo_loss
    loss = grpo_loss(model, other_weights(), advantages, *batch, old=old)
    assert_close(with_gradients(loss, model), expected, **CLOSE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("beta", "temperature"), [(0.1, 1), (0.5, 2), (0.9, 0.7)])
def test_js_is_trls_times_the_square_of_the_temperature(beta, temperature):
    from trl.experimental.gkd import GKDTrainer

    theirs = GKDTrainer.generalized_jsd_loss
    teacher, target = random(2, 6, 50, dtype=torch.float32), labels(50, 2, 6)
    options = {"beta": beta, "temperature": temperature}
    assert_same(
        lambda h, w: distillation_loss(
            Head(h, w), teacher=teacher, target=target, hard_weight=0, direction="js", **options
        ),
        lambda h, w: temperature**2 * theirs(F.linear(h, w), teacher, target, **options),
        random(2, 6, 4, dtype=torch.float32),
        random(50, 4, dtype=torch.float32),
        rtol=1e-4,
        atol=1e-6,
    )
