"""`Counts`: a distribution given as weights, or counted from observations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from crossent.distributions.samples import count


@dataclass(frozen=True, eq=False)
class Counts:
    """Marks values as counts or other weights, to be divided by their sum: p = values / Σ values.

    Every measure of distributions accepts `Counts` in place of probabilities. The values are
    checked when a measure reads them, and never changed.

    Attributes:
        values: Finite numbers of at least 0, of shape `(..., outcomes)`, in an array, list, dict,
            Series or data frame. Each distribution needs at least one positive value.

    Examples:
        >>> from crossent import entropy
        >>> entropy(Counts([8, 1]), base=2)
        0.5032583
    """

    values: Any

    @classmethod
    def of(cls, samples: Iterable[Any], paired: Iterable[Any] | None = None) -> Counts:
        """Count raw observations, or with `Counts.of(x, y)` the pairs of two sequences.

        A measure of the counts describes the sample. For its source, see `crossent.estimate`.

        Args:
            samples: Hashable observations, of shape `(n,)`.
            paired: A second variable of the same observations, of shape `(n,)`. The result is then
                a joint table for `conditional_entropy` and `mutual_information`.

        Returns:
            The count of each distinct observation or pair, in a dict in order of first appearance.

        Raises:
            ShapeError: If an input is a mapping, is not flat or has unhashable items, or if the
                two differ in length.
            LabelError: If an observation is missing (None, NaN, NaT or NA), if 100 or more are
                fractional numbers of which nine in ten differ, or if two Series have a label
                of their indexes in different places.

        Examples:
            >>> Counts.of("abracadabra")
            Counts(values={'a': 5, 'b': 2, 'r': 2, 'c': 1, 'd': 1})
            >>> Counts.of("aab", [0, 0, 1])
            Counts(values={('a', 0): 2, ('b', 1): 1})
        """
        return cls(count(samples, paired))
