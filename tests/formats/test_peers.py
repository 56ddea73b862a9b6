"""pgmpy and pyAgrum read what we write, we read what they write, and their objects convert."""

import itertools
import pathlib
import sys

import numpy as np
import pyagrum as gum
import pytest
from pgmpy import models, readwrite
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD

import pgm_jax as pgm

SAMPLES = pathlib.Path(__file__).parent / "samples"
PGMPY = {"bif": "BIF", "bifxml": "XMLBIF", "net": "NET", "xdsl": "XDSL"}
A, B = pgm.Discrete("a", ["x", "y", "z"]), pgm.Discrete("b", ["no", "yes"])
C = pgm.Discrete("c", ["low", "high"])
HIGH = np.array([[0.1, 0.2], [0.3, 0.4], [1e-6, 0.0]])
TABLES = {"a": [0.2, 0.3, 0.5], "b": [0.25, 0.75], "c": np.stack([1 - HIGH, HIGH], -1)}
JOINT = np.einsum("a,b,abc->abc", *TABLES.values())

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def ours():
    families = [(A, []), (B, []), (C, [A, B])]
    return pgm.BayesianNetwork(pgm.Table(v, above, probs=TABLES[v.name]) for v, above in families)


def joint(model, names="abc"):
    """The product of our tables."""
    if isinstance(model, pgm.MarkovNetwork):
        tables = [(np.exp(np.asarray(f.log_values)), f.variables) for f in model.factors]
    else:
        tables = [(np.asarray(c.probs), (*c.parents, c.child)) for c in model.cpds]
    operands = [part for x, scope in tables for part in (x, [names.index(v.name) for v in scope])]
    return np.einsum(*operands, list(range(len(names))))


def configurations():
    rows = itertools.product(A.states, B.states, C.states)
    return [dict(zip("abc", row, strict=True)) for row in rows]


def joint_by_pgmpy(network):
    return np.reshape([network.get_state_probability(row) for row in configurations()], (3, 2, 2))


def joint_by_pyagrum(tensors):
    rows = [[t[{name: row[name] for name in t.names}] for t in tensors] for row in configurations()]
    return np.prod(rows, -1).reshape(3, 2, 2)


@pytest.mark.parametrize(("extension", "kind"), PGMPY.items())
def test_files_to_and_from_pgmpy(tmp_path, ours, extension, kind):
    pgm.save(ours, path := str(tmp_path / f"m.{extension}"))
    theirs = getattr(readwrite, f"{kind}Reader")(path).get_model()
    np.testing.assert_allclose(joint_by_pgmpy(theirs), JOINT, rtol=1e-12)
    getattr(readwrite, f"{kind}Writer")(theirs).write(path)
    np.testing.assert_allclose(joint(pgm.load(path)), JOINT, atol=1e-4)


def test_uai_to_and_from_pgmpy(tmp_path, ours):
    pgm.save(ours.to_markov_network(), path := str(tmp_path / "m.uai"))
    theirs = readwrite.UAIReader(path).get_model()
    np.testing.assert_allclose(theirs.factors[2].values, TABLES["c"], rtol=1e-12)
    readwrite.UAIWriter(pgm.interop.to_pgmpy(ours)).write(path)
    with pytest.warns(UserWarning, match="as pgmpy writes them"):
        back = pgm.load(path)
    # pgmpy numbers the variables by their counts of states.
    np.testing.assert_allclose(joint(back, "201"), JOINT, rtol=1e-12)


@pytest.mark.parametrize("extension", ["bif", "bifxml", "net"])
def test_files_to_and_from_pyagrum(tmp_path, ours, extension):
    pgm.save(ours, path := str(tmp_path / f"m.{extension}"))
    theirs = gum.loadBN(path)
    np.testing.assert_allclose(joint_by_pyagrum([*map(theirs.cpt, "abc")]), JOINT, rtol=1e-6)
    gum.saveBN(theirs, path)
    np.testing.assert_allclose(joint(pgm.load(path)), JOINT, rtol=1e-5)


@pytest.mark.parametrize("extension", ["xdsl", "uai"])
def test_formats_whose_rows_pyagrum_orders_in_its_own_way(tmp_path, ours, extension):
    """It takes the first parent as the fastest, in GeNIe's own files too, so only sizes agree."""
    pgm.save(ours, path := str(tmp_path / f"m.{extension}"))
    assert gum.loadBN(path).dim() == ours.num_parameters
    gum.saveBN(pgm.interop.to_pyagrum(ours), path)
    with pytest.warns(UserWarning, match="aGrUM"):
        back = pgm.load(path)
    found = joint(back) if extension == "xdsl" else joint(back, "012")
    np.testing.assert_allclose(found, JOINT, rtol=1e-5)


