"""Loopy belief propagation."""

import math
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.inference.fields import propagation, running
from pgm_jax._src.inference.fields.collapsing import collapsed_graph
from pgm_jax._src.inference.fields.decoding import decoded, rounds_of
from pgm_jax._src.inference.fields.field import ByEdge, Field, with_gradient
from pgm_jax._src.inference.fields.fixed_point import Iteration, Outcome, iterate, unstarted
from pgm_jax._src.inference.fields.messages import Messages
from pgm_jax._src.inference.fields.options import DEFAULT_STEPS, Stopping, number_within
from pgm_jax._src.inference.fields.readout import projection_of, readout_of
from pgm_jax._src.inference.fields.reductions import normalized
from pgm_jax._src.inference.fields.running import FieldSolver, Given, Task
from pgm_jax._src.inference.fields.schedule import schedule_of
from pgm_jax._src.inference.fields.wiring import wiring_of
from pgm_jax._src.inference.marginals import Marginals, tables
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Key, Query
from pgm_jax._src.model.lowered import FactorGraph, Lowered

_NEGLIGIBLE = -80.0
"""Around a loop a log-message may fall for ever. Below this it counts as having settled."""


@final
class BeliefPropagation(FieldSolver):
    """Pass messages between factors and variables, all at once, until they settle.

    It is exact on a tree, and otherwise approximate: best when loops are long or weak. A sweep
    costs about as much as reading every table once for each of its variables. `log_partition` is
    the Bethe estimate, and `joint=` gives the belief of a factor. `ok` says that the messages
    converged, which does not prove them accurate. All is differentiable to any order.

    Args:
        steps: The most sweeps. The default is as many as a tree needs, and otherwise 1,000.
        damping: The share of each old log-message that is kept: by default 0 on a tree, and
            otherwise 0.5.
        temperature: 1 is sum-product and 0 is max-product. In between, beliefs are in proportion
            to `(sum p ** (1 / T)) ** T`. The default is 1, or 0 for `mode`.
        tolerance: Stop once no log-message would change by this share of one plus its size. The
            default is 1e-5, or 1e-9 in float64. With 0, every step is taken.
        gradient: `"unrolled"` differentiates all the `steps` sweeps and keeps the messages of
            each. `"implicit"` differentiates the fixed point, in the memory of one sweep. The
            default is to unroll if `steps` is given.
        start: The `state` of an earlier posterior of a model with the same factors.

    >>> s = pgm.Discrete("s", 2, plates={"row": 8, "column": 8})
    >>> pull = 0.5 * np.eye(2)
    >>> edges = [pgm.Factor([s[:, :-1], s[:, 1:]], pull), pgm.Factor([s[:-1], s[1:]], pull)]
    >>> grid = pgm.MarkovNetwork([pgm.Factor([s], np.array([0.0, 0.1])), *edges])
    >>> posterior = pgm.infer(grid, solver=pgm.BeliefPropagation())
    >>> posterior.probs("s").shape, bool(posterior.ok)
    ((8, 8, 2), True)
    """

    _stopping: Stopping = eqx.field(static=True)
    damping: float | None = eqx.field(static=True)
    temperature: float | None = eqx.field(static=True)
    start: Messages | None

    def __init__(
        self,
        *,
        steps: int | None = None,
        damping: float | None = None,
        temperature: float | None = None,
        tolerance: float | None = None,
        gradient: str | None = None,
        start: Messages | None = None,
    ) -> None:
        if not isinstance(start, Messages | None):
            raise TypeError(
                f"start takes the state of a posterior from BeliefPropagation, not {start!r:.80}."
            )
        self._stopping, self.start = Stopping.checked(steps, tolerance, gradient), start
        self.damping = None if damping is None else number_within(damping, "damping", 1)
        self.temperature = (
            None if temperature is None else number_within(temperature, "temperature", math.inf)
        )

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        graph = running.graph_of(self, model, evidence)
        task = Task(_log_partition, self._settings(graph, 1.0))
        # The normaliser of `log_prob` has no batch, so the messages of a batch cannot start it.
        cold = self.start and self.start._batch_shape and not evidence.batch_shape
        given = Given() if cold else self._given(graph, evidence)
        return running.run(task, graph, model, evidence, given)

    def _lowered_log_partition(self, lowered: Lowered, evidence: Evidence) -> Array:
        """For EM, whose expected counts are the gradient of this: the beliefs."""
        graph = collapsed_graph(lowered.graph, evidence._indices.shape[-1])
        task = Task(_stationary, self._settings(graph, 1.0))
        given = self._given(graph, evidence)
        return running.run_lowered(task, wiring_of(graph), lowered, evidence._indices, given)

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        graph, layout = running.graph_of(self, model, evidence), tables(model._schema, query, joint)
        given = self._given(graph, evidence, (readout_of(layout), projection_of(graph, layout)))
        task = Task(_infer, self._settings(graph, 1.0))
        values, state, figures = running.run(task, graph, model, evidence, given)
        state = Messages(model._schema, graph, *state)
        return Posterior(Marginals(layout, values), state=state, **figures)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        graph = running.graph_of(self, model, evidence)
        running.refuse_marginal_map(self, model, evidence, over)
        given = self._given(graph, evidence, rounds_of(graph, True))
        found = running.run(Task(_mode, self._settings(graph, 0.0)), graph, model, evidence, given)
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
        given = self._given(graph, evidence, rounds_of(graph, False), running.needed(self, key))
        task = Task(_sample, (self._settings(graph, 1.0), math.prod(shape)))
        return running.assignment(evidence, running.run(task, graph, model, evidence, given), shape)

    def _settings(self, graph: FactorGraph, temperature: float) -> "Settings":
        """The options, with the defaults that suit this graph."""
        schedule, stopping = schedule_of(graph), self._stopping
        temperature = temperature if self.temperature is None else self.temperature
        damping = (0.0 if schedule.is_forest else 0.5) if self.damping is None else self.damping
        floor, steps, tolerance, exact = _NEGLIGIBLE, DEFAULT_STEPS, stopping.threshold, None
        if schedule.is_forest:
            floor, crossing = propagation.LOWEST, 2 * int(schedule.levels.max()) + 1
            steps += math.ceil(2 * crossing / (1 - damping))
            if not damping:
                steps = exact = crossing
                tolerance = 4 * float(jnp.finfo(jnp.result_type(float)).eps)
        sweep = propagation.Sweep(temperature, damping, floor)
        iteration = stopping.iteration(sweep, steps, tolerance)
        return Settings(iteration, sweep.temperature, stopping.threshold, exact)

    def _given(
        self, graph: FactorGraph, evidence: Evidence, shared: Any = None, key: Key = None
    ) -> Given:
        start = self.start and self.start._start(graph, evidence.batch_shape)
        return Given(shared, start, key)

    def __repr__(self) -> str:
        own = {"damping": self.damping, "temperature": self.temperature, "start": self.start}
        return self._stopping.described(self, **own)


