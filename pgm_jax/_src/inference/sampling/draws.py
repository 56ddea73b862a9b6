"""Draws are held as evidence, whose batch axis counts them."""

import dataclasses
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pgm_jax._src.data.evidence import Evidence, ObservationPattern
from pgm_jax._src.data.states import MISSING


def repeated(row: Evidence, count: int) -> Evidence:
    """Copies of one row."""
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape)), row)


def observed_names(evidence: Evidence) -> set[str]:
    """The variables that have a value in every row."""
    return set(evidence.pattern.names(evidence.pattern.observed))


def with_values(
    evidence: Evidence, values: Mapping[str, Array], promised: Iterable[str] = ()
) -> Evidence:
    """With these values, which have its batch axes, in place of any that it had."""
    schema, indices, reals = evidence.pattern.schema, evidence.index_array, dict(evidence.reals)
    states = [name for name in values if name in schema.columns]
    reals |= {name: value for name, value in values.items() if name not in schema.columns}
    if states:
        columns = [schema.columns_of(name).ravel() for name in states]
        parts = [
            values[name].reshape(*evidence.batch_shape, len(own))
            for name, own in zip(states, columns, strict=True)
        ]
        given = jnp.concatenate(parts, -1).astype(indices.dtype)
        indices = jnp.asarray(indices).at[..., np.concatenate(columns)].set(given)
    keys = ObservationPattern.of(
        schema, {*evidence, *values}, observed_names(evidence).union(promised)
    )
    return dataclasses.replace(evidence, pattern=keys, index_array=indices, reals=reals)


def is_missing(values: Array) -> Array:
    """The gaps in states or in numbers."""
    return values == MISSING if jnp.issubdtype(values.dtype, jnp.integer) else jnp.isnan(values)
