"""The Kalman filter for linear systems, step by step or in parallel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.engines.kalman.matrices import (
    affine_recurrence,
    applied,
    concatenated,
    identity,
    product,
    transposed,
)
from pgm_jax._src.engines.kalman.roots import condition, square_root
from pgm_jax._src.engines.kalman.update import (
    Data,
    Means,
    Pattern,
    Track,
    Update,
    corrected,
    held,
    initial_belief,
    pinned,
    updated,
)
from pgm_jax._src.engines.recurrences import composed
from pgm_jax._src.lowering.sequences.gaussian import Slice, StateSpace, Vectors, size_of
from pgm_jax._src.lowering.sequences.steps import Values, at_time, prepended, shifted

Loadings = Float[Array, "steps rows columns batch"]
"""Of the observations and the state, on the last state and then on the unit noise."""

Offsets = Float[Array, "steps rows batch"]
"""The observations and the state, where the last state and the noise are zero."""


def loadings_of(system: StateSpace, inputs: Values, *, resumed: bool) -> Loadings:
    """Those of each step. Without inputs there are two: the first step, and any other."""
    return _at_origin(jax.jacfwd, system, inputs, resumed)


def offsets_of(system: StateSpace, inputs: Values, *, resumed: bool) -> Offsets:
    """Those of each step, or of two as in `loadings_of`."""
    return _at_origin(lambda advance: advance, system, inputs, resumed)


def _at_origin(
    transform: Callable[..., Any], system: StateSpace, inputs: Values, resumed: bool
) -> Array:
    size = size_of(system.vectors.state)
    origin = jnp.zeros(size + size_of(system.vectors.noisy))
    time, *_, batch = next((array.shape for array in inputs.values()), (2, 1))

    def each(own: Slice) -> Callable[[Values], Array]:
        f = transform(lambda point, inputs: own.advance(point[:size], point[size:], inputs))
        return jax.vmap(functools.partial(f, origin), -1, -1, axis_size=batch)

    first = each(system.later if resumed else system.first)(at_time(inputs, 0))
    later = jax.vmap(each(system.later), axis_size=time - 1)
    return prepended(first, later(at_time(inputs, slice(1, None))))


def _of_steps(array: Array, index: Array) -> Array:
    """The loadings or the offsets at an index, from the two steps that stand for all."""
    return jnp.where(index == 0, array[0], array[1])


def filtered(
    vectors: Vectors,
    loadings: Loadings,
    pattern: Pattern,
    offsets: Offsets,
    data: Data,
    *,
    looking_back: int,
) -> Track:
    """Filter one step after another."""

    time, maps = len(data.observations), (loadings, offsets)

    def step(belief: Any, now: Any) -> Any:
        (mean, root), (index, scanned, observation, *marks) = belief, now
        own, offset = (
            _of_steps(a, index) if s is None else s for a, s in zip(maps, scanned, strict=True)
        )
        update = _covariance_step(vectors, looking_back, root, own, *marks)
        means = _mean_step(mean, own, offset, update, observation, *marks)
        return (means.filtered, update.root), (update, means, mean, root)

    scanned = [array if len(array) == time else None for array in maps]
    given = jnp.arange(time), scanned, data.observations, pattern.seen, pattern.active
    return Track(*lax.scan(step, initial_belief(pattern, data), given)[1])


def filtered_in_parallel(
    vectors: Vectors,
    loadings: Loadings,
    pattern: Pattern,
    offsets: Offsets,
    data: Data,
    *,
    looking_back: int,
) -> Track:
    """Filter with associative scans: the covariances first, and then the means."""
    time, count, marks = (
        len(pattern.seen),
        size_of(vectors.observed),
        (pattern.seen, pattern.active),
    )
    mean, root = initial_belief(pattern, data)
    loadings, offsets = (a[jnp.minimum(jnp.arange(time), len(a) - 1)] for a in (loadings, offsets))
    slopes, noises = jnp.split(loadings, [len(root)], 2)
    spans = jax.vmap(functools.partial(_span, vectors))(slopes, noises, *marks)
    nothing = jnp.zeros_like(root)
    roots = composed(_joined, prepended(_Span(nothing, root, nothing), spans)).root
    covariance_step = functools.partial(_covariance_step, vectors, looking_back)
    updates = jax.vmap(covariance_step)(roots[:-1], loadings, *marks)
    given = loadings, offsets, updates, data.observations, *marks
    carries = slopes[:, count:] - jax.vmap(product)(updates.gain, slopes[:, :count])
    carries = jnp.where(pattern.active[:, None, None], carries, identity(len(root)))
    # The second round removes the rounding error of the first, which grows with the means' size.
    means = jnp.broadcast_to(mean, (time, *mean.shape))
    for _ in range(2):
        stepped = jax.vmap(_mean_step)(shifted(means, mean), *given).filtered
        means += affine_recurrence(carries, stepped - means)
    found = jax.vmap(_mean_step)(shifted(means, mean), *given)
    # The two ways to each root differ if an observation has no noise given the last state.
    sizes = jnp.abs(updates.predicted_root).max(2, initial=0, keepdims=True)
    error = jnp.abs(updates.root - roots[1:])
    limit = jnp.finfo(sizes.dtype).eps
    bound = 30 * limit**0.5 * jnp.abs(updates.root).max(2, initial=0, keepdims=True)
    sound = jnp.all(error <= bound + 30 * limit * sizes, (0, 1, 2))
    return Track(updates, found, shifted(found.filtered, mean), shifted(updates.root, root), sound)


def _covariance_step(
    vectors: Vectors, looking_back: int, root: Array, loadings: Array, seen: Array, active: Array
) -> Update:
    slope, noise = jnp.split(loadings, [len(root)], 1)
    rows = held(vectors, concatenated(1, product(slope, root), noise), root, active)
    return updated(vectors, rows, seen, looking_back=looking_back)


def _mean_step(mean: Array, loadings: Array, offset: Array, *given: Any) -> Means:
    return corrected(mean, applied(loadings[:, : len(mean)], mean) + offset, *given)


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
    rows = jnp.pad(jnp.where(active, noise, 0), ((0, 0), (size, 0), (0, 0)))
    update = updated(vectors, rows, seen, looking_back=0)
    whitener = jnp.where(update.informative[:, None], update.whitener, 0)
    carried = pinned(vectors, seen, slope[count:] - product(update.gain, slope[:count]))
    information = square_root(transposed(product(whitener, slope[:count])))
    return _Span(jnp.where(active, carried, identity(size)), update.root, information)


def _joined(early: _Span, late: _Span) -> _Span:
    size, sensed = len(early.root), transposed(late.information)
    found = condition(
        concatenated(1, product(sensed, early.root), identity(size)),
        jnp.pad(early.root, ((0, 0), (0, size), (0, 0))),
    )
    through = product(sensed, early.slope)
    return _Span(
        product(late.slope, early.slope - product(found.gain, through)),
        square_root(product(late.slope, found.residual), late.root),
        square_root(transposed(product(found.whitener, through)), early.information),
    )
