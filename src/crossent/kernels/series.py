"""Polynomial approximations of exp and log on short intervals."""

from __future__ import annotations

from functools import cache
from math import factorial, log, sqrt

import numpy as np

from crossent.kernels.backends.protocol import Value

NEAR = 0.5
"""The largest |t| for `expm1mx`."""

# For each function: the coefficient of x^k in its Taylor series, its interval, and the number of
# terms that each precision needs.
_SERIES = {
    "exp": (lambda k: 1 / factorial(k), (-log(2) / 2, log(2) / 2), {32: 6, 64: 12}),
    "expm1mx": (lambda k: 1 / factorial(k + 2), (-NEAR, NEAR), {32: 6, 64: 10}),
    "atanh": (lambda k: 0.25**k / (2 * k + 1), (0, (6 - 4 * sqrt(2)) ** 2), {32: 4, 64: 8}),
}


def exp(r: Value, bits: int, scale: float) -> Value:
    """scale · e^r, for |r| up to ln 2 / 2."""
    return _polynomial(r, [scale * each for each in _coefficients("exp", bits)])


def expm1mx(t: Value, bits: int) -> Value:
    """e^t − 1 − t, without cancellation, for |t| up to `NEAR`."""
    return t * t * _polynomial(t, _coefficients("expm1mx", bits))


def log1p(f: Value, bits: int) -> Value:
    """log(1 + f), for 1 + f between √½ and √2. It is 2·atanh(s/2), with s = f/(1 + f/2)."""
    s = f / (f * 0.5 + 1)
    return s * _polynomial(s * s, _coefficients("atanh", bits))


@cache
def _coefficients(name: str, bits: int) -> list[float]:
    """The Taylor series, shortened in Chebyshev's basis. The value at 0 stays exact."""
    taylor, interval, terms = _SERIES[name]
    tail = np.polynomial.Polynomial([taylor(k) for k in range(1, 20)])
    shortened = tail.convert(interval, np.polynomial.Chebyshev).truncate(terms[bits] - 1)
    return [taylor(0), *map(float, shortened.convert(kind=np.polynomial.Polynomial).coef.real)]


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    if len(coefficients) <= 6:
        return _horner(x, coefficients)
    # Two chains of half the length keep the processor busier than one.
    square = x * x
    odd, even = _horner(square, coefficients[1::2]), _horner(square, coefficients[2::2])
    return (even * x + odd) * x + coefficients[0]


def _horner(x: Value, coefficients: list[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total
