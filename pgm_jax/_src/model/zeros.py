"""How tables hold exact zeros.

A zero that is known when a table is built is structure: a static mask, called the support. Any
other is a mark in a `LogLeaf`. A zero in traced probabilities is *open*: it has a positive mark,
and the tangent of its value is that of the probability, since the logarithm has none.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pgm_jax._src.numerics.host import constant, library_of
from pgm_jax._src.numerics.leaves import MARK, STAND_IN, LogLeaf, Numbers


def host_leaf(log_values: np.ndarray, structural: bool) -> tuple[LogLeaf, np.ndarray | None]:
    """The leaf for concrete `log_values`, and their support if it is structure."""
    if structural and log_values.min(initial=0) == -np.inf:
        support = log_values > -np.inf
        return LogLeaf.of(np.where(support, log_values, 0.0)), support
    return LogLeaf.of(log_values), None


def leaf_from_probs(probs: Array) -> LogLeaf:
    """The leaf for traced probabilities, keeping the derivative at a zero."""
    zero = probs == 0
    stand_in = probs - lax.stop_gradient(probs) - STAND_IN
    values = jnp.where(zero, stand_in, jnp.log(jnp.where(zero, 1, probs)))
    return LogLeaf(values, zero.astype(values.dtype) * MARK)


def leaf_logs(leaf: LogLeaf, support: Numbers | None) -> Array:
    """The logarithms that a leaf stands for, with real -inf."""
    if support is None or (isinstance(support, np.ndarray) and support.all()):
        return leaf.logs
    logs = leaf.logs
    return library_of(support, logs).where(support, logs, -np.inf)


def open_zeros(leaf: LogLeaf) -> Array:
    """Which entries are open zeros."""
    return leaf.is_infinite & (leaf.marks > 0)


def leaf_slack(leaf: LogLeaf) -> Array:
    """Zeros, which carry the tangents of the open zeros: the true value is `exp(logs) + slack`."""
    xp = library_of(leaf.values, leaf.marks)
    return xp.where(open_zeros(leaf), leaf.values - constant(leaf.values), 0)


def normalized_rows(leaf: LogLeaf, support: Numbers | None) -> Array:
    """The log-probabilities of a leaf whose last axis is the child."""
    logs = leaf_logs(leaf, support)
    xp, peak = library_of(logs), constant(logs.max(-1, keepdims=True))
    # The slack is there for its tangent, of which NumPy has none. A row with an open zero was
    # normalised when built, so its peak is no smaller than 1 / k.
    slack = 0 if xp is np else leaf_slack(leaf) * xp.exp(-xp.maximum(peak, -30))
    return logs - peak - xp.log((xp.exp(logs - peak) + slack).sum(-1, keepdims=True))
