"""Gibbs sampling."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.inference.diagnostics import diagnose_moments
from pgm_jax._src.inference.fields import running
from pgm_jax._src.inference.fields.chains import Chains, States
from pgm_jax._src.inference.fields.field import Field
from pgm_jax._src.inference.fields.readout import Readout, readout_of
from pgm_jax._src.inference.fields.running import FieldSolver, Given, Task
from pgm_jax._src.inference.fields.stages import stages_of
from pgm_jax._src.inference.marginals import Marginals, Tables, tables
from pgm_jax._src.inference.options import checked_count
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Key, Query
from pgm_jax._src.model.lowered import FactorGraph

_MIXED = 1.05
"""The largest R-hat of chains that count as mixed."""

_HOTTEST, _COLDEST = 0.02, 1000.0
"""The powers of the field at which the warm-up starts, and the search for a mode ends."""


@final
class Gibbs(FieldSolver):
    """Redraw each variable given the others, in many chains at once.

    Variables that share no factor are redrawn in parallel. Those tied by the structural zeros of
    a deterministic table are redrawn as a block. Chains start uniformly at random, and are
    annealed over the first half of the warm-up. `ok` says that the largest R-hat is under 1.05.

    `sample` thins the same chains, and `mode` goes on cooling them and takes the best. There is
    no estimate of log Z, and nothing is differentiable but the score of a mode.

    Args:
        samples: The sweeps of each chain after its warm-up.
        chains: How many. A chain takes little memory, since only its counts are kept.
        warmup: The sweeps that are thrown away.

    >>> seen = {"xray": "yes", "dysp": "yes"}
    >>> posterior = pgm.infer(pgm.examples.asia(), seen, pgm.Gibbs(), key=jax.random.key(0))
    >>> round(float(posterior.probs("either")[0]), 1), bool(posterior.ok)
    (0.7, True)
    """

    samples: int = eqx.field(static=True)
    chains: int = eqx.field(static=True)
    warmup: int = eqx.field(static=True)

    def __init__(self, *, samples: int = 1000, chains: int = 32, warmup: int = 500) -> None:
        self.samples = checked_count(samples, "samples", 4)
        self.chains = checked_count(chains, "chains", 2)
        self.warmup = checked_count(warmup, "warmup", 0)

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> NoReturn:
        raise ValueError(
            "Gibbs has no estimate of log Z, so it cannot serve log_partition or log_prob. Use "
            "BeliefPropagation, MeanField or ImportanceSampling."
        )

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        graph, layout = running.graph_of(self, model, evidence), tables(model._schema, query, joint)
        values, figures = self._run(_infer, graph, model, evidence, key, layout)
        return Posterior(Marginals(layout, values), **figures)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        graph = running.graph_of(self, model, evidence)
        running.refuse_marginal_map(self, model, evidence, over)
        found = self._run(_mode, graph, model, evidence, key, tables(model._schema, (), ()))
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
        layout = tables(model._schema, None, ())
        found = self._run(_sample, graph, model, evidence, key, layout, math.prod(shape))
        return running.assignment(evidence, found, shape)

    def _run(
        self,
        work: Callable,
        graph: FactorGraph,
        model: Any,
        evidence: Evidence,
        key: Key,
        layout: Tables,
        draws: int = 0,
    ) -> Any:
        kept = math.ceil(draws / self.chains)
        run = _Run(self.chains, self.warmup, math.ceil(max(self.samples, kept) / 2), kept, draws)
        stages = stages_of(graph, model._schema.width, self.chains)
        given = Given((stages, readout_of(layout)), key=running.needed(self, key))
        return running.run(Task(work, run, self.chains), graph, model, evidence, given)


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


def _infer(run: _Run, field: Field, given: Given) -> tuple[Array, dict]:
    values, figures, _ = _summary(run, field, given)
    return _counted(values, (field.unary, field.tables)), figures


def _sample(run: _Run, field: Field, given: Given) -> tuple[Array, Array]:
    _, figures, draws = _summary(run, field, given)
    return draws, jnp.broadcast_to(figures["ok"], (run.draws, len(field.offset)))


def _mode(run: _Run, field: Field, given: Given) -> tuple:
    """It is `ok` if a second chain found as good an assignment."""
    stages, readout = given.shared
    chains = Chains.of(lax.stop_gradient(field), stages, run.chains)
    record = _recorded(run, chains, readout, given.key, cool=True)
    scores = chains.scores(record.states)
    rows = jnp.arange(scores.shape[1])
    agreed = jnp.isclose(scores, scores.max(0), rtol=1e-6, atol=1e-5).sum(0) > 1
    best = record.states[:, scores.argmax(0) * len(rows) + rows]
    return running.scored(field, best, agreed & (2 * record.found >= run.chains))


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
