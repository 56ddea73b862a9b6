"""The naive mean-field approximation."""

import math
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.inference.fields import running
from pgm_jax._src.inference.fields.belief_propagation import (
    BeliefPropagation,
    Settings,
    best_states,
)
from pgm_jax._src.inference.fields.collapsing import collapsed_graph
from pgm_jax._src.inference.fields.decoding import decoded, rounds_of
from pgm_jax._src.inference.fields.field import FORBIDDEN, ByVariable, Field, with_gradient
from pgm_jax._src.inference.fields.fixed_point import Iteration, Outcome, iterate, unstarted
from pgm_jax._src.inference.fields.options import DEFAULT_STEPS, Stopping
from pgm_jax._src.inference.fields.readout import readout_of
from pgm_jax._src.inference.fields.reductions import along, expectation, largest, normalized, summed
from pgm_jax._src.inference.fields.running import FieldSolver, Given, Task
from pgm_jax._src.inference.fields.schedule import schedule_of
from pgm_jax._src.inference.fields.wiring import wiring_of
from pgm_jax._src.inference.marginals import Marginals, tables
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Key, Query
from pgm_jax._src.model.lowered import FactorGraph, Lowered
from pgm_jax._src.numerics.semiring import safe_log

_STARTER = BeliefPropagation(tolerance=1e-3)


@final
class MeanField(FieldSolver):
    """Fit independent variables to the posterior, by coordinate ascent on a bound.

    `log_partition` is that lower bound, and never falls from one sweep to the next. Marginals
    tend to be too confident. A sweep updates the colours of a graph colouring in turn, and each
    costs a pass over the tables. A model with zeros starts from the mode that max-product finds,
    since independent variables must put no mass on a zero. `ok` says that the marginals settled
    at a finite bound. All is differentiable to any order.

    Args:
        steps: The most sweeps. The default is 1,000.
        tolerance: Stop once a sweep changes no probability by this much. The default is 1e-5, or
            1e-9 in float64. With 0, every step is taken.
        gradient: `"unrolled"` or `"implicit"`, as for `BeliefPropagation`.

    >>> a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    >>> pair = pgm.MarkovNetwork([pgm.Factor([a, b], np.log([[3.0, 1.0], [1.0, 3.0]]))])
    >>> round(float(jnp.exp(pgm.log_partition(pair, solver=pgm.MeanField()))), 3)  # Z is 8
    6.928
    """

    _stopping: Stopping = eqx.field(static=True)
    _understates: ClassVar[bool] = True

    def __init__(
        self,
        *,
        steps: int | None = None,
        tolerance: float | None = None,
        gradient: str | None = None,
    ) -> None:
        self._stopping = Stopping.checked(steps, tolerance, gradient)

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        graph = running.graph_of(self, model, evidence)
        return running.run(self._task(_log_partition, graph), graph, model, evidence, _given(graph))

    def _lowered_log_partition(self, lowered: Lowered, evidence: Evidence) -> Array:
        """For EM, whose expected counts are the gradient of this."""
        graph = collapsed_graph(lowered.graph, evidence._indices.shape[-1])
        task, indices = self._task(_stationary, graph), evidence._indices
        return running.run_lowered(task, wiring_of(graph), lowered, indices, _given(graph))

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        graph, layout = running.graph_of(self, model, evidence), tables(model._schema, query, joint)
        given = _given(graph, readout_of(layout))
        values, figures = running.run(self._task(_infer, graph), graph, model, evidence, given)
        return Posterior(Marginals(layout, values), **figures)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        graph = running.graph_of(self, model, evidence)
        running.refuse_marginal_map(self, model, evidence, over)
        found = running.run(self._task(_mode, graph), graph, model, evidence, _given(graph))
        return running.as_mode(graph, model, evidence, found)

    def _sample(
        self,
        model: Any,
        evidence: Evidence | None,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        length: int | None,
    ) -> Evidence:
        graph, evidence = running.sampling(self, model, evidence, length)
        task = self._task(_sample, graph, math.prod(shape))
        given = _given(graph, key=running.needed(self, key))
        return running.assignment(evidence, running.run(task, graph, model, evidence, given), shape)

    def _task(self, work: Any, graph: FactorGraph, draws: int = 0) -> Task:
        sweep, stopping = _Sweep(int(schedule_of(graph).colours.max()) + 1), self._stopping
        iteration = stopping.iteration(sweep, DEFAULT_STEPS, stopping.threshold)
        starter = _STARTER._settings(graph, 0.0)
        return Task(work, _Ascent(iteration, stopping.threshold, starter, draws))

    def __repr__(self) -> str:
        return self._stopping.described(self)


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


def _given(graph: FactorGraph, readout: Any = None, key: Key = None) -> Given:
    return Given((rounds_of(graph, True), schedule_of(graph).device_colours, readout), key=key)


def _bound(field: Field, probs: ByVariable) -> Float[Array, " rows"]:
    """The expected log of the factors, plus the entropy."""
    held = probs > 0
    terms = [probs * (jnp.where(held, field.unary, 0) - jnp.log(jnp.where(held, probs, 1)))]
    for table, own in zip(field.finite().tables, field.spread(probs), strict=True):
        terms.append(expectation(table, dict(enumerate(own))))
    total = sum(map(summed, terms))
    possible = (total > FORBIDDEN * 2.0**-30) & held.any(0).all(0)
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


def _log_partition(ascent: _Ascent, field: Field, given: Given) -> Array:
    return _estimate(ascent.iteration.implicit, field, _ascended(ascent, field, given).state)


def _stationary(ascent: _Ascent, field: Field, given: Given) -> Array:
    return _estimate(True, field, _ascended(ascent, lax.stop_gradient(field), given).state)


def _infer(ascent: _Ascent, field: Field, given: Given) -> tuple[Array, dict]:
    probs, residual, steps = _ascended(ascent, field, given)
    total = _estimate(ascent.iteration.implicit, field, probs)
    possible = total > -jnp.inf
    figures = {"log_partition": total, "ok": possible & (residual < ascent.threshold)}
    values = jnp.where(possible, given.shared[2].independent(probs), jnp.nan)
    return values, figures | {"residual": residual, "steps": steps}


def _mode(ascent: _Ascent, field: Field, given: Given) -> tuple:
    probs, residual, _ = _ascended(ascent, lax.stop_gradient(field), given)
    states = decoded(field, field.spread(safe_log(probs)), given.shared[0])
    return running.scored(field, states, residual < ascent.threshold)


def _sample(ascent: _Ascent, field: Field, given: Given) -> tuple[Array, Array]:
    field = lax.stop_gradient(field)
    probs, residual, _ = _ascended(ascent, field, given)
    possible, shape = _bound(field, probs) > -jnp.inf, (ascent.draws, *probs.shape[1:])
    states = jax.random.categorical(given.key, safe_log(probs), 0, shape).astype(jnp.int32)
    ok = jnp.broadcast_to(possible & (residual < ascent.threshold), (ascent.draws, len(possible)))
    return jnp.where(possible, states, MISSING), ok
