"""Log-space reductions with real -inf and finite derivatives of every order."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jaxtyping import Array

from pgm_jax._src.numerics.host import constant, library_of

Axes = int | Sequence[int] | None


def finite_or_zero(x: Array) -> Array:
    """`x` as a shift that may be subtracted: a constant, and 0 in place of -inf."""
    x = constant(x)
    return library_of(x).where(x == -jnp.inf, 0, x)


def safe_log(x: Array) -> Array:
    """`log(x)`, whose derivative at 0 is 0."""
    xp, zero = library_of(x), x == 0
    return xp.where(zero, -jnp.inf, xp.log(xp.where(zero, 1, x)))


def logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`. A slice that is all -inf gives -inf, with zero gradient."""
    xp = library_of(x)
    shift = finite_or_zero(xp.max(x, axis, keepdims=True))
    total = safe_log(xp.sum(xp.exp(x - shift), axis, keepdims=True)) + shift
    return total if keepdims else xp.squeeze(total, axis)


def logaddexp(*terms: Array) -> Array:
    """`logsumexp` across separate arrays, elementwise."""
    shift = finite_or_zero(functools.reduce(jnp.maximum, terms))
    return safe_log(functools.reduce(jnp.add, [jnp.exp(term - shift) for term in terms])) + shift


def log_normalize(x: Array, axis: Axes = -1) -> Array:
    """`x - logsumexp(x)`, accurate at any offset. A slice that is all -inf stays so."""
    x = x - finite_or_zero(jnp.max(x, axis, keepdims=True))
    total = jnp.sum(jnp.exp(x), axis, keepdims=True)
    return x - jnp.log(jnp.where(total == 0, 1, total))


def reduction(reduce: str) -> Callable[[Array, Axes], Array]:
    """The addition of the semiring called `reduce`, in log space."""
    if reduce not in ("sum", "max"):
        raise ValueError(f"reduce must be 'sum' or 'max', not {reduce!r}.")
    return logsumexp if reduce == "sum" else jnp.max
