"""A dynamic network of Gaussian variables as a function of the last state and of unit noise."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pgm_jax._src.data.variables import Discrete, Real, names_of
from pgm_jax._src.model.dynamic import conditionals
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.model.dynamic.steps import Values
from pgm_jax._src.model.dynamic.template import Rule, Template, current


class Vectors(NamedTuple):
    """Which variables are joined into which vector, and how large each is.

    A step gives the `observed` variables and then the `state`, whose first are those `carried`.
    Each of the `noisy` variables has a unit normal for each of its coordinates.
    """

    observed: tuple[Real, ...]
    state: tuple[Real, ...]
    carried: tuple[Real, ...]
    noisy: tuple[Real, ...]


def vectors_of(template: Template, given: Iterable[str], keep: Iterable[str] = ()) -> Vectors:
    """The vectors for this evidence, with the variables `keep` in the state."""
    own = [rule.child for rule in template.later if isinstance(rule.child, Real)]
    given, keep = set(given), set(map(current, keep))
    carried = tuple(v for v in own if v in template.carried)
    return Vectors(
        tuple(v for v in own if v.name in given),
        (*carried, *(v for v in own if v.name in keep and v not in carried)),
        carried,
        tuple(v for v in own if v.name in given | keep or template.has_children(v.name)),
    )


def size_of(variables: Iterable[Real]) -> int:
    """The length of the vector that joins them."""
    return sum(variable.size for variable in variables)


def places(variables: Sequence[Real], names: Iterable[str]) -> np.ndarray:
    """Where the coordinates of those named lie in the vector that joins `variables`."""
    owners = [variable.name for variable in variables for _ in range(variable.size)]
    found = [place for name in names for place, owner in enumerate(owners) if owner == name]
    return np.array(found, int)


def joined(
    variables: Sequence[Real], values: Mapping[str, Array], leading: tuple[int, ...]
) -> Array:
    """The values, which have these leading axes, side by side."""
    parts = [values[v.name].reshape(*leading, v.size) for v in variables]
    return jnp.concatenate([jnp.zeros((*leading, 0)), *parts], -1)


def parted(variables: Sequence[Real], vector: Array) -> Values:
    """The inverse of `joined`. Any further coordinates are left out."""
    ends = np.cumsum([variable.size for variable in variables], dtype=int)
    return {
        v.name: vector[..., end - v.size : end].reshape(*vector.shape[:-1], *v.shape)
        for v, end in zip(variables, ends, strict=True)
    }


def advance(
    model: DynamicNetwork,
    vectors: Vectors,
    rules: Sequence[Rule],
    state: Float[Array, " state"],
    noise: Float[Array, " noise"],
    inputs: Values,
) -> Float[Array, " observed+state"]:
    """One slice of one sequence."""
    values = slice_values(model, vectors, rules, state, noise, inputs)
    return joined((*vectors.observed, *vectors.state), values, ())


def slice_values(
    model: DynamicNetwork,
    vectors: Vectors,
    rules: Sequence[Rule],
    state: Float[Array, " state"],
    noise: Float[Array, " noise"],
    inputs: Values,
) -> Values:
    """The inputs, the `.prev` variables and the `noisy` ones of one slice, by name."""
    values = inputs | parted([variable.prev for variable in vectors.carried], state)
    units = parted(vectors.noisy, noise)
    for rule in rules:
        if isinstance(rule.child, Real) and rule.child.name in units:
            parents = [values[name] for name in names_of(rule.parents)]
            mean, root = conditionals.gaussian(model._network[rule.key], parents)
            value = mean + jnp.sum(root * units[rule.child.name].ravel(), -1)
            values[rule.child.name] = value.reshape(rule.child.shape)
    return values


class Forms(NamedTuple):
    """The children whose rules are not Gaussian, are not linear, or have matrices that vary.

    `heteroscedastic` ones compute their noise from a parent that is no input.
    """

    other: tuple[str, ...]
    nonlinear: tuple[str, ...]
    varying: tuple[str, ...]
    heteroscedastic: tuple[str, ...]


def forms_of(model: DynamicNetwork) -> Forms:
    """What kinds of rule a model has, found without any array operation."""
    leaves, structure = jax.tree.flatten(model)
    return _forms(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))


@functools.lru_cache(maxsize=256)
def _forms(structure: Any, leaves: tuple[Any, ...]) -> Forms:
    other, nonlinear, varying, heteroscedastic = {}, {}, {}, {}

    def inspect(model: DynamicNetwork) -> None:
        template = model._template
        for rule in (*template.first, *template.later):
            cpd, name = model._network[rule.key], rule.child.name
            if not conditionals.is_gaussian(cpd):
                other[name] = None
            elif cpd._is_linear:
                if any(isinstance(parent, Discrete) for parent in rule.parents):
                    varying[name] = None
            elif all(map(template.is_input, names_of(rule.parents))):
                varying[name] = None
            else:
                nonlinear[name] = None
                states = [not template.is_input(parent.name) for parent in rule.parents]
                if conditionals.noise_reads(cpd, states):
                    heteroscedastic[name] = None

    jax.eval_shape(inspect, structure.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in leaves))
    return Forms(tuple(other), tuple(nonlinear), tuple(varying), tuple(heteroscedastic))
