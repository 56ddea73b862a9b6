"""Labels come back in the type of their column."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pgm_jax as pgm

COLUMNS = [[False, True], [0, 1], [1, 2], [-1, 1], [10, 20], ["1", "2"], ["False", "True"]]


def labelled_frame(classes):
    return pd.DataFrame({"y": classes * 3, "x": ["low", "high"] * 3})


@pytest.mark.parametrize("classes", COLUMNS)
def test_classes_come_back_as_they_went_in(classes, tmp_path):
    """The models differ only in their labels, so this also shows that none gets another's."""
    frame = labelled_frame(classes)
    model = pgm.models.naive_bayes(frame, "y").model
    pgm.save(model, tmp_path / "model.pgm")
    for each in (model, pgm.load(tmp_path / "model.pgm")):
        assert each.variable("y").states == tuple(map(str, classes))
        label = pgm.models.classify(each, frame[["x"]], "y").label
        assert (label == frame.y).all() and pd.Series(label).dtype == frame.y.dtype
        one = each.decode(pgm.mode(each, {"x": "high"}).assignment)["y"]
        assert one == classes[1] and isinstance(one, type(classes[1]))


@pytest.mark.parametrize("classes", [[False, True], [1, 2], list(pd.cut([0, 2], [-1, 1, 3]))])
def test_a_model_that_knows_only_text_takes_the_type_from_the_column(classes):
    frame = labelled_frame(classes)
    model = pgm.models.naive_bayes(frame.astype(str), "y").model
    assert (pgm.models.classify(model, frame, "y").label == frame.y).all()


@pytest.mark.parametrize(
    "states", [[1, 2, 3], [-1, 0, 1], [0.5, 1, 2], [1, 2, "3+"], [True, False]]
)
@pytest.mark.parametrize("rows", [[0, 1, 1], [1, -1, 0]])
def test_decoded_labels_are_encoded_as_labels(states, rows):
    model = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", states))])
    labels = model.decode(model.encode({"a": rows}, indices=True))["a"]
    assert labels.tolist() == [None if row < 0 else states[row] for row in rows]
    for data in ({"a": labels}, {"a": list(labels)}, pd.DataFrame({"a": labels})):
        assert model.encode(data)["a"].tolist() == rows
    assert model.encode({"a": labels[0]})["a"] == rows[0]


def test_decoded_numbers_suit_every_frame_library_and_arithmetic_drops_their_mark():
    model = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", [1, 2, 3]))])
    decoded = model.decode({"a": ["2", "3"]})
    assert pl.DataFrame(decoded)["a"].dtype == pl.Int64
    assert pa.table(decoded)["a"].to_pylist() == [2, 3]
    with pytest.raises(ValueError, match="ambiguous"):
        model.encode({"a": decoded["a"] - 1})


def test_types_do_not_change_what_a_variable_is():
    numbers, text = pgm.Discrete("a", [1, 2]), pgm.Discrete("a", ["1", "2"])
    assert numbers == text and hash(numbers) == hash(text) and repr(numbers) == repr(text)
    first, second = (pgm.BayesianNetwork([pgm.Table(v)]) for v in (numbers, text))
    assert second.decode(first.encode({"a": "2"})) == {"a": "2"}
    counted = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("a", 2))])
    assert counted.decode({"a": 1}) == {"a": "1"}


def test_samples_of_sequences_and_plates_keep_their_types():
    z, key = pgm.Discrete("z", [1, 2, 3]), jax.random.key(0)
    chain = pgm.DynamicNetwork(
        [pgm.Table(z, probs=[1, 0, 0])], [pgm.Table(z, [z.prev], probs=np.eye(3))]
    )
    labels = chain.decode(pgm.sample(chain, key=key, shape=2, length=3))
    assert labels["z"].tolist() == [[1] * 3] * 2
    assert chain.encode(labels, lengths=[3, 2])["z"].tolist() == [[0, 0, 0], [0, 0, -1]]
    assert chain.unroll(2).decode({chain.unroll(2).variables[0]: "3"}).popitem()[1] == 3
    flags = pgm.Discrete("f", [False, True], plates={"n": 2})
    plated = pgm.BayesianNetwork([pgm.Table(flags, probs=[0, 1])])
    assert plated.decode(pgm.sample(plated, key=key))["f"].dtype == bool
