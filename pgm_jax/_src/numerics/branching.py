"""Taking a costly path only for the data that needs it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

_ACCURACY = 1e-4
"""The absolute error of a log-probability that is never worth a second computation."""

_CANCELLED = 16
"""How many times larger than a sum its terms may be."""


@jax.custom_batching.custom_vmap
def anywhere(marks: Array) -> Bool[Array, ""]:
    """`any`, over the axes of `vmap` too. A `cond` on it then stays a branch, and runs one side."""
    return jnp.any(marks)


@anywhere.def_vmap
def _(size: int, batched: list[bool], marks: Array) -> tuple[Array, bool]:
    return anywhere(marks), False


def sum_unless_cancelled(
    scores: Float[Array, "rows configurations"],
    constant: Float[Array, "rows 1"],
    term_by_term: Callable[[], Array],
) -> Float[Array, "rows configurations"]:
    """The log-probabilities `scores + constant`, or `term_by_term()` if that sum loses digits.

    A matrix product scores counts quickly. But where they are large, its result and the
    log-factorials in `constant` are huge and nearly opposite, and their sum is mostly rounding.
    """
    table = scores + constant
    size, best = abs(constant[:, 0]), abs(table.max(-1))
    cancelled = (size * jnp.finfo(table.dtype).eps > _ACCURACY) & (size > _CANCELLED * best)
    return lax.cond(anywhere(cancelled), jax.checkpoint(term_by_term), lambda: table)
