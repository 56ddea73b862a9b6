"""Data and Gaussians that float32 cannot hold are refused, and nothing else is."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm
from pgm_jax import families, models

EPOCH = 1_700_000_000
NOISE = np.random.default_rng(0).normal(size=300)
X, Y = pgm.Real("x"), pgm.Real("y")


def refused():
    return pytest.raises(ValueError, match=r"float32 cannot hold.*jax_enable_x64")


def line(step):
    seconds = step * np.arange(300)
    return {"t": EPOCH + seconds, "y": 0.5 * seconds + NOISE}


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("step", [1, 300])
def test_a_regression_on_unix_seconds_is_refused(step, table):
    """At a step of 300 the times are told apart, but their rounding swamps the noise."""
    with refused():
        models.linear_regression(table(line(step)), "y")


def test_in_float64_it_is_right(x64):
    data = line(1)
    fitted = models.linear_regression(data, "y").model["y"]
    (slope, _), (squares,), *_ = np.polyfit(data["t"] - EPOCH, data["y"], 1, full=True)
    assert_allclose([fitted.weights.item(), fitted.cov.item()], [slope, squares / 300], 1e-8)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: families.Normal.mle(x),
        lambda x: models.mixture(np.stack([NOISE, x], -1), 2),
        lambda x: pgm.statistics(pgm.BayesianNetwork([pgm.LinearGaussian(X)]), {"x": list(x)}),
        lambda x: pgm.filter(models.linear_dynamical_system(1.0, 1.0), {"y": x}),
        lambda x: pgm.BayesianNetwork(
            [pgm.LinearGaussian(pgm.Real("x", plates={"n": 300}))]
        ).encode({"x": x}),
        lambda x: families.Normal(x[0], 10.0),
        lambda x: families.MultivariateNormal([0.0, x[0]], np.eye(2)),
        lambda x: pgm.LinearGaussian(Y, [X], weights=0.5, bias=-x[0] / 2, cov=1.0),
    ],
)
def test_other_ways_in(call):
    with refused():
        call(EPOCH + 10 * NOISE)


def test_a_narrow_class_far_from_the_others():
    far = np.arange(300) % 2
    with refused():
        models.naive_bayes({"x": far * 2e7 + NOISE, "c": far}, "c", variance_smoothing=0)


@pytest.mark.parametrize(
    ("x", "slope", "noise"),
    [
        (EPOCH + 1e5 * np.arange(300), 1e-7, 1.0),
        (37.7749 + 1e-3 * np.sin(np.arange(300)), 1e3, 1.0),
        (np.linspace(1990, 2020, 300), 0.1, 0.0),
        (np.linspace(0, 1, 300), 1 / 3, 0.0),
    ],
    ids=["a year of timestamps", "latitudes", "an exact trend", "an exact line"],
)
def test_ordinary_regressions_are_let_through(x, slope, noise):
    y = slope * (x - x[0]) + noise * NOISE
    fitted = models.linear_regression({"x": x, "y": y}, "y").model["y"]
    assert_allclose(fitted.weights.item(), np.polyfit(x - x[0], y, 1)[0], 1e-3)


def test_constants_and_single_rows_are_let_through():
    model = pgm.BayesianNetwork([pgm.LinearGaussian(X, bias=5.1, cov=1e-16)])
    for values in EPOCH + 1, [EPOCH + 1] * 3, [0.3, 0.1 + 0.2], [np.nan, 0.1], [np.nan] * 2:
        assert_allclose(model.encode({"x": values})["x"], values, 1e-7)
    data = {"code": np.repeat([94103.1, 94107.1], 150), "c": np.repeat(["a", "b"], 150)}
    fitted = models.naive_bayes(data, "c", family=families.Normal).model
    assert models.classify(fitted, {"code": 94107.1}, "c").label == "b"


def line_in_units(unit):
    x = np.linspace(-1, 1, len(NOISE))
    return {"x": x * unit, "y": (2 * x + NOISE) * unit}


@pytest.mark.parametrize("unit", [1e-25, 1e20])
def test_data_whose_squares_are_out_of_range_is_refused(unit):
    with pytest.raises(ValueError, match=r"cannot hold the squares of 'x'.*jax_enable_x64"):
        models.linear_regression(line_in_units(unit), "y")


@pytest.mark.parametrize("unit", [1e-16, 1e16])
def test_extreme_units_within_range_give_the_same_slope(unit):
    fitted = models.linear_regression(line_in_units(unit), "y").model["y"]
    assert_allclose(fitted.weights, np.polyfit(*line_in_units(1.0).values(), 1)[0], 1e-4)


def test_one_huge_fill_value_does_not_zero_the_slope():
    data = line_in_units(1.0)
    data["x"][1] = 9.97e36
    with pytest.raises(ValueError, match="cannot hold the squares of 'x'"):
        models.linear_regression(data, "y")
