"""Climbing a smooth function, and so finding the mode of hidden Real variables."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.inference.networks.exact import solve_exactly
from pgm_jax._src.inference.sampling.averages import RowSampler
from pgm_jax._src.inference.sampling.space import Space
from pgm_jax._src.inference.solver import Solution
from pgm_jax._src.lowering.query import Query, Task, WantedNames
from pgm_jax._src.messages import listed

FLAT = 1e-3
"""The slope at which to stop, in nats for each standard deviation of the posterior."""

FLAT_ENOUGH = 0.05
"""The slope that counts as converged, where rounding stops the climb first."""

_STARTS = 64
_MOST_STEPS = 1000


class Ascent(NamedTuple):
    """Where a climb stands. `slope` is the largest partial derivative there."""

    point: Float[Array, " size"]
    height: Float[Array, ""]
    slope: Float[Array, ""]
    steps: Array


def maximize_density(
    f: Callable[[Array], Array], start: Float[Array, " size"], steps: Array | int
) -> Ascent:
    """L-BFGS, until the slope is `FLAT`, a line search fails twice, or the steps run out."""
    optimizer = optax.lbfgs()

    @jax.jit
    def loss(point: Array) -> Array:
        value = -f(point)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def step(carry: tuple[Ascent, Any, Array]) -> tuple[Ascent, Any, Array]:
        ascent, state, failures = carry
        value, gradient = (optax.tree.get(state, name) for name in ("value", "grad"))
        update, state = optimizer.update(
            gradient, state, ascent.point, value=value, grad=gradient, value_fn=loss
        )
        after = standing(ascent.point + jnp.asarray(update), state, ascent.steps + 1)
        # Rounding hides the last gains in height, but not those in slope.
        better = (after.height > ascent.height) | (after.slope < ascent.slope)
        sound = jnp.isfinite(after.height) & jnp.isfinite(after.slope)
        after = jax.tree.map(lambda new, old: jnp.where(sound, new, old), after, ascent)
        return after, state, jnp.where(sound, jnp.where(better, 0, failures + 1), 2)

    def standing(point: Array, state: Any, steps: Array) -> Ascent:
        slope = jnp.abs(optax.tree.get(state, "grad")).max()
        return Ascent(point, -optax.tree.get(state, "value"), slope, steps)

    def going(carry: tuple[Ascent, Any, Array]) -> Array:
        ascent, _, failures = carry
        return (ascent.slope > FLAT) & (ascent.steps < steps) & (failures < 2)

    value, gradient = jax.value_and_grad(loss)(start)
    state = optax.tree.set(optimizer.init(start), value=value, grad=gradient)
    zero = jnp.int32(0)
    return lax.while_loop(going, step, (standing(start, state, zero), state, zero))[0]


def peak(source: RowSampler, over: WantedNames) -> tuple[Evidence, Array, Array]:
    """The mode that lies uphill of the best of a solver's draws, its score, and `ok`."""
    model, row, fixed = source.model, source.row, lax.stop_gradient(source)
    wanted = model.schema.by_name if over is None else over
    space = Space(fixed.model, fixed.row, wanted)
    if summed := [name for name in space.places if name not in wanted and name not in row]:
        raise ValueError(
            f"The mode of {listed(wanted)} would need {listed(summed)} to be integrated out. Add "
            "that to over=, name only Discrete variables, or take infer(...).mean(name)."
        )

    def best(space: Space, free: Array) -> Solution:
        return solve_exactly(space.model, space.values(free)[0], Query(Task.MODE, over))

    point, ok = jnp.zeros(0), jnp.array(True)
    if space.size:
        starts = space.free(fixed.completed(fixed.solver._unweighted(fixed, _STARTS), 0))
        scores = jnp.nan_to_num(best(space, starts).log_total, nan=-jnp.inf)
        origin, scale = starts[scores.argmax()], starts.std(0)
        scale = jnp.where(scale > 0, scale, 1)
        ascent = maximize_density(
            lambda step: best(space, (origin + scale * step)[None]).log_total[0],
            jnp.zeros(space.size),
            _MOST_STEPS,
        )
        point, ok = origin + scale * ascent.point, ascent.slope < FLAT_ENOUGH
    found = jax.tree.map(lambda x: x[0], best(Space(model, row, wanted), point[None]))
    return found.values, found.log_total, ok
