"""Models from folders and GGUF files, and what is never loaded."""

import json

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from tiny_models import ids_of, model, prose, rolling_forecasts, saved, surprises, tokenizer

from crossent import CrossentError, text

TEXT = prose(20)
IDS = ids_of(TEXT)


def test_a_folder_is_loaded_in_float32_with_its_tokenizer(tmp_path):
    model().bfloat16().save_pretrained(tmp_path)
    with pytest.raises(CrossentError, match="tokenizer"):
        text.score(tmp_path, TEXT)
    tokenizer().save_pretrained(tmp_path)
    result = text.score(tmp_path, TEXT)
    expected = surprises(rolling_forecasts(model().bfloat16().float(), IDS), IDS).sum().item()
    assert (result.model.dtype, result.total) == ("float32", pytest.approx(expected, rel=1e-5))
    in_memory = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="auto")
    assert text.score(in_memory, TEXT).model.dtype == "bfloat16"


def test_pickles_remote_code_and_missing_weights_are_refused(tmp_path):
    pickled, remote, headless = (saved(tmp_path / name) for name in "abc")
    (pickled / "model.safetensors").unlink()
    torch.save(model().state_dict(), pickled / "pytorch_model.bin")
    (remote / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (remote / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    model("llama").model.save_pretrained(headless)
    for folder, message in [(pickled, "safetensors"), (remote, "code"), (headless, "lm_head")]:
        with pytest.raises(CrossentError, match=message):
            text.score(folder, TEXT)
    assert not (tmp_path / "ran").exists()


def write_gguf(path, lm, gguf):
    """Write a Llama with Q8_0 matrices, and give `lm` the weights that they stand for."""
    config, writer = lm.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(1)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(2)
    writer.add_head_count_kv(2)
    writer.add_rope_dimension_count(config.hidden_size // 2)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    names, kind = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1), gguf.GGMLQuantizationType.Q8_0
    for key, weights in lm.state_dict().items():
        name, values = names.get_name(key, try_suffixes=[".weight"]), weights.numpy()
        if values.ndim == 1:
            writer.add_tensor(name, values)
            continue
        blocks = gguf.quantize(values, kind)
        values[:] = gguf.dequantize(blocks, kind)
        if "q_proj" in key or "k_proj" in key:  # llama.cpp interleaves each head's two halves.
            blocks = blocks.reshape(2, 2, -1, blocks.shape[1]).swapaxes(1, 2).reshape(blocks.shape)
        writer.add_tensor(name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_gguf_file_is_scored_by_its_quantised_weights(tmp_path):
    original, rounded = (model("llama", hidden_size=32, intermediate_size=32) for _ in range(2))
    write_gguf(tmp_path / "q8.gguf", rounded, pytest.importorskip("gguf"))
    found, expected = (
        text.score(each, TEXT, tokenizer=tokenizer(), against=original)
        for each in (tmp_path / "q8.gguf", rounded)
    )
    assert found.total == pytest.approx(expected.total, rel=1e-5)
    assert 0 < found.against.kl == pytest.approx(expected.against.kl, rel=1e-2)
    assert "not llama.cpp's arithmetic" in " ".join(str(found).split())


def test_a_file_that_is_not_gguf_is_named(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    with pytest.raises(CrossentError, match=r"cannot load the model .*cut\.gguf"):
        text.score(tmp_path / "cut.gguf", TEXT)
