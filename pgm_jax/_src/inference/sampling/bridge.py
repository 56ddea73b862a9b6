"""The log-partition from Markov chains, by bridge sampling (Meng and Wong, 1996)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.engines.monte_carlo.diagnostics import diagnose
from pgm_jax._src.inference.sampling.gaussian import GaussianGuide
from pgm_jax._src.numerics.semiring import logsumexp

_ITERATIONS = 50
_DRAWS_A_COORDINATE = 20
"""With fewer, a full covariance would be mostly noise."""


def bridged(
    log_density: Callable[[Array], Array],
    points: Float[Array, "chains draws size"],
    densities: Float[Array, "chains draws"],
    key: PRNGKeyArray,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """The log of the density's integral, and its standard error.

    A Gaussian is fitted to the first half of each chain. The estimate is the constant at which the
    second halves, and as many draws from the Gaussian, are mistaken for each other equally often.
    """
    chains, draws, size = points.shape
    early, late = (lax.collapse(half, 0, 2) for half in jnp.split(points, [draws // 2], 1))
    gaussian = GaussianGuide.of(early, full=len(early) >= _DRAWS_A_COORDINATE * size)
    noise = jax.random.normal(key, late.shape)
    own = densities[:, draws // 2 :].ravel() - gaussian.log_density(gaussian.noise(late))
    other = log_density(gaussian.at(noise)) - gaussian.log_density(noise)
    other = jnp.where(jnp.isnan(other), -jnp.inf, other)

    def mistaken(estimate: Array) -> Array:
        return jax.nn.log_sigmoid(jnp.stack([other - estimate, estimate - own]))

    def improved(_: int, estimate: Array) -> Array:
        totals = logsumexp(mistaken(estimate), -1)
        return estimate + totals[0] - totals[1]

    estimate = lax.fori_loop(0, _ITERATIONS, improved, own.mean())
    logs = mistaken(estimate)
    shares = jnp.exp(logs - logsumexp(logs, -1, keepdims=True)) * len(late)
    chained = diagnose(shares[1].reshape(chains, -1)).standard_error
    return estimate, jnp.sqrt(shares[0].var() / len(late) + chained**2)
