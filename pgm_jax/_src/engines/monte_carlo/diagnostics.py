"""How far Markov chains can be trusted: split R-hat and the effective sample size.

The definitions are those of Gelman et al., Bayesian Data Analysis, third edition, chapter 11.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Diagnostics(NamedTuple):
    """A figure for each coordinate. `standard_error` is that of the mean over all the draws."""

    r_hat: Float[Array, "..."]
    effective_sample_size: Float[Array, "..."]
    standard_error: Float[Array, "..."]


def diagnose(draws: Float[Array, "chains draws ..."]) -> Diagnostics:
    """The diagnostics of chains of at least four draws.

    A coordinate that is the same in every draw has R-hat 1 and no error. One that is constant in
    each chain but differs between chains has an infinite R-hat.
    """
    half = draws.shape[1] // 2
    draws = jax.lax.stop_gradient(draws - draws[0, 0])
    halves = jnp.concatenate([draws[:, :half], draws[:, -half:]])
    means = halves.mean(1)
    spectrum = jnp.fft.rfft(halves - means[:, None], 2 * half, axis=1)
    power = (spectrum.real**2 + spectrum.imag**2).mean(0)
    autocovariance = jnp.fft.irfft(power, 2 * half, axis=0)[:half] / half
    within = autocovariance[0] * half / (half - 1)
    pooled = autocovariance[0] + means.var(0, ddof=1)

    # Geyer's rule: sum the correlations in pairs, for as long as those are positive and falling.
    correlation = (1 - (within - autocovariance) / jnp.where(pooled > 0, pooled, 1)).at[0].set(1)
    pairs = correlation[: half // 2 * 2].reshape(half // 2, 2, *pooled.shape).sum(1)
    time = 2 * jnp.maximum(jax.lax.cummin(pairs, axis=0), 0).sum(0) - 1
    count = len(halves) * half
    # Antithetic chains beat independent draws, but an estimate of by how much is noisy.
    size = jnp.where(pooled == 0, count, count / jnp.maximum(time, 1 / jnp.log10(count + 10)))
    return Diagnostics(_r_hat(pooled, within), size, jnp.sqrt(pooled / size))


def diagnose_moments(
    means: Float[Array, "halves ..."], variances: Float[Array, "halves ..."], length: int
) -> Diagnostics:
    """The same from the mean and the (biased) variance of each half chain of `length` draws.

    No draw has to be kept. The error comes from the spread of the means, so this needs many chains.
    """
    biased, between = variances.mean(0), (means - means[0]).var(0, ddof=1)
    # The moments of a constant can be off by a rounding, which is not variation.
    varies = biased + between > (2 * jnp.finfo(means.dtype).eps * means[0]) ** 2
    biased, between = biased * varies, between * varies
    pooled, count = biased + between, len(means) * length
    size = jnp.minimum(len(means) * pooled / jnp.where(between > 0, between, 1), count)
    size = jnp.where(between == 0, count, size)
    within = biased * length / max(length - 1, 1)
    return Diagnostics(_r_hat(pooled, within), size, jnp.sqrt(pooled / size))


def _r_hat(pooled: Array, within: Array) -> Array:
    return jnp.where(pooled == 0, 1, jnp.sqrt(pooled / within))
