"""The input layer: the forms of a distribution, and how they are read, aligned and validated."""

from crossent.distributions.arrays import dtype_name, is_readable, namespace
from crossent.distributions.containers import deferred_rows
from crossent.distributions.counts import Counts
from crossent.distributions.forms import (
    Array,
    Deferred,
    Distribution,
    Form,
    Logits,
    Rows,
    sum_tolerance,
)
from crossent.distributions.validation import check_weights

__all__ = [
    "Array",
    "Counts",
    "Deferred",
    "Distribution",
    "Form",
    "Logits",
    "Rows",
    "check_weights",
    "deferred_rows",
    "dtype_name",
    "is_readable",
    "namespace",
    "sum_tolerance",
]
