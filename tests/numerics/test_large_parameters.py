"""Large counts and concentrations, where the textbook formulas cancel in float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pgm_jax as pgm
from pgm_jax import families


def dirichlet_estimate(x):
    """Newton's method on the likelihood equations, in float64."""
    mean = x.mean(0)
    found = mean * (mean[0] * (1 - mean[0]) / x[:, 0].var())
    for _ in range(100):
        slope = special.digamma(found.sum()) - special.digamma(found) + np.log(x).mean(0)
        curvature = special.polygamma(1, found.sum()) - np.diag(special.polygamma(1, found))
        found = np.maximum(found - np.linalg.solve(curvature, slope), found / 2)
    return found


@pytest.mark.parametrize("truth", [(1e6, 3e6), (2, 1e6), (0.05, 300), (60, 60), (40, 50)])
def test_concentrated_proportions(truth, precision):
    x = np.random.default_rng(0).beta(*truth, 500).clip(1e-30)
    fitted = families.Beta.mle(x)
    assert_allclose([fitted.a, fitted.b], dirichlet_estimate(np.stack([x, 1 - x], -1)), 1e-3)


def test_concentrated_statistics_merge():
    x = np.random.default_rng(0).dirichlet([1e6, 2e6, 0.3], 400)
    x = x[x[:, 0].argsort()]
    cpd = pgm.Parametric(pgm.Real("x", (3,)), [], families.Dirichlet(np.ones(3)))
    model = pgm.BayesianNetwork([cpd])
    total = sum(pgm.statistics(model, {"x": part}) for part in np.split(x, 4))
    found = pgm.fit(model, total).model["x"].distribution
    assert_allclose(found.concentration, dirichlet_estimate(x), 1e-3)
