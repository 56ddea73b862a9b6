import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgm_jax as pgm
from pgm_jax._src.data.encoding import encode
from pgm_jax._src.data.schema import Schema

ASIA = pgm.examples.asia()
REALS = Schema([pgm.Discrete("k", 2), pgm.Real("x"), pgm.Real("v", (2,))])


def over(states):
    return pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", states))])


@pytest.mark.parametrize(
    ("states", "value", "expected"),
    [
        (["yes", "no"], "no", 1),
        (["yes", "no"], 1, 1),
        (["yes", "no"], None, -1),
        (["yes", "no"], np.nan, -1),
        (["yes", "no"], ["no", None, np.nan, -1, 0], [1, -1, -1, -1, 0]),
        (["yes", "no"], [True, None, False], [0, -1, 1]),
        (["yes", "no"], np.array([True, False]), [0, 1]),
        (["yes", "no"], np.array([["no"], ["yes"]]), [[1], [0]]),
        (["yes", "no"], np.array([b"no"]), [1]),
        (["yes", "no"], np.array([0.0, np.nan, 1.0]), [0, -1, 1]),
        (["yes", "no"], np.array([1], np.uint8), [1]),
        (["yes", "no"], np.ma.array([1, 7], mask=[False, True]), [1, -1]),
        (["yes", "no"], [], []),
        (["None", "NA", "nan"], ["NA", "None", None, "nan"], [1, 0, -1, 2]),
        (3, ["2", "0"], [2, 0]),
        (3, [2, 0], [2, 0]),
        ([1, 2, 3], ["1", None], [0, -1]),
        ([1, 2, 3], None, -1),
        ([1, 2, 3], [np.nan], [-1]),
        ([-1, 1], "-1", 0),
        (["1_0", "2_0"], 1, 1),
        (300, ["299", "128"], [299, 128]),
    ],
)
def test_strings_are_labels_and_integers_are_indices(states, value, expected):
    assert over(states).encode({"a": value})["a"].tolist() == expected


@pytest.mark.parametrize("states", [[1, 2, 3], [-1, 1], [1, 0], ["0.5", "1.5"]])
@pytest.mark.parametrize("value", [1, -1, [1], 1.0, np.array([1])])
def test_integers_for_other_numerals_are_ambiguous(states, value):
    model = over(states)
    with pytest.raises(ValueError, match=r"ambiguous.*indices=True"):
        model.encode({"a": value})
    assert np.all(model.encode({"a": value}, indices=True)["a"] == np.asarray(value))


