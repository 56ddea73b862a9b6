"""Models with parameters at their boundaries. Release 0d9c989 saved each in version_1."""

import jax
import jax.numpy as jnp
import numpy as np

import pgm_jax as pgm
from pgm_jax import families

A, B, C = pgm.Discrete("a", 2), pgm.Discrete("b", 3), pgm.Discrete("c", 2)


def counted_zeros():
    start = pgm.BayesianNetwork([pgm.Table(A), pgm.Table(B, [A])])
    return pgm.fit(start, {"a": [0, 0, 0, 1, 1, 1], "b": [0, 1, 1, 0, 1, 2]}).model


def open_zeros():
    def network(rows):
        return pgm.BayesianNetwork([pgm.Table(A), pgm.Table(B, [A], probs=rows)])

    return jax.jit(network)(jnp.array([[0.25, 0.75, 0.0], [0.0, 0.5, 0.5]]))


def markov_zeros():
    logs = [[0.0, -np.inf, 1.0], [2.0, 0.5, -np.inf]]
    return pgm.MarkovNetwork([pgm.Factor([A, B], logs, structural_zeros=False)])


def certain_gates():
    top = pgm.Discrete("top", ["no", "yes"])
    effects = [[[1, 0, 0], [0.0, 0.4, 0.6]], [[1, 0, 0], [0.5, 0.5, 0.0]]]
    gates = [pgm.NoisyOr(top, [A, C], [1.0, 0.3]), pgm.NoisyMax(B, [A, C], effects)]
    return pgm.BayesianNetwork([pgm.Table(A), pgm.Table(C), *gates])


def boundary_families():
    x, n, k, v = pgm.Real("x"), pgm.Real("n"), pgm.Real("k"), pgm.Real("v", (2,))
    return pgm.BayesianNetwork(
        [
            pgm.Table(A),
            pgm.Parametric(C, [A], families.Bernoulli([0.0, 1.0])),
            pgm.Parametric(k, [A], families.Categorical([[0.5, 0.5, 0], [0.2, 0.3, 0.5]])),
            pgm.Parametric(n, [A], families.Poisson([0.0, 2.0])),
            pgm.Parametric(x, [A], families.Normal([0.0, 1.0], variance=[0.0, 4.0])),
            pgm.LinearGaussian(v, [], cov=[[1.0, 1.0], [1.0, 1.0]]),
        ]
    )


MODELS = [counted_zeros, open_zeros, markov_zeros, certain_gates, boundary_families]
