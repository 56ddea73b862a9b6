"""The statistics of a dynamic network: counted from whole sequences, or expected."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pgm_jax._src.data.encoding import any_pattern
from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Discrete, Names, Real, names_of, shape_of
from pgm_jax._src.inference.sequences.belief import Question
from pgm_jax._src.inference.sequences.forward_backward import ForwardBackward
from pgm_jax._src.inference.sequences.kalman import Kalman
from pgm_jax._src.inference.solver import Solver
from pgm_jax._src.inference.verbs import solver_for
from pgm_jax._src.learning.learner import Learner
from pgm_jax._src.learning.network_statistics import NetworkStatistics, RowWeights
from pgm_jax._src.lowering.query import Key
from pgm_jax._src.lowering.sequences.chain import Term, chain_of, flat, row_parents
from pgm_jax._src.lowering.sequences.gaussian import places
from pgm_jax._src.lowering.sequences.steps import Steps, Values, blank, missing, steps_of
from pgm_jax._src.model.bayesian_network import Network
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.model.dynamic.template import INITIAL, Rule
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.numerics.device import sum_tiles
from pgm_jax._src.numerics.gaussian.moments import Moments
from pgm_jax._src.numerics.leaves import built
from pgm_jax._src.numerics.tally import Tally

_MOST_ROWS = 2**14
"""Bounds the length of a plain float sum."""

Found = list[tuple[str, Any]]
"""The counts or the summary of a distribution, by its name in the model's network."""


@final
class SequenceLearner(Learner[DynamicNetwork]):
    """A step is a row of the one network that holds all of a dynamic network's parameters."""

    def networks(self, model: DynamicNetwork) -> tuple[Network, ...]:
        return (model.network,)

    def rebuilt(self, model: DynamicNetwork, networks: Sequence[Any]) -> Any:
        return built(DynamicNetwork, template=model.template, network=networks[0])

    def frozen_names(self, model: DynamicNetwork, frozen: Names) -> Names:
        """`"x"` stands for both distributions of `x`, and `"x.step"` and `"x.initial"` for one."""
        template, found = model.template, []
        for name in names_of(frozen):
            owners = [n for n in template.step_names if f"{name}.".startswith(f"{n}.")]
            owner = max(owners, key=len, default=name)
            rest = name.removeprefix(owner)
            when = next((own for own in (".step", INITIAL) if f"{rest}.".startswith(f"{own}.")), "")
            first = owner + INITIAL if owner in template.initial_names else owner
            keys = {"": (owner, first), ".step": (owner,), INITIAL: (first,)}[when]
            found += [key + rest.removeprefix(when) for key in keys]
        return found

    def rows(
        self, model: DynamicNetwork, data: Evidence, weights: Array
    ) -> tuple[tuple[Evidence, RowWeights], ...]:
        if data.packing is not None:
            groups = [self.rows(model, group, weights[own]) for own, group in data.groups()]
            return jax.tree.map(lambda *parts: jnp.concatenate(parts), *groups)
        template, schema = model.template, model.network.schema
        steps = steps_of(template, data)
        values = steps.values | {n + INITIAL: steps.values[n] for n in template.initial_names}
        values |= {
            v.name: masked(steps.valid[None], values[v.name], blank(v, ())) for v in model.inputs
        }
        columns = [flat(values[variable.name])[:, None] for variable in schema.discrete]
        rows = Evidence(
            any_pattern(schema),
            jnp.concatenate([jnp.zeros((steps.active.size, 0), jnp.int32), *columns], 1),
            {variable.name: flat(values[variable.name]) for variable in schema.reals},
            {name: flat(soft) for name, soft in steps.soft.items()},
        )
        keys = dict.fromkeys(rule.key for rule in (*template.first, *template.later))
        own = {key: flat(_step_weights(model, steps, key, weights)) for key in keys}
        return ((rows, {"": flat(jnp.where(steps.active, weights, 0))} | own),)

    def expected(
        self, model: DynamicNetwork, data: Evidence, weights: Array, solver: Solver | None, key: Key
    ) -> tuple[tuple[NetworkStatistics, ...], Float[Array, " batch"]]:
        if (packing := data.packing) is not None:
            groups = [
                self.expected(model, g, weights[own], solver, key) for own, g in data.groups()
            ]
            total = functools.reduce(operator.add, (statistics for (statistics,), _ in groups))
            return (total,), packing.in_order(
                [each for _, each in groups], jnp.asarray(data.lengths)
            )
        solver, network = solver_for(model, solver), model.network
        if not isinstance(solver, ForwardBackward | Kalman):
            raise ValueError(
                f"{type(solver).__name__} gives no expected statistics of a DynamicNetwork. "
                "Leave the solver out, or use pgm.Gradient()."
            )
        solver._checked(model, data, key)
        steps = steps_of(model.template, data)
        expectation: Any = _by_kalman if isinstance(solver, Kalman) else _by_forward_backward
        found, each = expectation(solver, model, steps, weights)
        counts, summaries = jnp.zeros_like(network.log_tables), {}
        for name, part in found:
            if (number := network.structure.tables.get(name)) is not None:
                counts = counts.at[network.structure.layout.place(number)].add(part.ravel())
            else:
                summaries[name] = summaries[name] + part if name in summaries else part
        statistics = NetworkStatistics.by_name(network, counts, summaries)
        return (statistics,), jnp.where(steps.valid, each, -jnp.inf)


def _step_weights(
    model: DynamicNetwork, steps: Steps, key: str, weights: Array
) -> Float[Array, "time batch"]:
    """The weight of each step to which this distribution applies."""
    template, opening = model.template, np.arange(len(steps.active))[:, None] == 0
    first, later = (
        any(rule.key == key for rule in rules) for rules in (template.first, template.later)
    )
    return jnp.where(steps.active & np.where(opening, first, later), weights, 0)


