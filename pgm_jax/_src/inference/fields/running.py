"""What these solvers share: checking a question, and running it a tile of rows at a time."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pgm_jax._src.data.encoding import all_keys
from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.inference.exact.solvers import VariableElimination
from pgm_jax._src.inference.fields.collapsing import collapsed, collapsed_graph
from pgm_jax._src.inference.fields.field import Field
from pgm_jax._src.inference.fields.wiring import Wiring, wiring_of
from pgm_jax._src.inference.obstacles import Obstacle, lowering_obstacles
from pgm_jax._src.inference.results import Mode
from pgm_jax._src.inference.solver import Key, Query, Solver
from pgm_jax._src.model.base import FactorModel
from pgm_jax._src.model.lowered import FactorGraph, Lowered
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.wording import listed

_TILE = 2**18
"""About how many numbers a sweep over a tile should touch, so as to stay in the cache."""


class Task(NamedTuple):
    """`work(options, field, given)` gives arrays with the rows last. All of this is static.

    `copies` says how many times the field's work it does for each row, as for chains.
    """

    work: Callable[[Any, Field, "Given"], Any]
    options: Any
    copies: int = 1


class Given(NamedTuple):
    """The arrays that a task needs. Those of `rows` lead with the batch, and reach it rows last."""

    shared: Any = None
    rows: Any = None
    key: Any = None


class FieldSolver(Solver):
    """A solver that works on the factor graph over the Discrete variables."""

    def _obstacles(self, model: Any, evidence: Evidence, state: Any) -> Iterator[Obstacle]:
        return lowering_obstacles(model, evidence, state)


def graph_of(solver: Solver, model: Any, evidence: Evidence) -> FactorGraph:
    """The factor graph to work on, once it is checked that the solver can serve the model."""
    name = type(solver).__name__
    if not isinstance(model, FactorModel):
        raise ValueError(
            f"{name} cannot solve a {type(model).__name__}. Leave the solver out, or use "
            "model.unroll(length)."
        )
    if hidden := [v.name for v in model._schema.reals if v.name not in evidence]:
        raise ValueError(
            f"{name} infers Discrete variables, and the evidence has no values for the Real "
            f"{listed(hidden)}. Give them, or use ImportanceSampling, NUTS or Variational."
        )
    if not model._schema.discrete:
        raise ValueError(f"{name} needs a model with a Discrete variable. Leave the solver out.")
    return collapsed_graph(model._graph(evidence), model._schema.width)


def run(task: Task, graph: FactorGraph, model: Any, evidence: Evidence, given: Given) -> Any:
    """The task's arrays for every row, with the batch axes first."""
    schema = model._schema
    if not schema.reals and not getattr(model, "inputs", ()):
        # Which variables are observed is data, and must not key the compiled code.
        evidence = Evidence(all_keys(schema), evidence._indices, {}, evidence._log_likelihood)
    return _run(task, wiring_of(graph), model, evidence, given)


@functools.partial(jax.jit, static_argnums=0)
def _run(task: Task, wiring: Wiring, model: Any, evidence: Evidence, given: Given) -> Any:
    # XLA would spend seconds folding the parameters of a model that the caller closed over.
    lowered = lax.optimization_barrier(model)._lower(evidence)
    return run_lowered(task, wiring, lowered, evidence._indices, given)


def run_lowered(task: Task, wiring: Wiring, lowered: Lowered, indices: Array, given: Given) -> Any:
    """`run` on a model that is already lowered."""
    lowered, batch = collapsed(lowered, indices.shape[-1]), indices.shape[:-1]
    wiring, shared = lax.optimization_barrier((wiring, given.shared))
    count = math.prod(batch)
    tiles = max(1, min(count, math.ceil(count * task.copies * wiring.work / _TILE)))
    size = max(1, math.ceil(count / tiles))
    tiles = max(1, math.ceil(count / size))

    def split(array: Array) -> Array:
        flat = array.reshape(count, *array.shape[len(batch) :])
        padding = [(0, tiles * size - count)] + [(0, 0)] * (flat.ndim - 1)
        return jnp.pad(flat, padding, "edge" if count else "constant").reshape(
            tiles, size, *flat.shape[1:]
        )

    def tile(inputs: tuple[Array, Array, Any, Any]) -> Any:
        indices, row_values, rows, key = inputs
        field = Field.of(wiring, lowered.log_values, row_values, indices)
        rows = jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), rows)
        results = task.work(task.options, field, Given(shared, rows, key))
        return jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), results)

    def joined(array: Array) -> Array:
        rest = array.shape[2:]
        return array.reshape(tiles * size, *rest)[:count].reshape(batch + rest)

    row_values = jnp.broadcast_to(lowered.row_values, (*batch, lowered.graph.row_size))
    keys = None if given.key is None else jax.random.split(given.key, tiles)
    inputs = *jax.tree.map(split, (indices, row_values, given.rows)), keys
    if tiles > 1:
        return jax.tree.map(joined, lax.map(jax.checkpoint(tile), inputs))
    return jax.tree.map(lambda x: joined(x[None]), tile(jax.tree.map(lambda x: x[0], inputs)))


