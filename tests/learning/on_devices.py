"""Run by test_sharding.py, with virtual devices: each case on a mesh and then on one device."""

import contextlib
import json
import re
import sys
import traceback

import jax
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import pgm_jax as pgm

A, B, C = (pgm.Discrete(name, 3) for name in "abc")
X = pgm.Real("x", 2)
ROWS = 203
RANDOM = np.random.default_rng(0)


def table(child, *parents):
    return pgm.Table(child, parents, probs=RANDOM.dirichlet(np.full(3, 3.0), [3] * len(parents)))


TABLES = pgm.BayesianNetwork([table(A), table(B, A), table(C, A, B)])
WHOLE = RANDOM.integers(0, 3, (ROWS, 3))
GAPS = np.where(RANDOM.random(WHOLE.shape) < 0.3, -1, WHOLE)
POINTS = 1e3 + 5 * WHOLE[:, :1] + RANDOM.normal(size=(ROWS, 2))


def placed(model, data, mesh):
    """Evidence and weights, padded with junk of no weight until the mesh divides them."""
    evidence = jax.device_get(model.encode(data))
    rows = evidence.batch_shape[0]
    size = -(-rows // mesh.shape["rows"]) * mesh.shape["rows"]
    evidence = jax.tree.map(lambda array: np.resize(array, (size, *array.shape[1:])), evidence)
    weights = np.float32(np.arange(size) < rows)
    return jax.device_put((evidence, weights), NamedSharding(mesh, PartitionSpec("rows")))


def same(found, wanted, tolerance=1e-4):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def fits_alike(mesh, model, data, method, tolerance=1e-4, **options):
    rows, weights = placed(model, data, mesh)
    found = pgm.fit(model, rows, method, weights=weights, **options)
    same(found, pgm.fit(model, data, method, **options), tolerance)
    assert found.ok


def statistics(mesh):
    for data in (WHOLE, GAPS):
        rows, weights = placed(TABLES, data, mesh)
        found, wanted = pgm.statistics(TABLES, rows, weights=weights), pgm.statistics(TABLES, data)
        np.testing.assert_allclose(found["c"], wanted["c"], rtol=1e-5)
        assert (found + wanted).count == 2 * ROWS


def exact_counts(mesh):
    rows, _ = placed(TABLES, np.zeros((8, 3), int), mesh)
    weights = np.float32([2**23 + 1, 0] * 4)
    assert pgm.statistics(TABLES, rows, weights=weights)["a"].tolist() == [2**25 + 4, 0, 0]


def em(mesh):
    fits_alike(mesh, TABLES, GAPS, pgm.EM(5, tolerance=0), prior=pgm.Pseudocount())


def gradient(mesh):
    fits_alike(mesh, TABLES, GAPS, pgm.Gradient(optax.sgd(1.0), steps=5))


def lbfgs(mesh):
    field = TABLES.to_markov_network()
    fits_alike(mesh, field, WHOLE, pgm.Gradient(steps=3), tolerance=1e-3)


def minibatches(mesh):
    method = pgm.Gradient(optax.sgd(0.5), steps=12, batch_size=37)
    fits_alike(mesh, TABLES, WHOLE[:200], method)


def mixture(mesh):
    """From a random start, which is drawn from the rows."""
    model = pgm.BayesianNetwork([pgm.Table(A), pgm.LinearGaussian(X, [A])])
    fits_alike(mesh, model, {"x": POINTS[:200]}, pgm.EM(3, tolerance=0), tolerance=1e-3)


def gammas(mesh):
    """Their statistics are taken about a mean, so they merge but do not simply add."""
    model = pgm.BayesianNetwork([pgm.Parametric(X, [], pgm.families.Gamma(1.0))])
    fits_alike(mesh, model, {"x": POINTS[:200]}, pgm.ClosedForm(), tolerance=1e-3)


def sequences(mesh):
    model = pgm.DynamicNetwork([table(A)], [table(A, A.prev), table(B, A)])
    data = model.encode({"b": WHOLE[:70, 0].reshape(10, 7)}, lengths=np.arange(10) % 7 + 1)
    fits_alike(mesh, model, data, pgm.EM(3, tolerance=0))


def jitted(mesh):
    """The rows stay where they are: all that the devices exchange is sums."""
    rows, weights = placed(TABLES, GAPS, mesh)
    call = jax.jit(lambda model, rows, w: pgm.statistics(model, rows, weights=w))
    compiled = call.lower(TABLES, rows, weights).compile()
    found = re.findall(r"= (.*) (all-[a-z-]+|collective-permute)\(", compiled.as_text())
    assert {kind for _, kind in found} == {"all-reduce"}
    lengths = re.findall(r"\[(\d+)\]", " ".join(shapes for shapes, _ in found))
    # Two floats an entry, for the counts and again for the expectation in case there are gaps.
    assert sum(map(int, lengths)) == 2 * 2 * (3 + 9 + 27), lengths
    same(compiled(TABLES, rows, weights)["c"], pgm.statistics(TABLES, GAPS)["c"])


def refusals(mesh):
    sharding, data = NamedSharding(mesh, PartitionSpec("rows")), WHOLE[:200].copy()
    data[150, 1] = -1
    with pytest.raises(ValueError, match="'b' is missing in row 150"):
        pgm.fit(TABLES, jax.device_put(data, sharding))
    data = np.where(data < 0, 3, data)
    with pytest.raises(ValueError, match="index in row 150 is out of range"):
        pgm.fit(TABLES, jax.device_put(data, sharding))
    weights = jax.device_put(np.where(np.arange(200) == 99, -1.0, 1), sharding)
    with pytest.raises(ValueError, match="weight of row 99 is -1"):
        pgm.fit(TABLES, jax.device_put(WHOLE[:200], sharding), weights=weights)


def outcome(case):
    """None if `NAME/DEVICES/AXES` holds. `current` is explicit axes under `jax.set_mesh`."""
    name, devices, axes = case.split("/")
    kind = AxisType.Auto if axes == "auto" else AxisType.Explicit
    mesh = jax.make_mesh((int(devices),), ("rows",), (kind,), devices=jax.devices()[: int(devices)])
    try:
        with jax.set_mesh(mesh) if axes == "current" else contextlib.nullcontext():
            globals()[name](mesh)
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    print(json.dumps({case: outcome(case) for case in sys.argv[1:]}))
