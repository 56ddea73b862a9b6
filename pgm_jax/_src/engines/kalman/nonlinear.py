"""The extended and the unscented filter."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pgm_jax._src.engines.kalman.update import (
    Data,
    Pattern,
    Track,
    corrected,
    held,
    initial_belief,
    updated,
)
from pgm_jax._src.lowering.sequences.gaussian import (
    Slice,
    StateSpace,
    places,
    size_of,
)
from pgm_jax._src.lowering.sequences.steps import Values, at_time, prepended

_NOISE_TOLERANCE = 1e-3
"""A noise counts as constant if its scale changes by less than this share across the belief."""


def filtered(
    system: StateSpace,
    pattern: Pattern,
    data: Data,
    *,
    resumed: bool,
    unscented: bool,
    looking_back: int,
) -> Track:
    """Filter, making each slice linear about the belief that enters it.

    That takes each noise at the mean. The log-likelihood is NaN if a noise turns out
    to vary across the belief.
    """
    vectors = system.vectors
    size = size_of(vectors.state)
    origin = jnp.zeros(size + size_of(vectors.noisy))
    # The noise of a variable with no child in its slice is added last, so needs no sigma points.
    curved = np.concatenate(
        [np.arange(size_of(vectors.carried)), size + places(vectors.noisy, sorted(system.parents))]
    )

    def linearized(own: Slice, mean: Array, root: Array, inputs: Values) -> tuple[Any, ...]:
        """For one sequence: the prediction, its root, and whether a noise varies."""

        def outcome(units: Array) -> Array:
            state = mean + jnp.sum(root * units[:size], 1)
            return own.advance(state, units[size:], inputs)

        def noise_roots(units: Array) -> list[Array]:
            state = mean + jnp.sum(root * units[:size], 1)
            return own.noise_roots(state, units[size:], inputs)

        predicted, rows = outcome(origin), jax.jacfwd(outcome)(origin)
        if unscented:
            predicted, rows = _unscented(outcome, predicted, rows, curved)
        return predicted, rows, system.heteroscedastic and _varies(noise_roots, len(origin), curved)

    def step(own: Slice, belief: tuple[Array, Array], now: Any) -> tuple[Any, Any]:
        (mean, root), (observation, inputs, seen, active) = belief, now
        each = jax.vmap(functools.partial(linearized, own), -1, -1)
        predicted, rows, varies = each(mean, root, inputs)
        rows = held(vectors, rows, root, active)
        update = updated(vectors, rows, seen, looking_back=looking_back)
        update = update._replace(log_scale=jnp.where(active & varies, jnp.nan, update.log_scale))
        means = corrected(mean, predicted, update, observation, seen, active)
        return (means.filtered, update.root), (update, means, mean, root)

    given = data.observations, data.inputs, pattern.seen, pattern.active
    later, belief = functools.partial(step, system.later), initial_belief(pattern, data)
    if resumed:
        return Track(*lax.scan(later, belief, given)[1])
    belief, start = step(system.first, belief, at_time(given, 0))
    return Track(*prepended(start, lax.scan(later, belief, at_time(given, slice(1, None)))[1]))


def _varies(noise_roots: Callable[[Array], list[Array]], units: int, curved: np.ndarray) -> Array:
    """Whether any root differs between the mean and points two deviations away from it."""
    axes = np.eye(units)[curved]
    # A product of two coordinates is constant along the axes, so one point lies off them all.
    directions = np.vstack([axes, np.linspace(0.5, 1, len(curved)) @ axes])
    points = 2 * np.vstack([np.zeros(units), directions, -directions])
    found = jnp.array(False)
    for roots in jax.vmap(noise_roots)(jnp.asarray(points, float)):
        scales = jnp.abs(roots[0]).max(-1, keepdims=True)
        found |= ~jnp.all(jnp.abs(roots - roots[0]) <= _NOISE_TOLERANCE * scales)
    return found


def _unscented(
    outcome: Callable[[Array], Array], centre: Array, rows: Array, curved: np.ndarray
) -> tuple[Array, Array]:
    """The mean and a root from sigma points along the `curved` units, with no negative weight.

    Their columns of `rows` become secants, and further columns hold what a line leaves unexplained.
    """
    spread = max(3, len(curved))
    points = spread**0.5 * jnp.eye(rows.shape[1])[curved]
    above, below = jax.vmap(outcome)(points), jax.vmap(outcome)(-points)
    bends = (above + below) / 2 - centre
    shift = bends.sum(0) / spread
    secants = (above - below) / (2 * spread**0.5)
    left = (bends - shift) / spread**0.5, -shift[None] * (1 - len(curved) / spread) ** 0.5
    return centre + shift, jnp.concatenate([rows.T.at[curved].set(secants), *left]).T
