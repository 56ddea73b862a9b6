"""The options of the exact solvers: orders, effort, the cache, slicing and the device."""

import itertools
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm
from pgm_jax._src.engines.contraction import search
from pgm_jax._src.numerics import device
from pgm_jax._src.structure import hardware
from tests.conformance.oracle import Case, marginal
from tests.conformance.test_verbs import check_draws, check_posterior


def grid(side):
    sites, rng = np.arange(side * side).reshape(side, side), np.random.default_rng(0)
    edges = [e for g in (sites, sites.T) for line in g.tolist() for e in itertools.pairwise(line)]
    return Case([2] * side**2, edges, [rng.gamma(2, size=(2, 2)) for _ in edges], False)


def complete(count):
    rng, edges = np.random.default_rng(1), list(itertools.combinations(range(count), 2))
    tables = [rng.gamma(8, size=(2, 2)) for _ in edges]
    tables[0][0, 0] = 0
    return Case([2] * count, edges, tables, False)


def test_the_plan_follows_an_order_and_reports_its_width():
    model = grid(4).model()
    order = tuple(variable.name for variable in model.variables)
    plan = pgm.plan(model, solver=pgm.VariableElimination(order=order))
    assert (plan.order, plan.width) == (order, 4)


def test_effort_finds_a_cheaper_plan():
    model = grid(9).model()
    none, some = (pgm.plan(model, solver=pgm.VariableElimination(effort=e)) for e in (0, 0.5))
    assert some.cost < none.cost


def test_a_plan_is_kept_for_another_process(tmp_path, monkeypatch):
    model, solver = grid(5).model(), pgm.VariableElimination(cache=tmp_path / "plans")
    first = pgm.plan(model, solver=solver)
    (path,) = (tmp_path / "plans").iterdir()
    whole = path.read_text()
    checksum, (order, tree) = json.loads(whole)
    for damaged in (whole[:50], json.dumps([checksum, [order[::-1], tree]]), "7"):
        path.write_text(damaged)
        pgm.clear_caches()
        assert pgm.plan(model, solver=solver) == first
        assert path.read_text() == whole
    pgm.clear_caches()
    monkeypatch.delattr(search, "_search")
    assert pgm.plan(model, solver=solver) == first


@pytest.mark.parametrize(
    "options",
    [{"order": "best"}, {"memory_budget": 0}, {"effort": -1}, {"extra_work": 0.5}],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pgm.VariableElimination(**options)


@pytest.fixture(scope="module")
def sliced():
    case = complete(9)
    budget = pgm.plan(case.model()).bytes // 3
    with pytest.raises(pgm.IntractableError, match="extra_work"):
        pgm.plan(case.model(), solver=pgm.VariableElimination(memory_budget=budget))
    solver = pgm.VariableElimination(memory_budget=budget, extra_work=8)
    plan = pgm.plan(case.model(), solver=solver)
    assert plan.sliced and plan.bytes <= budget
    assert plan.cost <= 8 * pgm.plan(case.model()).cost
    rows = case.rows(6)
    rows[0], rows[1, :2] = -1, 0
    return case, solver, rows


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_slices_give_the_same_marginals_modes_and_draws(sliced):
    case, solver, rows = sliced
    model, joints = case.model(), [case.joint(row) for row in rows]
    check_posterior(case, pgm.infer(model, rows, solver), joints, {"atol": 2e-5, "rtol": 1e-5})
    best = pgm.mode(model, rows, solver)
    assert_allclose(best.log_score, np.log([joint.max() for joint in joints]), rtol=1e-5)
    assert tuple(best.assignment.indices[0]) == np.unravel_index(joints[0].argmax(), case.sizes)
    draws = pgm.sample(model, rows[0], solver, key=jax.random.key(0), shape=4000)
    check_draws(draws.indices, joints[0])


def test_slices_give_the_same_gradient(sliced):
    case, solver, rows = sliced

    def total(logs):
        model = case.model()
        soft = model.encode(rows[0], log_likelihood={f"v{v}": logs[v] for v in range(9)})
        return pgm.log_partition(model, soft, solver)

    expected = [marginal(case.joint(), v) for v in range(9)]
    assert_allclose(jax.jit(jax.grad(total))(np.zeros((9, 2))), expected, atol=2e-5)


def test_too_little_extra_work_is_refused():
    solver = pgm.VariableElimination(memory_budget=2000, extra_work=1.01)
    with pytest.raises(pgm.IntractableError):
        pgm.plan(complete(9).model(), solver=solver)


def test_the_plan_for_an_accelerator_has_no_branch_and_one_tile(monkeypatch):
    monkeypatch.setattr(device, "CPU", hardware.ACCELERATOR)
    case = grid(3)
    model, rows = case.model(), case.rows(300)
    infer = jax.jit(lambda model, rows: pgm.infer(model, rows))
    text = infer.lower(model, rows).as_text()
    assert "stablehlo.case" not in text and text.count("stablehlo.while") == 2
    check_posterior(case, infer(model, rows), [case.joint(row) for row in rows], {"atol": 1e-5})
