"""The verbs on a network with plates, under `jit`. Each calls itself on the network's parts."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from pgm_jax._src.data.encoding import all_keys
from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.states import MISSING
from pgm_jax._src.data.variables import Discrete, whole_name
from pgm_jax._src.inference.exact import discrete
from pgm_jax._src.inference.exact.options import Options
from pgm_jax._src.inference.hybrid import route as hybrid
from pgm_jax._src.inference.marginals import Marginals, tables
from pgm_jax._src.inference.plan import Plan
from pgm_jax._src.inference.plates import belief
from pgm_jax._src.inference.plates.elements import Problem, check_width, unrolled_problem
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Query
from pgm_jax._src.model.plates.factorization import Factorization, factorized
from pgm_jax._src.model.plates.forward import forward, known_terms
from pgm_jax._src.model.plates.parts import Part

_STEPS = 64
"""Multiples of one over this add up exactly in float32, to more than 250,000 nats."""


def _on_any_network(verb: Callable[..., Any]) -> Callable[..., Any]:
    """A part may have no plates left, and has only some of the variables of a user's order."""

    @functools.wraps(verb)
    def routed(options: Options, model: Any, evidence: Evidence, *arguments: Any) -> Any:
        if not isinstance(options.order, str):
            order = tuple(name for name in options.order if name in model._schema)
            options = options._replace(order=order)
        if model._schema.plated:
            return verb(options, model, evidence, *arguments)
        route = hybrid if getattr(model, "_hybrid", False) else discrete
        return getattr(route, verb.__name__)(options, model, evidence, *arguments)

    return routed


