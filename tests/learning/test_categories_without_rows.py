import numpy as np
import pandas as pd
import pytest

import pgm_jax as pgm
from pgm_jax import models

SHOPS = pd.DataFrame(
    {
        "town": pd.Categorical(["a"] * 3 + ["c"] * 3, ["a", "b", "c"]),
        "x": [0.5, 1.5, 2.5] * 2,
        "y": [10.1, 10.8, 12.1, 20.1, 21.8, 24.1],
    }
)


def test_an_unused_category_is_no_state_of_the_regression():
    model = models.linear_regression(SHOPS, "y").model
    found = pgm.infer(model, {"town": ["a", "c"], "x": 3.5}).mean("y")
    np.testing.assert_allclose(found, [13, 26], 1e-5)
    with pytest.raises(ValueError, match="'town' has no state 'b'"):
        pgm.infer(model, {"town": "b", "x": 3.5})


def test_a_category_without_weight_is_unused_too():
    model = models.linear_regression(SHOPS, "y", weights=[0, 0, 0, 1, 1, 1]).model
    assert model.variable("town").states == ("c",)


def test_a_combination_without_rows_is_refused():
    with pytest.raises(ValueError, match="No row has town='a' and size='small'"):
        models.linear_regression(SHOPS.assign(size=["large"] * 4 + ["small"] * 2), "y")


def test_any_fit_refuses_to_leave_an_input_at_the_placeholder():
    start = pgm.BayesianNetwork.from_edges([("town", "y")], SHOPS, inputs="town")
    with pytest.raises(ValueError, match="No row has town='b'"):
        pgm.fit(start, SHOPS[["town", "y"]])
    informed = start.replace(pgm.LinearGaussian(pgm.Real("y"), start.inputs, bias=15.0))
    fitted = pgm.fit(informed, SHOPS[["town", "y"]]).model
    np.testing.assert_allclose(fitted["y"].bias[:, 0], [11, 15, 22], 1e-5)
