"""Which state of a gate is on, and which is highest."""

import pathlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm

VERSION_1 = pathlib.Path(__file__).parents[1] / "formats" / "version_1"
TOP, X, Y = (pgm.Discrete(name, ["failed", "ok"]) for name in ("top", "x", "y"))
CAUSE = pgm.Discrete("cause", 2)


def failure(gate):
    parts = [pgm.Table(part, probs=[0.01, 0.99]) for part in (X, Y)]
    return pgm.infer(pgm.BayesianNetwork([*parts, gate])).probs("top")[0]


@pytest.mark.parametrize("on", ["failed", {"top": "failed", X: "failed", "y": 0}])
def test_a_fault_tree(on, tmp_path):
    gate = pgm.NoisyOr(TOP, [X, Y], 1.0, on=on)
    assert_allclose(failure(gate), 1 - 0.99**2, 1e-5)
    pgm.save(pgm.BayesianNetwork([pgm.Table(X), pgm.Table(Y), gate]), tmp_path / "m.pgm")
    assert pgm.load(tmp_path / "m.pgm")["top"].on == dict.fromkeys(["x", "y", "top"], "failed")


def test_a_mapping_need_only_name_the_unclear_variables():
    alarm = pgm.Discrete("alarm", ["Positive", "Negative"])
    gate = pgm.NoisyOr(alarm, [X, CAUSE], on={"x": "failed"})
    assert gate.on == {"x": "failed", "cause": "1", "alarm": "Positive"}
    assert pgm.NoisyOr(X, [X.prev], on={"x": "failed"}).on == {"x.prev": "failed", "x": "failed"}


@pytest.mark.parametrize(
    ("on", "message"),
    [
        (None, r"cannot tell whether 'failed' or 'ok'.*on="),
        ({"x": "failed", "y": "failed"}, "state of 'top' that is on"),
        ("broken", "no state 'broken'"),
        ({"z": "failed"}, "on= for 'z'"),
        (["failed", "ok"], "one state"),
    ],
)
def test_an_unclear_gate_is_refused(on, message):
    with pytest.raises(ValueError, match=message):
        pgm.NoisyOr(TOP, [X, Y], 1.0, on=on)


def test_an_old_file_keeps_the_states_that_it_was_saved_with():
    gate = pgm.load(VERSION_1 / "guessed_gate.pgm")["top"]
    assert gate.on == dict.fromkeys(["x", "y", "top"], "ok")
    assert_allclose(failure(gate), 0.01**2, 1e-4)


@pytest.mark.parametrize(
    "states", [["yes", "no"], ["high", "low", "medium"], ["2", "1", "0"], ["failed", "worn", "ok"]]
)
def test_an_unclear_order_is_refused(states):
    child = pgm.Discrete("c", states)
    with pytest.raises(ValueError, match="order="):
        pgm.NoisyMax(child, [CAUSE])
    with pytest.raises(ValueError, match="order="):
        pgm.NoisyMax(child, [CAUSE], [np.eye(len(states))[[-1, 0]]])
    assert pgm.NoisyMax(child, [CAUSE], order=states).order == tuple(states)


def test_labels_or_rows_with_no_effect_can_show_the_order():
    for states in (
        ["none", "some", "lots"],
        ["low", "medium", "high"],
        ["1", "2", "10+"],
        ["(0, 2]", "(2, 5]"],
    ):
        assert pgm.NoisyMax(pgm.Discrete("c", states), [CAUSE]).order == tuple(states)
    child = pgm.Discrete("c", ["ok", "worn", "failed"])
    assert pgm.NoisyMax(child, [CAUSE], [[[1, 0, 0], [0.2, 0.5, 0.3]]]).order == child.states


def test_by_default_the_lowest_state_of_a_parent_has_no_effect():
    child = pgm.Discrete("c", 2)
    gate = pgm.NoisyMax(child, [pgm.Discrete("p", ["yes", "no"])])
    assert_allclose(gate.probs[0], [[0.5, 0.5], [1, 0]])
    with pytest.raises(ValueError, match=r"has no effect. Give probs="):
        pgm.NoisyMax(child, [X])
