"""`huffman`: the optimal prefix code for one distribution, and its cost under another."""

import math
from functools import reduce
from itertools import compress
from numbers import Integral

import numpy as np

from crossent.coding.codebook import code_lengths
from crossent.coding.prefix.result import Code
from crossent.distributions import Distribution
from crossent.distributions.arrays import to_numpy
from crossent.errors import CrossentError, ShapeError, parameter
from crossent.kernels import compile_from
from crossent.measures import decompose
from crossent.measures.explanation import surprises
from crossent.stats.intervals import Floats

LONGEST_BLOCK = 22
MAX_BLOCKS = 2**LONGEST_BLOCK


def huffman(p: Distribution, q: Distribution | None = None, *, block: int = 1) -> Code:
    """Build the Huffman code for `q` (or else `p`), and measure its expected length under `p`.

    The expected length is Σ p·length. Built for `p` itself, the code has the least of any prefix
    code, and that lies within 1/`block` bits of the entropy. The code is canonical: codewords count
    up in binary, shortest first, and follow the order of the outcomes within one length. Of two
    equally likely outcomes, the earlier never has the longer codeword.

    Args:
        p: The true distribution, of shape `(outcomes,)`: probabilities, `Counts` or `Logits`.
            Outcomes without labels are numbered from 0.
        q: The distribution to build the code for, over the same outcomes.
        block: How many independent outcomes share one codeword. With more than one, the code may
            have up to 4,194,304 codewords.

    Returns:
        The code, with its expected length split into entropy, KL and rounding, all in bits.

    Raises:
        DistributionError: If `p` or `q` is not a distribution.
        ShapeError: If either is a batch of distributions, or their lengths differ.
        LabelError: If both have labels, and none in common.
        CrossentError: If `block` is not a whole number from 1 to 22, or needs too many codewords.

    Examples:
        >>> code = huffman({"blue": 1 / 2, "red": 1 / 4, "green": 1 / 8, "orange": 1 / 8})
        >>> code.codewords, code.expected_length
        ({'blue': '0', 'red': '10', 'green': '110', 'orange': '111'}, 1.75)
        >>> huffman([0.9, 0.1], block=2).by_block
        [1.0, 0.645]

    References:
        D. A. Huffman, "A Method for the Construction of Minimum-Redundancy Codes", Proceedings of
        the IRE 40(9), 1952.
    """
    model = p if q is None else q
    with compile_from(MAX_BLOCKS):
        parts = decompose(p, model, base=2)
        truth, belief = (to_numpy(side).astype(float) for side in (parts.p, parts.q))
        allowed = np.isfinite(to_numpy(surprises(p, model)[1]))
    if truth.ndim > 1 or belief.ndim > 1:
        raise ShapeError("a code is for one distribution, not for a batch of them")
    _check_block(block, int(allowed.sum()))

    by_block = []
    for size in range(1, block + 1):
        lengths = code_lengths(_block_probabilities(belief[allowed], size))
        probabilities = _block_probabilities(truth[allowed], size)
        by_block.append(
            math.inf if parts.kl == math.inf else float((probabilities * lengths).sum()) / size
        )
    names = parts.outcomes or range(len(truth))
    return Code(
        outcomes=list(compress(names, allowed.tolist())),
        ruled_out=[names[index] for index in np.flatnonzero(~allowed)],
        block=int(block),
        expected_length=by_block[-1],
        entropy_bits=float(parts.entropy),
        kl_bits=float(parts.kl),
        by_block=by_block,
        _lengths=lengths,
        _probabilities=probabilities,
    )


def _check_block(block: int, outcomes: int) -> None:
    if not isinstance(block, Integral) or not 1 <= block <= LONGEST_BLOCK:
        raise CrossentError(
            parameter("block") + f" takes from 1 to {LONGEST_BLOCK} outcomes, not {block!r}"
        )
    if block > 1 and outcomes ** int(block) > MAX_BLOCKS:
        raise CrossentError(
            f"blocks of {block} from {outcomes:,} outcomes need more than {MAX_BLOCKS:,} "
            "codewords. Use a smaller " + parameter("block")
        )


def _block_probabilities(probabilities: Floats, size: int) -> Floats:
    """The probability of each sequence of `size` independent outcomes, in lexicographic order."""
    return reduce(np.multiply.outer, [probabilities] * size).ravel()