class Split:
    """A network and its evidence in parts, for one question."""

    def __init__(
        self,
        options: Options,
        model: Any,
        evidence: Evidence,
        wanted: Iterable[str] = (),
        joint: Joint = (),
        *,
        maximizing: bool = False,
    ) -> None:
        self.options, self.model, self.evidence = options, model, evidence
        soft, budget = tuple(sorted(evidence._log_likelihood)), options.memory_budget
        self.parts: Factorization = factorized(
            model._structure, evidence._keys, soft, tuple(wanted), joint, maximizing, budget
        )
        self.offset = known_terms(model, evidence, self.parts.known)
        """What has been set aside of the log-sum in each row."""
        self._messages: list[Array] = []

    def unrolled(self, wanted: Iterable[str], *, probe: bool = True) -> tuple[Options, Problem]:
        """The problem to solve if factorising does not help. Known Reals need no solving."""
        if probe and isinstance(self.options.order, str):
            check_width(self.model, self.evidence._keys)
        problem, options = unrolled_problem(self.model, self.evidence, wanted), self.options
        if not isinstance(options.order, str):
            order = (name for name in options.order if name in problem.elements.plated)
            options = options._replace(order=problem.elements.of(order))
        return options, problem

    def hidden(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those that are not known."""
        return tuple(name for name in names if whole_name(name) not in self.parts.known)

    def send(self, totals: Float[Array, "..."]) -> None:
        """Add up the log-sums of the next part's repeats, as a message to its boundary.

        They have the axes `(*batch, configurations, *plates)`.
        """
        rank = self.offset.ndim + 1
        totals = totals.reshape(*totals.shape[:rank], math.prod(totals.shape[rank:]))
        part = self.parts.repeats[len(self._messages)]
        totals = part.ranked_by_atoms(self.model, self.evidence, totals)
        possible = (totals > -jnp.inf).all(-1)
        finite = jnp.where(possible[..., None], totals, 0)
        best = jnp.where(possible, finite.sum(-1), -jnp.inf).argmax(-1)
        reference = lax.stop_gradient(jnp.take_along_axis(finite, best[..., None, None], -2))
        # Odds that nearly cancel over a million repeats would be lost in a plain sum.
        coarse = lax.stop_gradient(jnp.round((finite - reference) * _STEPS) / _STEPS)
        odds = coarse.sum(-1) + (finite - reference - coarse).sum(-1)
        self._messages.append(jnp.where(possible, odds, -jnp.inf))
        self.offset += jnp.where(jnp.isnan(totals).any((-2, -1)), jnp.nan, reference.sum((-2, -1)))
        if self.parts.rest.messages[len(self._messages) - 1] is None:
            self.offset += self._messages[-1][..., 0]

    def rest(self) -> tuple[Any, Evidence] | None:
        """What is left once every message is sent, if anything is."""
        rest = self.parts.rest
        return rest.posed(self.model, self.evidence, self._messages) if rest.variables else None

    def weights(self, posterior: Posterior | None) -> list[Float[Array, "*batch configurations"]]:
        """The posterior of each boundary, given that of the rest, as `wide_range` holds it."""
        marginals = posterior and belief.tables_of(posterior._belief)
        return [
            jnp.nan_to_num(marginals.table((v.name,)))
            if v and marginals
            else jnp.ones_like(message)
            for v, message in zip(self.parts.rest.messages, self._messages, strict=True)
        ]


@_on_any_network
def log_partition(options: Options, model: Any, evidence: Evidence) -> Array:
    """The log-sum of each row."""
    split = Split(options, model, evidence)
    if not split.parts.helps:
        options, problem = split.unrolled(())
        return problem.marked(log_partition(options, problem.model, problem.evidence))
    for part in split.parts.repeats:
        split.send(log_partition(options, *part.posed(model, evidence)))
    rest = split.rest()
    return split.offset + (log_partition(options, *rest) if rest else 0)


@_on_any_network
def infer(
    options: Options, model: Any, evidence: Evidence, query: Query, joint: Joint
) -> Posterior:
    """Tables of the Discrete variables, and the means of finding those of the Real ones."""
    schema = model._schema
    wanted = tuple(schema.by_name) if query is None else query

    def of_states(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if isinstance(schema[name], Discrete))

    groups = tuple(group for group in map(of_states, joint) if group)
    layout = tables(schema, None if query is None else of_states(query), groups)
    joint = tuple(dict.fromkeys(group for group in (*joint, *groups) if len(group) > 1))
    singles = dict.fromkeys([*wanted, *(name for group in (*joint, *groups) for name in group)])
    wholes = tuple(dict.fromkeys(map(whole_name, singles)))
    total, answers = _answers(Split(options, model, evidence, wholes, joint), wholes, joint)
    ok = total > -jnp.inf
    flat = [
        answers.table(scope).reshape(*ok.shape, layout.spans[g].stop - layout.spans[g].start)
        if len(scope) != 1
        else _marginal(answers, scope[0], ok.shape)
        for g, scope in layout.groups.items()
    ]
    values = belief.where_ok(ok, jnp.concatenate([jnp.zeros((*ok.shape, 0)), *flat], -1))
    marginals = Marginals(layout, values)
    found = belief.WithReals(tuple(singles), marginals, answers, ok) if schema.reals else marginals
    return Posterior(found, total, ok)


def _marginal(answers: belief.Answers, variable: Discrete, batch: tuple[int, ...]) -> Array:
    whole, size = variable._whole, variable.cardinality
    table = answers.table([whole]).reshape(*batch, whole._count, size)
    table = table if whole is variable else table[..., variable._positions_in_whole, :]
    return table.reshape(*batch, variable._count * size)


def _answers(split: Split, wanted: tuple[str, ...], joint: Joint) -> tuple[Array, belief.Answers]:
    options, model, evidence, parts = split.options, split.model, split.evidence, split.parts
    known, hidden = belief.Known(evidence), split.hidden(wanted)
    asked = joint = tuple(group for group in joint if split.hidden(group))
    if not parts.helps:
        options, problem = split.unrolled([*hidden, *(name for group in joint for name in group)])
        elements = problem.elements
        found = infer(options, *problem[:2], elements.of(hidden), elements.joints(joint))
        unrolled = belief.Unrolled(elements.plated, found._belief, found.ok)
        total = problem.marked(found.log_partition)
        return total, belief.Factorized(parts, asked, known, (), unrolled)
    beliefs = []
    for part in parts.repeats:
        groups = [group for group in joint if set(group).intersection(part.hidden)]
        joint = tuple(group for group in joint if group not in groups)
        own = tuple(tuple(part.names[name] for name in group) for group in groups)
        if query := _within(part, hidden):
            found = infer(options, *part.posed(model, evidence), query, own)
            split.send(found.log_partition)
            beliefs.append(found._belief)
        else:
            split.send(log_partition(options, *part.posed(model, evidence)))
            beliefs.append(None)
    boundaries = (variable.name for variable in parts.rest.messages if variable)
    query, rest = tuple(dict.fromkeys([*_within(parts.rest, hidden), *boundaries])), split.rest()
    found = infer(options, *rest, query, joint) if rest and query else None
    total = found.log_partition if found else log_partition(options, *rest) if rest else 0
    each = zip(parts.repeats, beliefs, split.weights(found), strict=True)
    repeats = tuple(own and belief.Repeated(part, own, weights) for part, own, weights in each)
    direct = found and belief.Direct(found._belief)
    return split.offset + total, belief.Factorized(parts, asked, known, repeats, direct)


@_on_any_network
def mode(options: Options, model: Any, evidence: Evidence, over: Query) -> Mode:
    """The best values of the variables `over`, or of all."""
    schema = model._schema
    wanted = tuple(schema.by_name) if over is None else over
    split = Split(options, model, evidence, wanted, maximizing=True)
    hidden, values = split.hidden(wanted), evidence
    if not split.parts.helps:
        options, problem = split.unrolled(hidden)
        found = mode(options, *problem[:2], over and problem.elements.of(hidden))
        score = problem.marked(found.log_score)
        values = problem.elements.joined(found.assignment, evidence)
    else:
        assignments = []
        for part in split.parts.repeats:
            posed, own = part.posed(model, evidence), _within(part, hidden)
            found = mode(options, *posed, over and own) if own else None
            split.send(found.log_score if found else log_partition(options, *posed))
            assignments.append((part, own, found))
        score, own = split.offset, _within(split.parts.rest, hidden)
        if rest := split.rest():
            found = mode(options, *rest, over and own) if own else None
            score += found.log_score if found else log_partition(options, *rest)
            values = _filled(values, found.assignment, own) if found else values
        for part, own, found in assignments:
            for name in own:
                best = part.restored(name, found.assignment, part.configuration(values))
                values = values._with(schema[name], best)
    keys, ok = Keys.of(schema, {*map(whole_name, wanted), *evidence}, set()), score > -jnp.inf
    return Mode(_result(values, keys, ok), score, ok)


@_on_any_network
def sample(
    options: Options, model: Any, evidence: Evidence, key: PRNGKeyArray, shape: tuple[int, ...]
) -> Evidence:
    """Draws given the evidence. What does not bear on it is drawn last, parents first."""
    schema, ordered = model._schema, bool(getattr(model._structure, "order", ()))
    split = Split(options, model, evidence, () if ordered else schema.by_name)
    values = jax.tree.map(lambda x: jnp.broadcast_to(x, shape + x.shape), evidence)
    repeats, (last_key, *keys) = (
        split.parts.repeats,
        jax.random.split(key, len(split.parts.repeats) + 2),
    )
    if not split.parts.helps:
        ancestral = model._normalized and not evidence.keys()
        options, problem = split.unrolled(split.hidden(schema.by_name), probe=not ancestral)
        drawn = sample(options, *problem[:2], key, shape)
        return _result(problem.elements.joined(drawn, values), all_keys(schema), drawn.ok)
    for part in repeats:
        split.send(log_partition(options, *part.posed(model, evidence)))
    ok = jnp.broadcast_to(split.offset > -jnp.inf, values.batch_shape)
    if rest := split.rest():
        drawn = sample(options, *rest, keys.pop(), shape)
        values, ok = _filled(values, drawn, split.parts.rest.hidden), ok & drawn.ok
    for part, own_key in zip(repeats, keys, strict=False):
        if part.hidden:
            drawn = sample(
                options, *part.posed(model, values, part.configuration(values)), own_key, ()
            )
            for name in part.hidden:
                first = jnp.zeros(values.batch_shape, int)
                values = values._with(schema[name], part.restored(name, drawn, first))
    if ordered:
        done = {*evidence, *(name for part in (*repeats, split.parts.rest) for name in part.hidden)}
        values = dataclasses.replace(values, _keys=Keys.of(schema, done, done))
        values = forward(model, values, last_key)
    return _result(values, all_keys(schema), ok)


@_on_any_network
def plan(options: Options, model: Any, evidence: Evidence, query: Query) -> Plan:
    """The figures of `infer`. A plated variable that is a batch axis is eliminated as one."""
    wanted = tuple(
        dict.fromkeys(map(whole_name, model._schema.by_name if query is None else query))
    )
    split, rank = Split(options, model, evidence, wanted), len(evidence.batch_shape)
    hidden = split.hidden(wanted)
    if not split.parts.helps:
        options, problem = split.unrolled(hidden)
        return plan(options, *problem[:2], problem.elements.of(hidden))
    plans = []
    for part in split.parts.repeats:
        network, rows = part.posed(model, evidence)
        own, count = (
            plan(options, network, rows, _within(part, hidden)),
            math.prod(rows.batch_shape[rank:]),
        )
        held = sum(x.dtype.itemsize * math.prod(x.shape[rank:]) for x in jax.tree.leaves(rows))
        width = own.width + len(part.boundary) * bool(own.order)
        plans.append(
            Plan(order=own.order, width=width, cost=count * own.cost, bytes=own.bytes + held)
        )
        split.send(jnp.zeros(rows.batch_shape))
    if rest := split.rest():
        plans.append(plan(options, *rest, _within(split.parts.rest, hidden)))
    order = (name for own in plans for name in own.order if not name.startswith("#link"))
    return Plan(
        order=tuple(order),
        width=max((own.width for own in plans), default=0),
        cost=sum(own.cost for own in plans),
        bytes=sum(own.bytes for own in plans),
    )


def _within(part: Part, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in names if whole_name(name) in part.hidden)


def _filled(values: Evidence, found: Evidence, names: Iterable[str]) -> Evidence:
    for name in dict.fromkeys(map(whole_name, names)):
        values = values._with(values._keys.schema[name], found[name])
    return values


def _result(values: Evidence, keys: Keys, ok: Array) -> Evidence:
    indices, reals = (
        belief.where_ok(ok, values._indices, MISSING),
        belief.where_ok(ok, values._reals),
    )
    return Evidence(keys, indices, reals, _ok=ok)