def repeated(draw: Callable, field: Field, arrays: Any, key: PRNGKeyArray, count: int) -> Any:
    """`count` results of `draw(field, arrays, key)` on a leading axis, made many to a tile."""
    rows = len(field.offset)
    passes = max(1, min(count, math.ceil(count * rows * field.wiring.work / _TILE)))
    copies = max(1, math.ceil(count / passes))

    def copied(array: Array) -> Array:
        whole = jnp.broadcast_to(array, (*array.shape[:-1], rows))
        return jnp.tile(whole, copies)

    tables = tuple(table if table.shape[-1] == 1 else copied(table) for table in field.tables)
    wide = Field(field.wiring, copied(field.unary), tables, copied(field.offset))
    work = functools.partial(draw, wide, jax.tree.map(copied, arrays))

    def separated(array: Array) -> Array:
        array = jnp.moveaxis(array.reshape(*array.shape[:-1], copies, rows), -2, 1)
        return array.reshape(passes * copies, *array.shape[2:])[:count]

    return jax.tree.map(separated, lax.map(work, jax.random.split(key, passes)))


def needed(solver: Solver, key: Key) -> PRNGKeyArray:
    """The key of a solver that cannot do without one."""
    if key is None:
        name = type(solver).__name__
        raise ValueError(f"{name} draws random numbers. Pass key=jax.random.key(0).")
    return key


def sampling(
    solver: Solver, model: Any, evidence: Evidence | None, length: int | None
) -> tuple[FactorGraph, Evidence]:
    """The graph and the evidence of a call of `sample`."""
    encoded: Evidence = model.encode(evidence)
    graph = graph_of(solver, model, encoded)
    if length is not None:
        raise ValueError(f"length= is for a DynamicNetwork, not a {type(model).__name__}.")
    return graph, encoded


def refuse_marginal_map(solver: Solver, model: Any, evidence: Evidence, over: Query) -> None:
    """Raise if `over` leaves out a Discrete variable that may be hidden."""
    schema = model._schema
    names = None if over is None else [name for name in over if name not in evidence._reals]
    if not (schema.mask(names) | evidence._keys.observed_columns).all():
        raise ValueError(
            f"{type(solver).__name__} maximises over all the variables, and cannot sum some out. "
            "Leave over= out, take the largest entry of infer(..., joint=[over]), or use an exact "
            "solver."
        )


def assignment(evidence: Evidence, found: tuple[Array, Array], shape: tuple[int, ...]) -> Evidence:
    """From `(*batch, draws, variables)` states and their `ok`, evidence of `(*shape, *batch)`."""
    (states, ok), batch, width = found, evidence.batch_shape, evidence._indices.shape[-1]
    indices = jnp.moveaxis(states[..., :width], -2, 0).reshape(*shape, *batch, width)
    possible = (indices != MISSING).any(-1)
    reals = {
        name: masked(possible, jnp.broadcast_to(x, shape + x.shape), jnp.nan)
        for name, x in evidence._reals.items()
    }
    ok = jnp.moveaxis(ok, -1, 0).reshape(shape + batch)
    return Evidence(all_keys(evidence._keys.schema), indices, reals, _ok=ok)


def scored(
    field: Field, states: Int[Array, "variables rows"], settled: Bool[Array, " rows"]
) -> tuple[Array, Float[Array, " rows"], Array]:
    """What a task gives for `as_mode`. An impossible assignment is all missing."""
    score = field.score(states)
    possible = score > -jnp.inf
    return jnp.where(possible, states, MISSING)[None], score, (settled & possible)[None]


def as_mode(graph: FactorGraph, model: Any, evidence: Evidence, found: tuple) -> Mode:
    states, score, ok = found
    chosen = assignment(evidence, (states, ok), ())
    if (graph.cardinalities[model._schema.width :] > 1).any():
        # Auxiliary variables were maximised too. The score has to have them summed out.
        schema, keys = model._schema, evidence._keys
        keys = Keys.of(schema, set(schema.by_name), {*schema.columns, *keys.names(keys.observed)})
        whole = Evidence(keys, chosen._indices.clip(0), evidence._reals, evidence._log_likelihood)
        summed = VariableElimination()._log_partition(model, whole, None)
        score = jnp.where(score > -jnp.inf, summed, score)
    return Mode(chosen, score, chosen.ok)
