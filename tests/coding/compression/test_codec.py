import copy
import lzma
import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

pytest.importorskip("transformers")
pytest.importorskip("constriction")

import torch
from compressing import TEXT, compress, decompress, modelled, parsed
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import ids_of, log_probabilities, model, prose, surprises, tokenizer, trained

from crossent import CompressionError, CrossentError, coding
from crossent.coding.compression import codec, segments
from crossent.coding.compression.decisions import TOLERANCE
from crossent.torch import products

NOISE = random.Random(0).randbytes(3000)
HEADER_BYTES = 30
AWKWARD = {
    "CRLF": TEXT.replace(b"\n\n", b"\r\n\r\n", 3),
    "lone CR and a BOM": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r", 4),
    "invalid UTF-8": TEXT.replace("ï".encode(), b"\xef", 3) + b"\xed\xa0\x80 \xe7\x8c",
    "special tokens": b"<s>" + TEXT[:900] + b"</s><unk>" + TEXT[900:] + b"</s>",
    "controls": b"  \0" + TEXT[:500] + b"\x04\x1a\0" + TEXT[500:] + b"  ",
    "text among binary": NOISE[:700] + TEXT + NOISE[700:] + prose(300, 1).encode() + bytes(999),
}


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_text_is_coded_by_the_model_and_comes_back(name, kind):
    data = AWKWARD[name] if kind == "bytes" else AWKWARD[name].replace("猫".encode(), b"so")
    blob = compress(data, kind=kind)
    assert modelled(blob) > 1000
    assert decompress(blob, kind=kind) == data


@settings(max_examples=15)
@given(
    st.lists(st.binary(max_size=400) | st.builds(prose, st.integers(0, 300), st.integers(0, 9))),
    st.integers(40, 128),
    st.integers(1, 20),
)
def test_any_mixture_comes_back_and_is_never_much_larger_than_xz(parts, context, batch_size):
    data = b"".join(each.encode() if isinstance(each, str) else each for each in parts[:4])
    blob = compress(data, context=context)
    assert len(blob) <= min(len(data), len(lzma.compress(data))) + HEADER_BYTES + 8
    assert decompress(blob, batch_size=batch_size) == data


@pytest.mark.parametrize(
    "data",
    [b"", b"a", NOISE, bytes(3 * 2**20), prose(300).encode("utf-16")],
    ids=["empty", "one byte", "noise", "zeros", "UTF-16"],
)
def test_what_is_not_text_needs_no_model(data):
    blob = coding.compress(data, "./no such model")
    assert len(blob) <= min(len(data), len(lzma.compress(data))) + HEADER_BYTES + 8
    assert coding.decompress(blob) == data


def test_the_header_does_not_grow_with_an_incompressible_file():
    data = random.Random(0).randbytes(2**21 + 5)
    assert len(coding.compress(data)) <= len(data) + HEADER_BYTES + 1


def test_a_model_that_does_not_help_is_left_out():
    blob = compress(model=model())
    assert parsed(blob)[0].model is None
    assert coding.decompress(blob) == TEXT


def test_xz_wins_where_it_sees_a_repeat_that_no_segment_does(monkeypatch):
    monkeypatch.setattr(codec, "_LOOK_BACK", 0)
    assert modelled(compress(TEXT * 8)) == 0 < modelled(compress(TEXT))


def test_a_model_that_keeps_losing_is_tried_less_and_less(monkeypatch):
    calls, encode = [], segments.encode
    monkeypatch.setattr(segments, "encode", lambda *args: calls.append(1) or encode(*args))
    compress(random.Random(0).randbytes(50_000).hex().encode())
    assert 5 < len(calls) < 40  # There are 780 segments.


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "phi"])
def test_other_families_of_model(family):
    blob = compress(model=trained(family))
    assert modelled(blob) > 1000
    assert decompress(blob, trained(family)) == TEXT


def test_segments_are_decoded_in_several_pools_and_batches(monkeypatch):
    data = AWKWARD["text among binary"]
    blob, sizes, decode = compress(data), [], segments.decode
    monkeypatch.setattr(codec, "_POOL", 5)
    # A token's keys and values are 2 × 32 floats.
    monkeypatch.setattr(codec, "CACHE_BYTES", 3 * 128 * 256)
    monkeypatch.setattr(
        segments, "decode", lambda *args: sizes.append(len(args[1])) or decode(*args)
    )
    assert decompress(blob) == data
    assert (sizes[:2], sum(sizes)) == ([3, 2], parsed(blob)[0].segments)


