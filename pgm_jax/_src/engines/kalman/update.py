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
from pgm_jax._src.engines.kalman.matrices import applied, concatenated, dots, identity
from pgm_jax._src.engines.kalman.roots import condition, triangularized
from pgm_jax._src.engines.recurrences import total
from pgm_jax._src.lowering.sequences.gaussian import Vectors, places, size_of
from pgm_jax._src.lowering.sequences.steps import Values


class Update(NamedTuple):
    """All of a step that does not depend on the values observed.

    The units that it looks back on, of which the last step's are the first, are
    `back_gain @ innovation + back @ unit + back_root @ noise`.
    """

    gain: Float[Array, "state observed batch"]
    root: Float[Array, "state state batch"]
    whitener: Float[Array, "observed observed batch"]
    informative: Bool[Array, "observed batch"]
    log_scale: Float[Array, " batch"]
    predicted_root: Float[Array, "state columns batch"]
    back_gain: Float[Array, "earlier observed batch"]
    back: Float[Array, "earlier state batch"]
    back_root: Float[Array, "earlier columns batch"]


class Pattern(NamedTuple):
    """What the covariances depend on. Unless the matrices vary, it has no `inputs`."""

    seen: Bool[Array, "time observed batch"]
    active: Bool[Array, "time batch"]
    inputs: Values
    root: Float[Array, "state state batch"]


class Data(NamedTuple):
    """What else the means depend on. Gaps in `observations` are zeros."""

    observations: Float[Array, "time observed batch"]
    inputs: Values
    mean: Float[Array, "state batch"]


class Means(NamedTuple):
    """The rest of a step. `agrees` says whether observations that others determine fit them."""

    filtered: Float[Array, "state batch"]
    predicted: Float[Array, "state batch"]
    innovation: Float[Array, "observed batch"]
    log_likelihood: Float[Array, " batch"]
    agrees: Bool[Array, " batch"]


class Track(NamedTuple):
    """Filtered sequences. Each array has time first. In padding the state stands still."""

    updates: Update
    means: Means
    earlier_means: Float[Array, "time state batch"]
    earlier_roots: Float[Array, "time state state batch"]
    sound: Bool[Array, " batch"] | bool = True

    def log_likelihood(self) -> tuple[Float[Array, " batch"], Bool[Array, " batch"]]:
        """That of each sequence, and whether it is possible."""
        # A scan that broke down says nothing about whether the sequence is possible.
        score = total(self.means.log_likelihood) + jnp.where(self.sound, 0, jnp.nan)
        return score, self.means.agrees.all(0) | jnp.isnan(score)


def initial_belief(pattern: Pattern, data: Data) -> tuple[Array, Array]:
    """The mean for each sequence, and the root for each pattern."""
    return (
        jnp.broadcast_to(data.mean, (len(data.mean), data.observations.shape[-1])),
        jnp.broadcast_to(pattern.root, (*pattern.root.shape[:2], pattern.seen.shape[-1])),
    )


def updated(vectors: Vectors, rows: Array, seen: Array, *, looking_back: int) -> Update:
    """Condition on what was `seen`, and look back on so many of the first columns.

    `rows` is the root of the predicted observations and state. Its first columns are the last
    step's units and its next are the noise, in the order of `vectors.noisy`.
    """
    count, size = size_of(vectors.observed), size_of(vectors.state)
    own = size + places(vectors.noisy, names_of(vectors.observed))
    found = condition(
        jnp.where(seen[:, None], rows[:count], 0),
        concatenated(0, rows[count:], identity(looking_back, rows.shape[1])),
        rows[np.arange(count), own] == 0,
    )
    loadings, rest = triangularized(pinned(vectors, seen, found.residual), size)
    return Update(
        found.gain[:size],
        loadings[:size],
        jnp.where(found.informative[:, None], found.whitener, found.constraints),
        found.informative,
        dots(found.informative, found.log_scales + math.log(2 * math.pi) / 2),
        rows[count:],
        found.gain[size:],
        loadings[size:],
        rest,
    )


def corrected(
    mean: Array, predicted: Array, update: Update, observation: Array, seen: Array, active: Array
) -> Means:
    """Move `mean` on, from the `predicted` observations and state."""
    count = len(observation)
    innovation = jnp.where(seen, observation - predicted[:count], 0)
    whitened = applied(update.whitener, innovation)
    sizes = applied(jnp.abs(update.whitener), jnp.abs(observation) + jnp.abs(innovation))
    agrees = update.informative | (jnp.abs(whitened) <= sizes * jnp.finfo(sizes.dtype).eps ** 0.5)
    counted = jnp.where(update.informative, whitened, 0)
    return Means(
        jnp.where(active, predicted[count:] + applied(update.gain, innovation), mean),
        predicted[count:],
        innovation,
        -dots(counted, counted) / 2 - update.log_scale,
        agrees.all(0),
    )


def pinned(vectors: Vectors, seen: Array, rows: Array) -> Array:
    """`rows`, which start with the state's, with zeros where it was itself observed."""
    both = [variable.name for variable in vectors.state if variable in vectors.observed]
    if not both:
        return rows
    known = jnp.zeros((len(rows), seen.shape[1]), bool)
    known = known.at[places(vectors.state, both)].set(seen[places(vectors.observed, both)])
    return jnp.where(known[:, None], 0, rows)


def held(vectors: Vectors, rows: Array, root: Array, active: Array) -> Array:
    """`rows`, or in padding those of a step that changes nothing."""
    widths = (size_of(vectors.observed), 0), (0, rows.shape[1] - len(root)), (0, 0)
    return jnp.where(active, rows, jnp.pad(root, widths))