class Settings(NamedTuple):
    """A row has converged below the `threshold`, or after the `exact` steps that a tree needs."""

    iteration: Iteration
    temperature: float
    threshold: float
    exact: int | None


def best_states(settings: Settings, field: Field, given: Given) -> tuple[Array, Array]:
    """The decoded assignment, and whether the messages converged. `given.shared` has the rounds."""
    field = lax.stop_gradient(field)
    outcome, converged = _propagated(settings, field, given)
    incoming = _incoming(field, outcome.state)
    return decoded(field, incoming, given.shared, settings.temperature), converged


def _propagated(settings: Settings, field: Field, given: Given) -> tuple[Outcome, Array]:
    start = unstarted(field.blank() if given.rows is None else given.rows, field.offset)
    outcome = iterate(settings.iteration, field, start)
    converged = outcome.residual < settings.threshold
    if settings.exact is not None:
        converged |= outcome.steps >= settings.exact
    return outcome, converged


def _incoming(field: Field, messages: ByEdge) -> ByEdge:
    return propagation.cavities(field, messages, propagation.log_beliefs(field, messages))


def _beliefs(field: Field, messages: ByEdge, temperature: float) -> tuple[Array, ...]:
    """Those of each bundle, and last those of the variables."""
    factors = propagation.factor_beliefs(field, _incoming(field, messages))
    return tuple(normalized(x, temperature) for x in (*factors, field.collected(messages)))


def _estimate(temperature: float, stationary: bool, field: Field, messages: ByEdge) -> Array:
    if not stationary:
        total = propagation.bethe(field, messages, temperature)
    else:
        total = propagation.bethe(*lax.stop_gradient((field, messages)), temperature)
        beliefs = _beliefs(field, messages, temperature)
        total = with_gradient(total, (*field.tables, field.unary), beliefs)
    return jnp.where(total == -jnp.inf, -jnp.inf, total)


def _log_partition(settings: Settings, field: Field, given: Given) -> Array:
    messages = _propagated(settings, field, given)[0].state
    return _estimate(settings.temperature, settings.iteration.implicit, field, messages)


def _stationary(settings: Settings, field: Field, given: Given) -> Array:
    messages = _propagated(settings, lax.stop_gradient(field), given)[0].state
    return _estimate(settings.temperature, True, field, messages)


def _infer(settings: Settings, field: Field, given: Given) -> tuple[Array, tuple, dict]:
    (readout, projection), (outcome, converged) = given.shared, _propagated(settings, field, given)
    messages = outcome.state
    total = _estimate(settings.temperature, settings.iteration.implicit, field, messages)
    logs = propagation.log_beliefs(field, messages)
    values = readout.marginals(normalized(logs))
    if projection.size:
        values = jnp.concatenate([values, projection(_beliefs(field, messages, 1.0))])
    possible = total > -jnp.inf
    figures = {"log_partition": total, "ok": converged & possible}
    figures |= {"residual": outcome.residual, "steps": outcome.steps}
    return jnp.where(possible, values, jnp.nan), (messages, logs), figures


def _mode(settings: Settings, field: Field, given: Given) -> tuple:
    return running.scored(field, *best_states(settings, field, given))


def _sample(options: tuple[Settings, int], field: Field, given: Given) -> tuple[Array, Array]:
    (settings, count), field = options, lax.stop_gradient(field)
    outcome, converged = _propagated(settings, field, given)
    incoming, temperature = _incoming(field, outcome.state), settings.temperature

    def draw(field: Field, incoming: ByEdge, key: PRNGKeyArray) -> tuple[Array, Array]:
        noise = temperature * jax.random.gumbel(key, field.unary.shape, field.unary.dtype)
        states = decoded(field, incoming, given.shared, temperature, noise)
        possible = field.score(states) > -jnp.inf
        return jnp.where(possible, states, MISSING), possible

    states, possible = running.repeated(draw, field, incoming, given.key, count)
    return states, possible & converged
