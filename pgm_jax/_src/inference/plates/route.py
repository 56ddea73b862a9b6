"""The verbs on a network with plates: what they can see of the data, and then compiled code."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.variables import Real
from pgm_jax._src.errors import IntractableError
from pgm_jax._src.inference.exact.options import Options
from pgm_jax._src.inference.hybrid.route import promised, with_promises
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.plates import solving
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Query
from pgm_jax._src.model.arrangement import OTHER_SOLVERS
from pgm_jax._src.model.plates.forward import with_constants
from pgm_jax._src.model.plates.unrolling import FEW_ELEMENTS, element_count, without_arrays
from pgm_jax._src.numerics.arrays import concrete
from pgm_jax._src.wording import listed

_SLOW_TO_UNROLL = 1_000
"""Past this many elements, planning takes longer than compiling again for other gaps."""


@with_promises
def log_partition(options: Options, model: Any, evidence: Evidence) -> Array:
    """The log of the sum over all that agrees with each row."""
    total = _run(solving.log_partition, options, (), (), model, settled(options, model, evidence))
    return _checked(model, evidence, total, total)


@with_promises
def infer(
    options: Options, model: Any, evidence: Evidence, query: Query, joint: Joint
) -> Posterior:
    """Marginals and joints, with the plates after the batch axes."""
    evidence = settled(options, model, evidence)
    found = _run(solving.infer, options, (query, joint), (), model, evidence)
    return _checked(model, evidence, found.log_partition, found)


@with_promises
def mode(options: Options, model: Any, evidence: Evidence, over: Query) -> Mode:
    """The best assignment of the variables `over`, or of all."""
    found = _run(solving.mode, options, (over,), (), model, settled(options, model, evidence))
    return _checked(model, evidence, found.log_score, found)


@with_promises
def sample(
    options: Options,
    model: Any,
    evidence: Evidence | None,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
) -> Evidence:
    """Draws of all the variables, with the axes `(*shape, *batch, *plates)`."""
    evidence = settled(options, model, model.encode(evidence))
    draws = _run(solving.sample, options, (shape,), (key,), model, evidence)
    if evidence._reals and (ok := concrete(draws.ok)) is not None and not ok.all():
        log_partition(options, model, evidence)  # It raises if a gap is the reason.
    return draws


@with_promises
def plan(options: Options, model: Any, evidence: Evidence | None, query: Query) -> Plan:
    """The figures of `infer`. With no evidence, they are for evidence on any of the variables."""
    if evidence is None:
        shared = _shared(model._structure) - model._schema.columns.keys()
        keys = Keys.of(model._schema, set(model._schema.by_name), shared)
        encoded = dataclasses.replace(model.encode(), _keys=keys)
    else:
        encoded = settled(options, model, evidence)

    def planned(model: Any, evidence: Evidence) -> Plan:
        return solving.plan(options, model, with_constants(model, evidence), query)

    return without_arrays(planned, model, encoded)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    verb: Any, options: Options, static: tuple, traced: tuple, model: Any, evidence: Evidence
) -> Any:
    # XLA would spend seconds folding arrays that the caller closed over.
    model, evidence = lax.optimization_barrier((model, evidence))
    return verb(options, model, with_constants(model, evidence), *traced, *static)


def settled(options: Options, model: Any, evidence: Evidence) -> Evidence:
    """With a promise for the variables that repeats share, so that the plates factorise.

    A Discrete one gets it if unrolling would be slow and it is seen to have no gaps. Traced values
    cannot be seen: unless the plates are small, those of a Real one are taken to have none.
    """
    schema, keys, count = model._schema, evidence._keys, element_count(model._schema)
    for name in () if isinstance(options.order, str) else options.order:
        model.variable(name)
    if absent := [v.name for v in getattr(model, "inputs", ()) if v.name not in evidence]:
        raise ValueError(f"{listed(absent)} is an input, so the evidence must give its values.")
    observed = set(keys.names(keys.observed))
    shared = _shared(model._structure).intersection(evidence) - observed
    reals = shared.intersection(evidence._reals)
    if count > FEW_ELEMENTS:
        observed.update(name for name in reals if concrete(evidence._reals[name]) is None)
    evidence = dataclasses.replace(evidence, _keys=Keys.of(schema, set(evidence), observed))
    worthwhile = shared if count > _SLOW_TO_UNROLL else reals
    return promised(evidence, worthwhile) if worthwhile else evidence


def _shared(structure: Any) -> set[str]:
    """The variables that can keep plates from factorising while they are hidden."""
    return {
        variable._whole.name
        for scope, frame in structure.sites
        for variable in scope
        if isinstance(variable, Real) or variable._whole._plates
        if variable._whole is not variable or len(variable._plates) < len(frame.plates)
    }


def _checked(model: Any, evidence: Evidence, total: Array, result: Any) -> Any:
    """`result`, unless a Real value is seen to be missing where it cannot be integrated out."""
    if evidence._reals and (known := concrete(total)) is not None and np.isnan(known).any():
        for name in (parent for parent, _ in model.edges if parent in evidence._reals):
            if np.isnan(evidence._reals[name]).any():
                raise IntractableError(
                    f"{name!r} has gaps, and can be integrated out exactly only where it and its "
                    "children are linear and Gaussian, and the plates are small or independent. "
                    f"{OTHER_SOLVERS}."
                )
    return result
