"""The questions that can be put to any model."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Discrete, Names, Real, names_of
from pgm_jax._src.inference.exact.solvers import VariableElimination
from pgm_jax._src.inference.offsets import ask_with_peaks, shift_scores
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Key, Query, Solver
from pgm_jax._src.model.base import Model


def log_prob(
    model: Model, evidence: Any, solver: Solver | None = None, *, key: Key = None
) -> Float[Array, " *batch"]:
    """The log-probability of the evidence in each row, with all that is missing summed out.

    Impossible evidence gives -inf. This is one upward pass, and a second one without evidence
    for a Markov network. It is differentiable to any order in the model and in soft evidence.

    >>> round(float(jnp.exp(pgm.log_prob(pgm.examples.asia(), {"smoke": "yes"}))), 4)
    0.5
    """
    total = centred_log_partition(model, evidence, solver, key=key)
    if model._normalized:
        return total
    normalizer = centred_log_partition(model, None, solver, key=key)
    return jnp.where(total == -jnp.inf, total, total - normalizer)


def log_partition(
    model: Model, evidence: Any = None, solver: Solver | None = None, *, key: Key = None
) -> Float[Array, " *batch"]:
    """The log of the product of the factors, summed over all that agrees with the evidence.

    For a Bayesian network this is `log_prob`. Its gradient in a log-factor is that factor's
    posterior marginal.

    >>> coin = pgm.MarkovNetwork([pgm.Factor([pgm.Discrete("a", 2)], np.log([1.0, 3.0]))])
    >>> round(float(jnp.exp(pgm.log_partition(coin))), 4)
    4.0
    """
    return shift_scores(centred_log_partition(model, evidence, solver, key=key), model._log_offset)


def centred_log_partition(
    model: Model, evidence: Any, solver: Solver | None, *, key: Key
) -> Float[Array, " *batch"]:
    """`log_partition` without the model's constant offset, which would swamp a difference."""
    solver = chosen(model, solver)
    return ask_with_peaks("_log_partition", solver, model, solver._encode(model, evidence), key)


def infer(
    model: Model,
    evidence: Any = None,
    solver: Solver | None = None,
    *,
    query: Names | None = None,
    joint: Iterable[Names] = (),
    key: Key = None,
) -> Posterior:
    """The posterior given each row of evidence.

    All marginals cost about three times `log_prob`, and are differentiable to any order.

    Args:
        model: Any model.
        evidence: An `Evidence`, or whatever `model.encode` takes.
        solver: The algorithm. The default is exact, or raises `IntractableError`.
        query: The only variables whose marginals are wanted. The default is all.
        joint: Groups of variables whose joint tables are wanted too.
        key: For solvers that draw random numbers.

    >>> posterior = pgm.infer(pgm.examples.asia(), {"xray": "yes", "dysp": "yes"})
    >>> print(np.float64(posterior.probs("lung")).round(3))
    [0.621 0.379]
    """
    solver = chosen(model, solver)
    groups = list(joint)
    if isinstance(joint, str) or any(isinstance(g, str | Discrete | Real) for g in groups):
        raise TypeError(f"joint takes groups of names, as in joint=[('a', 'b')], not {joint!r}.")
    joints = tuple(tuple(dict.fromkeys(names_of(group))) for group in groups)
    evidence, query = solver._encode(model, evidence), _known(model, query)
    posterior = ask_with_peaks("_infer", solver, model, evidence, key, query=query, joint=joints)
    return shift_scores(posterior, model._log_offset)


def mode(
    model: Model,
    evidence: Any = None,
    solver: Solver | None = None,
    *,
    over: Names | None = None,
    key: Key = None,
) -> Mode:
    """The most probable assignment given each row of evidence.

    With `over=`, only those variables are maximised and the others are summed out (marginal
    MAP), which can need a much wider plan. Ties are broken consistently. `log_score` is
    differentiable, with the assignment held fixed.

    >>> asia = pgm.examples.asia()
    >>> asia.decode(pgm.mode(asia, {"xray": "yes", "dysp": "yes"}).assignment)["lung"]
    'yes'
    """
    solver = chosen(model, solver)
    evidence, over = solver._encode(model, evidence), _known(model, over)
    return shift_scores(
        ask_with_peaks("_mode", solver, model, evidence, key, over=over), model._log_offset
    )


def sample(
    model: Model,
    evidence: Any = None,
    solver: Solver | None = None,
    *,
    key: PRNGKeyArray,
    shape: int | Sequence[int] = (),
    length: int | None = None,
) -> Evidence:
    """Draws of all the variables given each row of evidence, with the axes `(*shape, *batch)`.

    A Bayesian network without evidence is sampled parents first, at any treewidth. Otherwise the
    draws are exact, and each costs about as much as `log_prob`. `length` is for sequences.

    >>> draws = pgm.sample(pgm.examples.asia(), {"lung": "yes"}, key=jax.random.key(0), shape=(5,))
    >>> draws["either"].tolist()
    [0, 0, 0, 0, 0]
    """
    solver = chosen(model, solver)
    shape = tuple(shape) if isinstance(shape, Sequence) else (operator.index(shape),)
    encoded = None if evidence is None else model.encode(evidence)._padded()
    return ask_with_peaks("_sample", solver, model, encoded, key, shape=shape, length=length)


def plan(
    model: Model, evidence: Any = None, solver: Solver | None = None, *, query: Names | None = None
) -> Plan:
    """What `infer` would cost, found without compiling or allocating anything.

    Only the keys of the evidence matter. A plan over the solver's memory budget raises
    `IntractableError`, whose `plan` attribute has the figures.

    >>> pgm.plan(pgm.examples.asia()).width
    2
    """
    solver = chosen(model, solver)
    encoded, query = None if evidence is None else model.encode(evidence), _known(model, query)
    if encoded is None or encoded._packing is None:
        return solver._plan(model, encoded, query)
    plans = [solver._plan(model, group, query) for _, group in encoded._groups()]
    # The first group has the longest sequence, whose cost is that of a row.
    return dataclasses.replace(plans[0], bytes=sum(each.bytes for each in plans))


@functools.singledispatch
def default_solver(model: Model) -> Solver:
    """The exact solver for a kind of model."""
    return VariableElimination()


def chosen(model: Model, solver: Solver | None) -> Solver:
    """The solver to use, once both arguments are known to be what they should."""
    if not isinstance(model, Model):
        raise TypeError(f"Expected a model such as BayesianNetwork, not {type(model).__name__}.")
    model._check_single()
    if solver is None:
        return default_solver(model)
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be an instance such as JunctionTree(), not {solver!r}.")
    return solver


def _known(model: Model, names: Names | None) -> Query:
    if names is None:
        return None
    return tuple(dict.fromkeys(model.variable(name).name for name in names_of(names)))