def _by_forward_backward(
    solver: ForwardBackward, model: DynamicNetwork, steps: Steps, weights: Array
) -> tuple[Found, Array]:
    """The gradient of the log-likelihood in each factor is the posterior weight of its entries."""
    chain = chain_of(model, steps, every_rule=True)

    def score(first: Any, shared: Any, varying: Any) -> Array:
        return solver._total(
            dataclasses.replace(chain, first=first, shared=shared, varying=varying)
        )

    each, pull_back = jax.vjp(score, chain.first, chain.shared, chain.varying)
    first, shared, varying = pull_back(weights)
    found = []
    for term in (*(Term(t.scope, t.values[None], t.rule) for t in (*first, *shared)), *varying):
        time, batch = len(term.values), term.values.shape[-1]
        values = {name: value[:time, :batch] for name, value in steps.values.items()}
        if term.rule is not None:
            shares = flat(jnp.moveaxis(term.values, -1, 1))
            found += _summarized(model, term.rule, term.scope, shares, values, steps)
    return found, each


def _summarized(
    model: DynamicNetwork,
    rule: Rule,
    scope: tuple[str, ...],
    shares: Float[Array, "rows ..."],
    values: Values,
    steps: Steps,
) -> Found:
    cpd, tabled = model.network[rule.key], rule.key in model.network.structure.tables
    if not (tabled or cpd._closed_form):
        return []
    if isinstance(rule.child, Discrete):
        counts = _counts(cpd, rule, scope, shares, values)
        states, parents = jnp.arange(rule.child.cardinality), [None] * len(rule.parents)
        summary = (
            counts if tabled else cpd._statistics(states, parents, jnp.moveaxis(counts, -1, 0))
        )
        return [(rule.key, summary)]
    if rule.child.name not in steps.given:
        return []
    rows = flat(values[rule.child.name]), row_parents(rule, values, scope)
    return [(rule.key, _in_tiles(cpd._statistics, rows, shares))]


def _in_tiles(
    summarize: Callable[..., Any], rows: Sequence[Any], shares: Array, most: int = _MOST_ROWS
) -> Any:
    """`summarize(*rows, shares)`, merged over tiles. `shares` may have further axes."""

    def tile(own: Any, fresh: Array) -> tuple[Any, None]:
        return summarize(*own[0], masked(fresh > 0, own[1], 0)), None

    return sum_tiles(tile, (rows, shares), jnp.ones(len(shares)), most)[0]


def _counts(cpd: Any, rule: Rule, scope: tuple[str, ...], shares: Array, values: Values) -> Array:
    """The expected counts of a table. A missing child is shared out as the table expects."""
    family: list[Any] = [*rule.parents, rule.child]
    read = [variable for variable in family if variable.name not in scope]
    sizes = [variable.cardinality + (variable == rule.child) for variable in read]
    cells = jnp.zeros(len(shares), jnp.int32)
    for variable, size in zip(read, sizes, strict=True):
        state = flat(values[variable.name])
        cells = cells * size + jnp.where(state < 0, size - 1, state)

    def summarize(cells: Array, shares: Array) -> Tally:
        return Tally.of(jax.ops.segment_sum(shares, cells, math.prod(sizes)))

    counts = _in_tiles(summarize, [cells], shares).value
    order = [(*names_of(read), *scope).index(variable.name) for variable in family]
    counts = counts.reshape(*sizes, *shares.shape[1:]).transpose(order)
    if rule.child.name in scope:
        return counts
    probs = jnp.exp(cpd._log_factor(None, [None] * len(rule.parents))[0])
    return counts[..., :-1] + counts[..., -1:] * probs


def _by_kalman(
    solver: Kalman, model: DynamicNetwork, steps: Steps, weights: Array
) -> tuple[Found, Array]:
    template = model.template
    reals = [
        v for v in (*model.variables, *(v.prev for v in template.carried)) if isinstance(v, Real)
    ]
    means, roots, each = solver._joint(
        Question(model, steps, None, None, "smoothed"), names_of(reals)
    )
    found = []
    for rule in dict.fromkeys((*template.first, *template.later)):
        cpd, name = model.network[rule.key], rule.child.name
        if not cpd._closed_form:
            continue
        shares = _step_weights(model, steps, rule.key, weights)
        if not template.has_children(name):
            # A step without any of this variable says nothing of it, and would only slow EM down.
            absent = missing(steps.values[name])
            shares = jnp.where(absent.all(tuple(range(2, absent.ndim))), 0, shares)
        own = places(reals, names_of((*rule.parents, rule.child)))
        parents = [parent for parent in rule.parents if isinstance(parent, Discrete)]
        states = jnp.zeros(shares.shape, jnp.int32)
        for parent in parents:
            states = states * parent.cardinality + steps.values[parent.name]
        rows = [masked(shares != 0, array[:, :, own], 0) for array in (means, roots)] + [states]
        time = slice(None if rule in template.later else 1)
        moments = _moments([flat(a[time]) for a in rows], flat(shares[time]), shape_of(parents))
        found.append((rule.key, cpd._from_moments(moments)))
    return found, each


def _moments(rows: Sequence[Array], shares: Array, shape: tuple[int, ...]) -> Moments:
    def summarize(means: Array, roots: Array, states: Array, shares: Array) -> Moments:
        chosen = states == np.arange(math.prod(shape)).reshape(*shape, 1)
        return Moments.of(means, jnp.where(chosen, shares, 0), roots)

    return _in_tiles(summarize, rows, shares, _MOST_ROWS // 8)
