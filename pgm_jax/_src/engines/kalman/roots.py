"""Conditioning Gaussians that are held as square roots.

A Gaussian vector is an array with a row for each coordinate and a column for each independent unit
normal. Conditioning on a row is projecting it out of all the others: modified Gram-Schmidt. That
is as stable as Householder's QR, is exact where a diffuse prior meets a precise observation, and
has finite derivatives at any rank.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.engines.recurrences import composed

_MOST_UNROLLED = 8
_ROUNDING = 16
"""A row that shrinks to this many units of rounding was a combination of the earlier ones."""


class Regression(NamedTuple):
    """The other rows are `gain @ observed + residual`, and `whitener @ observed` is unit normal.

    An observation that the earlier ones determine has a zero row in `whitener` and in
    `log_scales`. Its row of `constraints` says what of the observations must then be zero.
    """

    gain: Float[Array, "others observed"]
    residual: Float[Array, "others columns"]
    whitener: Float[Array, "observed observed"]
    log_scales: Float[Array, " observed"]
    constraints: Float[Array, "observed observed"]


def product(a: Array, b: Array) -> Array:
    """`a @ b` in full precision. A small one is a sum, which is quicker to launch or to batch."""
    if 0 < (inner := a.shape[-1]) <= _MOST_UNROLLED:
        first, *rest = (a[..., j, None] * b[..., j, None, :] for j in range(inner))
        return sum(rest, first)
    return jnp.matmul(a, b, precision="highest")


def applied(matrices: Array, vectors: Array) -> Array:
    """Small matrices times vectors, as sums that fuse with their neighbours."""
    columns = matrices.shape[-1]
    if not 0 < columns <= _MOST_UNROLLED:
        return jnp.einsum("...ij,...j->...i", matrices, vectors, precision="highest")
    first, *rest = (matrices[..., j] * vectors[..., j, None] for j in range(columns))
    return sum(rest, first)


def condition(observed: Array, others: Array, noiseless: Array | bool = False) -> Regression:
    """Condition the rows `others` on the rows `observed`, which share their columns.

    Only a `noiseless` observation, one without a column of its own, can be determined by others.
    """
    count, columns = observed.shape
    rows = jnp.concatenate([observed, others])
    # Further columns record the combination of observations that each row has become.
    rows = jnp.concatenate([rows, jnp.eye(len(rows), count, dtype=rows.dtype)], 1)
    floors = jnp.where(noiseless, _floors(observed), 0)
    rows, (_, scales, pivots) = _orthogonalized(rows, columns, floors)
    live = scales > 0
    scales = jnp.where(live, scales, 1)
    return Regression(
        -rows[count:, columns:],
        rows[count:, :columns],
        jnp.where(live[:, None], pivots[:, columns:] / scales[:, None], 0),
        jnp.log(scales),
        rows[:count, columns:],
    )


def triangularized(rows: Array, count: int) -> tuple[Array, Array]:
    """Write `rows` in `count` new unit normals, which span the first `count` rows.

    Returns the loadings, whose top is lower triangular, and what is left of the other rows.
    """
    rest, (loadings, _, _) = _orthogonalized(rows, rows.shape[1], _floors(rows[:count]))
    return loadings.T, rest[count:]


def square_root(*blocks: Array) -> Array:
    """The square triangular root with the covariance of these blocks side by side."""
    rows = jnp.concatenate(blocks, 1)
    return triangularized(rows, len(rows))[0]


def _floors(rows: Array) -> Array:
    squares = lax.stop_gradient(jnp.sum(rows * rows, 1))
    return (_ROUNDING * jnp.finfo(rows.dtype).eps) ** 2 * squares


def _orthogonalized(
    rows: Array, columns: int, floors: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """Project each of the first rows out of all, and give its loadings, its norm and itself."""
    limits = jnp.finfo(rows.dtype)
    floors = jnp.maximum(floors, limits.tiny / limits.eps)

    def project(rows: Array, number: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        pivot = rows[number]
        dots = jnp.sum(rows[:, :columns] * pivot[:columns], 1)
        # A null row stays in place. Its value is nothing, but its tangent is still projected on
        # later pivots, which keeps the derivative of the covariance right where the rank changes.
        dead = dots[number] <= floors[number]
        # Dividing by a constant first keeps the square of a tiny divisor out of the derivative.
        size = lax.stop_gradient(jnp.where(dead, 1, dots[number]))
        unit = jnp.where(dead, 1, dots[number] / size)
        shares = jnp.where(dead, 0, dots / size) / unit
        norm = jnp.where(dead, 0, jnp.sqrt(size) * jnp.sqrt(unit))
        return rows - shares[:, None] * pivot, (shares * norm, norm, pivot)

    if not len(floors):
        return rows, (rows.T[:0], floors, rows[:0])
    return lax.scan(project, rows, jnp.arange(len(floors)))


def affine_recurrence(
    slopes: Float[Array, "time size size"],
    shifts: Float[Array, "time size"],
    *,
    reverse: bool = False,
) -> Float[Array, "time size"]:
    """Solve `x[t] = slopes[t] @ x[t - 1] + shifts[t]` from zero, or backwards, in parallel."""
    return composed(
        lambda done, now: (product(now[0], done[0]), applied(now[0], done[1]) + now[1]),
        (slopes, shifts),
        reverse=reverse,
    )[1]
