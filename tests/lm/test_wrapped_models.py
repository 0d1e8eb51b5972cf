"""Models as other packages leave them: adapted, under autocast, quantised or offloaded."""

import copy

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from tiny_models import ids_of, model, saved, tokenizer

from crossent import CrossentError, text

TEXT = "the cat sat on a mat."
IDS = torch.tensor([[0, *ids_of(TEXT)]])
WIDE = {"family": "llama", "hidden_size": 64, "intermediate_size": 64}


def score(lm, texts=TEXT, **options):
    return text.score(lm, texts, tokenizer=tokenizer(), **options)


@torch.no_grad()
def own_loss(lm):
    labels = IDS.index_fill(1, torch.tensor(0), -100)
    return pytest.approx(lm(input_ids=IDS, labels=labels).loss.item(), rel=1e-5)


def adapted(base, method):
    peft = pytest.importorskip("peft")
    tuning = method.endswith("Tuning")
    settings = {"num_virtual_tokens": 5} if tuning else {"init_lora_weights": False}
    config = getattr(peft, f"{method}Config")(task_type="CAUSAL_LM", **settings)
    return peft.get_peft_model(base, config).eval()


@pytest.mark.parametrize("method", ["PromptTuning", "PrefixTuning", "Lora"])
def test_an_adapter_has_its_own_loss_in_memory_and_from_its_folder(method, tmp_path):
    base = saved(tmp_path / "base", family="llama")
    lm = adapted(transformers.AutoModelForCausalLM.from_pretrained(base), method)
    lm.save_pretrained(tmp_path / "adapter")
    for result in score(lm), text.score(tmp_path / "adapter", TEXT):
        assert result.cross_entropy == own_loss(lm)
        assert result.context == (32 if method == "Lora" else 27)


@pytest.mark.parametrize(
    "change",
    [
        lambda logits: torch.cat([logits, logits[:, -1:]], 1),
        lambda logits: torch.cat([logits[:, :1], logits[:, :-1]], 1),
    ],
)
def test_logits_out_of_line_with_the_models_own_loss_are_refused(change):
    lm = model()
    lm.register_forward_hook(lambda _, args, out: setattr(out, "logits", change(out.logits)))
    with pytest.raises(CrossentError, match=r"do not line up|sees the tokens"):
        score(lm)


def test_accelerates_autocast_is_set_aside_and_put_back():
    accelerate = pytest.importorskip("accelerate")
    from crossent import coding

    expected = score(model("llama")).total
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    try:
        lm = accelerator.prepare(model("llama"))
        wrapped, result = lm.forward, score(lm)
        assert (result.total, result.model.dtype) == (expected, "float32")
        packed = coding.compress(TEXT.encode(), model=lm, tokenizer=tokenizer())
        assert packed == coding.compress(TEXT.encode(), model=model("llama"), tokenizer=tokenizer())
        assert lm.forward is wrapped
    finally:
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def test_an_autocast_that_cannot_be_set_aside_is_reported():
    lm = model()
    lm.forward = torch.autocast("cpu")(lm.forward)
    assert score(lm).model.dtype == "bfloat16"


class Wrapped(torch.Tensor):
    """A weight like torchao's. That package is no dependency, and warns when it is imported."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    __tensor_flatten__ = None

    def detach(self):
        return super().detach().as_subclass(Wrapped)


def test_a_model_of_tensor_subclasses_is_scored_as_it_is():
    lm = model("llama")
    lm.lm_head.weight = torch.nn.Parameter(lm.lm_head.weight.as_subclass(Wrapped))
    result = score(lm, dtype="float32")
    assert (result.cross_entropy, result.model.head) == (own_loss(lm), False)
    with pytest.raises(CrossentError, match=r"quantised by .*leave out dtype="):
        score(lm, dtype="bfloat16")


def test_a_model_offloaded_to_disk_has_its_own_loss(tmp_path):
    accelerate = pytest.importorskip("accelerate")
    from crossent import coding

    lm = accelerate.disk_offload(model("llama"), tmp_path, execution_device="cpu")
    result = score(lm, against=copy.deepcopy(model("llama")))
    assert (result.cross_entropy, result.model.device) == (own_loss(model("llama")), "cpu")
    with pytest.raises(CrossentError, match="offloaded"):
        coding.compress(TEXT.encode(), model=lm, tokenizer=tokenizer())


def test_a_vision_language_model_loads_from_a_folder(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision = transformers.CLIPVisionConfig(**sizes, num_attention_heads=1, image_size=32)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=model("llama").config, image_token_index=284
    )
    lm = transformers.LlavaForConditionalGeneration(config).eval()
    lm.save_pretrained(tmp_path)
    assert score(tmp_path).cross_entropy == own_loss(lm)


@pytest.mark.parametrize(
    ("family", "kind", "message"),
    [
        ("distilbert", "MaskedLM", "is a masked model"),
        ("bert", "MaskedLM", "is a masked model"),
        ("t5", "Seq2SeqLM", "is an encoder–decoder model"),
    ],
)
def test_other_kinds_of_model_get_a_plain_refusal(family, kind, message, tmp_path):
    sizes = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(family, **sizes)
    lm = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    lm.save_pretrained(tmp_path)
    for source in lm, tmp_path:
        with pytest.raises(CrossentError, match=message):
            score(source)


def test_a_second_model_without_a_tokenizer_is_told_the_right_option(tmp_path):
    (other := model(kind="pieces")).save_pretrained(tmp_path)
    for source in other, tmp_path:
        with pytest.raises(CrossentError, match=r"Name one with against_tokenizer=$"):
            score(model(), against=source)


def test_a_model_that_cannot_be_rebuilt_with_exact_buffers_is_refused():
    from crossent import coding

    lm = model("llama").bfloat16()
    lm.config.intermediate_size += 8
    with pytest.raises(CrossentError, match="cannot be rebuilt"):
        coding.compress(TEXT.encode(), model=lm, tokenizer=tokenizer())
