"""The compiler's options, which the suite's own XLA_FLAGS would otherwise hide."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pgm_jax._src.numerics.compiling import quick_jit


@pytest.mark.parametrize("optimized", [True, False])
def test_it_runs_alone_and_within_every_transformation(optimized, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    compiled, x = quick_jit(jnp.sin), np.arange(3.0)

    def sine(x):
        return compiled(x, optimized=optimized)

    np.testing.assert_allclose(sine(x), np.sin(x), 1e-6)
    np.testing.assert_allclose(jax.jit(lambda: sine(x))(), np.sin(x), 1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(sine))(x), np.cos(x), 1e-6)
    np.testing.assert_allclose(jax.grad(lambda a: a * sine(1.0))(2.0), np.sin(1), 1e-6)
    np.testing.assert_allclose(jax.vmap(lambda a: a * sine(1.0))(x), x * np.sin(1), 1e-6)
