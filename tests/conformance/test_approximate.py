"""Every approximate solver against enumeration, within the error that it reports itself."""

import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgm_jax as pgm
from tests.conformance.oracle import marginal, random_case

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

KEY = jax.random.key(0)
VERBS = ("infer", "mode", "sample", "grad")


def polytree(directed):
    """Zeros, a variable with one state, and a factor over three variables, but no loop."""
    case = random_case(1, directed=directed)
    rng, case.sizes = np.random.default_rng(2), [2, 3, 2, 1, 3, 2]
    case.scopes = [(0,), (1,), (0, 1, 2), (2, 3), (2, 4), (3, 4, 5)]
    case.tables = [rng.gamma(2, 1, [case.sizes[v] for v in s]) + 0.2 for s in case.scopes]
    case.tables[4][0, 1] = case.tables[5][0, 2, 0] = 0
    if directed:
        case.tables = [table / table.sum(-1, keepdims=True) for table in case.tables]
    return case


CASES = {
    "directed tree": polytree(directed=True),
    "undirected loops": random_case(5, directed=False, zeros=0.2, ties=True),
}


class Line(NamedTuple):
    """A solver, and what it claims. A `bound` is under log Z by the solver's KL divergence."""

    solver: object
    cases: tuple = tuple(CASES)
    verbs: tuple = VERBS
    bound: bool = False


# A solver joins the suite by a line here.
SOLVERS = {
    "belief propagation": Line(pgm.BeliefPropagation(), cases=("directed tree",)),
    "mean field": Line(pgm.MeanField(), cases=("undirected loops",), bound=True),
    "gibbs": Line(pgm.Gibbs(samples=400, warmup=100), verbs=("infer", "mode", "sample")),
    "importance sampling": Line(pgm.ImportanceSampling(8192)),
    "nuts": Line(pgm.NUTS(), cases=("directed tree",), verbs=("infer",)),
    "variational": Line(pgm.Variational(), cases=("undirected loops",), verbs=("infer",)),
}


def crossed(verb):
    pairs = [(n, c) for n, line in SOLVERS.items() for c in line.cases if verb in line.verbs]
    return pytest.mark.parametrize(("name", "case_name"), pairs)


@functools.cache
def question(case_name):
    """Rows with gaps and soft evidence, and their joints. The last has an index out of range."""
    case = CASES[case_name]
    rows = case.rows(400)
    possible = np.array([case.joint(row).sum() > 0 for row in rows])
    rows = np.concatenate([rows[possible][:5], rows[~possible][:1], np.full((1, 6), 7)])
    soft = np.random.default_rng(1).normal(size=(7, case.sizes[1]))
    joints = [case.joint(row, {1: logs}) for row, logs in zip(rows[:6], soft, strict=False)]
    return rows, soft, [*joints, np.zeros(case.sizes)]


def asked(verb, name, case_name, **options):
    rows, soft, _ = question(case_name)

    def ask(model, rows, soft):
        evidence = model.encode(rows, log_likelihood={"v1": soft})
        return verb(model, evidence, SOLVERS[name].solver, key=KEY, **options)

    return jax.device_get(jax.jit(ask)(CASES[case_name].model(), rows, soft))


@functools.cache
def posterior_of(name, case_name):
    widest = max(CASES[case_name].scopes, key=len)[::-1]
    return widest, asked(pgm.infer, name, case_name, joint=[[f"v{v}" for v in widest]])


def errors(name, case_name):
    """How far a probability and log Z may be out in each possible row, by the solver's account."""
    posterior, joints = posterior_of(name, case_name)[1], question(case_name)[2]
    if SOLVERS[name].bound:
        divergence = np.log([joint.sum() for joint in joints[:5]]) - posterior.log_partition[:5]
        assert (divergence > -1e-5).all()
        return np.sqrt(np.abs(divergence) / 2) + 1e-4, divergence + 1e-5  # Pinsker's inequality
    if posterior.standard_error is None:
        return (10 * posterior.residual[:5] + 1e-5,) * 2
    assert (posterior.standard_error[:5] < 0.03).all()
    spread = posterior.log_partition_error
    return 5 * posterior.standard_error[:5] + 1e-5, None if spread is None else 5 * spread[
        :5
    ] + 1e-5


@crossed("infer")
def test_marginals_joints_and_log_partition(name, case_name):
    (scope, posterior), joints = posterior_of(name, case_name), question(case_name)[2]
    error, log_error = errors(name, case_name)
    assert_array_equal(posterior.ok, [True] * 5 + [False] * 2)
    probs, table = posterior.probs(), np.asarray(posterior.probs(*(f"v{v}" for v in scope)))
    assert np.isnan(probs[5:]).all()
    for row, joint in enumerate(joints[:5]):
        expected = np.concatenate([marginal(joint, v) for v in range(6)])
        assert_allclose(probs[row], expected, atol=error[row])
        assert_allclose(table[row], marginal(joint, *scope), atol=error[row])
        if log_error is not None:
            assert abs(posterior.log_partition[row] - np.log(joint.sum())) <= log_error[row]
    if log_error is not None:
        assert_array_equal(posterior.log_partition[5:], [-np.inf, np.nan])


@crossed("mode")
def test_mode(name, case_name):
    found, joints = asked(pgm.mode, name, case_name), question(case_name)[2]
    states = np.asarray(found.assignment.indices)
    assert_array_equal(found.ok, [True] * 5 + [False] * 2)
    assert (states[5:] == -1).all()
    assert_array_equal(found.log_score[5:], [-np.inf, np.nan])
    for chosen, score, joint in zip(states, found.log_score, joints[:5], strict=False):
        assert_allclose(score, np.log(joint[tuple(chosen)]), atol=1e-5)
        rivals = [joint[(*chosen[:v], slice(None), *chosen[v + 1 :])].max() for v in range(6)]
        assert score > np.log(max(rivals) if SOLVERS[name].bound else joint.max()) - 1e-5


@crossed("sample")
def test_sample(name, case_name):
    draws, joints = asked(pgm.sample, name, case_name, shape=(30, 100)), question(case_name)[2]
    assert_array_equal(draws.ok, np.broadcast_to([True] * 5 + [False] * 2, (30, 100, 7)))
    states, error = np.asarray(draws.indices).reshape(3000, 7, 6), errors(name, case_name)[0]
    assert (states[:, 5:] == -1).all()
    for row, joint in enumerate(joints[:5]):
        counts = np.zeros(joint.shape)
        np.add.at(counts, tuple(states[:, row].T), 1 / 3000)
        assert not counts[joint == 0].any()
        assert_allclose(counts, joint / joint.sum(), atol=error[row] + 5 * 0.5 / np.sqrt(3000))


@crossed("grad")
def test_the_gradient_of_log_partition_is_the_marginal(name, case_name):
    (rows, soft, joints), model = question(case_name), CASES[case_name].model()

    def total(model, soft):
        evidence = model.encode(rows[:6], log_likelihood={"v1": soft})
        return pgm.log_partition(model, evidence, SOLVERS[name].solver, key=KEY)[:5].sum()

    by_model, by_soft = jax.device_get(jax.jit(jax.grad(total, (0, 1)))(model, soft[:6]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(by_model))
    assert not by_soft[5].any()
    for found, joint, error in zip(by_soft, joints, errors(name, case_name)[0], strict=False):
        assert_allclose(found, marginal(joint, 1), atol=error)
