import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgm_jax as pgm
from pgm_jax._src.data.discovery import variables_from_data
from pgm_jax._src.data.encoding import encode
from pgm_jax._src.data.schema import Schema

ASIA = pgm.examples.asia()
REALS = Schema([pgm.Real("x"), pgm.Real("v", (2,))])


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def frame(request):
    return request.param


def indices(states, data):
    return encode(Schema([pgm.Discrete("a", states)]), data)["a"].tolist()


@pytest.mark.parametrize(
    ("states", "cells", "expected"),
    [
        (["yes", "no"], ["no", None, "yes"], [1, -1, 0]),
        (["yes", "no"], [None, None], [-1, -1]),
        (2, [0.0, 1.0, np.nan], [0, 1, -1]),
        ([1, 0], [0, 1, None], [1, 0, -1]),
        ([1, 2, 3], [1, 2, 3], [0, 1, 2]),
        ([1, 2, 3], ["1.0", "3"], [0, 2]),
        ([-1, 1], [-1, 1], [0, 1]),
        (["1.0", "2.50"], [2.5, 1.0], [1, 0]),
        (["0.1", "0.2"], np.float32([0.2, 0.1]), [1, 0]),
        (["None", "NA", "?"], ["NA", "None", "?", None], [1, 0, 2, -1]),
        (["TRUE", "FALSE"], [False, True, None], [1, 0, -1]),
        (["yes", "no"], [False, True], [1, 0]),
        (200, list(range(200)), list(range(200))),
    ],
)
def test_cells_are_labels(frame, states, cells, expected):
    table = frame({"a": cells})
    assert indices(states, table) == expected
    assert indices(states, {"a": table["a"]}) == expected
    assert indices(states, {"a": table}) == [[index] for index in expected]


@pytest.mark.parametrize(
    "make",
    [
        lambda cells: pd.Series(pd.Categorical(cells, ["unused", "3", "1"])),
        lambda cells: pd.Categorical(cells),
        lambda cells: pd.Series([3, None, 1], dtype="Int64"),
        lambda cells: pd.array([3, None, 1]),
        lambda cells: pd.Series([3, pd.NA, "1"], dtype=object),
        lambda cells: pd.Series(cells, dtype="string[pyarrow]", index=[7, 5, 6]),
        lambda cells: pl.Series(cells, dtype=pl.Categorical),
        lambda cells: pl.Series(cells, dtype=pl.Enum(["unused", "3", "1"])),
        lambda cells: pa.array([3, None, 1]),
        lambda cells: pa.chunked_array(
            [pa.array(c).dictionary_encode() for c in (cells[:2], cells[2:])]
        ),
    ],
)
def test_kinds_of_series(make):
    assert indices([1, 2, 3], {"a": make(["3", None, "1"])}) == [2, -1, 0]


def test_other_kinds_of_frame():
    assert indices([1, 2], pl.LazyFrame({"a": [2, 1]})) == [1, 0]
    assert indices([1, 2], pa.record_batch({"a": [2, 1]})) == [1, 0]
    assert indices([1, 2], pd.Series([2, 1], name="a")) == [1, 0]
    assert indices([1, 2], pd.DataFrame({"a": [2, 1], "id": [7, 8]}).iloc[0]) == 1
    numbered = Schema([pgm.Discrete("0", 2), pgm.Discrete("1", 2)])
    assert encode(numbered, pd.DataFrame([[0, 1]])).indices.tolist() == [[0, 1]]


def test_columns_go_by_name_and_an_absent_one_is_hidden(frame):
    evidence = ASIA.encode(frame({"note": [1.5], "XRay ": ["no"], "asia": ["yes"]}))
    assert evidence.keys() == ("asia", "xray")
    assert evidence.indices.tolist() == [[0, -1, -1, -1, -1, -1, 1, -1]]


def test_gaps_in_a_frame_are_data(frame):
    whole, holed = (ASIA.encode(frame({"xray": cells})) for cells in (["no", "no"], ["no", None]))
    assert jax.tree.structure(whole) == jax.tree.structure(holed)


