"""A little of all that rests on another library. CI runs this on the lowest allowed versions."""

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
from numpy.testing import assert_allclose

import pgm_jax as pgm

KEY = jax.random.key(0)
x, y = pgm.Real("x"), pgm.Real("y")


def test_queries_on_a_frame_and_a_saved_model(tmp_path):
    pgm.save(pgm.examples.asia(), tmp_path / "asia.pgm")
    asia, frame = pgm.load(tmp_path / "asia.pgm"), pd.DataFrame({"xray": ["yes", None]})
    table = pgm.infer(asia, frame, query="lung").to_frame()
    assert_allclose(table["P(lung=yes)"], [0.4887, 0.055], atol=1e-4)
    assert set(pgm.graph.markov_blanket(asia, "smoke")) == {"lung", "bronc"}
    assert "lung" in str(asia)


def test_a_contraction():
    logs = np.log([[1.0, 2.0], [3.0, 4.0]])
    assert_allclose(np.exp(pgm.log_einsum("ij,jk,ki->", logs, logs, logs)), 155, 1e-5)


def test_fits_by_optax_and_through_equinox(tmp_path):
    inputs = np.linspace(-1, 1, 20)
    data = {"x": inputs, "y": 2 * inputs + np.resize([0.5, -0.5, -0.5, 0.5], 20)}
    line = pgm.Neural(y, [x], eqx.nn.Linear(1, 2, key=KEY), family=pgm.families.Normal)
    start = pgm.BayesianNetwork([line], inputs=[x])
    for number, method in enumerate([pgm.Gradient(), pgm.Gradient(optax.adam(0.03), steps=600)]):
        fit = pgm.fit(start, data, method, progress=True, checkpoint=tmp_path / str(number))
        assert_allclose(fit.model["y"].module.weight[0], 2, atol=0.05)


def test_nuts():
    pair = pgm.BayesianNetwork([pgm.LinearGaussian(x), pgm.LinearGaussian(y, [x], weights=2.0)])
    evidence = pair.encode({"y": 5.0}, observed=True)
    posterior = pgm.infer(pair, evidence, pgm.NUTS(300, warmup=200, chains=2), key=KEY)
    assert posterior.ok
    assert_allclose([posterior.mean("x"), posterior.cov("x")], [2.0, 0.2], atol=0.1)


def test_a_picture_and_an_estimator(tmp_path):
    pgm.plot.network(pgm.examples.asia()).figure.savefig(tmp_path / "asia.png")
    assert (tmp_path / "asia.png").stat().st_size > 1000
    features, labels = [[0.0], [0.2], [5.0], [5.3]], ["low", "low", "high", "high"]
    assert pgm.sklearn.NaiveBayes().fit(features, labels).score(features, labels) == 1
