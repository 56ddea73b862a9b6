"""Plates with Real variables, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pgm_jax as pgm
from pgm_jax import Discrete, LinearGaussian, Real, Table

ROOT, SHARES = np.array([0.4, 0.6]), np.array([[0.2, 0.8], [0.5, 0.5]])
MEANS, SCALES = np.array([-1.0, 2.0]), np.array([1.0, 0.5])
ROWS = np.array([[-0.5, 1.0, np.nan, 2.2], [np.nan, 0.1, 0.4, -2.0]])


def mixture(count=4):
    """A mixture with a plate of rows, whose shares depend on a shared switch."""
    g, z, y = (
        Discrete("g", 2),
        Discrete("z", 2, plates={"n": count}),
        Real("y", plates={"n": count}),
    )
    emission = LinearGaussian(y, [z], bias=MEANS, scale_tril=SCALES)
    return pgm.BayesianNetwork([Table(g, probs=ROOT), Table(z, [g], probs=SHARES), emission])


def mixture_joint(y):
    """log p(g, z, y) for each element, as (*batch, g, n, z), and log p(g, all of y)."""
    densities = np.nan_to_num(stats.norm.logpdf(y[..., None], MEANS, SCALES))
    each = np.log(SHARES)[:, None] + densities[..., None, :, :]
    return each, np.log(ROOT) + special.logsumexp(each, -1).sum(-1)


def test_a_mixture_under_a_shared_parent():
    posterior = pgm.infer(mixture(), {"y": ROWS})
    each, totals = mixture_joint(ROWS)
    g = special.softmax(totals, -1)
    z = np.einsum("bg,bgnz->bnz", g, special.softmax(each, -1))
    assert_allclose(posterior.log_partition, special.logsumexp(totals, -1), 1e-5)
    assert_allclose(posterior.probs("g"), g, atol=1e-5)
    assert_allclose(posterior.probs("z"), z, atol=1e-5)
    assert_allclose(posterior.mean("y"), np.where(np.isnan(ROWS), z @ MEANS, ROWS), atol=1e-5)
    variance = z @ (SCALES**2 + MEANS**2) - (z @ MEANS) ** 2
    assert_allclose(posterior.cov("y"), np.where(np.isnan(ROWS), variance, 0), atol=1e-5)
    assert_allclose(posterior.mean("y[2]"), [z[0, 2] @ MEANS, 0.4], atol=1e-5)
    frame = posterior.to_frame()
    assert_allclose(frame["P(g=1)"], np.repeat(g[:, 1], 4), atol=1e-5)
    assert_allclose(frame["P(z=0)"], z[..., 0].ravel(), atol=1e-5)
    assert_allclose(frame["variance(y)"], np.where(np.isnan(ROWS), variance, 0).ravel(), atol=1e-5)


def test_the_mode_of_a_mixture_fills_its_gaps():
    best = pgm.mode(mixture(), {"y": ROWS})
    each, _ = mixture_joint(ROWS)
    each = each + np.where(np.isnan(ROWS)[:, None, :, None], stats.norm.logpdf(0, 0, SCALES), 0)
    scores = np.log(ROOT) + each.max(-1).sum(-1)
    z = each[np.arange(2), scores.argmax(-1)].argmax(-1)
    assert_allclose(best.log_score, scores.max(-1), 1e-5)
    assert_allclose(best.assignment["z"], z)
    assert_allclose(best.assignment["y"], np.where(np.isnan(ROWS), MEANS[z], ROWS))


def test_a_million_rows_under_a_shared_parent():
    y = np.random.default_rng(0).normal(1, 1.5, 10**6)
    model = mixture(len(y))
    expected = special.logsumexp(mixture_joint(y)[1])
    assert float(pgm.log_prob(model, {"y": y})) == pytest.approx(expected, 1e-6)
    assert pgm.plan(model, {"y": y}).order == ("z", "g")


def test_lowered_factors_give_the_same_mixture():
    """Loopy belief propagation is exact on this tree, and reads the vectorised factors."""
    posterior = pgm.infer(mixture(), {"y": ROWS}, pgm.BeliefPropagation(), query="g")
    assert_allclose(posterior.probs("g"), special.softmax(mixture_joint(ROWS)[1], -1), atol=1e-4)


def test_a_hidden_mean_is_integrated_out_by_unrolling():
    mu, y, group = Real("mu", plates={"group": 2}), Real("y", plates={"n": 4}), [0, 1, 1, 1]
    cpds = [LinearGaussian(mu, cov=4.0), LinearGaussian(y, [mu[group]], weights=1.0)]
    posterior = pgm.infer(pgm.BayesianNetwork(cpds), {"y": ROWS[0]})
    variance = 1 / (1 / 4 + np.array([1, 2]))
    mean = variance * [-0.5, 3.2]
    assert_allclose(posterior.mean("mu"), mean, 1e-5)
    assert_allclose(posterior.cov("mu"), variance, 1e-5)
    assert_allclose(posterior.cov("y"), [0, 0, variance[1] + 1, 0], atol=1e-5)
    cov = np.eye(3) + 4 * np.array([[1, 0, 0], [0, 1, 1], [0, 1, 1]])
    expected = stats.multivariate_normal.logpdf([-0.5, 1.0, 2.2], cov=cov)
    assert_allclose(posterior.log_partition, expected, 1e-5)


def regression(count):
    w, x, y = Real("w", 2), Real("x", 2, plates={"n": count}), Real("y", plates={"n": count})

    def line(features):
        return pgm.families.Normal(features[:2] @ features[2:], 0.5)

    cpds = [LinearGaussian(w), pgm.Neural(y, [w, x], line, family=pgm.families.Normal)]
    return pgm.BayesianNetwork(cpds, inputs=[x])


def test_the_joint_density_of_a_regression_and_its_gradient():
    rng, model = np.random.default_rng(0), regression(5000)
    x, y, w = rng.normal(size=(5000, 2)), rng.normal(size=5000), np.array([0.3, -0.2])
    density = jax.jit(jax.value_and_grad(lambda w: pgm.log_prob(model, {"w": w, "x": x, "y": y})))
    value, gradient = density(w)
    expected = stats.norm.logpdf(y, x @ w, 0.5).sum() + stats.norm.logpdf(w).sum()
    assert_allclose(value, expected, 1e-5)
    assert_allclose(gradient, 4 * x.T @ (y - x @ w) - w, 1e-4)
    assert np.isnan(density(np.array([np.nan, 0]))[0])
    with pytest.raises(pgm.IntractableError, match=r"'w'.*NUTS"):
        pgm.log_prob(model, {"x": x, "y": y})
    with pytest.raises(ValueError, match="'x' is an input"):
        pgm.log_prob(model, {"w": w, "y": y})


def test_a_regression_is_sampled_parents_first():
    x = np.random.default_rng(0).normal(size=(5000, 2))
    draws = pgm.sample(regression(5000), {"x": x}, key=jax.random.key(0), shape=3)
    assert draws["y"].shape == (3, 5000) and draws.ok.all()
    residuals = np.asarray(draws["y"]) - np.asarray(draws["w"]) @ x.T
    assert stats.kstest(residuals.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-3


def test_an_intervention_on_a_shared_real_keeps_the_plate_a_batch_axis():
    x = np.random.default_rng(0).normal(size=(5000, 2))
    posterior = pgm.infer(regression(5000).do({"w": [1.0, 2.0]}), {"x": x})
    assert_allclose(posterior.mean("y"), x @ [1, 2], atol=1e-5)
    assert_allclose(posterior.mean("w"), [1, 2])
    assert_allclose(posterior.expectation(jnp.sum, "x"), x.sum(-1), atol=1e-5)


def test_a_joint_covariance_mixes_over_a_shared_parent():
    root, x, y = Discrete("root", 2), Real("x", plates={"n": 3}), Real("y", plates={"n": 3})
    cpds = [LinearGaussian(x, [root], bias=MEANS), LinearGaussian(y, [x], weights=2.0)]
    posterior = pgm.infer(pgm.BayesianNetwork([Table(root, probs=ROOT), *cpds]))
    spread = 1 + ROOT @ (MEANS - ROOT @ MEANS) ** 2
    expected = spread * np.array([[4, 2], [2, 1]]) + np.diag([1, 0])
    assert_allclose(posterior.cov(["y", "x"]), [expected] * 3, rtol=1e-5)
