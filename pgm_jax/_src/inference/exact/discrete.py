"""The verbs on a model whose hidden variables are all discrete.

Each plans on the host, and then calls a jitted function whose cache the program keys.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.data.encoding import all_keys
from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.inference.exact import decoding, planning, slicing, sums
from pgm_jax._src.inference.exact.ancestral import ancestral, is_directed
from pgm_jax._src.inference.exact.feeding import Inputs, feed_for
from pgm_jax._src.inference.exact.options import Options
from pgm_jax._src.inference.exact.problem import Problem
from pgm_jax._src.inference.exact.program import Program
from pgm_jax._src.inference.exact.tiling import remembered, size_for_planning, tiled
from pgm_jax._src.inference.marginals import Marginals, Tables, tables
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Query
from pgm_jax._src.model.base import FactorModel
from pgm_jax._src.model.lowered import Lowered
from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.numerics.derivatives import kept


def log_partition(options: Options, model: FactorModel, evidence: Evidence) -> Array:
    """The log of the sum over all that agrees with each row."""
    problem = planning.specific_problem(model._graph(evidence), evidence, _mask(evidence, ()))
    program = planning.program_to_run(options, problem, evidence)
    return _log_partition(program, model, _unkeyed(evidence))


def lowered_log_partition(options: Options, lowered: Lowered, evidence: Evidence) -> Array:
    """`log_partition`, to be differentiated in `lowered`, under the caller's `jit`.

    No factor is dropped as barren, so the gradient has the posterior marginal of every one.
    """
    problem = planning.specific_problem(lowered.graph, evidence, ~evidence._keys.observed_columns)
    program = planning.checked_program(options, problem, evidence._keys.schema)
    return _summed(program, lowered, evidence._indices)


def infer(
    options: Options, model: FactorModel, evidence: Evidence, query: Query, joint: Joint
) -> Posterior:
    """Marginals, and joint tables. `query` and `joint` name discrete variables."""
    layout = tables(evidence._keys.schema, query, joint)
    joints = tuple(scope for scope in layout.scopes if len(scope) != 1) if joint else ()
    wanted = _mask(evidence, query) | _mask(evidence, sum(joint, ()))
    problem = planning.specific_problem(model._graph(evidence), evidence, wanted, joints)
    program = planning.program_to_run(options, problem, evidence)
    if query is None or not program.problem.needed.all():
        return _infer(program, layout, model, _unkeyed(evidence))
    every = tables(layout.schema, None, joint)
    return _narrowed(_infer(program, every, model, _unkeyed(evidence)), layout)


def mode(options: Options, model: FactorModel, evidence: Evidence, over: Query) -> Mode:
    """The best assignment of the variables `over`, or of all."""
    keys, wanted = evidence._keys, _mask(evidence, over)
    # For a variable with one value, the sum is the maximum.
    maximized = wanted | keys.observed_columns
    problem = planning.specific_problem(model._graph(evidence), evidence, wanted, (), maximized)
    program = planning.program_to_run(options, problem, evidence)
    result = _mode(program, options, model, _unkeyed(evidence))
    chosen = set(keys.schema.columns if over is None else over)
    return Mode(
        _rekeyed(
            result.assignment, Keys.of(keys.schema, chosen.union(keys.names(keys.given)), set())
        ),
        result.log_score,
        result.ok,
    )


def sample(
    options: Options,
    model: FactorModel,
    evidence: Evidence | None,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
) -> Evidence:
    """Draws of the discrete variables, with the axes `(*shape, *batch)`."""
    evidence = model.encode(evidence)
    graph = model._graph(evidence)
    if not evidence._keys.given.any() and is_directed(graph):
        return _ancestral(model, evidence, key, shape)
    problem = planning.specific_problem(graph, evidence, _mask(evidence, None))
    program = planning.program_to_run(options, problem, evidence)
    return _sample(program, model, _unkeyed(evidence), key, shape)


def plan(options: Options, model: FactorModel, evidence: Evidence | None, query: Query) -> Plan:
    """The figures of `infer`. With no evidence, they are for evidence on any of the variables."""
    encoded = model.encode(evidence)
    wanted, schema = _mask(encoded, query), encoded._keys.schema
    problem = planning.specific_problem(model._graph(encoded), encoded, wanted)
    program = planning.checked_program(options, problem, schema)
    return planning.report(program, schema, planning.row_count(encoded))


@functools.partial(jax.jit, static_argnums=0)
def _log_partition(program: Program, model: FactorModel, evidence: Evidence) -> Array:
    return _summed(program, _lowered(model, evidence), evidence._indices)


def _summed(program: Program, lowered: Lowered, indices: Array) -> Float[Array, " *batch"]:
    def total(inputs: Inputs, _: Array) -> tuple[Array, tuple]:
        return sums.log_total(program, inputs), ()

    return _rows(program, lowered, indices, total, slicing.averaged)[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _infer(program: Program, layout: Tables, model: FactorModel, evidence: Evidence) -> Posterior:
    wanted = sums.Wanted(tuple(program.leaves.of_scope[scope] for scope in layout.scopes))
    sizes = [place.stop - place.start for place in layout.places.values()]
    table = np.repeat(np.arange(len(sizes)), sizes)

    def marginals(inputs: Inputs, _: Array) -> tuple[Array, Array]:
        total, flows = sums.marginals(program, wanted, inputs)
        # Rounding scales all of a table alike, more so down a long chain. This undoes it.
        plain = jnp.where(flows < 0, 0, flows)
        mass = jax.ops.segment_sum(plain, table, len(sizes), indices_are_sorted=True)
        return total, jnp.where(flows < 0, flows, plain / take(jnp.where(mass > 0, mass, 1), table))

    lowered = _lowered(model, evidence)
    total, values = _rows(program, lowered, evidence._indices, marginals, slicing.averaged, jnp.nan)
    return Posterior(Marginals(layout, values), total, total > -jnp.inf)


def _narrowed(posterior: Posterior, layout: Tables) -> Posterior:
    belief: Any = posterior._belief
    places = [belief.layout.places[scope] for scope in layout.scopes]
    values = belief.values[..., np.r_[np.zeros(0, int), *places]]
    return Posterior(Marginals(layout, values), posterior.log_partition, posterior.ok)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _mode(program: Program, options: Options, model: FactorModel, evidence: Evidence) -> Mode:
    problem, indicators = program.problem, program.leaves.indicators
    chosen = np.zeros_like(problem.needed)
    chosen[[v for v in indicators if v in program.maximized]] = True
    place = np.searchsorted(indicators, np.arange(len(chosen))) * chosen

    def best(inputs: Inputs, _: Array) -> tuple[Array, Array]:
        total, states = decoding.best(program, inputs)
        if not indicators:
            return total, inputs.states
        return total, jnp.where(chosen[:, None], take(states, place), inputs.states)

    lowered = _lowered(model, evidence)
    score, indices = _rows(
        program, lax.stop_gradient(lowered), evidence._indices, best, slicing.better, MISSING
    )
    fixed = Problem(problem.graph, chosen | problem.sliced, problem.needed & ~chosen)

    @jax.custom_jvp
    def with_derivative(score: Array, lowered: Lowered, indices: Array) -> Array:
        return score

    @with_derivative.defjvp
    def _(primals: tuple[Array, Lowered, Array], tangents: tuple) -> tuple[Array, Array]:
        scorer = planning.checked_program(options, fixed, evidence._keys.schema)
        rescore = functools.partial(_summed, scorer, indices=primals[2])
        return kept(with_derivative)(*primals), jax.jvp(rescore, primals[1:2], tangents[1:2])[1]

    ok = score > -jnp.inf
    assignment = Evidence(evidence._keys, indices, evidence._reals, _ok=ok)
    return Mode(assignment, with_derivative(score, lowered, indices), ok)


@functools.partial(jax.jit, static_argnums=(0, 4))
def _sample(
    program: Program,
    model: FactorModel,
    evidence: Evidence,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
) -> Evidence:
    count, batch = math.prod(shape), evidence._indices.shape[:-1]
    key, merge_key = jax.random.split(key)

    def draws(inputs: Inputs, first_row: Array) -> tuple[Array, Array]:
        return decoding.draws(program, inputs, jax.random.fold_in(key, first_row), count)

    lowered = lax.stop_gradient(_lowered(model, evidence))
    merge = functools.partial(slicing.drawn, merge_key)
    total, indices = _rows(program, lowered, evidence._indices, draws, merge, MISSING)
    indices = jnp.moveaxis(indices, len(batch), 0).reshape(*shape, *evidence._indices.shape)
    reals = {name: jnp.broadcast_to(x, shape + x.shape) for name, x in evidence._reals.items()}
    ok = jnp.broadcast_to(total > -jnp.inf, shape + batch)
    return Evidence(evidence._keys, indices, reals, _ok=ok)


@functools.partial(jax.jit, static_argnums=3)
def _ancestral(
    model: FactorModel, evidence: Evidence, key: PRNGKeyArray, shape: tuple[int, ...]
) -> Evidence:
    shape += evidence._indices.shape
    states = ancestral(_lowered(model, evidence), key, math.prod(shape[:-1]))
    indices = states[:, : shape[-1]].reshape(shape)
    return Evidence(all_keys(evidence._keys.schema), indices, _ok=jnp.ones(shape[:-1], bool))


def _rows(
    program: Program,
    lowered: Lowered,
    indices: Array,
    f: Callable[[Inputs, Array], tuple[Array, Any]],
    merge: slicing.Merge,
    failed: float = 0,
) -> tuple[Array, Any]:
    """Tile `f`, which gives a log-sum and arrays with the rows last. Bad rows become `failed`."""
    feed, batch = feed_for(program), indices.shape[:-1]
    entries, rows = feed.entries(lowered), math.prod(batch)

    def tile(indices: Array, row_values: Array, first_row: Array) -> tuple[Array, Any]:
        def part(indices: Array) -> tuple[Array, Any]:
            inputs, offset, valid = feed.tile(entries, indices, row_values)
            total, arrays = f(inputs, first_row)
            total += offset
            return jnp.where(remembered(valid & (total != -jnp.inf)), total, -jnp.inf), arrays

        total, arrays = slicing.over_slices(program, part, indices, merge, first_row)
        ok = total > -jnp.inf
        return total, jax.tree.map(lambda x: jnp.moveaxis(jnp.where(ok, x, failed), -1, 0), arrays)

    row_values = jnp.broadcast_to(lowered.row_values, (*batch, lowered.graph.row_size))
    flat = [array.reshape(rows, array.shape[-1]) for array in (indices, row_values)]
    if not (count := size_for_planning(rows)):
        flat = [jnp.pad(array, ((0, 1), (0, 0))) for array in flat]
    results = tiled(tile, program.tile(count, lowered.log_values.dtype.itemsize), *flat)
    return jax.tree.map(lambda x: x[:rows].reshape(batch + x.shape[1:]), results)


def _lowered(model: FactorModel, evidence: Evidence) -> Lowered:
    # XLA would spend seconds folding the parameters of a model that the caller closed over.
    return lax.optimization_barrier(model)._lower(evidence)


def _mask(evidence: Evidence, names: Query) -> np.ndarray:
    schema = evidence._keys.schema
    mask = np.full(len(schema.discrete), names is None)
    mask[[schema.column(name) for name in names or ()]] = True
    return mask


def _unkeyed(evidence: Evidence) -> Evidence:
    """With the program chosen, the keys of discrete variables must not key the compiled code."""
    schema = evidence._keys.schema
    if schema.reals:
        return evidence
    return Evidence(all_keys(schema), evidence._indices, {}, evidence._log_likelihood)


def _rekeyed(evidence: Evidence, keys: Keys) -> Evidence:
    return Evidence(keys, evidence._indices, evidence._reals, _ok=evidence._ok)
