"""Filling each variable's gaps given its parents, one step after another."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
from jax import lax
from jaxtyping import PRNGKeyArray

from pgm_jax._src.lowering.sequences.steps import Steps, Values, at_time, prepended, without_gaps
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.model.dynamic.template import Rule, Template


def completed(model: DynamicNetwork, steps: Steps, key: PRNGKeyArray) -> Values:
    """Every variable, with each gap drawn given its parents.

    This is a posterior draw if nothing that was observed descends from a gap.
    """
    time, batch = steps.active.shape

    def drawn(rules: Sequence[Rule], values: Values, key: PRNGKeyArray) -> Values:
        return slice_completed(model, rules, values, steps.given, key, (batch,))

    return _step_by_step(model.template, steps, drawn, jax.random.split(key, time))


def at_peaks(model: DynamicNetwork, steps: Steps, names: Collection[str]) -> Values:
    """These Real variables, with each gap at its most probable value given its parents."""

    def peaked(rules: Sequence[Rule], values: Values, _: None) -> Values:
        values = dict(values)
        for rule in rules:
            if (name := rule.child.name) in names:
                cpd: Any = model.network[rule.key]
                parents = [without_gaps(values[parent.name]) for parent in rule.parents]
                values[name] = cpd._peak(values[name], parents)
        return values

    found = _step_by_step(model.template, steps, peaked, None)
    return {name: found[name] for name in names}


def _step_by_step(
    template: Template,
    steps: Steps,
    filled: Callable[[Sequence[Rule], Values, Any], Values],
    keys: PRNGKeyArray | None,
) -> Values:
    def fill(rules: Sequence[Rule], values: Values, key: Any) -> tuple[Values, Values]:
        values = filled(rules, values, key)
        carried = {v.prev.name: values[v.name] for v in template.carried}
        return carried, {rule.child.name: values[rule.child.name] for rule in rules}

    def step(carried: Values, now: tuple[Values, Any]) -> tuple[Values, Values]:
        return fill(template.later, now[0] | carried, now[1])

    inputs = steps.values, keys
    carried, start = fill(template.first, *at_time(inputs, 0))
    return prepended(start, lax.scan(step, carried, at_time(inputs, slice(1, None)))[1])


def slice_completed(
    model: DynamicNetwork,
    rules: Sequence[Rule],
    values: Values,
    given: Collection[str],
    key: PRNGKeyArray,
    leading: tuple[int, ...],
) -> Values:
    """`values`, with the gaps in the children of these rules drawn in turn."""
    values = dict(values)
    for number, rule in enumerate(rules):
        cpd, name = model.network[rule.key], rule.child.name
        parents = [values[parent.name] for parent in rule.parents]
        own = jax.random.fold_in(key, number)
        values[name] = (
            cpd._fill(own, values[name], parents)
            if name in given
            else cpd._sample(own, parents, leading)
        )
    return values
