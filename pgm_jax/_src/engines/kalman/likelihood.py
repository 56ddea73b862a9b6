"""The log-likelihood of a linear system, whose derivative is one backward pass.

A step's observations and state have the predicted mean `m` and the root `R`. The derivative of
the log-likelihood in `m` is a vector `r`, and that in `R` is `r @ u.T - D`, where `u` is the
smoothed mean of the units in the columns of `R`. With the gain `K` and `J = [-K, I]`:

    r = [inverse covariance @ innovation, 0] + J.T @ (slope.T @ r of the next step)
    D = [back_gain.T, 0] + J.T @ (slope.T @ D[:, :state] of the next step) @ back.T

This is the disturbance smoother, with its information matrix carried as a product with the root.
So no covariance is formed and no noise inverted, and a diffuse or singular one does no harm.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from pgm_jax._src.engines.kalman.batching import map_sequences
from pgm_jax._src.engines.kalman.linear import Loadings, Offsets, filtered
from pgm_jax._src.engines.kalman.matrices import applied, product, transposed
from pgm_jax._src.engines.kalman.update import Data, Pattern, Track
from pgm_jax._src.lowering.sequences.gaussian import Vectors, size_of


class _Gradients(NamedTuple):
    """Those of each sequence: at the first step, summed over the later ones, or at each."""

    first_noise: Array
    first_offset: Array
    slope: Array
    noise: Array
    offset: Array
    each_offset: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_likelihood(
    vectors: Vectors, loadings: Loadings, pattern: Pattern, offsets: Offsets, data: Data
) -> tuple[Float[Array, " batch"], Bool[Array, " batch"]]:
    """That of each sequence, and whether it is possible.

    The `loadings` have two steps and are the same for all. The sequences are not resumed.
    """

    def score(*given: Any) -> tuple[Array, Array]:
        return filtered(vectors, loadings, *given, looking_back=0).log_likelihood()

    return map_sequences(score, pattern, offsets, data)


@log_likelihood.defjvp
def _(vectors: Vectors, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (loadings, *given), (d_loadings, _, d_offsets, d_data) = primals, tangents

    (value, possible), found = _as_a_whole(functools.partial(_scored, vectors))(loadings, *given)
    size, each_step = size_of(vectors.state), len(d_offsets) == found.each_offset.shape[1]
    terms = [
        (found.slope, d_loadings[1, :, :size]),
        (found.first_noise, d_loadings[0, :, size:]),
        (found.noise, d_loadings[1, :, size:]),
        (-found.each_offset[:, :, : size_of(vectors.observed)], d_data.observations),
    ]
    if each_step:
        terms += [(found.each_offset, d_offsets)]
    else:
        terms += [(found.first_offset, d_offsets[0]), (found.offset, d_offsets[1])]
    tangent = sum(jnp.sum(a * jnp.moveaxis(d, -1, 0), range(1, a.ndim)) for a, d in terms)
    return (value, possible), (tangent, np.zeros(possible.shape, jax.dtypes.float0))


def _as_a_whole(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, which reverse mode then does not take apart in search of what is linear in it."""
    whole = jax.custom_jvp(f)
    whole.defjvp(functools.partial(jax.jvp, f))
    return whole


def _scored(vectors: Vectors, loadings: Loadings, *given: Any) -> Any:
    def score(*given: Any) -> Any:
        track = filtered(vectors, loadings, *given, looking_back=loadings.shape[2])
        return track.log_likelihood(), _gradients(loadings, track)

    return map_sequences(score, *given)


def _gradients(loadings: Loadings, track: Track) -> _Gradients:
    (_, rows, columns, _), size = loadings.shape, track.earlier_means.shape[1]
    slope = transposed(loadings[1, :, :size])

    def in_noise(r: Array, u: Array, d: Array) -> Array:
        return r[:, None] * u[size:] - d[:, size:]

    def step(later: Any, now: Any) -> Any:
        (r, u, d), totals = later
        update, innovation, mean, root = now
        # The slope of the next step multiplies this state, which is `mean + root @ units`.
        smoothed = mean + applied(root, u[:size])
        in_slope = r[:, None] * smoothed - product(d[:, :size], transposed(root))
        totals = jax.tree.map(jnp.add, totals, (in_slope, in_noise(r, u, d), r))
        in_mean = applied(slope, r)
        carried = product(product(slope, d[:, :size]), transposed(update.back))
        whitener, gain = jnp.where(update.informative[:, None], update.whitener, 0), update.gain
        surprise = applied(transposed(whitener), applied(whitener, innovation))
        r = jnp.concatenate([surprise - applied(transposed(gain), in_mean), in_mean])
        u = applied(update.back_gain, innovation) + applied(update.back, u[:size])
        d = transposed(update.back_gain) - product(transposed(gain), carried)
        return ((r, u, jnp.concatenate([d, carried])), totals), r

    def zeros(*shape: int, like: Array = track.earlier_means) -> Array:
        return jnp.zeros_like(like, shape=(*shape, like.shape[-1]))

    # In padding nothing is seen, so all of these stay zero until the last step of a sequence.
    end = zeros(rows), zeros(columns), zeros(rows, columns, like=track.earlier_roots)
    totals = zeros(rows, size), zeros(rows, columns - size), zeros(rows)
    given = track.updates, track.means.innovation, track.means.filtered, track.updates.root
    (first, totals), each = lax.scan(step, (end, totals), given, reverse=True)
    return _Gradients(in_noise(*first), first[0], *totals, each)
