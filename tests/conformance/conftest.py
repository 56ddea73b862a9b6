"""The models and the solvers that the conformance suite crosses."""

import itertools

import pytest

import pgm_jax as pgm
from tests.conformance.oracle import random_case

CASES = {
    "directed with zeros": random_case(3, directed=True, zeros=0.4),
    "undirected with zeros and ties": random_case(43, directed=False, zeros=0.2, ties=True),
}

# A solver joins the suite by a line here. Each seed keeps its plans apart from the others'.
SOLVERS = {
    "default": None,
    "junction tree, often rescaled": pgm.JunctionTree(order="min-fill", seed=1),
    "dense steps": pgm.VariableElimination(seed=2),
}


EVERY_RUN = [*zip([*CASES, *CASES], SOLVERS, strict=False)]
"""Every solver meets a model in every run. `pytest -m exhaustive` has the other pairs."""


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__.endswith("approximate"):
        return
    if "solver" in metafunc.fixturenames:
        pairs = [
            pytest.param(*pair, marks=[] if pair in EVERY_RUN else [pytest.mark.exhaustive])
            for pair in itertools.product(CASES, SOLVERS)
        ]
        metafunc.parametrize(("case", "solver"), pairs, indirect=True)
    elif "case" in metafunc.fixturenames:
        metafunc.parametrize("case", CASES, indirect=True)


@pytest.fixture
def case(request):
    return CASES[request.param]


@pytest.fixture
def solver(request, monkeypatch):
    """Small models would otherwise never reach the paths that large ones take.

    These four thresholds are the only private names that the conformance suite uses.
    """
    if request.param != "default":
        monkeypatch.setattr("pgm_jax._src.engines.contraction.program._LOAD", 8)
    if request.param == "dense steps":
        monkeypatch.setattr("pgm_jax._src.structure.contraction.circuit.DENSE_STEP", -2)
        monkeypatch.setattr("pgm_jax._src.structure.contraction.circuit._DENSE_ENTRY", 0.4)
        monkeypatch.setattr("pgm_jax._src.engines.contraction.kernel_plan._FEW_TERMS", 0)
    return SOLVERS[request.param]


@pytest.fixture
def tolerance(precision):
    return (
        {"atol": 1e-5, "rtol": 1e-5} if precision == "float32" else {"atol": 1e-12, "rtol": 1e-11}
    )
