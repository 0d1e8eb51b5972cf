import copy
import os

import numpy as np
import pytest

pytest.importorskip("transformers")
pytest.importorskip("constriction")

from compressing import TEXT, compress, parsed
from tiny_models import ids_of, tokenizer, trained

from crossent.coding.compression import loading, predictor
from crossent.lm.defaults import DEFAULT_MODEL


@pytest.mark.parametrize(
    ("ids", "expected"),
    [([1], False), ([1] * 8, True), ([*range(50), *[1, 1, 1, 2] * 3], True), ([1, 2] * 50, False)],
)
def test_repeats(ids, expected):
    assert predictor.has_repeats(np.array(ids)) == expected


def magnifying(token):
    """A model whose first layer, from this token on, turns rounding errors into large ones."""
    lm = copy.deepcopy(trained())
    seen = {}
    lm.model.embed_tokens.register_forward_pre_hook(lambda _, args: seen.update(ids=args[0]))

    def magnify(module, inputs, hidden):
        return hidden + 300 * (seen["ids"] == token)[..., None] * (1e4 * hidden).sin()

    lm.model.layers[0].register_forward_hook(magnify)
    return lm


def test_a_segment_on_which_the_model_is_unstable_is_left_to_xz():
    data, place = TEXT[:900] + b"Q" + TEXT[900:], 900

    def covered(blob):
        assert parsed(blob)[0].segments > 4
        return any(each.offset <= place < each.end for each in parsed(blob)[1])

    assert covered(compress(data))
    assert not covered(compress(data, magnifying(ids_of("Q")[0])))


def test_ordinary_text_takes_one_pass(monkeypatch):
    monkeypatch.setattr(predictor, "perturbed_embeddings", pytest.fail)
    ours = loading.load(trained(), tokenizer(), None)
    assert ours.path(np.array(ids_of(TEXT.decode())[:128])).bits.sum() > 0


@pytest.mark.skipif(not os.environ.get("CROSSENT_DATA"), reason="CROSSENT_DATA is not set")
def test_the_default_model_is_unstable_after_a_run_of_one_word():
    ours = loading.load(DEFAULT_MODEL, None, "cpu")
    sentence = b" cat was on the mat, and the dog was not."
    assert ours.path(ours.tokenizer.split(b" the" * 2 + sentence, 64).ids) is not None
    assert ours.path(ours.tokenizer.split(b" the" * 30 + sentence, 64).ids) is None
