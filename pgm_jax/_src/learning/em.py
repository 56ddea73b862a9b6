"""Expectation-maximisation."""

import functools
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.inference.solver import Solver
from pgm_jax._src.learning import data_errors, loop
from pgm_jax._src.learning.acceleration import (
    PLAIN_STEPS,
    Acceleration,
    advanced,
    is_improvement,
    shortened,
)
from pgm_jax._src.learning.collapse import has_collapsed
from pgm_jax._src.learning.dataset import Dataset
from pgm_jax._src.learning.em_geometry import as_vector, limited, moved, slope
from pgm_jax._src.learning.learners import counted_parts, expected_parts
from pgm_jax._src.learning.likelihood import log_likelihood
from pgm_jax._src.learning.maximization import (
    check_closed_form,
    log_prior,
    maximized,
    meets_zero,
    unvisited,
)
from pgm_jax._src.learning.method import (
    Fit,
    FitProblem,
    Method,
    Oversight,
    all_finite,
    warn_of_divergence,
)
from pgm_jax._src.learning.network_statistics import NetworkStatistics
from pgm_jax._src.learning.progress import rounding_error
from pgm_jax._src.learning.replay import Repeatable
from pgm_jax._src.learning.restarts import best_of, memory_budget, runs_that_fit
from pgm_jax._src.learning.rules import Rules
from pgm_jax._src.learning.starts import starting_points
from pgm_jax._src.model.base import Model
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.numerics.arrays import is_traced


@final
class EM(Method):
    """Expectation-maximisation, for missing cells, hidden variables and partly labelled data.

    A step costs about as much as `infer` on all the data, and never lowers the objective. Where
    plain steps crawl, as when most of the information is missing, quasi-Newton steps take over.
    If no child of a hidden variable depends on it at the start, those children start at random.

    Args:
        steps: The most steps to take.
        tolerance: Stop once the objective is estimated to be within this of its optimum for each
            row (or unit of weight), or as near as rounding allows. With 0, every step is taken,
            each is one of plain EM, and `converged` is false. So it is with a solver that samples.
        restarts: The number of runs. The first starts from the model and the others at random,
            and the one with the best objective is returned. As many go side by side as fit in the
            solver's memory budget.

    >>> coin = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("side", 2))])
    >>> fit = pgm.fit(coin, {"side": [0, 1, 1, 1, None]}, pgm.EM())
    >>> print(np.float64(fit.model["side"].probs).round(3), fit.converged)
    [0.25 0.75] True
    """

    steps: int = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)
    restarts: int = eqx.field(static=True)

    def __init__(self, steps: int = 500, *, tolerance: float = 1e-8, restarts: int = 1) -> None:
        self.steps = loop.checked_count(steps, "steps", 0)
        self.tolerance = loop.checked_tolerance(tolerance)
        self.restarts = max(loop.checked_count(restarts, "restarts", 0), 1)

    def _fit(
        self,
        model: Model,
        data: Dataset,
        rules: tuple[Rules, ...],
        solver: Solver | None,
        key: PRNGKeyArray | None,
        oversight: Oversight,
    ) -> Fit:
        problem = FitProblem.of(model, data, rules, key)
        for network, own in zip(problem.learner.networks(model), rules, strict=True):
            check_closed_form(network, own, "EM")
        restarts = 1 if problem.complete else self.restarts
        given, budget = StepInputs(problem, solver, self.tolerance), memory_budget(solver)
        # Complete data takes one step, and a sampler's noise hides how much is left.
        noisy = solver is not None and solver.stochastic
        pairs = _secant_pairs(model, budget)
        # A large model makes room for acceleration only if it may use it.
        plain = problem.complete or noisy or not (pairs or self.tolerance)
        step, pairs = (_step, 0) if plain else (_accelerated_step, max(pairs, 1))

        def run(numbers: Any, oversight: Oversight) -> tuple[loop.State, Array]:
            starts = starting_points(model, problem, None if restarts == 1 else numbers)
            state = _initial_state(starts, problem, pairs, numbers.ndim > 0)
            state, history = loop.run(
                step,
                given,
                state,
                steps=self.steps,
                tolerance=0.0 if noisy and not problem.complete else self.tolerance,
                oversight=oversight,
                title="EM",
                repeatable=Repeatable(PLAIN_STEPS, starts is not model, noisy),
                quick=_is_mixture(model),
            )
            # The best run is held while others go, so it keeps only what the result needs.
            accelerated = None if plain else state.memory.active
            return state._replace(candidate=None, memory=accelerated), history

        at_once = oversight.checkpoint and oversight.checkpoint.runs()
        if restarts > 1 and not at_once:
            one = _initial_state.eval_shape(model, problem, pairs, False)
            at_once = runs_that_fit(step, given, one, budget)
        # A new array is traced within `jit`, even where no argument is.
        traced = restarts > 1 and is_traced((model, given, jnp.zeros(())))
        state, history = best_of(run, restarts, at_once or 1, oversight, traced)
        fitted = state.parameters
        if self.tolerance and not plain and is_traced(fitted):
            skipped = state.memory & state.converged
            fitted = _at_fixed_point(self.steps, given, fitted, skipped)
        ok = ~state.diverged
        if data_errors.failed(state.accepted > 0):
            data_errors.refuse_data(
                state.parameters, data, solver, key, structural=problem.complete
            )
        if data_errors.failed(ok):
            remedy = "A component may have collapsed onto a few rows: try a prior, or restarts=."
            warn_of_divergence(self, len(history), remedy)
        return Fit(fitted, solver, history, state.converged, ok, state.report)


class StepInputs(NamedTuple):
    """What every step is given."""

    problem: FitProblem
    solver: Solver | None
    tolerance: float


