"""R-hat and the effective sample size of autoregressive chains, whose own are known."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from pgm_jax._src.engines.monte_carlo.diagnostics import diagnose, diagnose_moments

MEMORIES = np.array([0.0, 0.5, 0.9])


def from_moments(draws):
    halves = draws.reshape(2 * len(draws), -1, draws.shape[-1])
    return diagnose_moments(halves.mean(1), halves.var(1), halves.shape[1])


@pytest.mark.parametrize("method", [jax.jit(diagnose), jax.jit(from_moments)])
def test_autoregressive_chains(method):
    noise = np.random.default_rng(0).normal(size=(200, 1100))
    draws = np.stack([lfilter([1], [1, -memory], noise)[:, 100:] for memory in MEMORIES], -1)
    found, size = method(draws), 200_000 * (1 - MEMORIES) / (1 + MEMORIES)
    assert_allclose(found.effective_sample_size, size, rtol=0.2)
    assert_allclose(found.standard_error, (size * (1 - MEMORIES**2)) ** -0.5, rtol=0.1)
    assert_allclose(found.r_hat, 1, atol=0.03)

    draws[..., 0] = 3.0
    draws[..., 1] = np.arange(200)[:, None] % 2
    draws[..., 2] += np.linspace(0, 10, 1000)
    constant, stuck, drifting = np.asarray(method(draws).r_hat)
    assert abs(constant - 1) < 0.01 and stuck > 1000 and drifting > 1.2
