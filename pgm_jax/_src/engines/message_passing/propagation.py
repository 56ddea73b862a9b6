"""The arithmetic of belief propagation, in log space at any temperature."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.engines.message_passing.field import ByEdge, ByVariable, Field
from pgm_jax._src.engines.message_passing.reductions import (
    along,
    largest,
    maximum,
    soft_maximum,
    summed,
)
from pgm_jax._src.numerics.semiring import finite_or_zero

LOWEST = -1e30
"""Around a loop a message can fall without bound. Overflow must not make a false zero of it."""


class Sweep(NamedTuple):
    """One update of all the messages from factors to variables.

    The residual is the largest change of a log-message before damping, over one plus its size.
    Changes that stay below `floor` are not counted.
    """

    temperature: float
    damping: float
    floor: float

    def __call__(self, field: Field, messages: ByEdge) -> tuple[ByEdge, Float[Array, " rows"]]:
        incoming = cavities(field, messages, log_beliefs(field, messages))
        sent = jax.tree.map(_rescaled, outgoing(field, incoming, self.temperature))
        changes = jax.tree.leaves(jax.tree.map(self._change, *lax.stop_gradient((sent, messages))))
        residual = functools.reduce(jnp.maximum, changes, jnp.zeros_like(field.offset))
        if self.damping:
            keep = self.damping
            sent = jax.tree.map(lambda new, old: (1 - keep) * new + keep * old, sent, messages)
        return sent, residual

    def _change(self, new: Array, old: Array) -> Array:
        new, old = jnp.maximum(new, self.floor), jnp.maximum(old, self.floor)
        return largest(maximum(jnp.abs(new - old) / (1 - new)))


def cavities(field: Field, messages: ByEdge, beliefs: ByVariable) -> ByEdge:
    """The messages from variables to factors: each log-belief, less what the factor sent.

    A state that is ruled out is ruled out for all its factors, which changes no belief.
    """
    return jax.tree.map(
        lambda belief, message: jnp.where(belief == -jnp.inf, belief, belief - message),
        field.spread(beliefs),
        messages,
    )


def log_beliefs(field: Field, messages: ByEdge) -> ByVariable:
    """The log-belief of each variable, with a peak of zero."""
    beliefs = field.collected(messages)
    return beliefs - finite_or_zero(maximum(lax.stop_gradient(beliefs)))


def outgoing(field: Field, incoming: ByEdge, temperature: float) -> ByEdge:
    """The messages that the factors send, given those that they receive."""
    reduce = functools.partial(soft_maximum, temperature=temperature)
    return field.contracted(reduce, incoming)


def factor_beliefs(field: Field, incoming: ByEdge) -> tuple[Array, ...]:
    """The unnormalised log-beliefs of the factors of each bundle."""
    return tuple(
        sum((along(values, axis, table.ndim) for axis, values in enumerate(own)), table)
        for table, own in zip(field.tables, incoming, strict=True)
    )


def bethe(field: Field, messages: ByEdge, temperature: float) -> Float[Array, " rows"]:
    """The Bethe estimate of log Z, in the form that is stationary in the messages."""
    beliefs = field.collected(messages)
    totals = soft_maximum(beliefs, {0: None}, temperature)
    incoming = cavities(field, messages, beliefs - jnp.where(totals == -jnp.inf, 0, totals))
    pairs = zip(field.tables, incoming, strict=True)
    factors = (soft_maximum(table, dict(enumerate(own)), temperature) for table, own in pairs)
    return sum(map(summed, [totals, *factors]), field.offset)


def _rescaled(message: Array) -> Array:
    # The peak is differentiated too, or the constant in a tangent would grow at every sweep.
    peak = maximum(message)
    shifted = jnp.maximum(message - jnp.where(peak == -jnp.inf, 0, peak), LOWEST)
    return jnp.where(message == -jnp.inf, message, shifted)
