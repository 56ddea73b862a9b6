"""What a cell is: a label, an index, a number or a gap."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgm_jax as pgm

ASIA = pgm.examples.asia()
X = pgm.Real("x")
NORMAL = pgm.BayesianNetwork([pgm.LinearGaussian(X)])
BINS = pd.cut([0, 2, 5], [-1, 1, 2, 6]).categories
BIG = 123456789012345678
DAYS = np.arange("2024-01-01", "2024-01-04", dtype="datetime64[D]")


def over(states):
    return pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", states))])


def fitted(data):
    return pgm.fit(pgm.BayesianNetwork.from_edges([], data, variables="a"), data).model


@pytest.mark.parametrize(
    ("states", "value", "expected"),
    [
        (["yes", "no"], [True, False, np.nan], [0, 1, -1]),
        (["yes", "no"], (np.True_, np.ma.masked, pd.NA), [0, -1, -1]),
        (["yes", "no"], [[True, np.nan], [False, True]], [[0, -1], [1, 0]]),
        (["yes", "no"], [np.array([True]), np.array([np.nan])], [[0], [-1]]),
        (["yes", "no"], np.ma.array([True, False], mask=[0, 1]), [0, -1]),
        (["yes", "no"], [np.ma.array([1, 0], mask=[0, 1])], [[1, -1]]),
        (["False", "True", "maybe"], [True, "maybe"], [1, 2]),
        ([1, 2, "3+"], [1, 2, "3+", None], [0, 1, 2, -1]),
        ([-1, 1, "other"], [-1, "other"], [0, 2]),
        ([0, 1, "2+"], [0, 2, -1], [0, 2, -1]),
        (["low", "high", "999"], [0, 2], [0, 2]),
        (["<5", "5-12", "12+"], [1, 2], [1, 2]),
        ([1, 2, 3], [1, 3, np.nan], [0, 2, -1]),
        ([2019, 2020], 2020, 1),
        ([0, 5, 10], 0, 0),
        ([1, 2, 3], [pd.Series([1, 2]), pd.Series([2, 2])], [[0, 1], [1, 1]]),
        ([BIG, BIG + 1], [BIG + 1, np.nan], [1, -1]),
        (BINS, "(1, 2]", 1),
        (BINS, [BINS[2], None], [2, -1]),
        (BINS, jnp.array([2]), [2]),
    ],
)
def test_a_cell_with_one_reading_gets_it(states, value, expected):
    assert over(states).encode({"a": value})["a"].tolist() == expected


@pytest.mark.parametrize(
    ("states", "value"),
    [
        (BINS, 2.0),
        (BINS, [2, 0]),
        ([1, 2, "3+"], [1, 2]),
        ([0, "1-2", "3+"], 2),
        (["0-1", "2-3", "4+"], 2.0),
        (["other", 0, 1], 1),
        ([-1, 0, 1], [-1, 0, 1]),
    ],
)
def test_a_number_with_two_readings_is_refused(states, value):
    model = over(states)
    with pytest.raises(ValueError, match=r"'a' is ambiguous.*value.*index.*indices=True"):
        model.encode({"a": value})
    assert np.array_equal(model.encode({"a": value}, indices=True)["a"], value)


def test_booleans_beside_indices_are_refused_where_they_disagree():
    with pytest.raises(ValueError, match="mix booleans with numbers"):
        ASIA.encode({"smoke": [True, 0, 1]})
    assert over(["no", "yes"]).encode({"a": [True, 0, 1]})["a"].tolist() == [1, 0, 1]


def test_a_bare_numpy_array_may_be_the_cells_of_a_frame():
    model, cells = over([1, 2, 3]), pd.DataFrame({"a": [1, 2, 2]}).to_numpy()
    for same in (cells, cells.astype(float), cells.tolist()):
        with pytest.raises(ValueError, match="ambiguous"):
            model.encode(same)
    assert model.encode(jnp.asarray(cells))["a"].tolist() == [1, 2, 2]
    assert model.encode(cells, indices=True)["a"].tolist() == [1, 2, 2]
    assert model.encode(np.array([[0], [2]]))["a"].tolist() == [0, 2]
    assert model.encode(np.array([[1], [3]]))["a"].tolist() == [0, 2]
    assert model.encode(np.array([[-1]]))["a"].tolist() == [-1]
    plated = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", [1, 2, 3], plates={"n": 3}))])
    with pytest.raises(ValueError, match="ambiguous"):
        plated.encode(cells.T)


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("spell", [int, str])
def test_long_codes_keep_every_digit(make, spell):
    with pytest.raises(ValueError, match=f"no state '{BIG + 1}'"):
        over([BIG, 5]).encode({"a": make([spell(BIG + 1)])})
    data = {"a": make([spell(BIG + 1), spell(BIG), spell(BIG)])}
    assert fitted(data).variable("a").states == (str(BIG), str(BIG + 1))


def test_a_long_code_that_pandas_rounded_is_refused():
    with pytest.raises(ValueError, match=r"too few digits.*Int64"):
        over([int(float(BIG)), 5]).encode(pd.DataFrame({"a": [BIG, None]}))


def test_long_codes_in_a_file_keep_every_digit(tmp_path):
    (tmp_path / "a.csv").write_text(f"a\n{BIG + 1}\n")
    for state in (BIG, int(float(BIG))):
        with pytest.raises(pgm.FormatError, match="no state"):
            pgm.load_data(tmp_path / "a.csv", over([state, 5]))


@pytest.mark.parametrize(
    ("column", "states", "probs"),
    [
        ([1, 2, "3+", 1], ("1", "2", "3+"), [0.5, 0.25, 0.25]),
        ([1, 2, 3, 1], ("1", "2", "3"), [0.5, 0.25, 0.25]),
        (np.array([0, 5, 100, 0]), ("0", "5", "100"), [0.5, 0.25, 0.25]),
        ([True, np.nan, False, True], ("False", "True"), [1 / 3, 2 / 3]),
    ],
)
def test_a_mapping_is_fitted_as_its_frame_would_be(column, states, probs):
    for data in ({"a": column}, pd.DataFrame({"a": column})):
        model = pgm.BayesianNetwork.from_edges([], data, variables="a")
        assert model.variable("a").states == states
        np.testing.assert_allclose(
            pgm.fit(model, data, pgm.EM()).model["a"].probs, probs, atol=1e-3
        )


@pytest.mark.parametrize("classes", [[-1, 0, 1, 1], np.array([-1.0, 1, 1, -1])])
def test_minus_one_in_a_mapping_could_be_a_class_or_a_gap(classes):
    data = {"y": classes, "x": [0.5, 1.5, 2.5, 0.25]}
    for build in (
        lambda: pgm.models.naive_bayes(data, "y"),
        lambda: pgm.models.mixture(data, 2),
        lambda: pgm.BayesianNetwork.from_edges([("y", "x")], data),
    ):
        with pytest.raises(ValueError, match=r"'y'.*-1 could be a label or a gap.*data frame"):
            build()
    line = pgm.models.linear_regression(data, "y").model["y"]
    slope = np.polyfit(data["x"], classes, 1)[0]
    np.testing.assert_allclose(line.weights.item(), slope, rtol=1e-4)


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS - DAYS[0],
        list(DAYS),
        np.ma.array(DAYS, mask=[0, 1, 0]),
        [datetime.date(2024, 1, day) for day in (1, 2, 3)],
        pd.Series(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC"),
        pd.Series(DAYS - DAYS[0]),
        pd.Series(DAYS).dt.to_period("D"),
        pl.Series(DAYS),
        pa.array(DAYS),
    ],
)
def test_dates_and_durations_are_neither_numbers_nor_states(times):
    with pytest.raises(ValueError, match="'x' are dates or durations"):
        NORMAL.encode({"x": times})
    with pytest.raises(ValueError, match="'x' are dates or durations"):
        pgm.BayesianNetwork.from_edges([], {"x": times}, variables="x")


def test_dates_and_masks_are_not_read_as_parameters_or_weights():
    hidden = np.ma.array([0.5, 0.5], mask=[0, 1])
    for bad, message in [(hidden, "NaN|nan"), (DAYS[1:] - DAYS[0], "dates or durations")]:
        with pytest.raises(ValueError, match=message):
            pgm.fit(over(2), {"a": [0, 1]}, weights=bad)
        with pytest.raises(ValueError, match=message):
            pgm.Table(pgm.Discrete("a", 2), logits=bad)
        with pytest.raises(ValueError, match=message):
            over(2).encode(log_likelihood={"a": bad})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_misspelt_column_is_refused_and_an_unrelated_one_is_not(frame):
    for title, cells in [("smoker", ["yes", "no"]), ("Smokes", [1, 0]), ("x_ray", ["no", "no"])]:
        with pytest.raises(ValueError, match=f"no column .*, but has '{title}'.*rename"):
            ASIA.encode(frame({"dysp": ["yes", "no"], title: cells}))
    others = {"id": [1, 2, 3], "tube": ["a", "b", "c"], "lung_predicted": ["yes", "no", "no"]}
    assert ASIA.encode(frame({"dysp": ["no"] * 3, **others})).keys() == ("dysp",)
    both = frame({"smoke": [None, None], "smoker": ["yes", "no"]})
    assert ASIA.encode(both)["smoke"].tolist() == [-1, -1]
    names = ["x", "sensor1", "rate", "pressure_max"]
    model = pgm.BayesianNetwork([pgm.LinearGaussian(pgm.Real(name)) for name in names])
    data = frame({title: [1.5] for title in ["x", "sensor2", "date", "pressure_min"]})
    assert model.encode(data).keys() == ("x",)


def neural(buffer):
    module = jax.tree_util.Partial(lambda weights, x: jnp.sum(weights) * x, buffer)
    return pgm.Neural(pgm.Real("y"), [X], module, family=pgm.families.Poisson)


def aligned_buffer(values):
    """JAX shares the memory of an array only if it starts at a multiple of 64 bytes."""
    memory = np.empty(values.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    buffer = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    buffer[...] = values
    return buffer


@pytest.mark.parametrize(
    ("shape", "integers", "build"),
    [
        ((1000, 8), True, ASIA.encode),
        ((1000,), True, lambda b: ASIA.encode({"tub": b, "lung": jnp.zeros(1000, int)})),
        ((1000,), False, lambda b: NORMAL.encode({"x": b})),
        ((300_000,), False, lambda b: NORMAL.encode({"x": b})),
        ((1000,), False, lambda b: NORMAL.encode({"x": pd.Series(b, copy=False)})),
        ((1000,), False, lambda b: NORMAL.encode(pd.DataFrame({"x": b}, copy=False))),
        ((1000, 2), False, lambda b: ASIA.encode(log_likelihood={"tub": b})),
        ((64,), False, lambda b: pgm.Table(pgm.Discrete("a", 64), logits=b)),
        ((64,), False, lambda b: pgm.Factor(pgm.Discrete("a", 64), b)),
        ((64,), False, lambda b: pgm.LinearGaussian(pgm.Real("v", 64), bias=b)),
        ((64,), False, lambda b: pgm.families.Normal(b, variance=b)),
        ((64,), False, pgm.families.Poisson),
        ((64,), False, neural),
    ],
)
def test_nothing_keeps_the_callers_buffer(precision, shape, integers, build):
    buffer = aligned_buffer(np.ones(shape, np.int32 if integers else precision))
    result = jax.block_until_ready(build(buffer))
    before = [np.array(leaf) for leaf in jax.tree.leaves(result)]
    buffer[...] = 0
    for leaf, expected in zip(jax.tree.leaves(result), before, strict=True):
        np.testing.assert_array_equal(leaf, expected)


def test_padded_sequences_follow_the_same_rules():
    def chain(states):
        z = pgm.Discrete("z", states)
        return pgm.DynamicNetwork([pgm.Table(z)], [pgm.Table(z, [z.prev])])

    lengths = aligned_buffer(np.array([2, 1], np.int32))
    flags = chain(["yes", "no"]).encode({"z": [[True, np.nan], [False, 7]]}, lengths=lengths)
    codes = chain([1, 2, 3]).encode(jnp.ones((2, 2, 1), int), lengths=lengths)
    lengths[...] = 0
    assert flags["z"].tolist() == [[0, -1], [1, -1]] and flags.lengths.tolist() == [2, 1]
    assert codes["z"].tolist() == [[1, 1], [1, -1]]


def test_booleans_in_a_file_are_read_as_in_a_frame(tmp_path):
    frame = pd.DataFrame({"smoke": [False, True]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert pgm.load_data(tmp_path / "a.csv", ASIA)["smoke"].tolist() == [1, 0]


def test_the_ignored_target_of_classify_is_never_ambiguous():
    model = pgm.models.naive_bayes({"y": [1, 2, 3], "x": ["a", "b", "c"]}, "y").model
    assert pgm.models.classify(model, {"y": [1, 2], "x": ["a", "b"]}, "y").label.tolist() == [1, 2]


@pytest.mark.parametrize("cell", [np.diff(DAYS), list(np.diff(DAYS)), [1.0, DAYS[1] - DAYS[0]]])
def test_durations_inside_a_cell_are_refused(cell):
    model = pgm.BayesianNetwork([pgm.LinearGaussian(pgm.Real("v", 2))])
    with pytest.raises(ValueError, match="'v' are dates or durations"):
        model.encode(pd.DataFrame({"v": [cell]}))


def test_a_title_with_a_unit_is_a_near_miss_and_another_word_is_not():
    model = pgm.BayesianNetwork([pgm.LinearGaussian(X), pgm.Table(pgm.Discrete("component", 2))])
    assert model.encode(pd.DataFrame({"x": [1.0], "comment": ["late"]})).keys() == ("x",)
    with pytest.raises(ValueError, match="no column 'x'"):
        model.encode(pd.DataFrame({"x [cm]": [1.0], "component": [0]}))


def test_a_dict_is_no_column():
    with pytest.raises(TypeError, match="to_dict"):
        ASIA.encode(pd.DataFrame({"smoke": ["yes"]}).to_dict())


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_classify_asks_nothing_of_the_column_of_its_target(library):
    for title in ("lung", "lungs"):
        frame = library({"smoke": ["yes", "no"], title: ["yes", "unsure"]})
        found = pgm.models.classify(ASIA, frame, "lung")
        np.testing.assert_allclose(found.probs[:, 0], [0.1, 0.01], 1e-5)
    with pytest.raises(ValueError, match="No column is named"):
        pgm.models.classify(ASIA, library({"id": [1]}), "lung")
