"""Which variables may be updated at once, and in what order."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Array

from pgm_jax._src.cache import cached
from pgm_jax._src.engines.message_passing.layout import host_edge_index, on_device
from pgm_jax._src.structure.factor_graph import FactorGraph


class Schedule:
    """The factors over several variables, numbered bundle by bundle. All is found on first use."""

    def __init__(self, graph: FactorGraph) -> None:
        self.edge_index = host_edge_index(graph)
        self.firsts = np.cumsum([0, *(bundle.count for bundle in self.edge_index.bundles)])

    @functools.cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the variable of each edge of the factor graph, sorted by factor."""
        factors, variables = [np.zeros(0, int)], [np.zeros(0, np.int32)]
        for first, bundle in zip(self.firsts, self.edge_index.bundles, strict=False):
            factor, axis = np.nonzero(self.edge_index.spare != bundle.variables.T)
            factors.append(first + factor)
            variables.append(bundle.variables[axis, factor])
        return np.concatenate(factors), np.concatenate(variables)

    @functools.cached_property
    def colours(self) -> np.ndarray:
        """A colour for each variable. Those of one colour share no factor."""
        factors, variables = self.edges
        return coloured(listed_by(variables, factors, self.edge_index.spare + 1), self.firsts[-1])

    @functools.cached_property
    def device_colours(self) -> Array:
        return on_device(self.colours)

    @property
    def levels(self) -> np.ndarray:
        """A round for each variable, breadth first. Those of one round share no factor."""
        return self._search[0]

    @functools.cached_property
    def is_forest(self) -> bool:
        edges = sum(
            np.count_nonzero(b.variables != self.edge_index.spare) for b in self.edge_index.bundles
        )
        nodes = self.edge_index.spare + 1 + self.firsts[-1]
        return bool(edges < nodes and edges == nodes - self._search[1])

    @functools.cached_property
    def _search(self) -> tuple[np.ndarray, int]:
        """The levels, and the number of connected components."""
        (factors, variables), count = self.edges, self.edge_index.spare + 1
        touching = list(listed_by(variables, factors, count))
        scopes = list(listed_by(factors, variables, self.firsts[-1]))
        levels, latest, seen, roots = [0] * count, [-1] * len(scopes), [False] * count, 0
        for root in range(count):
            if seen[root]:
                continue
            queue, seen[root], roots = [root], True, roots + 1
            for variable in queue:
                own = touching[variable]
                levels[variable] = 1 + max((latest[factor] for factor in own), default=-1)
                for factor in own:
                    for other in scopes[factor] if latest[factor] < 0 else ():
                        if not seen[other]:
                            seen[other] = True
                            queue.append(other)
                    latest[factor] = levels[variable]
        return np.array(levels, np.int32), roots


schedule_of = cached(Schedule)


def listed_by(owners: np.ndarray, items: np.ndarray, count: int) -> Iterable[list[int]]:
    """The items of each of `count` owners."""
    flat = items[np.argsort(owners, kind="stable")].tolist()
    ends = np.cumsum(np.bincount(owners, minlength=count)).tolist()
    return (flat[start:end] for start, end in itertools.pairwise([0, *ends]))


def coloured(touching: Iterable[Sequence[int]], factors: int) -> np.ndarray:
    """Greedy colours for things that clash if they touch the same factor.

    A set of colours is the bits of an integer, so the time is linear where a graph of the clashes
    would be quadratic in the arity.
    """
    used, colours = [0] * factors, []
    for own in touching:
        taken = 0
        for factor in own:
            taken |= used[factor]
        free = ~taken & (taken + 1)
        for factor in own:
            used[factor] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.int32)
