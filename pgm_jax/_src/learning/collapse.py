"""Noticing that EM has shrunk a Gaussian to a point, where the likelihood has no bound."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import PREVIOUS, Discrete
from pgm_jax._src.learning.networks import stacks_of
from pgm_jax._src.model.bayesian_network import Network
from pgm_jax._src.model.dynamic.template import INITIAL
from pgm_jax._src.numerics.leaves import is_log_leaf


def has_collapsed(
    before: Sequence[Network], after: Sequence[Network], data: Evidence, first: Array
) -> Bool[Array, ""]:
    """Whether a scale has become zero.

    After the `first` step a zero may be the data's own, as that of a constant column is. It is not
    if only some states of a hidden parent have it: those have each seized on a row.
    """
    found = jnp.array(False)
    for old, new in zip(before, after, strict=True):
        pairs = zip(_zero_scales(old, data), _zero_scales(new, data), strict=True)
        for (earlier, _), (zeros, seized) in pairs:
            found |= jnp.any(~earlier & jnp.where(first, seized, zeros))
    return found


def _zero_scales(network: Network, data: Evidence) -> Iterator[tuple[Array, Array]]:
    """For each stack of Gaussians its zero scales, and those that depend on a hidden state."""
    for group, stack in zip(network.structure.groups, stacks_of(network), strict=True):
        if not stack._is_linear:
            continue
        hidden = np.array([_has_hidden_state(network, name, data) for name in group.owner_names])
        states = tuple(range(1, 1 + sum(isinstance(p, Discrete) for p in stack.parents)))
        for leaf in filter(is_log_leaf, jax.tree.leaves(stack, is_log_leaf)):
            zeros = leaf.is_infinite
            uneven = zeros & ~zeros.all(states, keepdims=True)
            yield zeros, uneven & hidden.reshape(-1, *[1] * (zeros.ndim - 1))


def _has_hidden_state(network: Network, child: str, data: Evidence) -> bool:
    parents = network.structure.parents[child]
    names = [name for name in parents if isinstance(network.schema[name], Discrete)]
    return any(name.removesuffix(PREVIOUS).removesuffix(INITIAL) not in data for name in names)
