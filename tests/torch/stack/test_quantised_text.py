"""`crossent.text` on models that bitsandbytes quantised."""

import pytest
import torch
import transformers
from tiny_models import prose, saved, tokenizer

from crossent import text

WIDE = {"family": "llama", "hidden_size": 64, "intermediate_size": 64}


def score(lm, texts, **options):
    return text.score(lm, texts, tokenizer=tokenizer(), **options)


def quantised(folder, **settings):
    config = transformers.BitsAndBytesConfig(**settings)
    return transformers.AutoModelForCausalLM.from_pretrained(
        saved(folder, **WIDE), quantization_config=config, device_map="cpu", dtype=torch.float32
    )


def test_a_4_bit_model_computes_in_the_type_that_is_asked_for(tmp_path):
    half, full = (
        quantised(tmp_path, load_in_4bit=True, bnb_4bit_compute_dtype=each)
        for each in (torch.bfloat16, torch.float32)
    )
    plain, asked = score(half, prose(9)), score(half, prose(9), dtype="float32")
    assert (plain.model.dtype, asked.model.dtype) == ("bfloat16", "float32")
    assert asked.total == score(full, prose(9)).total != plain.total == score(half, prose(9)).total
    assert asked.model.quantization == "bitsandbytes"


@pytest.mark.filterwarnings("ignore:MatMul8bitLt")
def test_with_int8_a_documents_figure_does_not_depend_on_its_neighbours(tmp_path):
    lm = quantised(tmp_path, load_in_8bit=True, llm_int8_threshold=2.0)
    texts = [prose(6, seed) for seed in range(12)]
    together = [each.total for each in score(lm, texts).documents]
    assert together[:3] == [score(lm, each).total for each in texts[:3]]
    assert together != [each.total for each in score(lm, texts, batch_size=12).documents]
