"""Noticing that a fit is as near its optimum as its floating-point numbers can bring it."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def rounding_error(objective: Float[Array, ""], count: Float[Array, ""]) -> Float[Array, ""]:
    """A change in an objective over `count` rows that may be no more than rounding."""
    return 4 * jnp.finfo(objective.dtype).eps * (abs(objective) + count)


class Progress(NamedTuple):
    """The objective and the residual when each last improved, and the steps since either did."""

    objective: Float[Array, ""]
    residual: Float[Array, ""]
    idle_steps: Int[Array, ""]

    @classmethod
    def start(cls) -> "Progress":
        return cls(jnp.array(-jnp.inf), jnp.array(jnp.inf), jnp.int32(0))

    def after(
        self, objective: Array, residual: Array, count: Array, idle: Array | bool = True
    ) -> "Progress":
        """After one more step. With `idle` false, it does not count even if nothing improved."""
        higher = objective > self.objective + rounding_error(objective, count)
        smaller = residual < self.residual
        return Progress(
            jnp.where(higher, objective, self.objective),
            jnp.where(higher | smaller, residual, self.residual),
            jnp.where(higher | smaller, 0, self.idle_steps + idle),
        )
