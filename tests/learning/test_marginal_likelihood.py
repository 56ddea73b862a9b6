"""Scores of large data sets, whose differences are far below the rounding of float32."""

import jax
import numpy as np
import pytest
from scipy.special import gammaln

import pgm_jax as pgm

A, B = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
PAIRS = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
COUNTS = np.array([[1_250_400, 1_249_700], [1_249_500, 1_250_400]])


def k2(counts):
    return np.sum(gammaln(counts + 1).sum(-1) - gammaln(counts.sum(-1) + 2))


@pytest.mark.parametrize("summed", [False, True])
def test_two_structures_on_five_million_rows(summed):
    def score(parents):
        model = pgm.BayesianNetwork([pgm.Table(A), pgm.Table(B, parents)])
        data, weights = PAIRS, COUNTS.ravel()
        if summed:
            data, weights = pgm.statistics(model, data, weights=weights), None
        return pgm.log_marginal_likelihood(model, data, pgm.Pseudocount(1.0), weights=weights)

    assert score([A]) - score([]) == pytest.approx(k2(COUNTS) - k2(COUNTS.sum(0)), abs=1e-6)


def test_gaussian_scores_are_those_of_float64():
    values, weight = np.array([-1.3, 0.2, 0.4, 2.1]), 1e6
    model = pgm.BayesianNetwork([pgm.LinearGaussian(pgm.Real("x"))])
    prior = pgm.families.NormalInverseWishart(0.0, count=1.0, scale=1.0, dof=1.0)
    found = pgm.log_marginal_likelihood(model, {"x": values}, {"x": prior}, weights=weight)
    n = 4 * weight
    scale = 1 + n * values.var() + n / (n + 1) * values.mean() ** 2
    expected = gammaln((n + 1) / 2) - gammaln(0.5) - (n + 1) / 2 * np.log(scale)
    assert found == pytest.approx(expected - np.log(n + 1) / 2 - n / 2 * np.log(np.pi), abs=1e-4)


def test_a_score_of_concrete_data_can_be_taken_within_jit():
    model = pgm.BayesianNetwork([pgm.Table(A), pgm.Table(B)])
    score = jax.jit(lambda: pgm.log_marginal_likelihood(model, PAIRS, pgm.Pseudocount(1.0)))()
    assert score == pytest.approx(2 * k2(np.array([2, 2])), 1e-5)
