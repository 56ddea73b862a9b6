"""Beliefs and draws from filtered sequences."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.engines.kalman.matrices import (
    affine_recurrence,
    applied,
    identity,
    product,
    transposed,
)
from pgm_jax._src.engines.kalman.roots import square_root
from pgm_jax._src.engines.kalman.update import Track
from pgm_jax._src.engines.recurrences import composed
from pgm_jax._src.lowering.query import When

_applied, _product = jax.vmap(applied), jax.vmap(product)


def beliefs(track: Track, when: When, *, pairs: bool, parallel: bool) -> tuple[Array, Array]:
    """The mean and a root of each step's state or, for `pairs`, of it and then the one before."""
    updates, earlier_means, earlier_roots = track.updates, track.earlier_means, track.earlier_roots
    if when == "predicted":
        mean, root = track.means.predicted, updates.predicted_root
        return _paired(mean, root, earlier_means, earlier_roots) if pairs else (mean, root)
    if when == "filtered" and not pairs:
        return track.means.filtered, updates.root
    mean, units = track.means.filtered, jnp.zeros_like(track.means.filtered)
    spreads = jnp.broadcast_to(identity(mean.shape[1]), updates.root.shape)
    if when == "smoothed":
        (mean, units), spreads = (
            _states(track, units, units[0], parallel),
            _spreads(track, parallel),
        )
    root = _product(updates.root, spreads)
    if not pairs:
        return mean, root
    shifts = _applied(updates.back_gain, track.means.innovation)
    earlier_means += _applied(earlier_roots, shifts + _applied(updates.back, units))
    earlier_spreads = jnp.concatenate([_product(updates.back, spreads), updates.back_root], 2)
    return _paired(mean, root, earlier_means, _product(earlier_roots, earlier_spreads))


def covariances(roots: Float[Array, "time state columns batch"]) -> Array:
    """The covariance of each step."""
    # A loop is not fused into a broadcast, and so redone for each sequence that shares it.
    each = lax.map(lambda root: jnp.moveaxis(product(root, transposed(root)), -1, 0), roots)
    return jnp.moveaxis(each, 1, -1)


def drawn(track: Track, keys: PRNGKeyArray, *, parallel: bool) -> Float[Array, "time state batch"]:
    """The states of each sequence, drawn from its posterior with its own key."""
    time, size, columns, _ = track.updates.back_root.shape

    def normals(key: PRNGKeyArray) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        return jax.random.normal(first, (time, columns)), jax.random.normal(second, (size,))

    noise, end = jax.vmap(normals, out_axes=-1)(keys)
    return _states(track, _applied(track.updates.back_root, noise), end, parallel)[0]


def _states(track: Track, noise: Array, end: Array, parallel: bool) -> tuple[Array, Array]:
    """The states and their units, backwards from the units `end`, with this noise at each step."""

    def step(units: Array, now: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        mean, root, back, gain, innovation, noise = now
        earlier = applied(back, units) + applied(gain, innovation) + noise
        # The result will have the batch first, and one step is transposed within the cache.
        return earlier, ((mean + applied(root, units)).T, units)

    updates = track.updates
    steps = (
        track.means.filtered,
        updates.root,
        updates.back,
        updates.back_gain,
        track.means.innovation,
        noise,
    )
    if not parallel:
        states, units = lax.scan(step, end, steps, reverse=True)[1]
        return states.mT, units
    shifts = jax.vmap(step)(jnp.zeros_like(track.means.filtered), steps)[0]
    # The first slope and shift lead to before the start. Rolled to the end, they set its value.
    slopes, shifts = (jnp.roll(array, -1, 0) for array in (updates.back, shifts))
    units = affine_recurrence(slopes, shifts.at[-1].set(end), reverse=True)
    return jax.vmap(step)(units, steps)[1][0].mT, units


def _spreads(track: Track, parallel: bool) -> Array:
    """The root of the smoothed covariance of each step's units."""
    back, noise = track.updates.back, track.updates.back_root
    end = jnp.broadcast_to(identity(back.shape[1]), back.shape[1:])

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return square_root(product(now[0], later), now[1]), later

    if not parallel:
        return lax.scan(step, end, (back, noise), reverse=True)[1]
    roots = jnp.concatenate([jax.vmap(square_root)(noise[1:]), end[None]])
    return composed(
        lambda late, early: (product(early[0], late[0]), step(late[1], early)[0]),
        (jnp.roll(back, -1, 0), roots),
        reverse=True,
    )[1]


def _paired(mean: Array, root: Array, earlier: Array, earlier_root: Array) -> tuple[Array, Array]:
    """Join roots whose first columns are the same."""
    columns = max(root.shape[2], earlier_root.shape[2])
    roots = [
        jnp.pad(r, ((0, 0), (0, 0), (0, columns - r.shape[2]), (0, 0)))
        for r in (root, earlier_root)
    ]
    return jnp.concatenate([mean, earlier], 1), jnp.concatenate(roots, 1)
