"""What compiles, and how memory grows. Nothing here is timed."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm
from pgm_jax._src.engines.contraction import leaf_inputs
from tests.conformance.oracle import random_case


@pytest.fixture
def traces(monkeypatch):
    """A list that grows whenever a program is traced."""
    seen, tile = [], leaf_inputs.Feed.tile
    monkeypatch.setattr(leaf_inputs.Feed, "tile", lambda *args: seen.append(None) or tile(*args))
    return seen


@pytest.mark.parametrize("wrap", [jax.jit, lambda f: f], ids=["jitted", "in a notebook"])
def test_values_gaps_and_parameters_do_not_compile_again(traces, wrap):
    case = random_case(11, directed=True, count=7)
    infer = wrap(pgm.infer)
    jax.clear_caches()
    for seed in range(3):
        model = case.model([np.roll(table, seed, -1) for table in case.tables])
        assert infer(model, case.rows(5, seed)).ok.all()
    assert len(traces) == 1


def test_new_keys_reuse_a_cheap_general_plan(traces):
    student = pgm.examples.student()
    jax.clear_caches()
    pgm.infer(student, {"sat": "high"})
    pgm.infer(student, {"letter": "weak", "grade": "B"}, query="sat")
    pgm.infer(student)
    assert len(traces) == 1


def loss(model, rows):
    return pgm.log_prob(model, rows).mean()


@pytest.mark.parametrize(
    "f", [lambda m, x: pgm.infer(m, x).probs(), jax.grad(loss)], ids=["marginals", "gradient"]
)
def test_working_memory_does_not_grow_with_the_rows(f):
    model = random_case(1, directed=True, count=20).model()

    def working_bytes(count):
        rows = jax.ShapeDtypeStruct((count, 20), np.int32)
        return jax.jit(f).lower(model, rows).compile().memory_analysis().temp_size_in_bytes

    # The loss keeps a few numbers a row: the log-probabilities and their cotangents.
    assert working_bytes(100_000) <= working_bytes(1000) + 16 * 100_000


@pytest.mark.parametrize(
    ("count", "fan_out"),
    [
        (4000, 1),
        pytest.param(100_000, 1, marks=pytest.mark.exhaustive),
        pytest.param(100_000, 3, marks=pytest.mark.exhaustive),
    ],
)
def test_a_long_chain_or_tree(count, fan_out):
    xs, sticky = (
        [pgm.Discrete(f"x{n}", 2) for n in range(count)],
        np.array([[0.9, 0.1], [0.1, 0.9]]),
    )
    steps = (pgm.Table(xs[n], [xs[(n - 1) // fan_out]], probs=sticky) for n in range(1, count))
    model = pgm.BayesianNetwork(itertools.chain([pgm.Table(xs[0])], steps))
    row = np.full(count, -1)
    row[0] = 0
    depth = np.zeros(count)
    for n in range(1, count):
        depth[n] = depth[(n - 1) // fan_out] + 1
    assert_allclose(pgm.infer(model, row).probs()[::2], (1 + 0.8**depth) / 2, atol=1e-4)
