"""One step of the square-root filter, and what a whole pass of them leaves.

The filtered state is `mean + root @ unit`, for a vector `unit` of unit normals. Smoothing and
sampling work on those, so they invert no covariance and need none to be regular.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pgm_jax._src.data.variables import names_of
from pgm_jax._src.engines.kalman.roots import applied, condition, triangularized
from pgm_jax._src.lowering.sequences.gaussian import Vectors, places, size_of


class Update(NamedTuple):
    """All of a step that does not depend on the values observed.

    The last step's units are `back_gain @ innovation + back @ unit + back_root @ noise`.
    """

    gain: Float[Array, "state observed"]
    root: Float[Array, "state state"]
    whitener: Float[Array, "observed observed"]
    informative: Bool[Array, " observed"]
    log_scale: Float[Array, ""]
    predicted_root: Float[Array, "state columns"]
    back_gain: Float[Array, "state observed"]
    back: Float[Array, "state state"]
    back_root: Float[Array, "state columns"]


class Track(NamedTuple):
    """A filtered sequence. Each array has time first. In padding the state stands still."""

    updates: Update
    means: Float[Array, "time state"]
    predicted_means: Float[Array, "time state"]
    innovations: Float[Array, "time observed"]
    sound: Bool[Array, ""] | bool = True


def updated(vectors: Vectors, rows: Array, seen: Array, *, looking_back: bool) -> Update:
    """Condition on what was `seen`.

    `rows` is the root of the predicted observations and state. Its first columns are the last
    step's units and its next are the noise, in the order of `vectors.noisy`.
    """
    count, size = size_of(vectors.observed), size_of(vectors.state)
    own = size + places(vectors.noisy, names_of(vectors.observed))
    earlier = jnp.eye(size if looking_back else 0, rows.shape[1], dtype=rows.dtype)
    found = condition(
        jnp.where(seen[:, None], rows[:count], 0),
        jnp.concatenate([rows[count:], earlier]),
        rows[np.arange(count), own] == 0,
    )
    known = jnp.concatenate([pinned(vectors, seen), np.zeros(len(earlier), bool)])
    loadings, rest = triangularized(jnp.where(known[:, None], 0, found.residual), size)
    informative = jnp.diagonal(found.whitener) != 0
    return Update(
        found.gain[:size],
        loadings[:size],
        jnp.where(informative[:, None], found.whitener, found.constraints),
        informative,
        jnp.sum(found.log_scales + informative * math.log(2 * math.pi) / 2),
        rows[count:],
        found.gain[size:],
        loadings[size:],
        rest,
    )


def pinned(vectors: Vectors, seen: Array) -> Bool[Array, " state"]:
    """The coordinates of the state that were themselves observed."""
    both = [variable.name for variable in vectors.state if variable in vectors.observed]
    found = jnp.zeros(size_of(vectors.state), bool)
    return found.at[places(vectors.state, both)].set(seen[places(vectors.observed, both)])


def held(vectors: Vectors, rows: Array, root: Array, active: Array) -> Array:
    """`rows`, or in padding those of a step that changes nothing."""
    widths = (size_of(vectors.observed), 0), (0, rows.shape[1] - len(root))
    return jnp.where(active, rows, jnp.pad(root, widths))


def log_likelihoods(track: Track, observations: Array) -> tuple[Array, Bool[Array, ""]]:
    """That of each step, and whether each observation that others determine agrees with them."""
    updates, innovations = track.updates, track.innovations
    whitened = applied(updates.whitener, innovations)
    squares = jnp.where(updates.informative, whitened, 0) ** 2
    sizes = applied(jnp.abs(updates.whitener), jnp.abs(observations) + jnp.abs(innovations))
    agrees = updates.informative | (jnp.abs(whitened) <= sizes * jnp.finfo(sizes.dtype).eps ** 0.5)
    return -squares.sum(-1) / 2 - updates.log_scale, agrees.all()
