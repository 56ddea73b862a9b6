"""Plated variables, their slices, and evidence about them."""

import copy
import pickle

import hypothesis
import hypothesis.extra.numpy as arrays
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import pgm_jax as pgm
from pgm_jax import Discrete, Real

G = Discrete("g", 2)
S = Discrete("s", ["off", "on"], plates={"row": 2, "col": 3})
Y = Real("y", 2, plates={"row": 2, "col": 3})
MODEL = pgm.BayesianNetwork([pgm.Table(S, [G]), pgm.Table(G), pgm.LinearGaussian(Y, [S])])
STATES, NUMBERS = np.array([[0, 1, -1], [1, 1, 0]]), np.arange(12.0).reshape(2, 3, 2)


@hypothesis.given(
    arrays.basic_indices((2, 3), allow_newaxis=True) | arrays.integer_array_indices((2, 3))
)
def test_a_slice_has_the_elements_that_numpy_picks(index):
    part, expected = S[index], np.arange(6).reshape(2, 3)[index]
    assert tuple(part.plates.values()) == np.shape(expected)
    assert_array_equal(MODEL.schema.columns_of(part), expected)
    assert part == S[index] == pickle.loads(pickle.dumps(part)) == copy.deepcopy(part) != S
    assert MODEL.variable(part.name) == part


def test_slices_are_named_and_keep_the_names_of_their_plates():
    assert (S[:, 1:].name, S[:, 1:].plates) == ("s[:,1:]", {"row": 2, "col": 2})
    assert S[-1].plates == {"col": 3} and Y[0].shape == (2,)
    assert S[1][-1] == S[1, 2] == MODEL.variable("s[1, 2]") and S[1, 2].name == "s[1,2]"
    assert S[0, np.arange(20) % 3] != S[0, np.arange(20) % 2]


def test_axes_run_batch_then_plates_then_event():
    evidence = MODEL.encode({"s": STATES, "g": [0, 1, 1, 0], "y": NUMBERS})
    assert evidence.batch_shape == (4,)
    assert_array_equal(evidence.indices[1], [*STATES.ravel(), 1])
    assert_array_equal(evidence["s"], [STATES] * 4)
    assert_array_equal(evidence[Y[:, 0]], [NUMBERS[:, 0]] * 4)
    labels = MODEL.decode(evidence)["s"]
    assert labels[0].tolist() == [["off", "on", None], ["on", "on", "off"]]
    assert_array_equal(MODEL.encode({"s": labels})["s"], evidence["s"])


def test_evidence_on_slices_leaves_the_other_elements_missing():
    def encoded(row):
        return MODEL.encode({S[1]: row, "s[0,1]": "on", Y[0, 0]: [1.0, 2.0]})

    for evidence in (encoded([1, 1, 0]), jax.jit(encoded)(np.array([1, 1, 0]))):
        assert_array_equal(evidence["s"], [[-1, 1, -1], [1, 1, 0]])
        assert np.isnan(evidence["y"]).sum() == 10 and evidence.keys() == ("s", "y")


def test_a_bare_array_has_a_column_for_each_element():
    model = pgm.BayesianNetwork([pgm.Table(G), pgm.Table(S, [G])])
    assert_array_equal(model.encode(np.r_[1, STATES.ravel()])["s"], STATES)
    with pytest.raises(ValueError, match="each of the 7 elements"):
        model.encode(np.zeros(2, int))


def test_the_rows_of_a_frame_are_elements_or_a_batch():
    long = MODEL.encode(pd.DataFrame({"s": ["off", "on", None, "on", "on", "off"]}))
    assert_array_equal(long["s"], STATES)
    wide = MODEL.encode(pd.DataFrame({"g": ["0", "1"], "s[1,2]": ["on", "off"]}))
    assert_array_equal(wide["s"][:, 1], [[-1, -1, 1], [-1, -1, 0]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Discrete("s", 2, plates=[3]), "map names to sizes"),
        (lambda: Real("x", plates={"n": 0}), "'n' of 'x' needs a positive"),
        (lambda: G[0], "'g' has no plates"),
        (lambda: S[2], r"'s' has the plates.*out of bounds"),
        (lambda: S[0.5], "indexed by integers"),
        (lambda: jax.jit(lambda i: S[i].cardinality)(0), "cannot be traced"),
        (lambda: MODEL.encode({"s": STATES.T}), r"must end in \(2, 3\)"),
        (lambda: MODEL.encode({"y": NUMBERS[0]}), r"must end in \(2, 3, 2\)"),
        (lambda: MODEL.encode({"s": STATES + 1}), "'s' has no state with index 2"),
        (lambda: MODEL.encode({S[0]: 1, S[:, 2]: 1}), r"gives 's\[0,2\]' twice"),
        (lambda: MODEL.encode({"s[2,0]": 1}), r"no element 's\[2,0\]'"),
        (lambda: MODEL.encode({"s": STATES}, observed="s"), "'s' is listed as observed, but has"),
        (lambda: MODEL.encode({"s": 1}, observed=S[0]), "whole variables"),
        (lambda: MODEL.encode(log_likelihood={"s": np.zeros((6, 2))}), r"end in \(2, 3, 2\)"),
        (lambda: MODEL.encode(pd.DataFrame({"s": ["on"] * 5})), "5 rows for the 6 elements"),
        (lambda: MODEL.encode(pd.DataFrame({"s": ["on"] * 6, "g": 0})), "'g' has other plates"),
    ],
)
def test_bad_plates_and_values(build, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        build()
