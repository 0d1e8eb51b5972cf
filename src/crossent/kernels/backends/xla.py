"""The back end for JAX: the reference under `jax.jit`, with the formulas' fast paths."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from crossent.distributions import Array
from crossent.kernels.backends import reference
from crossent.kernels.backends.arguments import Arguments, leaves, map_leaves
from crossent.kernels.backends.protocol import FastPath, Formula, Value, as_tuple, weighted_sum


class BranchingOperations(reference.ArrayOperations):
    """Takes a row's fast path if it is accurate for every row. Its derivatives are not used."""

    def fast_path(self, fast: FastPath, full: Callable[[], Value]) -> Array:
        accurate: Array
        accurate, value = fast()
        if accurate.shape[-1] > 1:
            # A branch for each element would split the loop that XLA fuses.
            return full()
        return jax.lax.cond(accurate.all(), lambda: value, full)


class _Leaf:
    """Stands for an array or a float in the arguments."""

    shape = None


_LEAF = _Leaf()


def run(formula: Formula, arguments: Arguments) -> Any:
    function = _compiled(formula, map_leaves(arguments, lambda leaf, role: _LEAF))
    return function(*[leaf for leaf, _ in leaves(arguments)])


def total(formula: Formula, arguments: Arguments, weights: Arguments) -> Any:
    values = as_tuple(run(formula, arguments))
    library: Any = jax.numpy
    return library.sum(weighted_sum(library, weights, values))


@lru_cache(maxsize=256)
def _compiled(formula: Formula, template: Arguments) -> Callable[..., Any]:
    """The formula as a function of the leaves of arguments like `template`."""

    def filled(arrays: Any) -> Arguments:
        remaining = iter(arrays)
        arguments: Arguments = map_leaves(template, lambda leaf, role: next(remaining))
        return arguments

    @jax.custom_jvp
    def function(*arrays: Array) -> Any:
        return reference.run(formula, filled(arrays), BranchingOperations)

    def differentiated(arrays: Any, tangents: Any) -> Any:
        varied = [n for n, each in enumerate(tangents) if not isinstance(each, SymbolicZero)]

        def exact(*given: Array) -> Any:
            swapped = dict(zip(varied, given, strict=True))
            return reference.run(formula, filled(swapped.get(*each) for each in enumerate(arrays)))

        return jax.jvp(exact, [arrays[n] for n in varied], [tangents[n] for n in varied])

    function.defjvp(differentiated, symbolic_zeros=True)
    return jax.jit(function)
