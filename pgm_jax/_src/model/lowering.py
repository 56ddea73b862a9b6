"""From a Bayesian network with any CPDs to factors over its Discrete variables."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.model import atoms, lowered, zeros
from pgm_jax._src.model.arrangement import DEFAULT_BUDGET, Arrangement, arranged
from pgm_jax._src.model.cpd import Parents, enumerated
from pgm_jax._src.model.gaussian_blocks import System, batched_blocks
from pgm_jax._src.model.rows import Rows, batched, completed_keys
from pgm_jax._src.numerics.gaussian.conditioning import count_atoms
from pgm_jax._src.numerics.gaussian.factors import diagonal
from pgm_jax._src.static import Static


def arrangement_for(
    network: Any, evidence: Evidence, wanted: tuple[str, ...] = (), budget: int = DEFAULT_BUDGET
) -> Arrangement:
    """The arrangement for this evidence, which raises if there is no exact one."""
    structure, soft = network._structure, tuple(sorted(evidence._log_likelihood))
    return arranged(structure, completed_keys(structure, evidence._keys), soft, wanted, budget)


class Lowering(Static):
    """The per-row factors of an arrangement, in the order of `Lowered.row_values`.

    They are the soft evidence, the `batches` of single CPDs, the `blocks`, and one number that is
    -inf in a row that cannot be used. The `maximized` Real variables are set to their most
    probable values rather than integrated out.
    """

    def __init__(self, arrangement: Arrangement, maximized: tuple[str, ...]) -> None:
        self.arrangement, self.maximized = arrangement, set(maximized)
        structure, columns = arrangement.structure, arrangement.structure.schema.columns
        scored = [
            name
            for name in arrangement.singles
            if name in columns or name in arrangement.given or name in self.maximized
        ]
        self.batches = tuple(
            batch
            for peaks in (False, True)
            for batch in batched(
                structure, [n for n in scored if self._peaks(n) == peaks], arrangement.scope
            )
        )
        self.blocks = batched_blocks(arrangement)
        families = [
            ((*arrangement.scope(name), name), True)
            if name in columns
            else (arrangement.scope(name), False)
            for batch in self.batches
            for name in batch.names
        ]
        self.factors = [((name,), False) for name in arrangement.soft] + families
        self.factors += [(b.scope, False) for blocks in self.blocks for b in blocks.blocks]
        self.factors.append(((), False))
        self.graph = self._graph()
        self.compared = {
            name
            for name in (*scored, *arrangement.block_of)
            if name in arrangement.reals and arrangement.scope(name)
        }
        """The Real variables whose densities choose among Discrete states."""
        certain = arrangement.promised | {variable.name for variable in structure.inputs}
        self.may_lack = any(parent not in certain for parent, _ in arrangement.needs)
        """Whether some row could lack a Real parent that is needed."""
        super().__init__(arrangement, maximized)

    def _peaks(self, name: str) -> bool:
        return name in self.maximized and name not in self.arrangement.promised

    def _is_whole(self, names: tuple[str, ...]) -> bool:
        """Whether these are Real with no gaps, and have no Discrete parent to choose among."""
        arrangement = self.arrangement
        family = (names[0], *arrangement.structure.parents[names[0]])
        return arrangement.promised.issuperset(names) and arrangement.reals.keys() >= set(family)

    def _graph(self) -> lowered.FactorGraph:
        structure = self.arrangement.structure
        shared, columns = structure.graph, structure.schema.columns
        sizes = shared.cardinalities.tolist()
        scopes = [tuple(columns[name] for name in scope) for scope, _ in self.factors]
        offsets = np.cumsum([0, *(math.prod(sizes[c] for c in scope) for scope in scopes)]).tolist()
        groups = list(shared.groups)
        for conditional in (False, True):
            chosen = [i for i, factor in enumerate(self.factors) if factor[1] == conditional]
            groups += lowered.grouped(
                shared.cardinalities,
                [scopes[i] for i in chosen],
                [offsets[i] for i in chosen],
                conditional=conditional,
                per_row=True,
            )
        return lowered.FactorGraph(shared.cardinalities, groups, shared.support, offsets[-1])

    def lower(
        self, network: Any, evidence: Evidence, densities: Sequence[Array] | None = None
    ) -> lowered.Lowered:
        """`densities` are those of the blocks, as (rows, configurations, blocks), if at hand."""
        rows = Rows(network, evidence)
        soft = lowered.soft_values(evidence)
        parts = [soft.reshape(rows.count, soft.shape[-1])]
        for batch in self.batches:
            score = _peak_factor if self._peaks(batch.names[0]) else _factor
            score = _whole_factor if self._is_whole(batch.names) else score
            parts.append(jnp.moveaxis(rows.each(score, batch), 0, 1))
        if densities is None:
            densities = [
                blocks.each(functools.partial(_density, blocks.mask(maximized)), rows)
                for blocks in self.blocks
                for maximized in [list(self.maximized - self.arrangement.promised)]
            ]
        parts += [density.mT for density in densities]
        parts.append(jnp.where(self.invalid(rows) | self.gaps(rows).any(-1), -jnp.inf, 0))
        flat = [part.reshape(rows.count, math.prod(part.shape[1:])) for part in parts]
        found = lowered_with(network, self.graph, rows.unflattened(jnp.concatenate(flat, -1)))
        stacks = atoms.stacks_holding(network, self.compared)
        return atoms.ranked_rows(found, stacks, lambda: self._count_atoms(rows), evidence)

    def _count_atoms(self, rows: Rows) -> Float[Array, "*batch row_entries"]:
        """At each entry, how many coordinates are scored by an atom instead of a density."""
        nothing = jnp.zeros((rows.count, self.graph.row_size))
        singles, joint = self.split(nothing)
        parts = []
        for batch, counts in zip(self.batches, singles, strict=True):
            if batch.names[0] in self.compared:
                count = _peak_atoms if self._peaks(batch.names[0]) else atoms.count_in_factor
                counts = rows.each(count, batch)
            parts.append(jnp.moveaxis(counts, 0, 1))
        for blocks, counts in zip(self.blocks, joint, strict=True):
            if blocks.shape:
                maximized = blocks.mask(list(self.maximized))
                counts = blocks.each(functools.partial(_block_atoms, maximized), rows)
            parts.append(counts.mT)
        flat = jnp.concatenate([x.reshape(rows.count, math.prod(x.shape[1:])) for x in parts], -1)
        start = sum(rows.schema.of_states(name).cardinality for name in self.arrangement.soft)
        return rows.unflattened(nothing.at[:, start : start + flat.shape[1]].set(flat))

    def split(self, row_values: Float[Array, "rows entries"]) -> tuple[list[Array], list[Array]]:
        """Entries by batch, as (members, rows, *scope), and by blocks, as (rows, scope, blocks)."""
        schema, count = self.arrangement.structure.schema, len(row_values)
        sizes = dict(zip(schema.columns, schema.cardinalities.tolist(), strict=True))
        position = len(self.arrangement.soft)
        start, parts = sum(sizes[name] for name in self.arrangement.soft), []
        for members in [len(b.names) for b in self.batches] + [len(b.blocks) for b in self.blocks]:
            shape = (members, *(sizes[name] for name in self.factors[position][0]))
            parts.append(row_values[:, start : start + math.prod(shape)].reshape(count, *shape))
            position, start = position + members, start + math.prod(shape)
        singles, blocks = parts[: len(self.batches)], parts[len(self.batches) :]
        flat = [x.reshape(*x.shape[:2], math.prod(x.shape[2:])).mT for x in blocks]
        return [x.swapaxes(0, 1) for x in singles], flat

    def gaps(self, rows: Rows) -> Bool[Array, "rows needs"]:
        """Where a Real parent in `Arrangement.needs` is missing although its value is needed."""
        arrangement = self.arrangement
        if not self.may_lack:
            return jnp.zeros((rows.count, 0), bool)
        parents = [parent for parent, _ in arrangement.needs]
        users = list(dict.fromkeys(name for _, names in arrangement.needs for name in names))
        real = [n for n in users if n in arrangement.reals and n not in self.maximized]
        # One more column is true throughout, for the users that always matter.
        seen = jnp.pad(
            self._any(rows, real, lambda x: ~jnp.isnan(x)), ((0, 0), (0, 1)), constant_values=True
        )
        places = {name: i for i, name in enumerate(real)}
        edges = [
            (i, places.get(n, len(real))) for i, (_, ns) in enumerate(arrangement.needs) for n in ns
        ]
        need, user = np.array(edges, np.int32).reshape(-1, 2).T
        needed = jnp.zeros((rows.count, len(parents)), bool).at[:, need].max(seen[:, user])
        return needed & self._any(rows, parents, jnp.isnan)

    def invalid(self, rows: Rows) -> Bool[Array, " rows"]:
        """The rows with a gap in an input or a promised value, or with an infinite value."""
        arrangement, schema = self.arrangement, rows.schema
        inputs = [variable.name for variable in arrangement.structure.inputs]
        used = [*(parent for parent, _ in arrangement.needs), *arrangement.block_of]
        whole = [n for n in inputs if n in arrangement.reals] + [
            n for n in used if n in arrangement.promised
        ]
        columns = np.array([schema.columns[name] for name in inputs if name in schema.columns], int)
        invalid = (rows.indices[:, columns] < 0).any(-1)
        invalid |= ~jnp.isfinite(rows.coordinates(dict.fromkeys(whole))).all(-1)
        invalid |= jnp.isinf(rows.coordinates(n for n in used if n in arrangement.given)).any(-1)
        return invalid

    def _any(self, rows: Rows, names: Sequence[str], test: Any) -> Bool[Array, "rows names"]:
        """Whether any coordinate of each of these variables passes the test."""
        sizes = np.array([self.arrangement.reals[name].size for name in names], int)
        if len(names) <= 8:
            passed = [test(rows.coordinates([name])).any(-1, keepdims=True) for name in names]
            return jnp.concatenate([jnp.zeros((rows.count, 0), bool), *passed], -1)
        owners = np.repeat(np.arange(len(names)), sizes)
        return (
            jnp.zeros((rows.count, len(names)), bool)
            .at[:, owners]
            .max(test(rows.coordinates(names)))
        )


lowering = functools.lru_cache(maxsize=256)(Lowering)


def lowered_with(network: Any, graph: lowered.FactorGraph, row_values: Array) -> lowered.Lowered:
    """These row factors and the shared ones, whose entries start with those of the tables."""
    tables = network._table_leaf
    stacks = [stack for stack in network._stacks if stack._is_tabular]
    entries = [jax.vmap(lambda cpd: cpd._entries())(stack).ravel() for stack in stacks]
    more = (0, sum(part.size for part in entries))
    return lowered.Lowered(
        graph,
        jnp.concatenate([network._structure.layout.log_probs(tables), *entries]),
        jnp.pad(zeros.leaf_slack(tables), more),
        jnp.pad(zeros.open_zeros(tables), more),
        row_values,
    )


def _factor(cpd: Any, value: Array, parents: Parents) -> Array:
    discrete = jnp.issubdtype(value.dtype, jnp.integer)
    table = cpd._log_factor(None if discrete else value, parents)
    return jnp.broadcast_to(table, (len(value), *table.shape[1:]))


def _whole_factor(cpd: Any, value: Array, parents: Parents) -> Array:
    """This leaves out the code for gaps in a vector, which takes seconds to compile."""
    return cpd._log_prob(value, parents)


def _peak_factor(cpd: Any, value: Array, parents: Parents) -> Array:
    given, shape = enumerated(cpd.parents, parents)
    table = cpd._log_marginal(jax.lax.stop_gradient(cpd._peak(value[:, None], given)), given)
    return jnp.broadcast_to(table, (len(value), math.prod(shape)))


def _peak_atoms(cpd: Any, value: Array, parents: Parents) -> Array:
    """A gap that is set to its most probable value is scored as a known one is."""
    return atoms.count_in_factor(cpd, jnp.zeros_like(value), parents)


def _block_atoms(maximized: np.ndarray, system: System) -> Array:
    depends = (system.weights != 0) | (system.factor != 0)
    return count_atoms(diagonal(system.factor) == 0, depends, system.known | maximized)


def _density(maximized: np.ndarray, system: System) -> Array:
    """The log-density of what is known, and of the `maximized` coordinates at their mean."""
    conditioned = system.conditioned()
    if not maximized.any():
        return conditioned.log_density
    peak = system._replace(value=conditioned.mean, known=system.known | maximized)
    return peak.conditioned().log_density
