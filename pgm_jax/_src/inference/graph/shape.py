"""A model's graph, by name and by number."""

import functools
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pgm_jax._src.data.variables import Discrete, Names, names_of
from pgm_jax._src.model.bayesian_network import BayesianNetwork, Network
from pgm_jax._src.model.markov_network import MarkovNetwork
from pgm_jax._src.model.plates.unrolling import elements_of
from pgm_jax._src.structure.elimination import Scopes

if TYPE_CHECKING:
    import networkx as nx


class Shape:
    """The variables of a model, numbered in their order, and the scopes of its factors.

    Plates are unrolled, and a plated variable or a slice stands for its elements.
    """

    def __init__(self, model: Network) -> None:
        if not isinstance(model, Network):
            raise TypeError(
                f"Expected a BayesianNetwork or a MarkovNetwork, not {type(model).__name__}. "
                "For a DynamicNetwork, pass model.unroll(length)."
            )
        self.model, self._schema = model.unroll(), model.schema
        self.names = names_of(self.model.variables)
        self.numbers = {name: number for number, name in enumerate(self.names)}

    @functools.cached_property
    def parents(self) -> dict[str, list[str]]:
        """Of every variable of a Bayesian network."""
        if not isinstance(self.model, BayesianNetwork):
            raise TypeError("A Markov network has no directions. Use pgm.graph.separated.")
        parents: dict[str, list[str]] = {name: [] for name in self.names}
        for parent, child in self.model.edges:
            parents[child].append(parent)
        return parents

    @functools.cached_property
    def scopes(self) -> Scopes:
        """The variables of each factor, or of each family."""
        if isinstance(self.model, MarkovNetwork):
            return self.model.structure.layout.columns
        families = self.parents.items()
        return [[self.numbers[name] for name in (*above, child)] for child, above in families]

    @property
    def sizes(self) -> list[int]:
        """What each variable weighs in an order. A real one counts as a binary one."""
        return [v.cardinality if isinstance(v, Discrete) else 2 for v in self.model.variables]

    def known(self, variables: Names) -> tuple[str, ...]:
        """Names that are checked to be the model's."""
        if self._schema.plated:
            return elements_of(self._schema).of(names_of(variables))
        return tuple(self.model.variable(name).name for name in names_of(variables))

    def named(self, numbers: Iterable[int]) -> tuple[str, ...]:
        """A set of variables, in the order of the model."""
        return tuple(self.names[number] for number in sorted(numbers))

    def joined(self, groups: Iterable[Iterable[int]]) -> "nx.Graph":
        """The graph in which each group is a clique."""
        import networkx as nx

        graph = nx.Graph()
        graph.add_nodes_from((v.name, {"variable": v}) for v in self.model.variables)
        for group in groups:
            graph.add_edges_from(itertools.combinations(self.named(group), 2))
        return graph
