"""The naive mean-field approximation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pgm_jax._src.data.evidence import ObservationPattern
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.engines.interface import Answer, Job
from pgm_jax._src.engines.message_passing import batching, belief_propagation
from pgm_jax._src.engines.message_passing.batching import FieldJob, Given, Work
from pgm_jax._src.engines.message_passing.belief_propagation import (
    Settings,
    best_states,
)
from pgm_jax._src.engines.message_passing.collapsing import collapsed_graph
from pgm_jax._src.engines.message_passing.decoding import decoded, rounds_of
from pgm_jax._src.engines.message_passing.field import FORBIDDEN, ByVariable, Field, with_gradient
from pgm_jax._src.engines.message_passing.fixed_point import (
    DEFAULT_STEPS,
    Iteration,
    Outcome,
    Stopping,
    iterate,
    unstarted,
)
from pgm_jax._src.engines.message_passing.layout import edge_index_of
from pgm_jax._src.engines.message_passing.readout import readout_of
from pgm_jax._src.engines.message_passing.reductions import (
    along,
    expectation,
    largest,
    normalized,
    summed,
)
from pgm_jax._src.engines.message_passing.schedule import schedule_of
from pgm_jax._src.lowering.query import Query, Task, tables
from pgm_jax._src.numerics import wide_range
from pgm_jax._src.numerics.semiring import log_normalize, safe_log
from pgm_jax._src.structure.factor_graph import FactorGraph

_POSSIBLE = FORBIDDEN * 2.0**-30
"""An expected logarithm above this has no mass on a zero."""

_STARTER = belief_propagation.PropagationOptions(Stopping(None, 1e-3, None))
"""The max-product that finds a start for a model with zeros."""


def plan(stopping: Stopping, graph: FactorGraph, pattern: ObservationPattern, query: Query) -> Job:
    """The job for a query."""
    graph, task = collapsed_graph(graph, pattern.schema.width), query.task
    layout = tables(pattern.schema, query.wanted, query.joint) if task is Task.MARGINALS else None
    sweep = _Sweep(int(schedule_of(graph).colours.max()) + 1)
    iteration = stopping.iteration(sweep, DEFAULT_STEPS, stopping.threshold)
    starter = _STARTER.settings(graph, 0.0)
    ascent = _Ascent(iteration, stopping.threshold, starter, math.prod(query.shape))
    function = {
        Task.LOG_PARTITION: _log_partition,
        Task.FACTOR_MARGINALS: _stationary,
        Task.MARGINALS: _infer,
        Task.MODE: _mode,
        Task.SAMPLE: _sample,
    }[task]
    shared = (
        rounds_of(graph, True),
        schedule_of(graph).device_colours,
        layout and readout_of(layout),
    )
    return FieldJob(
        layout, Work(function, ascent), edge_index_of(graph), Given(shared), query.shape
    )


class _Ascent(NamedTuple):
    iteration: Iteration
    threshold: float
    starter: Settings
    draws: int


class _Sweep(NamedTuple):
    colours: int

    def __call__(self, given: tuple[Field, Array], probs: ByVariable) -> tuple[ByVariable, Array]:
        field, colours = given

        def update(colour: Array, probs: Array) -> Array:
            return jnp.where(colours[:, None] == colour, normalized(field.expected(probs)), probs)

        moved = lax.fori_loop(0, self.colours, update, probs)
        return moved, largest(lax.stop_gradient(jnp.abs(moved - probs)))


def _bound(field: Field, probs: ByVariable) -> Float[Array, " rows"]:
    """The expected log of the factors, plus the entropy."""
    held = probs > 0
    terms = [probs * (jnp.where(held, field.unary, 0) - jnp.log(jnp.where(held, probs, 1)))]
    for table, own in zip(field.finite().tables, field.spread(probs), strict=True):
        terms.append(expectation(table, dict(enumerate(own))))
    total = sum(map(summed, terms))
    possible = (total > _POSSIBLE) & held.any(0).all(0)
    return jnp.where(possible, total + field.offset, -jnp.inf)


def _ascended(ascent: _Ascent, field: Field, given: Given) -> Outcome:
    (rounds, colours, _), probs = given.shared, normalized(field.unary)
    fixed, first = lax.stop_gradient((field, probs))
    blocked = _bound(fixed, first) == -jnp.inf

    def at_mode() -> Array:
        states, _ = best_states(ascent.starter, fixed, Given(rounds))
        return fixed.indicators(states).astype(probs.dtype)

    if field.tables:
        probs = jnp.where(blocked, lax.cond(blocked.any(), at_mode, lambda: first), probs)
    return iterate(ascent.iteration, (field.finite(), colours), unstarted(probs, field.offset))


def _estimate(stationary: bool, field: Field, probs: ByVariable) -> Array:
    if not stationary:
        return _bound(field, probs)
    products = [
        math.prod(along(values, axis, len(own) + 2) for axis, values in enumerate(own))
        for own in field.spread(probs)
    ]
    total = _bound(*lax.stop_gradient((field, probs)))
    total = with_gradient(total, (field.unary, *field.tables), (probs, *products))
    return jnp.where(total == -jnp.inf, -jnp.inf, total)


def _log_partition(ascent: _Ascent, field: Field, given: Given) -> Answer:
    probs = _ascended(ascent, field, given).state
    return Answer(_estimate(ascent.iteration.implicit, field, probs))


def _stationary(ascent: _Ascent, field: Field, given: Given) -> Answer:
    """For EM, whose expected counts are the gradient of this."""
    return Answer(_estimate(True, field, _ascended(ascent, lax.stop_gradient(field), given).state))


def _infer(ascent: _Ascent, field: Field, given: Given) -> Answer:
    probs, residual, steps = _ascended(ascent, field, given)
    total = _estimate(ascent.iteration.implicit, field, probs)
    possible = total > -jnp.inf
    ok = possible & (residual < ascent.threshold)
    # One more update gives the logarithms of the marginals that are too small for a float.
    logs = log_normalize(field.finite().expected(probs), 0)
    marginals = wide_range.from_both(
        probs, jnp.where((logs > _POSSIBLE) & (logs < 0), logs, -jnp.inf)
    )
    values = jnp.where(possible, given.shared[2].independent(marginals, probs), jnp.nan)
    return Answer(total, ok, values, diagnostics={"residual": residual, "steps": steps})


def _mode(ascent: _Ascent, field: Field, given: Given) -> Answer:
    probs, residual, _ = _ascended(ascent, lax.stop_gradient(field), given)
    states = decoded(field, field.spread(safe_log(probs)), given.shared[0])
    return batching.scored(field, states, residual < ascent.threshold)


def _sample(ascent: _Ascent, field: Field, given: Given) -> Answer:
    field = lax.stop_gradient(field)
    probs, residual, _ = _ascended(ascent, field, given)
    possible, shape = _bound(field, probs) > -jnp.inf, (ascent.draws, *probs.shape[1:])
    states = jax.random.categorical(given.key, safe_log(probs), 0, shape).astype(jnp.int32)
    ok = jnp.broadcast_to(possible & (residual < ascent.threshold), (ascent.draws, len(possible)))
    return Answer(ok=ok, states=jnp.where(possible, states, MISSING))
