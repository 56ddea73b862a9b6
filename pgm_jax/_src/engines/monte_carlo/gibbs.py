"""Gibbs sampling."""

import math
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from pgm_jax._src.data.evidence import ObservationPattern
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.engines.interface import Answer, Job
from pgm_jax._src.engines.message_passing import batching
from pgm_jax._src.engines.message_passing.batching import FieldJob, Given, Work
from pgm_jax._src.engines.message_passing.collapsing import collapsed_graph
from pgm_jax._src.engines.message_passing.field import Field
from pgm_jax._src.engines.message_passing.layout import edge_index_of
from pgm_jax._src.engines.message_passing.readout import Readout, readout_of
from pgm_jax._src.engines.monte_carlo.diagnostics import diagnose_moments
from pgm_jax._src.engines.monte_carlo.gibbs_chains import Chains, States
from pgm_jax._src.engines.monte_carlo.gibbs_stages import stages_of
from pgm_jax._src.lowering.query import Query, Task, tables
from pgm_jax._src.structure.factor_graph import FactorGraph

_MIXED = 1.05
"""The largest R-hat of chains that count as mixed."""

_HOTTEST, _COLDEST = 0.02, 1000.0
"""The powers of the field at which the warm-up starts, and the search for a mode ends."""


def plan(
    samples: int,
    chains: int,
    warmup: int,
    graph: FactorGraph,
    pattern: ObservationPattern,
    query: Query,
) -> Job:
    """The job for marginals, a mode or draws. Chains give no log-partition."""
    schema, task = pattern.schema, query.task
    graph = collapsed_graph(graph, schema.width)
    # Draws count all the marginals too, in order to judge whether the chains have mixed.
    layout = tables(schema, () if task is Task.MODE else query.wanted, query.joint)
    draws = math.prod(query.shape) if task is Task.SAMPLE else 0
    kept = math.ceil(draws / chains)
    run = _Run(chains, warmup, math.ceil(max(samples, kept) / 2), kept, draws)
    function = {Task.MARGINALS: _infer, Task.MODE: _mode, Task.SAMPLE: _sample}[task]
    given = Given((stages_of(graph, schema.width, chains), readout_of(layout)))
    return FieldJob(layout, Work(function, run, chains), edge_index_of(graph), given, query.shape)


class _Run(NamedTuple):
    """After the warm-up come two halves of `half` sweeps. Each chain keeps `kept` of them."""

    chains: int
    warmup: int
    half: int
    kept: int
    draws: int


class _Record(NamedTuple):
    """`counts` is `(halves, entries, lanes)`. `found` counts the chains that left the zeros."""

    states: States
    counts: Array
    draws: Array
    found: Array


