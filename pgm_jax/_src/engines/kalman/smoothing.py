"""Beliefs and draws from a filtered sequence."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.engines.kalman.roots import affine_recurrence, applied, product, square_root
from pgm_jax._src.engines.kalman.update import Track
from pgm_jax._src.engines.recurrences import composed
from pgm_jax._src.lowering.query import When
from pgm_jax._src.lowering.sequences.steps import shifted


def beliefs(
    track: Track, start: tuple[Array, Array], when: When, *, pairs: bool, parallel: bool
) -> tuple[Array, Array]:
    """The mean and a root of each step's state or, for `pairs`, of it and then the one before."""
    updates = track.updates
    time, size = track.means.shape
    earlier_means, earlier_roots = shifted(track.means, start[0]), shifted(updates.root, start[1])
    if when == "predicted":
        mean, root = track.predicted_means, updates.predicted_root
        return _paired(mean, root, earlier_means, earlier_roots) if pairs else (mean, root)
    if when == "filtered" and not pairs:
        return track.means, updates.root
    mean, units = track.means, jnp.zeros((time, size))
    spreads = jnp.broadcast_to(jnp.eye(size), (time, size, size))
    if when == "smoothed":
        (mean, units), spreads = (
            _states(track, units, units[0], parallel),
            _spreads(track, parallel),
        )
    root = product(updates.root, spreads)
    if not pairs:
        return mean, root
    shifts = applied(updates.back_gain, track.innovations)
    earlier_means += applied(earlier_roots, shifts + applied(updates.back, units))
    earlier_spreads = jnp.concatenate([product(updates.back, spreads), updates.back_root], -1)
    return _paired(mean, root, earlier_means, product(earlier_roots, earlier_spreads))


def drawn(track: Track, key: PRNGKeyArray, *, parallel: bool) -> Float[Array, "time state"]:
    """One sequence of states from the posterior."""
    updates, keys = track.updates, jax.random.split(key)
    noise = jax.random.normal(keys[0], updates.back_root.shape[::2])
    end = jax.random.normal(keys[1], track.means.shape[1:])
    return _states(track, applied(updates.back_root, noise), end, parallel)[0]


def _states(track: Track, noise: Array, end: Array, parallel: bool) -> tuple[Array, Array]:
    """The states and their units, backwards from the units `end`, with this noise at each step."""

    def step(units: Array, now: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        mean, root, back, gain, innovation, noise = now
        earlier = applied(back, units) + applied(gain, innovation) + noise
        return earlier, (mean + applied(root, units), units)

    updates = track.updates
    steps = track.means, updates.root, updates.back, updates.back_gain, track.innovations, noise
    if not parallel:
        return lax.scan(step, end, steps, reverse=True)[1]
    shifts = jax.vmap(step)(jnp.zeros_like(track.means), steps)[0]
    # The first slope and shift lead to before the start. Rolled to the end, they set its value.
    slopes, shifts = (jnp.roll(array, -1, 0) for array in (updates.back, shifts))
    units = affine_recurrence(slopes, shifts.at[-1].set(end), reverse=True)
    return jax.vmap(step)(units, steps)[1]


def _spreads(track: Track, parallel: bool) -> Array:
    """The root of the smoothed covariance of each step's units."""
    back, noise, identity = (
        track.updates.back,
        track.updates.back_root,
        jnp.eye(track.means.shape[1]),
    )

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return square_root(product(now[0], later), now[1]), later

    if not parallel:
        return lax.scan(step, identity, (back, noise), reverse=True)[1]
    roots = jnp.concatenate([jax.vmap(square_root)(noise[1:]), identity[None]])
    return composed(
        lambda late, early: (product(early[0], late[0]), step(late[1], early)[0]),
        (jnp.roll(back, -1, 0), roots),
        reverse=True,
    )[1]


def _paired(mean: Array, root: Array, earlier: Array, earlier_root: Array) -> tuple[Array, Array]:
    """Join roots whose first columns are the same."""
    columns = max(root.shape[-1], earlier_root.shape[-1])
    roots = [jnp.pad(r, ((0, 0), (0, 0), (0, columns - r.shape[-1]))) for r in (root, earlier_root)]
    return jnp.concatenate([mean, earlier], -1), jnp.concatenate(roots, -2)
