"""A Gaussian over the unconstrained vector: the automatic guide, and how it is fitted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.inference.sampling.ascent import FLAT_ENOUGH, maximize_density
from pgm_jax._src.inference.sampling.space import Space
from pgm_jax._src.numerics.gaussian.factors import LOG_2PI, diagonal, epsilon, matmul

_FEWEST_DRAWS = 128
_STEPS_A_ROUND = 40
_FIRST_SCALE = 0.1


class GaussianGuide(NamedTuple):
    """`factor` is the lower-triangular root of the covariance, or just its diagonal."""

    mean: Float[Array, " size"]
    factor: Float[Array, "size ..."]

    @classmethod
    def of(cls, points: Float[Array, "draws size"], *, full: bool) -> "GaussianGuide":
        """With the moments of these points."""
        mean = points.mean(0)
        if not full:
            return cls(mean, points.std(0))
        apart = points - mean
        return cls(mean, jnp.linalg.cholesky(matmul(apart.T, apart) / len(points)))

    @property
    def full(self) -> bool:
        return self.factor.ndim == 2

    def at(self, noise: Float[Array, "draws size"]) -> Float[Array, "draws size"]:
        """The points that standard Gaussian noise stands for."""
        return self.mean + (matmul(noise, self.factor.T) if self.full else noise * self.factor)

    def noise(self, points: Float[Array, "draws size"]) -> Float[Array, "draws size"]:
        """The inverse of `at`."""
        apart = points - self.mean
        if not self.full:
            return apart / self.factor
        return solve_triangular(self.factor, apart.T, lower=True).T

    def log_density(self, noise: Float[Array, "draws size"]) -> Float[Array, " draws"]:
        """At the points `at(noise)`."""
        scales = diagonal(self.factor) if self.full else self.factor
        return -jnp.sum(noise**2 + LOG_2PI, -1) / 2 - jnp.log(scales).sum()


class Fitted(NamedTuple):
    """A guide, the steps that it took, and the slope of its bound in its own units."""

    guide: GaussianGuide
    steps: Array
    residual: Array
    converged: Array


def fitted(space: Space, key: PRNGKeyArray, *, full: bool, steps: int) -> Fitted:
    """The Gaussian with the highest ELBO over one fixed set of draws.

    That objective has no noise, so L-BFGS applies and there is no learning rate. The draws have
    exactly the standard moments, so a Gaussian posterior is found exactly. Each round measures
    its steps in the units of the last round's guide, which removes the scale of the problem.
    """
    size, keys = space.size, jax.random.split(key)
    scales = jnp.full(size, _FIRST_SCALE, float)
    if not size:
        return Fitted(GaussianGuide(scales, scales), jnp.int32(0), jnp.zeros(()), jnp.array(True))
    noise = _matched(keys[0], max(_FEWEST_DRAWS, 4 * size * full), size)
    below = np.tril_indices(size if full else 0, -1)

    def moved(guide: GaussianGuide, step: Array) -> GaussianGuide:
        shift, logs, lower = jnp.split(step, [size, 2 * size])
        if not full:
            return GaussianGuide(guide.at(shift[None])[0], guide.factor * jnp.exp(logs))
        factor = matmul(guide.factor, jnp.diag(jnp.exp(logs)).at[below].set(lower))
        return GaussianGuide(guide.at(shift[None])[0], factor)

    def bound(guide: GaussianGuide) -> Array:
        return jnp.mean(space.log_density(guide.at(noise)) - guide.log_density(noise))

    def round_(carry: tuple[Fitted, Array]) -> tuple[Fitted, Array]:
        (guide, taken, *_), height = carry
        ascent = maximize_density(
            lambda step: bound(moved(guide, step)),
            jnp.zeros(2 * size + len(below[0])),
            jnp.minimum(_STEPS_A_ROUND, steps - taken),
        )
        gained = ascent.height - height > 1e-5 + epsilon(height) * abs(ascent.height)
        after = moved(guide, ascent.point), taken + ascent.steps, ascent.slope
        return Fitted(*after, (ascent.steps == 0) | ~gained), ascent.height

    guide = GaussianGuide(space.starts(keys[1], 1)[0], jnp.diag(scales) if full else scales)
    start = Fitted(guide, jnp.int32(0), jnp.zeros(()), jnp.array(False))
    found, _ = lax.while_loop(
        lambda c: ~c[0].converged, round_, (start, jnp.array(-jnp.inf, float))
    )
    return found._replace(converged=found.residual < FLAT_ENOUGH)


def _matched(key: PRNGKeyArray, count: int, size: int) -> Float[Array, "count size"]:
    """Noise in opposite pairs, with unit variances and, given enough draws, no correlations."""
    half = jax.random.normal(key, (count // 2, size))
    noise = jnp.concatenate([half, -half])
    return GaussianGuide.of(noise, full=count >= 4 * size).noise(noise)