def _recorded(run: _Run, chains: Chains, readout: Readout, key: Array, cool: bool) -> _Record:
    dtype, total = chains.entries.dtype, 2 * run.half
    seed = jax.random.bits(key, (2,), jnp.uint32)

    def sweep(time: Array, carry: tuple[States, Array, Array]) -> tuple[States, Array, Array]:
        states, counts, draws = carry
        heat = jnp.maximum(1 - (time + 1) / max(run.warmup // 2, 1), 0).astype(dtype)
        progress = jnp.maximum((time + 1 - run.warmup) / total, 0).astype(dtype)
        coldness = _HOTTEST**heat * (_COLDEST ** (progress**2) if cool else 1)
        states = chains.sweep(states, seed, time, coldness, heat == 0)
        if run.kept:
            # A slot is overwritten until its last sweep, which spaces the draws evenly.
            slot = run.kept - 1 - (run.warmup + total - 1 - time) // (total // run.kept)
            draws = lax.dynamic_update_index_in_dim(draws, states, jnp.maximum(slot, 0), 0)
        return states, counts + readout.hits(states), draws

    def stretch(carry: tuple[States, Array], ends: Array) -> tuple[tuple, tuple[Array, Array]]:
        counts = jnp.zeros(jax.eval_shape(readout.hits, carry[0]).shape, jnp.int32)
        states, counts, draws = lax.fori_loop(ends[0], ends[1], sweep, (carry[0], counts, carry[1]))
        states, found = _rescued(chains, states)
        return (states, draws), (counts, found)

    states = chains.scattered(seed)
    start = states, jnp.zeros((run.kept, *states.shape), jnp.int32)
    ends = jnp.array([0, run.warmup, run.warmup + run.half, run.warmup + total], jnp.int32)
    (states, draws), (counts, found) = lax.scan(stretch, start, jnp.stack([ends[:-1], ends[1:]], 1))
    return _Record(states, counts[1:], draws, found[0])


def _rescued(chains: Chains, states: States) -> tuple[States, Array]:
    """Replace the chains that are stuck on a zero by copies of the others, and count those."""
    free = chains.scores(states) > -jnp.inf
    found, numbers = free.sum(0), jnp.arange(chains.count)[:, None]
    donors = jnp.take_along_axis(jnp.argsort(~free, 0), numbers % jnp.maximum(found, 1), 0)
    lanes = jnp.where(free, numbers, donors) * len(found) + jnp.arange(len(found))
    return states[:, lanes.ravel()], found


def _summary(run: _Run, field: Field, given: Given) -> tuple[Array, dict, Array]:
    """The tables, the figures of a posterior, and the `(draws, variables, rows)` that were kept."""
    stages, readout = given.shared
    chains, rows = Chains.of(lax.stop_gradient(field), stages, run.chains), len(field.offset)
    record = _recorded(run, chains, readout, given.key, cool=False)

    def by_chain(array: Array) -> Array:
        count, size, _ = array.shape
        apart = jnp.moveaxis(array.reshape(count, size, run.chains, rows), 2, 1)
        return apart.reshape(count * run.chains, size, rows)

    counts, possible = by_chain(record.counts), record.found > 0
    shares = counts.astype(field.unary.dtype) / run.half
    # A state that is certain is judged by its complement, or rounding would pass for variance.
    varying = jnp.where((counts == run.half).all(0), 0, shares)
    r_hat, size, error = diagnose_moments(varying, varying * (1 - varying), run.half)
    most = 2.0 * run.half * run.chains
    r_hat = r_hat.max(0, initial=1)
    figures = {
        "log_partition": jnp.nan,
        "r_hat": r_hat,
        "effective_sample_size": size.min(0, initial=most),
        "standard_error": error.max(0, initial=1 / most),
    }
    figures = {
        name: jnp.where(possible, x, jnp.nan).astype(shares.dtype) for name, x in figures.items()
    }
    figures["ok"] = (r_hat < _MIXED) & (2 * record.found >= run.chains)
    draws = jnp.where(possible, by_chain(record.draws)[: run.draws], MISSING)
    return jnp.where(possible, shares.mean(0), jnp.nan), figures, draws


def _infer(run: _Run, field: Field, given: Given) -> Answer:
    values, figures, _ = _summary(run, field, given)
    total, ok = figures.pop("log_partition"), figures.pop("ok")
    return Answer(total, ok, _counted(values, (field.unary, field.tables)), diagnostics=figures)


def _sample(run: _Run, field: Field, given: Given) -> Answer:
    _, figures, draws = _summary(run, field, given)
    return Answer(ok=jnp.broadcast_to(figures["ok"], (run.draws, len(field.offset))), states=draws)


def _mode(run: _Run, field: Field, given: Given) -> Answer:
    """It is `ok` if a second chain found as good an assignment."""
    stages, readout = given.shared
    chains = Chains.of(lax.stop_gradient(field), stages, run.chains)
    record = _recorded(run, chains, readout, given.key, cool=True)
    scores = chains.scores(record.states)
    rows = jnp.arange(scores.shape[1])
    agreed = jnp.isclose(scores, scores.max(0), rtol=1e-6, atol=1e-5).sum(0) > 1
    best = record.states[:, scores.argmax(0) * len(rows) + rows]
    return batching.scored(field, best, agreed & (2 * record.found >= run.chains))


@jax.custom_jvp
def _counted(values: Array, potentials: Any) -> Array:
    """`values`, with an error in place of the derivative of zero that counts would have."""
    return values


@_counted.defjvp
def _(primals: Any, tangents: Any) -> NoReturn:
    raise ValueError(
        "The marginals from Gibbs are counts, and have no derivative. Use BeliefPropagation or "
        "MeanField, or pass the model through jax.lax.stop_gradient."
    )
