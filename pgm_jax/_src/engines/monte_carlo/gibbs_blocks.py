"""The variables that Gibbs sampling has to move together, because of zeros."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from pgm_jax._src.structure.factor_graph import FactorGraph

_LARGEST_SEED = 256
"""The most joint states of a block that is one factor."""

_LARGEST_JOIN = 64
"""The most that a block may have after it takes in another factor."""

_MOST_FACTORS = 20_000
"""Blocks are found one by one, so a group of more factors than this gets none."""


class TiedBlock(NamedTuple):
    """Variables, and their joint states that no zero rules out."""

    variables: tuple[int, ...]
    states: Int[np.ndarray, "joint variables"]

    def joined(self, other: "TiedBlock") -> "TiedBlock":
        shared = [v for v in other.variables if v in self.variables]
        fresh = [place for place, v in enumerate(other.variables) if v not in shared]
        mine, theirs = (b.states[:, list(map(b.variables.index, shared))] for b in (self, other))
        left, right = np.nonzero((mine[:, None] == theirs).all(-1))
        states = np.concatenate([self.states[left], other.states[right][:, fresh]], 1)
        return TiedBlock((*self.variables, *(other.variables[place] for place in fresh)), states)


def blocks_of(graph: FactorGraph, width: int) -> list[TiedBlock]:
    """Blocks that cover the rigid factors, each grown over its neighbours while it stays small."""
    rigid, touching = _rigid_factors(graph, width), collections.defaultdict(list)
    for number, factor in enumerate(rigid):
        for variable in factor.variables:
            touching[variable].append(number)
    blocks, covered = [], set()
    for seed, block in enumerate(rigid):
        if seed in covered:
            continue
        queue, met = list(block.variables), {seed}
        covered.add(seed)
        for variable in queue:
            for number in sorted(set(touching[variable]) - met):
                met.add(number)
                wider = block.joined(rigid[number])
                if 0 < len(wider.states) <= max(_LARGEST_JOIN, len(block.states)):
                    queue += wider.variables[len(block.variables) :]
                    block = wider
                    covered.add(number)
        blocks.append(block)
    return blocks


def _rigid_factors(graph: FactorGraph, width: int) -> list[TiedBlock]:
    """Those that changes of one variable cannot cross, and those over auxiliary variables."""
    found, zeros = [], np.concatenate([[0], np.cumsum(~graph.support)])
    for group in graph.groups:
        size, axes = int(np.prod(group.shape)), np.flatnonzero(np.array(group.shape) > 1)
        if group.per_row or len(axes) < 2:
            continue
        rows = np.flatnonzero(zeros[group.offsets + size] > zeros[group.offsets])
        for row in rows if len(rows) <= _MOST_FACTORS else ():
            start, scope = group.offsets[row], group.scopes[row, axes]
            support = graph.support[start : start + size].reshape(group.shape).squeeze()
            small = 0 < support.sum() <= _LARGEST_SEED
            if small and (scope.max() >= width or not _is_connected(support)):
                found.append(TiedBlock(tuple(scope.tolist()), np.argwhere(support)))
    return found


def _is_connected(support: Bool[np.ndarray, "*states"]) -> bool:
    reached, count = np.zeros_like(support), 0
    reached.flat[support.argmax()] = True
    while count < (count := reached.sum()):
        for axis in range(support.ndim):
            reached = reached.any(axis, keepdims=True) & support
    return bool(count == support.sum())