def test_the_intervals_that_pyagrum_leaves_unquoted(tmp_path):
    theirs = gum.fastBN("b[-0.5,1.5,2.5]->c")
    gum.saveBN(theirs, path := str(tmp_path / "m.net"))
    assert pgm.load(path).variable("b").states == tuple(theirs.variable("b").labels())


def test_bayesian_networks_as_objects(ours):
    first, second = pgm.interop.to_pgmpy(ours), pgm.interop.to_pyagrum(ours)
    assert first.check_model()
    np.testing.assert_allclose(joint_by_pgmpy(first), JOINT, rtol=1e-12)
    np.testing.assert_allclose(joint_by_pyagrum([*map(second.cpt, "abc")]), JOINT, rtol=1e-12)
    for back in (pgm.interop.from_pgmpy(first), pgm.interop.from_pyagrum(second)):
        assert (back.variables, back.edges) == (ours.variables, ours.edges)
        np.testing.assert_allclose(joint(back), JOINT, rtol=1e-12)


def test_markov_networks_as_objects():
    pair = np.arange(1.0, 7).reshape(3, 2)
    factors = [pgm.Factor([A, B], np.log(pair)), pgm.Factor([B, A], np.log(pair.T + 1))]
    ours = pgm.MarkovNetwork([*factors, pgm.Factor([], np.log(2))], variables=[A, B, C])
    expected = 2 * (pair * (pair + 1))[..., None] * np.ones(2)
    first, second = pgm.interop.to_pgmpy(ours), pgm.interop.to_pyagrum(ours)
    assert first.get_partition_function() == pytest.approx(expected.sum())
    np.testing.assert_allclose(joint_by_pyagrum([*map(second.factor, second.factors())]), expected)
    for back in (pgm.interop.from_pgmpy(first), pgm.interop.from_pyagrum(second)):
        np.testing.assert_allclose(joint(back), expected)


def test_a_factor_graph_whose_factors_order_the_states_differently():
    graph = models.FactorGraph()
    graph.add_node(7)
    for states in ([True, False], [False, True]):
        graph.add_factors(factor := DiscreteFactor([7], [2], [1, 3], {7: states}))
        graph.add_edge(7, factor)
    back = pgm.interop.from_pgmpy(graph)
    assert back.variables == (pgm.Discrete("7", ["True", "False"]),)
    np.testing.assert_allclose(joint(back, "7"), [3, 3])


def test_linear_gaussian_networks():
    theirs = models.LinearGaussianBayesianNetwork([("x", "y")])
    theirs.add_cpds(LinearGaussianCPD("x", [1], 2), LinearGaussianCPD("y", [-5, 0.5], 3, ["x"]))
    ours = pgm.interop.from_pgmpy(theirs)
    y = ours["y"]
    assert [y.bias.item(), y.weights.item(), y.cov.item()] == pytest.approx([-5, 0.5, 9])
    mean, cov = pgm.interop.to_pgmpy(ours).to_joint_gaussian()
    np.testing.assert_allclose([mean, *cov], [[1, -4.5], [4, 2], [2, 10]])


def test_dynamic_networks():
    theirs = models.DynamicBayesianNetwork()
    theirs.add_edges_from([(("z", 0), ("y", 0)), (("z", 0), ("z", 1))])
    move, emit = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.4, 0.6]])
    theirs.add_cpds(
        TabularCPD(("z", 0), 2, [[0.25], [0.75]]),
        TabularCPD(("y", 0), 2, emit.T, [("z", 0)], [2]),
        TabularCPD(("z", 1), 2, move.T, [("z", 0)], [2]),
    )
    ours = pgm.interop.from_pgmpy(theirs)
    returned = pgm.interop.to_pgmpy(ours)
    assert returned.check_model()
    for model in (ours, pgm.interop.from_pgmpy(returned)):
        assert set(model.edges) == {("z.prev", "z"), ("z", "y")}
        np.testing.assert_allclose([model["z"].probs, model["y"].probs], [move, emit])
        np.testing.assert_allclose(model["z.initial"].probs, [0.25, 0.75])


def test_what_cannot_be_converted_is_named(ours, monkeypatch):
    with pytest.raises(ValueError, match="'a' and 'b' has no CPD"):
        pgm.interop.from_pgmpy(models.DiscreteBayesianNetwork([("a", "b")]))
    for convert in (pgm.interop.to_pgmpy, pgm.interop.to_pyagrum):
        with pytest.raises(pgm.FormatError, match="Real variable 'water'"):
            convert(pgm.load(SAMPLES / "heights.net"))
    for convert in (pgm.interop.from_pgmpy, pgm.interop.from_pyagrum):
        with pytest.raises(TypeError, match="not BayesianNetwork"):
            convert(ours)
    monkeypatch.setitem(sys.modules, "pyagrum", None)
    with pytest.raises(ImportError, match="pip install pyagrum"):
        pgm.interop.to_pyagrum(ours)
