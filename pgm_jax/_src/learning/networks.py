"""The parameters of Bayesian and Markov networks, read and replaced alike."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.markov_network import MarkovNetwork
from pgm_jax._src.numerics.leaves import LogLeaf, immovable

Network = BayesianNetwork | MarkovNetwork


def groups_of(network: Network) -> tuple[Any, ...]:
    """The distributions that are not tables, in groups of one kind and shape."""
    return network._structure.groups if isinstance(network, BayesianNetwork) else ()


def stacks_of(network: Any) -> tuple[Any, ...]:
    """For each group, one distribution with a leading axis over the owners of its parameters."""
    return tuple(network._stacks) if groups_of(network) else ()


def templates_of(network: Network) -> tuple[Any, ...]:
    """For each group, a nameless distribution with shapes in place of arrays."""
    return tuple(group.kind.template for group in groups_of(network))


def other_names(network: Network) -> list[str]:
    """The children of all the groups."""
    return [name for group in groups_of(network) for name in group.names]


def log_entries(network: Network) -> Float[Array, " entries"]:
    """The logarithm of every table entry."""
    if isinstance(network, MarkovNetwork):
        return network._log_values()
    return network._structure.layout.log_probs(network._table_leaf)


def with_parameters(network: Any, tables: Array, stacks: Sequence[Any] = ()) -> Any:
    """The same structure around other log-tables and, if they are given, other stacks."""
    return _with_leaves(network, LogLeaf.of(tables), stacks)


def held_parameters(
    network: Network, frozen_entries: Array | np.ndarray, frozen_others: Sequence[str]
) -> Any:
    """The same tree with boolean leaves, true at the zeros and at what is frozen."""
    tables, stacks = immovable((network._table_leaf, stacks_of(network)))
    entries = tables.values | frozen_entries | ~network._structure.layout.support
    held = _with_leaves(network, LogLeaf(entries, tables.marks), stacks)
    if frozen_others and isinstance(network, BayesianNetwork):
        return jax.tree.map(jnp.logical_or, held, network._mask(frozen_others))
    return held


def _with_leaves(network: Any, tables: LogLeaf, stacks: Sequence[Any]) -> Any:
    network = eqx.tree_at(lambda old: old._table_array, network, tables.joined())
    return network._with_stacks(stacks) if stacks else network


def picked(stacked: Any, owners: int | Sequence[int]) -> Any:
    """Some members of a stack, or of its statistics."""
    return jax.tree.map(lambda leaf: leaf[np.asarray(owners)], stacked)