def test_errors_name_the_column_the_row_and_the_states(frame):
    message = "'xray' has no state 'maybe' in row 2. Its states are 'yes' and 'no'."
    with pytest.raises(ValueError, match=message):
        ASIA.encode(frame({"xray": ["yes", None, "maybe", "what"]}))
    with pytest.raises(ValueError, match="'xray' has no state '0' in row 0"):
        ASIA.encode(frame({"xray": [0, 1]}))
    with pytest.raises(ValueError, match=r"columns are 'id'.*variables are 'asia'"):
        ASIA.encode(frame({"id": [1]}))
    with pytest.raises(ValueError, match="More than one column is called 'xray'"):
        ASIA.encode(frame({"XRAY": ["no"], "Xray": ["no"]}))
    with pytest.raises(ValueError, match=r"no column 'smoke'.*'smokes'"):
        ASIA.encode(frame({"xray": ["no"], "smokes": ["no"]}))


def test_reals(frame):
    nested = encode(REALS, frame({"x": [1, None], "v": [[1.0, 2.0], None]}))
    spread = encode(REALS, frame({"v[1]": [2, None], "v[0]": [1.0, None], "x": ["1", None]}))
    table = frame({"x": [1, None], "v": [[1.0, 2.0], None]})
    for evidence in (nested, spread, encode(REALS, {"x": table["x"], "v": table["v"]})):
        np.testing.assert_array_equal(evidence["x"], [1, np.nan])
        np.testing.assert_array_equal(evidence["v"], [[1, 2], [np.nan, np.nan]])
    with pytest.raises(ValueError, match="'x' is Real and takes numbers, but has 'tall' in row 1"):
        encode(REALS, frame({"x": ["1", "tall"]}))
    with pytest.raises(ValueError, match=r"part of 'v', but not 'v\[1\]'"):
        encode(REALS, frame({"v[0]": [1.0]}))
    with pytest.raises(ValueError, match=r"'v' has shape \(2,\)"):
        encode(REALS, frame({"v": [1.0, 2.0]}))


def test_variables_from_a_frame(frame):
    data = frame(
        {
            "text": ["b", "a", None, "b"] * 10,
            "bit": [0.0, 1.0, np.nan, 1.0] * 10,
            "code": [10, 2, 1, 2] * 10,
            "flag": [True] * 40,
            "height": [1.5, 2.0, None, 1.0] * 10,
            "count": list(range(40)),
            "place": [[0.0, 1.0]] * 40,
        }
    )
    found = variables_from_data(data)
    assert list(found.values()) == [
        pgm.Discrete("text", ["a", "b"]),
        pgm.Discrete("bit", 2),
        pgm.Discrete("code", [1, 2, 10]),
        pgm.Discrete("flag", ["False", "True"]),
        pgm.Real("height"),
        pgm.Real("count"),
        pgm.Real("place", (2,)),
    ]
    assert encode(Schema(found.values()), data)["code"][:3].tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="no column 'weight'"):
        variables_from_data(data, ["text", "weight"])


def test_variables_from_categories_and_mappings():
    data = {
        "level": pd.Categorical(["low"], ["low", "mid", "high"]),
        "index": np.array([2, 1, 0]),
        "word": ["b", None, "a"],
        "image": np.zeros((1, 3)),
    }
    hidden = pgm.Discrete("hidden", 2)
    assert list(variables_from_data(data, [*data, hidden]).values()) == [
        pgm.Discrete("level", ["low", "mid", "high"]),
        pgm.Discrete("index", 3),
        pgm.Discrete("word", ["a", "b"]),
        pgm.Real("image", (3,)),
        hidden,
    ]
    with pytest.raises(ValueError, match="'a' has no values"):
        variables_from_data({"a": [None]})


def test_codes_in_a_mapping_are_not_taken_for_indices():
    assert variables_from_data({"a": [1, 2, None]})["a"].states == ("1", "2")
    with pytest.raises(ValueError, match="-1 could be a label or a gap"):
        variables_from_data({"a": np.array([-1, 1])})


@pytest.mark.filterwarnings("error")
def test_labels_and_amounts_need_no_zero():
    data = {"a": ["1", "2"], "b": [True, True], "c": pd.Series([1, 2]), "d": [1, 2]}
    assert variables_from_data(data, None, lambda name: name == "d")["c"].states == ("1", "2")
