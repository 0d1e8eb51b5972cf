import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("constriction")

from scipy.special import log_softmax, softmax

from crossent.coding.compression import decisions
from crossent.coding.compression.decisions import TOLERANCE, stream


def sample(seed, tokens, outcomes, spread):
    rng = np.random.default_rng(seed)
    logits = spread * rng.standard_normal((tokens, outcomes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1), rng


def probabilities(logits):
    return softmax(logits, 1).astype(np.float32)


def encoded(logits, ids):
    encoder = stream.queue.RangeEncoder()
    assert decisions.encode(encoder, decisions.paths(probabilities(logits), ids))
    return encoder.get_compressed()


def decoded(code, logits):
    decoder = decisions.Decoder([stream.queue.RangeDecoder(code)])
    return [decoder.next(row[None])[0].item() for row in probabilities(logits)]


@settings(max_examples=40)
@given(
    st.integers(0, 2**32), st.integers(1, 70), st.integers(2, 300), st.sampled_from([0, 1, 5, 200])
)
def test_tokens_survive_the_largest_noise_that_is_tolerated(seed, tokens, outcomes, spread):
    logits, ids, rng = sample(seed, tokens, outcomes, spread)
    ids[::7] = rng.integers(outcomes, size=len(ids[::7]))  # Some are all but impossible.
    noise = 0.999 * TOLERANCE / 2 * rng.choice([-1, 1], logits.shape)
    assert decoded(encoded(logits, ids), logits + noise) == ids.tolist()


@pytest.mark.parametrize("digit", range(4))
@pytest.mark.parametrize("sign", [-1, 1])
def test_every_decision_may_move_by_the_whole_tolerance(digit, sign):
    logits, ids, _ = sample(digit, 600, 16, 1)
    noise = sign * 0.999 * TOLERANCE * (np.arange(16) >> digit & 1)
    code = encoded(logits, ids)
    assert decoded(code, logits + noise) == ids.tolist()


def test_the_tolerance_is_what_makes_the_difference(monkeypatch):
    logits, ids, _ = sample(0, 2000, 16, 1)
    monkeypatch.setattr(decisions, "TOLERANCE", 0)
    code = encoded(logits, ids)
    assert decoded(code, logits) == ids.tolist()
    assert decoded(code, logits + TOLERANCE * (np.arange(16) & 1)) != ids.tolist()


def test_a_path_has_the_surprise_of_its_token():
    logits, ids, _ = sample(0, 50, 1000, 3)
    expected = -log_softmax(logits, 1)[range(50), ids] / np.log(2)
    assert decisions.paths(probabilities(logits), ids).bits == pytest.approx(expected, abs=1e-5)


def test_the_code_is_close_to_the_ideal():
    logits, ids, _ = sample(0, 2000, 1000, 4)
    ideal = -log_softmax(logits, 1)[range(2000), ids].sum() / np.log(2)
    assert 1 < 32 * len(encoded(logits, ids)) / ideal < 1.06


def test_a_token_that_the_model_rules_out_can_be_coded():
    logits = np.array([[0, -np.inf, -np.inf]] * 3)
    assert decoded(encoded(logits, np.array([2, 0, 1])), logits) == [2, 0, 1]


def test_the_encoder_declines_if_no_seed_is_safe(monkeypatch):
    monkeypatch.setattr(decisions, "TOLERANCE", 0.5)
    path = decisions.paths(probabilities(np.zeros((32, 64))), np.arange(32))
    assert not decisions.encode(stream.queue.RangeEncoder(), path)
