import copy
import hashlib
import lzma
import random
import tracemalloc
from functools import cache

import pytest

pytest.importorskip("transformers")
pytest.importorskip("constriction")

import torch
from compressing import TEXT, compress, decompress, parsed, resealed, with_header
from tiny_models import tokenizer, trained

from crossent import CompressionError, coding
from crossent.coding.compression import api
from crossent.coding.compression.container import Header, Segment
from crossent.coding.compression.loading import load
from crossent.lm.defaults import DEFAULT_MODEL, DEFAULT_REVISION

DATA = TEXT[:1200] + b"\xff" + bytes(600)


@cache
def blob():
    found = compress(DATA)
    assert parsed(found)[0].segments > 2
    return found


@pytest.fixture
def loaded(monkeypatch):
    """The models that are asked for. None of them is to be had."""
    names = []

    def load(model, *others, decoding):
        names.append(model)
        raise CompressionError("no model")

    blob()
    monkeypatch.setattr(api, "_load", load)
    return names


def test_every_cut_and_every_changed_byte_is_found_before_a_model_is_loaded(loaded):
    whole = blob()
    cuts = [whole[:size] for size in range(len(whole))]
    changes = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    for bad in [*cuts, *changes, whole + b"\0", whole + whole]:
        with pytest.raises(CompressionError, match=r"damaged|not made by crossent"):
            decompress(bad)
    assert not loaded


def test_a_forged_file_gives_an_error_or_the_original(monkeypatch):
    whole, rng = blob(), random.Random(0)
    forecaster = load(trained(), tokenizer(), None)
    monkeypatch.setattr(api, "_load", lambda *args, decoding: forecaster)
    first = len(parsed(whole)[0].packed())
    refused = 0
    for at in [*range(first + 7), *rng.sample(range(first, len(whole) - 4), 12)]:
        if 25 <= at < first - 12:
            continue  # The name is only ever shown.
        forged = resealed(whole[:at] + bytes([whole[at] ^ rng.randrange(1, 256)]) + whole[at + 1 :])
        try:
            assert decompress(forged) == DATA
        except CompressionError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    "changes",
    [{"size": 2**41}, {"size": 2**39}, {"segments": 2**30}, {"context": 8193}, {"context": 0}],
    ids=str,
)
def test_sizes_are_bounded(changes, loaded):
    with pytest.raises(CompressionError, match="damaged"):
        decompress(with_header(blob(), **changes))
    assert not loaded


def test_a_segment_cannot_claim_tokens_that_its_code_could_not_hold(loaded):
    header = Header(9000, bytes(16), 1, 8192, parsed(blob())[0].model)
    segment = Segment(0, 9000, 8192, 0, bytes(312)).packed(0, 8192)
    with pytest.raises(CompressionError, match="too little code"):
        decompress(resealed(header.packed() + segment + bytes(5)))


def test_a_stored_part_cannot_expand_past_the_stated_size():
    bomb = lzma.compress(bytes(2**26), preset=0)
    forged = resealed(Header(10, bytes(16)).packed() + b"\1" + bomb + bytes(4))
    tracemalloc.start()
    with pytest.raises(CompressionError, match="wrong size"):
        coding.decompress(forged)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_a_large_file_is_never_held_in_memory(tmp_path):
    data = bytes(2**26)
    header = Header(len(data), hashlib.sha256(data).digest()[:16]).packed()
    (tmp_path / "a.xent").write_bytes(
        resealed(header + b"\1" + lzma.compress(data, preset=0) + bytes(4))
    )
    tracemalloc.start()
    coding.decompress_file(tmp_path / "a.xent")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ((tmp_path / "a").stat().st_size, peak < 2**25) == (len(data), True)


def test_a_later_format_is_named():
    with pytest.raises(CompressionError, match=r"version 2.*a later crossent"):
        coding.decompress(b"\x89XNT\x02" + bytes(40))


def named(name, revision=None):
    return with_header(blob(), model=parsed(blob())[0].model._replace(name=name, revision=revision))


def test_a_model_that_the_file_names_is_not_loaded_unasked(loaded):
    with pytest.raises(CompressionError, match=f"needs the model some/model@{'ab' * 20}.*model="):
        coding.decompress(named("some/model", "ab" * 20))
    assert not loaded


def test_the_file_cannot_choose_a_revision_of_the_default_model(monkeypatch):
    from crossent.coding.compression import loading

    def load_model(name, *others):
        raise CompressionError(name)

    forged = named(DEFAULT_MODEL, "ab" * 20)
    monkeypatch.setattr(loading, "load_model", load_model)
    with pytest.raises(CompressionError, match=f"{DEFAULT_MODEL}@{DEFAULT_REVISION}"):
        coding.decompress(forged)


def test_one_weight_changed_in_its_last_place_is_another_model():
    other = copy.deepcopy(trained())
    weight = other.model.norm.weight.data
    weight[0] = weight[0].nextafter(torch.tensor(9.0))
    with pytest.raises(CompressionError, match="has other weights or tokens"):
        decompress(blob(), other)


def test_another_tokenizer_is_another_model():
    with pytest.raises(CompressionError, match="has other weights or tokens"):
        decompress(blob(), trained(), kind="pieces")
