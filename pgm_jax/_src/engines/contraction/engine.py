"""The exact engine: a query becomes a `Program` on the host, which then runs a tile at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.cache import cached
from pgm_jax._src.data.evidence import ObservationPattern
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.engines.contraction import decoding, planning, slicing, sums
from pgm_jax._src.engines.contraction.ancestral import ancestral, is_directed
from pgm_jax._src.engines.contraction.leaf_inputs import Inputs, feed_for
from pgm_jax._src.engines.contraction.options import Options
from pgm_jax._src.engines.contraction.problem import ContractionProblem
from pgm_jax._src.engines.contraction.program import Program
from pgm_jax._src.engines.interface import Answer, Job, Plan
from pgm_jax._src.lowering.lowered import Lowered
from pgm_jax._src.lowering.query import Key, Query, Tables, Task, WantedNames, tables
from pgm_jax._src.numerics import device
from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.numerics.derivatives import keeping_rule
from pgm_jax._src.numerics.device import map_tiles, remembered, size_for_planning
from pgm_jax._src.structure.factor_graph import FactorGraph

_FEW_ROWS = 64
"""For so few rows, one general program may serve every pattern of evidence."""


def plan(
    options: Options,
    graph: FactorGraph,
    pattern: ObservationPattern,
    query: Query,
    batch: tuple[int, ...],
) -> Job:
    """The job for a query. With its options bound, this is an `Engine`."""
    few_rows = size_for_planning(math.prod(batch)) <= _FEW_ROWS
    return _plan(
        options, graph, pattern, query, few_rows, device.hardware(), jnp.result_type(float)
    )


def report(
    options: Options,
    graph: FactorGraph,
    pattern: ObservationPattern,
    wanted: WantedNames,
    batch: tuple[int, ...],
) -> Plan:
    """The figures of the marginals of the `wanted` variables."""
    problem = planning.specific_problem(graph, pattern, pattern.schema.mask(wanted))
    program = planning.checked_program(options, problem, pattern.schema)
    return planning.report(program, pattern.schema, size_for_planning(math.prod(batch)))


@cached
def _plan(
    options: Options,
    graph: FactorGraph,
    pattern: ObservationPattern,
    query: Query,
    few_rows: bool,
    *_: object,
) -> Job:
    """The further arguments are the settings of JAX on which a plan depends."""
    schema, task = pattern.schema, query.task
    layout = tables(schema, query.wanted, query.joint) if task is Task.MARGINALS else None
    if not schema.discrete:
        return _WithoutVariables(layout)
    if task is Task.SAMPLE and not pattern.given_columns.any() and is_directed(graph):
        return _Ancestral(None, query.shape)
    problem = _problem(graph, pattern, query, layout)
    if task is Task.FACTOR_MARGINALS:
        program = planning.checked_program(options, problem, schema)
    else:
        program = planning.program_to_run(options, problem, schema, few_rows=few_rows)
    if layout is not None and layout.scopes and program.problem.needed.all():
        # All the marginals cost no more, and then one compiled program serves any `wanted`.
        layout = tables(schema, None, query.joint)
    return _Contraction(layout, program, options, schema, task, query.shape)


def _problem(
    graph: FactorGraph, pattern: ObservationPattern, query: Query, layout: Tables | None
) -> ContractionProblem:
    schema, specific = pattern.schema, functools.partial(planning.specific_problem, graph, pattern)
    if layout is not None:
        joints = [scope for scope in layout.scopes if len(scope) != 1] if query.joint else []
        wanted = schema.mask(query.wanted) | schema.mask(sum(query.joint, ()))
        return specific(wanted, tuple(dict.fromkeys(joints)))
    if query.task is Task.MODE:
        # For a variable with one value, the sum is the maximum.
        wanted = schema.mask(query.wanted)
        return specific(wanted, (), wanted | pattern.observed_columns)
    if query.task is Task.FACTOR_MARGINALS:
        return specific(~pattern.observed_columns)
    return specific(schema.mask(None if query.task is Task.SAMPLE else ()))


@final
class _Contraction(Job):
    layout: Tables | None = eqx.field(static=True)
    program: Program = eqx.field(static=True)
    options: Options = eqx.field(static=True)
    schema: Schema = eqx.field(static=True)
    task: Task = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    def run(self, lowered: Lowered, indices: Array, key: Key) -> Answer:
        if self.layout is not None and self.layout.scopes:
            return _marginals(self.program, self.layout, lowered, indices)
        if self.task is Task.MODE:
            return _mode(self.program, self.options, self.schema, lowered, indices)
        if self.task is Task.SAMPLE:
            assert key is not None
            return _draws(self.program, self.shape, lowered, indices, key)
        return _only_total(_log_partition(self.program, lowered, indices), self.layout)


@final
class _Ancestral(Job):
    """Draws from a directed graph without evidence, which need no contraction."""

    layout: None
    shape: tuple[int, ...] = eqx.field(static=True)

    def run(self, lowered: Lowered, indices: Array, key: Key) -> Answer:
        assert key is not None
        *rows, width = self.shape + indices.shape
        states = ancestral(lowered, key, math.prod(rows))[:, :width]
        return Answer(ok=jnp.ones(rows, bool), states=states.reshape(*rows, width))


@final
class _WithoutVariables(Job):
    """A network of Real variables alone lowers to factors that are single numbers."""

    layout: Tables | None = eqx.field(static=True)

    def run(self, lowered: Lowered, indices: Array, key: Key) -> Answer:
        return _only_total(lowered.row_values.sum(-1), self.layout)._replace(states=indices)


def _only_total(total: Array, layout: Tables | None) -> Answer:
    return Answer(total, total > -jnp.inf, layout and jnp.zeros((*total.shape, 0)))


def _log_partition(program: Program, lowered: Lowered, indices: Array) -> Float[Array, " *batch"]:
    def total(inputs: Inputs, _: Array) -> tuple[Array, tuple]:
        return sums.log_total(program, inputs), ()

    return _rows(program, lowered, indices, total, slicing.averaged)[0]


def _marginals(program: Program, layout: Tables, lowered: Lowered, indices: Array) -> Answer:
    outputs = sums.Outputs(tuple(program.leaves.of_scope[scope] for scope in layout.scopes))
    sizes = [math.prod(program.sizes[column] for column in scope) for scope in layout.scopes]
    table = np.repeat(np.arange(len(sizes)), sizes)

    def marginals(inputs: Inputs, _: Array) -> tuple[Array, Array]:
        total, flows = sums.marginals(program, outputs, inputs)
        # Rounding scales all of a table alike, more so down a long chain. This undoes it.
        plain = jnp.where(flows < 0, 0, flows)
        mass = jax.ops.segment_sum(plain, table, len(sizes), indices_are_sorted=True)
        return total, jnp.where(flows < 0, flows, plain / take(jnp.where(mass > 0, mass, 1), table))

    total, values = _rows(program, lowered, indices, marginals, slicing.averaged, jnp.nan)
    return Answer(total, total > -jnp.inf, values)


def _mode(
    program: Program, options: Options, schema: Schema, lowered: Lowered, indices: Array
) -> Answer:
    problem, indicators = program.problem, program.leaves.indicators
    chosen = np.zeros_like(problem.needed)
    chosen[[v for v in indicators if v in program.maximized]] = True
    place = np.searchsorted(indicators, np.arange(len(chosen))) * chosen

    def best(inputs: Inputs, _: Array) -> tuple[Array, Array]:
        total, states = decoding.best(program, inputs)
        if not indicators:
            return total, inputs.states
        return total, jnp.where(chosen[:, None], take(states, place), inputs.states)

    constant = lax.stop_gradient(lowered)
    score, states = _rows(program, constant, indices, best, slicing.better, MISSING)
    fixed = ContractionProblem(problem.graph, chosen | problem.sliced, problem.needed & ~chosen)

    @jax.custom_jvp
    def with_derivative(score: Array, lowered: Lowered, states: Array) -> Array:
        return score

    @with_derivative.defjvp
    def _(primals: tuple[Array, Lowered, Array], tangents: tuple) -> tuple[Array, Array]:
        scorer = planning.checked_program(options, fixed, schema)
        rescore = functools.partial(_log_partition, scorer, indices=primals[2])
        return keeping_rule(with_derivative)(*primals), jax.jvp(
            rescore, primals[1:2], tangents[1:2]
        )[1]

    return Answer(with_derivative(score, lowered, states), score > -jnp.inf, states=states)


def _draws(
    program: Program, shape: tuple[int, ...], lowered: Lowered, indices: Array, key: PRNGKeyArray
) -> Answer:
    count, batch = math.prod(shape), indices.shape[:-1]
    key, merge_key = jax.random.split(key)

    def draws(inputs: Inputs, first_row: Array) -> tuple[Array, Array]:
        return decoding.draws(program, inputs, jax.random.fold_in(key, first_row), count)

    merge = functools.partial(slicing.drawn, merge_key)
    total, states = _rows(program, lax.stop_gradient(lowered), indices, draws, merge, MISSING)
    states = jnp.moveaxis(states, len(batch), 0).reshape(*shape, *indices.shape)
    return Answer(ok=jnp.broadcast_to(total > -jnp.inf, shape + batch), states=states)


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

    def tile(own: list[Array], first_row: Array) -> tuple[Array, Any]:
        indices, row_values = own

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
    results = map_tiles(tile, flat, program.tile(count, lowered.log_values.dtype.itemsize))
    return jax.tree.map(lambda x: x[:rows].reshape(batch + x.shape[1:]), results)
