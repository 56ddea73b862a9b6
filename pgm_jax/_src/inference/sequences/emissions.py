"""The moments of a Real variable that is a mixture over its discrete parents."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from pgm_jax._src.data.variables import PREVIOUS, Discrete, names_of
from pgm_jax._src.inference.sequences.belief import Question
from pgm_jax._src.lowering.sequences.chain import arguments
from pgm_jax._src.lowering.sequences.steps import any_gaps, gaps, shifted
from pgm_jax._src.model.dynamic.template import Rule, current
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.numerics.weights import weighted_means


def moments(
    question: Question, name: str, probs: Callable[[Question, tuple[str, ...]], Array]
) -> tuple[Array, Array]:
    """The mean and covariance `(time, batch, ...)`, given a way to find the parents' joint.

    They are NaN at a gap whose Real parents have gaps too.
    """
    model, steps = question.model, question.steps
    template = model.template
    if name.endswith(PREVIOUS):
        mean, cov = moments(question, current(name), probs)
        return shifted(mean, mean[0]), shifted(cov, cov[0])
    values = (steps.unobserved(template) if question.when == "predicted" else steps).values
    value, leading = values[name], steps.active.shape
    event = value.shape[2:]
    if template.is_input(name):
        return value, jnp.zeros(value.shape + event)

    def mixture(rule: Rule) -> tuple[Array, Array]:
        cpd = model.network[rule.key]
        free = [
            p for p in rule.parents if isinstance(p, Discrete) and not template.is_input(p.name)
        ]
        scope, sizes = names_of(free), [parent.cardinality for parent in free]
        parents = arguments(rule.parents, values, scope)
        own = jnp.expand_dims(value, range(1, 1 + len(scope)))
        full, size = (leading[0], *sizes, leading[1]), math.prod(event)
        own = jnp.broadcast_to(own, full + event)
        mean, cov = cpd._mean(own, parents), cpd._cov(own, parents)

        def listed(array: Array, shape: tuple[int, ...]) -> Array:
            array = jnp.moveaxis(jnp.broadcast_to(array, full + shape), len(full) - 1, 1)
            return array.reshape(*leading, math.prod(sizes), *shape)

        weights = probs(question, scope).reshape(*leading, math.prod(sizes))
        means, covs = listed(mean.reshape(*full, size), (size,)), listed(cov, (size, size))
        centre = weighted_means(weights, means)
        apart = means - centre[:, :, None]
        spread = weighted_means(weights, covs + apart[..., None] * apart[..., None, :])
        read = [values[p] for p in names_of(rule.parents) if p not in scope]
        known = ~(any_gaps(read, leading) & gaps(value, 2))
        return masked(known, centre, jnp.nan), masked(known, spread, jnp.nan)

    first, later = (
        next(r for r in rules if r.child.name == name) for rules in (template.first, template.later)
    )
    mean, cov = mixture(later)
    if first != later and not steps.resumed:
        mean, cov = (a.at[0].set(b[0]) for a, b in zip((mean, cov), mixture(first), strict=True))
    return mean.reshape(value.shape), cov.reshape(value.shape + event)
