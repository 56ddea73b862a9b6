"""What the solvers for sequences ask of a Gaussian distribution, whichever kind of CPD it is."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pgm_jax._src.data.variables import Discrete, event_of
from pgm_jax._src.model.cpd import CPD
from pgm_jax._src.model.family_cpd import block_diagonal
from pgm_jax._src.numerics.families.normal import Gaussian


def is_gaussian(cpd: CPD) -> bool:
    """Whether the child is Gaussian given its parents."""
    return cpd._is_linear or issubclass(getattr(cpd, "family", object), Gaussian)


def gaussian(
    cpd: Any, parents: Sequence[Array]
) -> tuple[Float[Array, " size"], Float[Array, "size size"]]:
    """The mean of the flattened child and the triangular root of its covariance, for one row."""
    if not cpd._is_linear:
        _, mean, blocks = cpd._distribution(parents)._linear
        return mean.ravel(), block_diagonal(blocks, blocks.ndim)
    pairs = list(zip(cpd.parents, parents, strict=True))
    states = tuple(value for parent, value in pairs if isinstance(parent, Discrete))
    reals = [value.ravel() for parent, value in pairs if not isinstance(parent, Discrete)]
    weights, bias, root = (part[states] for part in cpd._linear())
    joined = jnp.concatenate([jnp.zeros(0), *reals])
    return jnp.matmul(weights, joined, precision="highest") + bias, root


def noise_reads(cpd: CPD, chosen: Sequence[bool]) -> bool:
    """Whether the covariance is computed from any of the `chosen` parents, read off its trace.

    An operation counts as reading all its arguments, so True does not prove a dependence.
    """
    parents = [
        jnp.zeros(event_of(p), int if isinstance(p, Discrete) else float) for p in cpd.parents
    ]
    trace = jax.make_jaxpr(lambda *values: gaussian(cpd, values)[1])(*parents).jaxpr
    reached = {id(value) for value, counts in zip(trace.invars, chosen, strict=True) if counts}
    for operation in trace.eqns:
        if not reached.isdisjoint(map(id, operation.invars)):
            reached.update(map(id, operation.outvars))
    return not reached.isdisjoint(map(id, trace.outvars))