def test_the_ideal_is_the_models_own_cross_entropy(tmp_path):
    (tmp_path / "a").write_bytes(TEXT)
    options = {"model": trained(), "tokenizer": tokenizer()}
    there = coding.compress_file(tmp_path / "a", **options)
    back = coding.decompress_file(tmp_path / "a.xent", tmp_path / "b", **options)
    nats, others = 0, len(TEXT)
    for segment in parsed((tmp_path / "a.xent").read_bytes())[1]:
        ids = ids_of(TEXT[segment.offset :].decode(errors="ignore"))[: segment.tokens]
        nats += surprises(log_probabilities(trained(), [0, *ids[:-1]]), ids).sum().item()
        others -= segment.size - segment.literals
    assert others < 10
    assert there.ideal_bytes == pytest.approx(nats / math.log(256) + others)
    assert back.to_dict() == pytest.approx(there.to_dict() | {"xz_bytes": None})


@contextmanager
def noisy(size):
    """The logits are off by this much, whenever the model runs a token at a time."""
    generator = torch.Generator().manual_seed(0)

    def add(module, inputs, logits):
        signs = 2 * torch.randint(2, logits.shape, generator=generator) - 1
        return logits + size * signs * (logits.shape[1] == 1)

    with trained().lm_head.register_forward_hook(add):
        yield


def test_a_file_opens_with_noise_within_the_tolerance():
    blob = compress()
    with noisy(0.99 * TOLERANCE / 2):
        assert decompress(blob) == TEXT


@pytest.mark.parametrize("size", [0.1, 1, 100])
def test_drift_beyond_the_tolerance_is_an_error(size):
    blob = compress()
    with noisy(size), pytest.raises(CompressionError, match="by more than the tolerance"):
        decompress(blob)


def test_a_model_that_would_drift_too_far_is_refused_before_anything_is_stored():
    with noisy(TOLERANCE), pytest.raises(CompressionError, match="might not open again"):
        compress()


def test_a_model_whose_cache_forgets_what_a_whole_pass_sees_is_refused():
    forgetful = copy.deepcopy(trained())
    forgetful.config.sliding_window = 16
    with pytest.raises(CompressionError, match="might not open again"):
        compress(model=forgetful)


def test_a_mixture_of_experts_is_refused():
    with pytest.raises(CompressionError, match="mixture of experts"):
        compress(model=model("mixtral"))


def test_a_model_that_fails_on_a_long_segment_says_so():
    short = copy.deepcopy(trained("gpt2"))
    short.transformer.wpe = torch.nn.Embedding(100, 32)
    with pytest.raises(CompressionError, match="fails on 128 tokens"):
        compress(model=short)


def test_compiled_and_mixed_models_are_run_as_plain_float32():
    assert compress(model=torch.compile(trained(), backend="eager")) == compress()
    mixed = copy.deepcopy(trained())
    mixed.lm_head.bfloat16()
    blob = compress(model=mixed)
    assert (modelled(blob) > 1000, decompress(blob, mixed.float())) == (True, TEXT)


def test_threads_may_share_a_model():
    blob = compress()
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda call: call(), [compress, lambda: decompress(blob)] * 2)
        assert list(results) == [blob, TEXT] * 2


def test_a_model_that_gives_nan_is_refused():
    broken = copy.deepcopy(trained())
    broken.model.embed_tokens.weight.data[ids_of(" cat")[0]] = torch.nan
    with pytest.raises(CompressionError, match="hold NaN"):
        compress(model=broken)


def test_the_callers_settings_change_nothing_and_are_left_alone():
    lm, blob = copy.deepcopy(trained("gpt2")).train(), compress(model=trained("gpt2"))
    try:
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.bfloat16)
        seen = set()
        matmul = torch.backends.mkldnn.matmul
        lm.transformer.register_forward_hook(lambda *_: seen.add(matmul.fp32_precision))
        with torch.autocast("cpu"):
            assert (compress(model=lm), decompress(blob, lm)) == (blob, TEXT)
        assert (seen, matmul.fp32_precision, lm.training) == ({"ieee"}, "bf16", True)
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)


def test_onednn_is_avoided_if_it_rounds(monkeypatch):
    blob, linear = compress(), products.onednn_linear
    monkeypatch.setattr(
        products, "onednn_linear", lambda x, *rest: linear(x.bfloat16().float(), *rest)
    )
    assert decompress(blob) == TEXT
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_in_half_precision_writes_what_its_saved_weights_open(dtype, tmp_path):
    half = copy.deepcopy(trained()).to(dtype)
    half.save_pretrained(tmp_path)
    blob = compress(model=half)
    assert modelled(blob) > 1000
    assert decompress(blob, tmp_path) == decompress(blob, half) == TEXT
    assert {each.dtype for each in [*half.parameters(), *half.buffers()]} == {dtype}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compress("text"), "takes bytes, not str"),
        (lambda: compress(context=0), "context= must be a whole number"),
        (lambda: compress(context=129), "context= is 129, but .* reads at most 128 tokens"),
        (lambda: compress(context=9000), "the limit is 8,192"),
        (lambda: decompress(b"", batch_size=0.5), "batch_size= must be a whole number"),
        (lambda: coding.compress(TEXT, trained()), "Name one with tokenizer="),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(CrossentError, match=message):
        call()
