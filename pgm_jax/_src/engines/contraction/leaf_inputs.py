"""Filling a program's leaves from a lowered model and rows of evidence."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pgm_jax._src.cache import cached
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.engines.contraction.problem import CutFactor
from pgm_jax._src.engines.contraction.program import Program
from pgm_jax._src.engines.contraction.semirings import Semiring
from pgm_jax._src.lowering.lowered import OPEN_ZERO
from pgm_jax._src.numerics.arrays import take
from pgm_jax._src.numerics.semiring import finite_or_zero


class Inputs(NamedTuple):
    """The live entries of the leaves for one tile, as logarithms.

    An entry equal to `OPEN_ZERO` is a zero whose tangent is that of its value, not of its log.
    """

    shared: Float[Array, " shared"]
    per_row: Float[Array, "entries rows"]
    states: Int[Array, "columns rows"]


class Normalized(NamedTuple):
    """The logarithms of `Inputs`, with real -inf, less the peak of each table."""

    shared: Array
    per_row: Array
    states: Array
    offset: Float[Array, " rows"]
    """The sum of the peaks."""
    peaks: tuple[Array, Array]
    """What was taken from each shared and each per-row entry."""
    tilt: Array | None = None
    """Logarithms to add to the indicators and the units."""


class _Gather:
    """Where the entries of some factors lie, given the values of the sliced variables."""

    def __init__(self, sources: Sequence[CutFactor], entries: Sequence[np.ndarray]) -> None:
        pairs = zip(sources, entries, strict=True)
        places = [s.offset + (e if s.pattern is None else s.pattern[e]) for s, e in pairs]
        self.places = np.concatenate([np.zeros(0, int), *places]).astype(np.int32)
        self.factor = np.repeat(np.arange(len(sources)), [len(e) for e in entries])
        self.count = len(sources)
        most = max((len(source.columns) for source in sources), default=0)
        self.columns, self.strides = np.zeros((2, most, len(sources)), np.int32)
        for number, source in enumerate(sources):
            self.columns[: len(source.columns), number] = source.columns
            self.strides[: len(source.columns), number] = source.strides

    def __call__(self, values: Array, states: Array) -> Array:
        """From `(entries,)` or `(entries, rows)`, the `(wanted, rows)` that these states pick."""
        rows = states.shape[1]
        if not len(self.places):
            return jnp.zeros((0, rows), values.dtype)
        if not len(self.columns):
            return take(values, self.places)
        shifts = jnp.sum(take(states, self.columns) * self.strides[..., None], 0)
        places = self.places[:, None] + take(shifts, self.factor)
        return take(values, places if values.ndim == 1 else (places, jnp.arange(rows)))


class _Shared:
    """Where the shared factors lie. A large one is a slice, since indices would outweigh it."""

    def __init__(self, program: Program) -> None:
        sources, sparsity = program.leaves.shared, program.sparsity
        self.parts: list[slice | _Gather] = []
        for large, run in itertools.groupby(range(len(sources)), sparsity.is_large):
            leaves = list(run)
            if large:
                starts = [(sources[leaf].offset, sparsity.count(leaf)) for leaf in leaves]
                self.parts += [slice(start, start + count) for start, count in starts]
            else:
                entries = [sparsity.entries(leaf) for leaf in leaves]
                self.parts.append(_Gather([sources[leaf] for leaf in leaves], entries))

    def __call__(self, values: Array) -> Array:
        found = (values[p] if isinstance(p, slice) else take(values, p.places) for p in self.parts)
        return jnp.concatenate([values[:0], *found])

    def peaks(self, logs: Array) -> tuple[Array, Array]:
        """The sum of the peaks of the factors, and for each entry that of its own."""
        total, each, start = jnp.zeros((), logs.dtype), [logs[:0]], 0
        for part in self.parts:
            if isinstance(part, slice):
                own = logs[start : start + part.stop - part.start]
                peak = finite_or_zero(own.max())
                spread = jnp.broadcast_to(peak, own.shape)
            else:
                own = logs[start : start + len(part.places)]
                peak, spread = _peaks(own, part.factor, part.count)
            total, start = total + peak, start + len(own)
            each.append(spread)
        return total, jnp.concatenate(each)


class Feed:
    """The index arrays that fill the leaves of a program."""

    def __init__(self, program: Program) -> None:
        self.program, leaves = program, program.leaves
        counts = [len(leaves.shared), len(leaves.cut), len(leaves.per_row), len(leaves.indicators)]
        shared, cut, own, indicated = np.cumsum(counts).tolist()
        self.shared_leaves, self.row_leaves = range(shared), range(shared, own)

        def entries(start: int, stop: int) -> list[np.ndarray]:
            return [program.sparsity.entries(leaf) for leaf in range(start, stop)]

        self.shared = _Shared(program)
        self.cut = _Gather(leaves.cut, entries(shared, cut))
        self.own = _Gather(leaves.per_row, entries(cut, own))
        self.row_factor = np.concatenate([self.cut.factor, self.own.factor + len(leaves.cut)])
        self.cut_scalars, self.row_scalars = (
            _Gather(sources, [np.zeros(1, int)] * len(sources))
            for sources in (leaves.cut_scalars, leaves.row_scalars)
        )
        states = entries(own, indicated)
        self.states = np.concatenate([np.zeros(0, int), *states]).astype(np.int32)
        self.columns = np.repeat(np.array(leaves.indicators, int), [len(s) for s in states])
        self.units = sum(map(len, entries(indicated, len(leaves.scopes))))
        self.conditional = all(source.conditional for source in leaves.shared)

    def tile(
        self, entries: tuple[Array, Array], indices: Array, row_values: Array
    ) -> tuple[Inputs, Float[Array, " rows"], Bool[Array, " rows"]]:
        """The inputs, the log of the factors that have no variable left, and the valid rows.

        `entries` has all the model's, and those of the shared leaves.
        """
        problem, states, row_values = self.program.problem, indices.T, row_values.T
        lowest = np.where(problem.sliced, 0, MISSING).astype(np.int32)[:, None]
        highest = problem.graph.cardinalities[: len(states), None].astype(np.int32) - 1
        clipped = jnp.clip(states, lowest, highest)
        per_row = jnp.concatenate([self.cut(entries[0], clipped), self.own(row_values, clipped)])
        scalars = [self.cut_scalars(entries[0], clipped), self.row_scalars(row_values, clipped)]
        offset = _closed(jnp.concatenate(scalars)).sum(0)
        return Inputs(entries[1], per_row, clipped), offset, (clipped == states).all(0)

    def normalized(self, inputs: Inputs) -> Normalized:
        """Scale each table to at most one. Conditional tables are so already."""
        shared, per_row = _closed(inputs.shared), _closed(inputs.per_row)
        total, peaks = _peaks(per_row, self.row_factor, len(self.row_leaves))
        shared_peaks = jnp.zeros_like(shared)
        if not self.conditional:
            more, shared_peaks = self.shared.peaks(shared)
            total += more
        return Normalized(
            shared - shared_peaks, per_row - peaks, inputs.states, total, (shared_peaks, peaks)
        )

    def leaves(self, semiring: Semiring, logs: Normalized) -> tuple[Array, Array]:
        """The shared leaves, and the others: the per-row factors, the indicators and the units."""
        seen, dtype = take(logs.states, self.columns), logs.shared.dtype
        agrees = (seen == self.states[:, None]) | (seen == MISSING)
        indicators = jnp.where(agrees, semiring.one, semiring.zero).astype(dtype)
        units = jnp.full((self.units, seen.shape[1]), semiring.one, dtype)
        plain = jnp.concatenate([indicators, units])
        plain = plain if logs.tilt is None else plain + logs.tilt
        others = jnp.concatenate([semiring.from_logs(logs.per_row), plain])
        return semiring.from_logs(logs.shared), others

    def at_leaves(self, leaves: tuple[int, ...], tables: Array) -> Array:
        """From whole tables for these indicators and units, the live entries of all of them."""
        sparsity, first = self.program.sparsity, self.row_leaves.stop
        counts = [sparsity.count(leaf) for leaf in range(first, len(self.program.leaves.scopes))]
        starts, end, sources, targets = np.cumsum([0, *counts]), 0, [], []
        for leaf in leaves:
            sources.append(end + sparsity.entries(leaf))
            targets.append(np.arange(*starts[leaf - first : leaf - first + 2]))
            end += self.program.entries_of((leaf,))
        found = jnp.zeros_like(tables, shape=(starts[-1], tables.shape[1]))
        return found.at[np.concatenate(targets)].add(take(tables, np.concatenate(sources)))


feed_for = cached(Feed)


def _closed(entries: Array) -> Array:
    return jnp.where(entries == OPEN_ZERO, -jnp.inf, entries)


def _peaks(logs: Array, factor: np.ndarray, count: int) -> tuple[Array, Array]:
    logs = jax.lax.stop_gradient(logs)
    peaks = finite_or_zero(jax.ops.segment_max(logs, factor, count, indices_are_sorted=True))
    return peaks.sum(0), take(peaks, factor)
