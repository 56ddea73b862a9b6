"""Reductions over the short leading axes of states. The reduced axes are kept, with length one.

On a CPU, XLA reduces a leading axis about ten times slower than it adds up slices. So a large
array is reduced slice by slice, and a small one, where compile time matters more, in one step.
"""

import functools
from collections.abc import Callable, Iterable, Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from pgm_jax._src.numerics.semiring import finite_or_zero, logsumexp, safe_log

_LARGE = 2048
_MOST_UNROLLED = 8
"""Past this many slices XLA no longer makes one pass of them, and a loop is faster."""

Weights = Mapping[int, Array | None]
"""The axes to reduce, each with any `(states, factors, rows)` values to join in along it."""


def along(values: Array, axis: int, rank: int) -> Array:
    """`(states, factors, rows)` values, shaped to broadcast against tables along one axis."""
    return jnp.expand_dims(values, [other for other in range(rank - 2) if other != axis])


def soft_maximum(x: Array, weights: Weights, temperature: float) -> Array:
    """`T log sum exp((x + weights) / T)`. At T = 0 it is the maximum."""
    if _is_small(x, weights):
        x, axes = _joined(jnp.add, x, weights), tuple(weights)
        if not temperature:
            return x.max(axes, keepdims=True)
        return temperature * logsumexp(x / temperature, axes, keepdims=True)
    for axis, values in weights.items():
        x = apart(functools.partial(_soft_maximum, axis=axis, temperature=temperature), x, values)
    return x


def expectation(x: Array, weights: Weights) -> Array:
    """The sum of `x * weights`."""
    if _is_small(x, weights):
        return _joined(jnp.multiply, x, weights).sum(tuple(weights), keepdims=True)
    for axis, values in weights.items():
        x = _fold(jnp.add, _terms(jnp.multiply, x, axis, values), x.shape[axis])
    return x


def maximum(x: Array, axes: Iterable[int] = (0,)) -> Array:
    return soft_maximum(x, dict.fromkeys(axes), 0)


def normalized(logs: Array, temperature: float = 1.0) -> Array:
    """Probabilities over all but the last two axes, in proportion to `exp(logs / T)`."""
    axes = range(logs.ndim - 2)
    logs -= finite_or_zero(maximum(lax.stop_gradient(logs), axes))
    weights = jnp.exp(logs / temperature) if temperature else (logs == 0).astype(logs.dtype)
    mass = expectation(weights, dict.fromkeys(axes))
    return weights / jnp.where(mass == 0, 1, mass)


def summed(x: Array) -> Array:
    """The sum over all but the last axis, which is that of the rows."""
    return x.sum()[None] if x.shape[-1] == 1 else x.reshape(-1, x.shape[-1]).sum(0)


def largest(x: Array) -> Array:
    """The maximum over all but the last axis."""
    return x.max()[None] if x.shape[-1] == 1 else x.reshape(-1, x.shape[-1]).max(0)


def apart(f: Callable[..., Array], *arrays: Array | None) -> Array:
    """`f(*arrays)`, kept from fusing with its neighbours by a branch that is always taken.

    XLA would otherwise repeat a reduction for each slice that its result is cut into, at up to 50
    times the cost. It removes an optimisation barrier before it fuses, so that will not do.
    """
    f = jax.jit(f)
    blank = jax.eval_shape(f, *arrays)
    taken = lax.optimization_barrier(jnp.array(True))
    return lax.cond(taken, f, lambda *_: jnp.zeros(blank.shape, blank.dtype), *arrays)


def _is_small(x: Array, weights: Weights) -> bool:
    repeats = [y.shape[-2] * y.shape[-1] for y in (x, *weights.values()) if y is not None]
    return x.size // repeats[0] * max(repeats) < _LARGE


def _joined(product: Callable, x: Array, weights: Weights) -> Array:
    factors = [along(w, axis, x.ndim) for axis, w in weights.items() if w is not None]
    return functools.reduce(product, factors, x)


def _terms(product: Callable, x: Array, axis: int, values: Array | None) -> Callable:
    def pick(array: Array, state: int | Array, axis: int) -> Array:
        if isinstance(state, int):
            return lax.index_in_dim(array, state, axis)
        return lax.dynamic_index_in_dim(array, state, axis)

    if values is None:
        return lambda state: pick(x, state, axis)
    return lambda state: product(pick(x, state, axis), pick(values, state, 0))


def _fold(add: Callable, term: Callable, count: int) -> Array:
    if count <= _MOST_UNROLLED:
        return functools.reduce(add, map(term, range(count)))
    return lax.fori_loop(1, count, lambda state, total: add(total, term(state)), term(0))


def _soft_maximum(x: Array, values: Array | None, axis: int, temperature: float) -> Array:
    term, count = _terms(jnp.add, x, axis, values), x.shape[axis]
    if not temperature or count == 1:
        return _fold(jnp.maximum, term, count)
    peak = finite_or_zero(_fold(jnp.maximum, lambda state: lax.stop_gradient(term(state)), count))
    total = _fold(jnp.add, lambda state: jnp.exp((term(state) - peak) / temperature), count)
    return temperature * safe_log(total) + peak