def _is_mixture(model: Model) -> bool:
    """With one Discrete variable, the E-step is a softmax and has no scatter over the rows."""
    return isinstance(model, BayesianNetwork) and model.schema.width == 1


def _secant_pairs(model: Model, budget: int) -> int:
    """How many moves there is room to remember. Each takes three copies of the parameters."""
    size = sum(leaf.size for leaf in jax.tree.leaves(model))
    return int(np.clip(min(2**19, budget // 256) // max(size, 1), 0, 8))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _initial_state(starts: Any, problem: FitProblem, pairs: int, stacked: bool) -> loop.State:
    def one(model: Model) -> loop.State:
        networks = problem.learner.networks(model)
        nothing = [NetworkStatistics.by_name(n, jnp.zeros_like(n.log_tables), {}) for n in networks]
        memory = Acceleration.start(as_vector(networks), pairs) if pairs else None
        return loop.initial_state(model, None, tuple(map(unvisited, networks, nothing)), memory)

    return jax.vmap(one)(starts) if stacked else one(starts)


def _step(given: StepInputs, state: loop.State) -> loop.Step:
    return _plain_step(given, state)[0]


def _plain_step(
    given: StepInputs, state: loop.State
) -> tuple[loop.Step, tuple[NetworkStatistics, ...]]:
    (problem, solver, _), model = given, state.candidate
    learner, data = problem.learner, problem.data
    networks = learner.networks(model)
    key = jax.random.fold_in(problem.key, state.accepted)
    first = state.accepted == 0
    if problem.complete:
        parts = counted_parts(data, model)
        likelihood = log_likelihood(model, data, solver, key, complete=True)
        # The counts do not depend on the start, so it does no harm if that is impossible.
        sound: Array = (first | jnp.isfinite(likelihood)) & all_finite(parts)
        for network, part in zip(networks, parts, strict=True):
            sound &= ~meets_zero(network, part) & ~part.skipped
    else:
        parts, likelihood = expected_parts(data, model, solver, key)
        earlier = learner.networks(state.parameters)
        collapsed = has_collapsed(earlier, networks, data.evidence, state.accepted <= 1)
        sound = jnp.isfinite(likelihood) & ~collapsed
    objective = likelihood + sum(map(log_prior, networks, problem.rules))
    found = loop.Step(
        objective=objective,
        sound=sound & (first | jnp.isfinite(objective)) & data.valid_weights,
        residual=jnp.abs(objective - state.objective) / problem.count,
        successor=learner.rebuilt(model, tuple(map(maximized, networks, parts, problem.rules))),
        carry=None,
        report=tuple(map(unvisited, networks, parts)),
    )
    return found, parts


def _accelerated_step(given: StepInputs, state: loop.State) -> loop.Step:
    found, parts = _plain_step(given, state)
    found = found._replace(memory=state.memory, kept=jnp.array(True))
    # One program serves every tolerance, so that plain steps round alike with and without one.
    return lax.cond(
        given.tolerance > 0, lambda: _extrapolated(given, state, found, parts), lambda: found
    )


def _extrapolated(
    given: StepInputs, state: loop.State, found: loop.Step, parts: tuple[NetworkStatistics, ...]
) -> loop.Step:
    """Keep or drop the candidate that a plain step has scored, and choose the next."""
    problem, memory = given.problem, state.memory
    networks_of, count = problem.learner.networks, problem.count
    earlier, current, successors = map(
        networks_of, lax.stop_gradient((state.parameters, state.candidate, found.successor))
    )
    parts, rules, before, after, count = lax.stop_gradient(
        (parts, problem.rules, state.objective, found.objective, count)
    )
    here = slope(current, successors, parts, rules)
    move = jnp.where(memory.step == 0, 0, as_vector(current) - as_vector(earlier))
    trial = memory.length > 0
    better = found.sound & all_finite(successors)
    kept = ~trial | (better & is_improvement(memory, here, move, before, after, count))
    onward, left = advanced(memory, here, move, after, count, state.accepted, given.tolerance)
    onward = onward._replace(extra=limited(successors, onward.extra, here.step))

    # A failed trial is moved back towards the step of plain EM that it had extended.
    back = shortened(memory)
    origin, change, memory = jax.tree.map(
        functools.partial(jnp.where, kept),
        (found.successor, onward.extra, onward),
        (state.candidate, back.extra - memory.extra, back),
    )
    # A fall that is within rounding is not shown as one.
    dip = jnp.where(before - after <= rounding_error(before, count), before - after, 0)
    return found._replace(
        objective=jnp.where(dip > 0, state.objective, found.objective),
        sound=found.sound | ~kept,
        residual=jnp.where(kept, left / count, jnp.inf),
        successor=problem.learner.rebuilt(origin, moved(networks_of(origin), change)),
        memory=memory,
        kept=kept,
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at_fixed_point(steps: int, given: StepInputs, model: Model, skipped: Array) -> Any:
    """`model`, whose derivative takes the steps of plain EM that acceleration has `skipped`."""
    return model


@_at_fixed_point.defjvp
def _at_fixed_point_jvp(steps: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (given, model, skipped), (given_tangent, tangent, _) = primals, tangents

    def successor(given: StepInputs, model: Model) -> Any:
        return _step(given, loop.initial_state(model, None, None, None)).successor

    def settle(tangent: Any) -> Any:
        _, linear = jax.linearize(successor, given, model)
        return lax.scan(lambda own, _: (linear(given_tangent, own), None), tangent, length=steps)[0]

    return _at_fixed_point(steps, *primals), lax.cond(skipped, settle, lambda same: same, tangent)
