"""`Counts.of` agrees with `collections.Counter`, in order too, whatever holds the samples."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import mutual_info_score

from crossent import Counts, LabelError, ShapeError, mutual_information

RNG = np.random.default_rng(0)
WORDS = RNG.choice(["pear", "fig", "", "a rather long name of a fruit"], 300).tolist()
SAMPLES = {
    "small": RNG.integers(3, 9, 300),
    "negative": RNG.integers(-128, 128, 300).astype(np.int8),
    "far apart": RNG.choice([-(2**63), 5, 2**63 - 1], 300),
    "unsigned": RNG.integers(2**64 - 9, 2**64 - 1, 300, np.uint64),
    "big-endian": RNG.integers(9, size=300).astype(">i4"),
    "strided": RNG.integers(9, size=600)[::2],
    "booleans": RNG.random(300) < 0.3,
    "fractions": RNG.integers(9, size=300) / 4,
    "bytes": RNG.bytes(300),
    "text": np.array(WORDS),
    "pandas": pd.Series(WORDS),
    "pandas objects": pd.Series(WORDS, dtype=object),
    "pandas integers": pd.Series(RNG.integers(9, size=300), dtype="Int64"),
    "categorical": pd.Series(pd.Categorical(WORDS, ["unused", *sorted(set(WORDS))])),
    "intervals": pd.Series(pd.cut(RNG.random(300), 3)),
    "dates": pd.Series(pd.to_datetime(RNG.integers(3, size=300), unit="D")),
    "Polars": pl.Series(WORDS),
    "Polars categorical": pl.Series(WORDS, dtype=pl.Categorical),
    "Polars integers": pl.Series(RNG.integers(9, size=300)),
    "Arrow": pa.array(WORDS),
    "Arrow chunks": pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (WORDS[:2], WORDS[2:])]
    ),
}


def plain(samples):
    return samples.to_pylist() if hasattr(samples, "to_pylist") else list(samples)


@pytest.mark.parametrize("samples", SAMPLES.values(), ids=SAMPLES)
def test_one_sequence_and_pairs(samples):
    assert list(Counts.of(samples).values.items()) == list(Counter(plain(samples)).items())
    pairs = Counter(zip(WORDS, plain(samples), strict=True))
    assert list(Counts.of(WORDS, samples).values.items()) == list(pairs.items())


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        lambda x: x - 9,
        lambda x: x.astype(np.uint8).tobytes(),
        lambda x: pl.Series(x).cast(str),
    ],
)
def test_a_long_sequence(convert):
    samples = convert(np.append(np.random.default_rng(0).integers(200, size=1_100_000), 250))
    assert list(Counts.of(samples).values.items()) == list(Counter(plain(samples)).items())


def test_mutual_information_of_two_sequences():
    x, y = np.random.default_rng(0).integers(700, size=(2, 1000))
    assert mutual_information(Counts.of(x, y)) == pytest.approx(mutual_info_score(x, y))


@pytest.mark.parametrize(
    "count",
    [
        Counts.of,
        lambda x: Counts.of(list(x)),
        lambda x: Counts.of(x > 0, x),
        lambda x: Counts.of(zip(x, x > 0, strict=True)),
    ],
)
def test_measurements_are_refused_from_a_hundred_on(count):
    x = np.random.default_rng(0).normal(size=100)
    assert len(count(x[:99]).values) == 99
    assert len(count(np.arange(100.0)).values) == 100
    with pytest.raises(LabelError, match=r"100 different fractional.*crossent\.estimate"):
        count(x)


@pytest.mark.parametrize(
    "samples",
    [
        np.array([1, np.nan]),
        np.ma.masked_equal([1, 2], 2),
        pd.Series(["a", None]),
        pd.Series(["a", None], dtype="category"),
        pl.Series([1, None]),
    ],
)
def test_missing_values_are_refused(samples):
    for arguments in ([samples], ["ab", samples]):
        with pytest.raises(LabelError, match="missing value"):
            Counts.of(*arguments)


def test_sequences_must_pair_up():
    x = pd.Series(["a", "b", "b"])
    with pytest.raises(ShapeError, match="3 observations and y has 2"):
        Counts.of(x, x[:2])
    with pytest.raises(LabelError, match="another order"):
        Counts.of(x, x[::-1])
