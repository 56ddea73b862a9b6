"""The Kalman filter for one sequence: its covariances first, and then its means.

The covariances depend on `Pattern` alone, so `vmap` computes them once for sequences that share it.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from pgm_jax._src.engines.kalman.roots import (
    affine_recurrence,
    applied,
    condition,
    product,
    square_root,
)
from pgm_jax._src.engines.kalman.update import Track, Update, held, pinned, updated
from pgm_jax._src.engines.recurrences import composed
from pgm_jax._src.lowering.sequences.gaussian import StateSpace, Vectors, size_of
from pgm_jax._src.lowering.sequences.steps import Values, at_time, prepended, shifted


class Pattern(NamedTuple):
    """What the covariances depend on. Unless the matrices vary, `inputs` is one step of zeros."""

    seen: Bool[Array, "time observed"]
    active: Bool[Array, " time"]
    inputs: Values
    root: Float[Array, "state state"]


class Data(NamedTuple):
    """What else the means depend on. Gaps in `observations` are zeros."""

    observations: Float[Array, "time observed"]
    inputs: Values
    mean: Float[Array, " state"]


def filtered(
    system: StateSpace,
    pattern: Pattern,
    data: Data,
    *,
    resumed: bool,
    varying: bool,
    parallel: bool,
    looking_back: bool,
) -> Track:
    """Filter one sequence."""
    vectors, time = system.vectors, len(pattern.active)
    count = size_of(vectors.observed)
    origin = jnp.zeros(size_of(vectors.state)), jnp.zeros(size_of(vectors.noisy))
    later = system.later.advance
    first = later if resumed else system.first.advance
    linearize = jax.jacfwd(later, (0, 1))
    start = jax.jacfwd(first, 1)(*origin, at_time(pattern.inputs, 0))
    constant = None if varying else linearize(*origin, at_time(pattern.inputs, 0))
    own = jax.vmap(linearize, (None, None, 0))(*origin, pattern.inputs) if varying else None

    def matrices(own: Any, opening: Array) -> tuple[Array, Array]:
        slope, noise = constant or own
        return slope, jnp.where(opening, start, noise)

    def covariance_step(root: Array, now: Any) -> tuple[Array, Update]:
        own, opening, seen, active = now
        slope, noise = matrices(own, opening)
        rows = held(vectors, jnp.concatenate([product(slope, root), noise], 1), root, active)
        update = updated(vectors, rows, seen, looking_back=looking_back)
        return update.root, update

    def mean_step(mean: Array, now: Any) -> tuple[Array, tuple[Array, Array, Array]]:
        own, offset, gain, observation, seen, active = now
        predicted = applied((constant or own)[0], mean) + offset
        innovation = jnp.where(seen, observation - predicted[:count], 0)
        mean = jnp.where(active, predicted[count:] + applied(gain, innovation), mean)
        return mean, (mean, predicted[count:], innovation)

    steps = own, jnp.arange(time) == 0, pattern.seen, pattern.active
    offsets = jax.vmap(later, (None, None, 0), axis_size=time)(*origin, data.inputs)
    offsets = offsets.at[0].set(first(*origin, at_time(data.inputs, 0)))
    if not parallel:
        _, updates = lax.scan(covariance_step, pattern.root, steps)
        given = own, offsets, updates.gain, data.observations, pattern.seen, pattern.active
        return Track(updates, *lax.scan(mean_step, data.mean, given)[1])

    slopes, noises = jax.vmap(matrices)(*steps[:2])
    spans = jax.vmap(functools.partial(_span, vectors))(slopes, noises, *steps[2:])
    nothing = jnp.zeros_like(pattern.root)
    roots = composed(_joined, prepended(_Span(nothing, pattern.root, nothing), spans)).root
    _, updates = jax.vmap(covariance_step)(roots[:-1], steps)
    given = own, offsets, updates.gain, data.observations, pattern.seen, pattern.active
    carries = slopes[:, count:] - product(updates.gain, slopes[:, :count])
    carries = jnp.where(pattern.active[:, None, None], carries, jnp.eye(len(nothing)))
    # The second round removes the rounding error of the first, which grows with the means' size.
    means = jnp.broadcast_to(data.mean, (time, len(nothing)))
    for _ in range(2):
        stepped, _ = jax.vmap(mean_step)(shifted(means, data.mean), given)
        means += affine_recurrence(carries, stepped - means)
    _, results = jax.vmap(mean_step)(shifted(means, data.mean), given)
    # The two ways to each root differ if an observation has no noise given the last state.
    sizes = jnp.abs(updates.predicted_root).max(-1, initial=0, keepdims=True)
    error = jnp.abs(updates.root - roots[1:])
    limit = jnp.finfo(sizes.dtype).eps
    bound = 30 * limit**0.5 * jnp.abs(updates.root).max(-1, initial=0, keepdims=True)
    return Track(updates, *results, jnp.all(error <= bound + 30 * limit * sizes))


class _Span(NamedTuple):
    """Several steps, after Särkkä and García-Fernández, in square-root form.

    Given the state before them, the one after has this `slope` and `root`, and their observations
    have `information @ information.T` about it.
    """

    slope: Array
    root: Array
    information: Array


def _span(vectors: Vectors, slope: Array, noise: Array, seen: Array, active: Array) -> _Span:
    count, size = size_of(vectors.observed), size_of(vectors.state)
    rows = jnp.pad(jnp.where(active, noise, 0), ((0, 0), (size, 0)))
    update = updated(vectors, rows, seen, looking_back=False)
    whitener = jnp.where(update.informative[:, None], update.whitener, 0)
    carried = slope[count:] - product(update.gain, slope[:count])
    carried = jnp.where(pinned(vectors, seen)[:, None], 0, carried)
    information = square_root(product(whitener, slope[:count]).T)
    return _Span(jnp.where(active, carried, jnp.eye(size)), update.root, information)


def _joined(early: _Span, late: _Span) -> _Span:
    size, sensed = len(early.root), late.information.T
    found = condition(
        jnp.concatenate([product(sensed, early.root), jnp.eye(size)], 1),
        jnp.pad(early.root, ((0, 0), (0, size))),
    )
    through = product(sensed, early.slope)
    return _Span(
        product(late.slope, early.slope - product(found.gain, through)),
        square_root(product(late.slope, found.residual), late.root),
        square_root(product(found.whitener, through).T, early.information),
    )
