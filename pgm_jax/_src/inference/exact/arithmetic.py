"""The ways in which a planned contraction holds its numbers.

`Logarithms` is always right. `Linear` is several times as fast, but can underflow. Its two variants
show whether that mattered: `FromAbove` for the sum, and `Flagged` for every entry.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from pgm_jax._src.numerics.semiring import logaddexp

_LOSS = 2.0**-20
"""The share of a sum that may be lost to underflow without a flag."""


class Logarithms:
    """Each number is its logarithm. Differentiable to any order."""

    zero, one = -jnp.inf, 0.0

    def from_logs(self, logs: Array) -> Array:
        return logs

    def to_logs(self, values: Array) -> Array:
        return values

    def dot(self, pairs: Sequence[tuple[Array, Array]], maximizes: Any = False) -> Array:
        """The sum of the products of the pairs, or the largest product where `maximizes`."""
        terms = [left + right for left, right in pairs]
        if maximizes is False:
            return logaddexp(*terms) if len(terms) > 1 else terms[0]
        largest = functools.reduce(jnp.maximum, terms)
        return largest if maximizes is True else jnp.where(maximizes, largest, logaddexp(*terms))

    def reciprocal(self, values: Array) -> Array:
        """The scale that brings `values` to one, or one for zero."""
        return -jnp.where(values == -jnp.inf, 0, values)


class Linear:
    """Each number is itself, so a product can underflow and the result is a lower bound."""

    zero, one = 0.0, 1.0

    def from_logs(self, logs: Array) -> Array:
        return jnp.exp(logs)

    def to_logs(self, values: Array) -> Array:
        return jnp.log(values)

    def dot(self, pairs: Sequence[tuple[Array, Array]], maximizes: Any = False) -> Array:
        return functools.reduce(jnp.add, [left * right for left, right in pairs])

    def reciprocal(self, values: Array) -> Array:
        return 1 / jnp.where(values == 0, 1, values)

    def contracted(self, sums: Array, terms: int, left: Array, right: Array) -> Array:
        """Sums of this many products of entries of two tables. The rows are the first axis."""
        return sums


class FromAbove(Linear):
    """Each operation adds the most that it can have lost, which gives an upper bound."""

    def from_logs(self, logs: Array) -> Array:
        return self._raised(jnp.exp(logs), 1)

    def dot(self, pairs: Sequence[tuple[Array, Array]], maximizes: Any = False) -> Array:
        return self._raised(super().dot(pairs), len(pairs))

    def contracted(self, sums: Array, terms: int, left: Array, right: Array) -> Array:
        return self._raised(sums, terms)

    def _raised(self, sums: Array, terms: int) -> Array:
        return sums + 2 * terms * jnp.finfo(sums.dtype).tiny


class Flagged(Linear):
    """An operation that may have lost digits to underflow gives NaN, which reaches the results.

    So each result that is a number is accurate relative to itself, and each zero is a true one.
    """

    def from_logs(self, logs: Array) -> Array:
        return self._flagged(jnp.exp(logs), 1, logs > -jnp.inf)

    def dot(self, pairs: Sequence[tuple[Array, Array]], maximizes: Any = False) -> Array:
        positive = functools.reduce(jnp.maximum, [jnp.minimum(*pair) for pair in pairs]) > 0
        return self._flagged(super().dot(pairs), len(pairs), positive)

    def contracted(self, sums: Array, terms: int, left: Array, right: Array) -> Array:
        least = [jnp.where(x > 0, x, 1).reshape(len(x), -1).min(1) for x in (left, right)]
        at_risk = least[0] * least[1] < jnp.finfo(sums.dtype).tiny
        return self._flagged(sums, terms, jnp.expand_dims(at_risk, range(1, sums.ndim)))

    def _flagged(self, sums: Array, terms: int, at_risk: Array) -> Array:
        """Each term loses less than the smallest float, which is nothing to a larger sum."""
        safe = terms * jnp.finfo(sums.dtype).tiny / _LOSS
        return jnp.where(at_risk & (sums < safe), jnp.nan, sums)


Arithmetic = Logarithms | Linear
