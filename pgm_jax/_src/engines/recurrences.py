"""Sums and recurrences along time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def total(terms: Float[Array, "time ..."]) -> Array:
    """The sum over time. Whole parts add exactly, so float32 loses little but the last rounding."""
    whole = lax.stop_gradient(jnp.where(jnp.isfinite(terms), jnp.floor(terms + 0.5), 0))
    return whole.sum(0) + (terms - whole).sum(0)


def composed(combine: Callable[[Any, Any], Any], elements: Any, *, reverse: bool = False) -> Any:
    """Every prefix, or suffix, of `elements` in logarithmic depth.

    `combine(done, next)` takes single elements, in the order in which they are met.
    """
    return lax.associative_scan(jax.vmap(combine), elements, reverse=reverse)