def test_ambiguity_holds_when_traced_or_mixed_but_not_for_a_bare_jax_array():
    model = over([1, 2, 3])
    with pytest.raises(ValueError, match="ambiguous"):
        jax.jit(lambda x: model.encode({"a": x}))(1)
    with pytest.raises(ValueError, match="ambiguous"):
        model.encode({"a": ["1", 2]})
    assert model.decode(jnp.array([1])) == {"a": 2}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"xray": "Yes"}, "'xray' has no state 'Yes'. Its states are 'yes' and 'no'."),
        ({"xray": ["yes", "maybe"]}, "no state 'maybe' in row 1"),
        ({"xray": 2}, "'xray' has no state with index 2"),
        ({"xray": [0, -2]}, "index -2 in row 1"),
        ({"xray": 0.5}, "index 0.5"),
        ({"xray": np.inf}, "index inf"),
        ({"xray": 2**32}, "index 4294967296"),
        ({"xray": 1j}, "labels or indices"),
        ({"xray": [[0], [0, 1]]}, "unequal length"),
        ({"Xray": 0}, "Did you mean 'xray'"),
        ({"xray": 0, ASIA.variable("xray"): 1}, "twice"),
        ({"xray": [0, 1], "tub": [0, 1, 0]}, "do not broadcast"),
        (np.zeros((3, 7), int), "each of the 8 variables"),
        (np.full(8, 2), "'asia' has no state with index 2"),
        ("xray", "must be a mapping"),
    ],
)
def test_bad_evidence_is_named(values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ASIA.encode(values)


@pytest.mark.parametrize(
    "bad", [np.int32(2), np.int32(-2), np.float32(0.5), np.float32(np.inf), np.uint32(2**32 - 1)]
)
def test_a_traced_index_out_of_range_is_neither_a_state_nor_a_gap(bad):
    assert jax.jit(lambda x: ASIA.encode({"xray": x})["xray"])(bad) == -2


def observed(evidence):
    return evidence.pattern.names(evidence.pattern.observed)


def test_labels_without_gaps_are_a_promise_and_indices_are_not():
    assert observed(ASIA.encode({"tub": "no", "lung": 0, "xray": ["no", None]})) == ("tub",)
    assert observed(ASIA.encode({"lung": 0, "xray": 1}, observed="lung")) == ("lung",)
    assert observed(ASIA.encode({"lung": 0, "xray": 1}, observed=True)) == ("lung", "xray")
    assert jax.jit(lambda x: ASIA.encode({"lung": x}, observed=True)["lung"])(-1) == -2
    with pytest.raises(ValueError, match="'lung' is listed as observed, but has missing"):
        ASIA.encode({"lung": [0, -1]}, observed=True)
    with pytest.raises(ValueError, match="'tub' is listed as observed, but has no values"):
        ASIA.encode({"lung": 0}, observed=["tub"])
    with pytest.raises(ValueError, match="'x' is listed as observed, but has missing"):
        encode(REALS, {"x": [1.0, np.nan]}, observed=True)


def test_values_and_gaps_do_not_change_the_tree_structure():
    first, second = ASIA.encode({"xray": [0, 1]}), ASIA.encode({"xray": [-1, 0]})
    assert jax.tree.structure(first) == jax.tree.structure(second)


def test_reals_are_numbers_and_only_nan_is_missing():
    evidence = encode(REALS, {"x": [-1, None, 2.5], "v": [1, np.nan]})
    np.testing.assert_array_equal(evidence["x"], [-1, np.nan, 2.5])
    np.testing.assert_array_equal(evidence["v"], [[1, np.nan]] * 3)
    assert evidence["k"].tolist() == [-1] * 3
    masked = encode(REALS, {"x": np.ma.array([1.0, 2.0], mask=[True, False])})
    np.testing.assert_array_equal(masked["x"], [np.nan, 2])
    for values, message in [
        ({"v": [1, 2, 3]}, "shape"),
        ({"x": "a"}, "numbers"),
        ({"x": 1j}, "complex"),
    ]:
        with pytest.raises(ValueError, match=message):
            encode(REALS, values)
    with pytest.raises(TypeError, match="every variable is discrete"):
        encode(REALS, np.zeros(3))


def test_soft_evidence_broadcasts_and_accumulates():
    first = ASIA.encode({"tub": "no"}, log_likelihood={"xray": jnp.ones((3, 2))})
    second = ASIA.encode(first, log_likelihood={"xray": [0.0, -np.inf]})
    assert second.batch_shape == (3,)
    assert second.log_likelihood["xray"].tolist() == [[1, -np.inf]] * 3
    for bad, message in [([0.0], "last axis of size 2"), ([0, np.nan], "NaN")]:
        with pytest.raises(ValueError, match=message):
            ASIA.encode(log_likelihood={"xray": bad})


def test_evidence_moves_to_a_model_with_the_same_variables():
    other = pgm.BayesianNetwork(ASIA.cpds[::-1])
    moved = other.encode(ASIA.encode({"tub": ["no", "yes"]}))
    assert moved.indices.tolist() == [[-1] * 6 + [1, -1], [-1] * 6 + [0, -1]]
    assert observed(moved) == ("tub",)
    with pytest.raises(ValueError, match="The evidence is about"):
        over(3).encode(over(2).encode({"a": 0}))


@hypothesis.given(st.lists(st.lists(st.integers(-1, 1), min_size=8, max_size=8), min_size=1))
def test_decode_undoes_encode(rows):
    assert ASIA.encode(ASIA.decode(np.array(rows))).indices.tolist() == rows


def test_one_row_decodes_to_plain_values():
    assert ASIA.decode({"tub": 1, "xray": -1}) == {"tub": "no", "xray": None}


def test_rows_past_one_block_keep_their_places():
    rows = np.random.default_rng(0).integers(-1, 2, (3, 3001, 8))
    evidence = ASIA.encode({v.name: rows[..., i] for i, v in enumerate(ASIA.variables)})
    np.testing.assert_array_equal(evidence.indices, rows)
