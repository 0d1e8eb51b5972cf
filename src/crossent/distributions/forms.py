"""The forms of a distribution, and `Rows`, the internal form that kernels take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

Array: TypeAlias = Any
"""A NumPy, PyTorch or JAX array, or any other that follows the array API."""

Distribution: TypeAlias = Any
"""Probabilities (an array, list, dict, Series or data frame), or those in `Counts` or `Logits`."""

Form: TypeAlias = Literal["probabilities", "counts", "logits"]


@dataclass(frozen=True, eq=False)
class Logits:
    """Marks values as logits or log-probabilities: p = softmax(values).

    The measures work from the logits directly, so a probability too small for a float still has a
    finite surprise. In `binary_cross_entropy`, and in `log_loss` with a one-dimensional `q`, the
    values are log-odds instead: p = sigmoid(values).

    Attributes:
        values: Scores of shape `(..., outcomes)`, in an array, list, dict, Series or data frame.
            −∞ gives an outcome probability 0. Each distribution needs at least one finite score,
            and may not have NaN or +∞.

    Examples:
        >>> from crossent import entropy
        >>> entropy(Logits([0, 0, float("-inf")]), base=2)
        1.0
    """

    values: Any


class Deferred(ABC):
    """Lazy logits, which are computed a few rows at a time and never stored whole.

    An instance takes the place of an array, and supplies its own back end for the kernels.
    """

    kinds: ClassVar[dict[str, type[Deferred]]] = {}
    scale: float = 1.0
    softcap: float | None = None

    def __init_subclass__(cls) -> None:
        Deferred.kinds[cls.__name__] = cls

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def parts(self) -> tuple[Any, ...]:
        """The constructor's arguments. The first is an array with the logits' dtype and device."""

    @classmethod
    def from_parts(cls, *parts: Any) -> Deferred:
        """The inverse of `parts`, except for the scale and soft cap, which `Rows` carries."""
        return cls(*parts)

    @abstractmethod
    def whole(self) -> Array:
        """Materialise all the logits, before their scale and soft cap."""

    def logits(self) -> Array:
        """Materialise all the logits, after their scale and soft cap."""
        return self.whole()

    @abstractmethod
    def backend(self) -> Any:
        """An object with `run` and `total`, as the kernels' back ends have."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.parts()[0].dtype

    @property
    def device(self) -> Any:
        return self.parts()[0].device


class Coordinate(list[Any]):
    """The labels along a named dimension of an xarray array. It is empty if there are none."""

    def __init__(self, dimension: Any, labels: Iterable[Any]) -> None:
        super().__init__(labels)
        self.dimension = dimension


class Rows(NamedTuple):
    """Distributions as an array with the outcomes on its last axis."""

    values: Array
    form: Form = "probabilities"
    precision: str = ""
    """The name of the half-precision type that the values came in, if they did."""
    name: str = "p"
    """What an error calls these values."""
    axes: tuple[Any, ...] = ()
    """For each axis, its labels (a list or a pandas index) or None. Empty if none has any."""
    scale: Any = None
    softcap: Any = None
    """Where these are set, the logits are softcap·tanh(scale·values/softcap)."""

    def labels(self, axis: int) -> Any:
        labels = self.axes[axis] if self.axes else None
        return None if isinstance(labels, Coordinate) and not labels else labels


SUM_TOLERANCE = 3.5e-4
# For each half-precision type: its epsilon, and the most that underflow takes from each value.
HALF_ROUNDING = {"float16": (2.0**-10, 2.0**-25), "bfloat16": (2.0**-7, 0.0)}


def sum_tolerance(precision: str, outcomes: Any) -> Any:
    """How far from 1 a row of `outcomes` probabilities may sum, in this `Rows.precision`."""
    if not precision:
        return SUM_TOLERANCE
    epsilon, underflow = HALF_ROUNDING[precision]
    return epsilon + underflow * outcomes


def zero_probability(form: Form) -> float:
    """The value that gives an outcome probability 0."""
    return float("-inf") if form == "logits" else 0.0


def as_list(items: Any) -> list[Any]:
    """The items as plain Python objects, which hash and compare by value."""
    for method in ("tolist", "to_pylist", "to_list"):
        if hasattr(items, method):
            return list(getattr(items, method)())
    return list(items)


def is_na(label: Any) -> bool:
    """Whether a label is None, NaN, NaT or pandas' NA, whose `==` returns NA and not a bool."""
    same = label == label
    return label is None or type(same).__name__ == "NAType" or not same
