"""What users pass as a distribution: its forms, its labels, and what can be wrong with it."""

from crossent.distributions.arrays import dtype_name, is_readable, namespace
from crossent.distributions.forms import (
    Array,
    Counts,
    Deferred,
    Distribution,
    Form,
    Logits,
    Rows,
    sum_tolerance,
)

__all__ = [
    "Array",
    "Counts",
    "Deferred",
    "Distribution",
    "Form",
    "Logits",
    "Rows",
    "dtype_name",
    "is_readable",
    "namespace",
    "sum_tolerance",
]
