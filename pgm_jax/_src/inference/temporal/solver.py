"""What the solvers for sequences share: the checks, the layout of results, and resuming."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pgm_jax._src.data.encoding import all_keys
from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Variable, names_of
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.solver import Joint, Key, Query, Solver
from pgm_jax._src.inference.temporal.ancestral import completed
from pgm_jax._src.inference.temporal.belief import (
    Question,
    SequenceBelief,
    When,
    batch_first,
    check_names,
)
from pgm_jax._src.inference.temporal.state import FilterState, flattened, unflattened
from pgm_jax._src.model.dynamic.network import DynamicNetwork
from pgm_jax._src.model.dynamic.steps import Steps, Values, blank, laid_out, masked, steps_of
from pgm_jax._src.numerics.arrays import concrete
from pgm_jax._src.wording import listed


class Pass(NamedTuple):
    """What a solver finds in one pass.

    Its other hooks get `found` back, and `end` resumes it. Their arrays have the batch axis first.
    """

    log_partition: Float[Array, " batch"]
    found: Any = None
    end: Any = None
    reliable: Bool[Array, " batch"] | bool = True
    effective_sample_size: Float[Array, "time batch"] | None = None


class Draw(NamedTuple):
    """One posterior draw of each sequence. Many draws of one that is not `diverse` are alike."""

    values: Values
    log_partition: Float[Array, " batch"]
    diverse: Bool[Array, " batch"] | bool = True


class SequenceSolver(Solver):
    """A solver for a `DynamicNetwork`. Hooks run under `jit`, on arrays `(time, batch, ...)`."""

    @abc.abstractmethod
    def _check(
        self, model: DynamicNetwork, evidence: Evidence, key: Key, *, filtering: bool
    ) -> None:
        """Refuse, on the host, what this solver cannot do."""

    @abc.abstractmethod
    def _forward(self, model: DynamicNetwork, steps: Steps, start: Any, key: Key) -> Pass:
        """Filter, from the `end` of an earlier pass if there is one."""

    @abc.abstractmethod
    def _smooth(self, model: DynamicNetwork, steps: Steps, key: Key) -> Pass: ...

    @abc.abstractmethod
    def _score(self, model: DynamicNetwork, steps: Steps, key: Key) -> Float[Array, " batch"]: ...

    @abc.abstractmethod
    def _draw(
        self, model: DynamicNetwork, steps: Steps, common: PRNGKeyArray, key: PRNGKeyArray
    ) -> Draw:
        """One posterior draw of each sequence. Draws share `common`."""

    def _best(self, model: DynamicNetwork, steps: Steps, over: Query) -> tuple[Values, Array]:
        """The mode and its score."""
        self._refuse("mode")

    @abc.abstractmethod
    def _probs(self, question: Question, names: tuple[str, ...]) -> Array: ...

    def _wide_probs(self, question: Question, names: tuple[str, ...]) -> Array:
        """`_probs` as `wide_range` holds them, from a solver that knows how small they are."""
        return self._probs(question, names)

    @abc.abstractmethod
    def _moments(self, question: Question, names: tuple[str, ...]) -> tuple[Array, Array]:
        """The mean and the covariance of one Real variable, or of several as one vector."""

    @abc.abstractmethod
    def _expectation(
        self, question: Question, names: tuple[str, ...], f: Callable[..., Any]
    ) -> Any: ...

    @property
    def _kind(self) -> str:
        """Solvers of one kind can resume each other."""
        return type(self).__name__

    def _checked(
        self, model: Any, evidence: Evidence, key: Key, *, filtering: bool = False
    ) -> None:
        check_sequences(type(self).__name__, model, evidence)
        self._check(model, evidence, key, filtering=filtering)

    def _evidence_to_plan(self, model: Any, evidence: Evidence | None) -> Evidence:
        """Without evidence, a plan is for one step with every childless variable observed."""
        _check_model(type(self).__name__, model)
        if evidence is None:
            template = model._template
            seen = [
                v for v in model.variables if v in model.inputs or not template.has_children(v.name)
            ]
            evidence = model.encode({v: blank(v, (1,)) for v in seen}, indices=True, lengths=1)
        assert evidence is not None
        self._checked(model, evidence, None)
        return evidence

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        if isinstance(model, DynamicNetwork) and not evidence._indices.shape[-2]:
            return jnp.zeros(evidence.batch_shape)
        self._checked(model, evidence, key)
        found = _log_partition(self, model, evidence, key)
        self._check_result(model, found)
        return found

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        self._checked(model, evidence, key)
        for names in joint:
            check_names(model._template, names)
        summary = _infer(self, model, evidence, key)
        self._check_result(model, summary.log_partition)
        return self._posterior(model, evidence, None, summary, "smoothed", query)

    def _filter(self, model: Any, evidence: Evidence, state: Any, key: Key) -> Posterior:
        self._checked(model, evidence, key, filtering=True)
        if state is not None and state._kind != self._kind:
            raise ValueError(f"This state is from {state._kind}, so it cannot resume {self._kind}.")
        lengths = concrete(evidence._lengths)
        if state is None and lengths is not None and not lengths.all():
            raise ValueError("A filter needs at least one step of each sequence to start from.")
        summary, end = _filter(self, model, evidence, state, key)
        self._check_result(model, summary.log_partition)
        predicted = self._posterior(model, evidence, state, summary, "predicted")
        filtered = self._posterior(model, evidence, state, summary, "filtered")
        return dataclasses.replace(filtered, state=end, predicted=predicted)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        self._checked(model, evidence, key)
        found = _mode(self, model, evidence, over)
        self._check_result(model, found.log_score)
        return found

    def _sample(
        self,
        model: Any,
        evidence: Evidence | None,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        length: int | None,
    ) -> Evidence:
        _check_model(type(self).__name__, model)
        evidence = _extended(model, evidence, length)
        check_sequences(type(self).__name__, model, evidence)
        prior = not evidence._log_likelihood and all(map(model._template.is_input, evidence))
        if not prior:
            self._check(model, evidence, key, filtering=False)
        draws, scores = _sample(None if prior else self, model, evidence, key, shape)
        self._check_result(model, scores)
        return draws

    def _posterior(
        self,
        model: DynamicNetwork,
        evidence: Evidence,
        start: FilterState | None,
        summary: "_Summary",
        when: When,
        query: Query = None,
    ) -> Posterior:
        rank = len(evidence.batch_shape)
        belief = SequenceBelief(
            self, model, evidence, start, summary.found, summary.sound, rank, when, query
        )
        return Posterior(belief, summary.log_partition, summary.ok, None, None, summary.sizes)


def check_sequences(solver: str, model: Any, evidence: Evidence) -> None:
    """Refuse evidence that no solver could use."""
    _check_model(solver, model)
    template = model._template
    if not evidence._indices.shape[-2]:
        raise ValueError(
            "The length of a sequence comes from its evidence, which has no steps. For steps that "
            "are all missing, pass model.encode(lengths=n), or length= to sample."
        )
    needed = [name for name in names_of(template.inputs) if template.has_children(name)]
    if absent := [name for name in needed if name not in evidence]:
        raise ValueError(
            f"{listed(absent)} is an input, so the evidence must give every step of it."
        )
    if soft := [name for name in evidence._log_likelihood if template.is_input(name)]:
        raise ValueError(f"{listed(soft)} is an input, so it takes values and not soft evidence.")


def _check_model(solver: str, model: Any) -> None:
    if not isinstance(model, DynamicNetwork):
        raise ValueError(f"{solver} is for a DynamicNetwork, not a {type(model).__name__}.")


def _extended(model: DynamicNetwork, evidence: Evidence | None, length: int | None) -> Evidence:
    """Evidence that runs for `length` steps, of which the new ones are missing."""
    evidence = model.encode(evidence)
    if length is None:
        return evidence
    rank, time = len(evidence.batch_shape), evidence._indices.shape[-2]
    if operator.index(length) < max(time, 1):
        raise ValueError(f"length must be at least {max(time, 1)} here, but is {length}.")

    def longer(array: Array, blank: float) -> Array:
        widths = [(0, length - time if axis == rank else 0) for axis in range(array.ndim)]
        return jnp.pad(array, widths, constant_values=blank)

    return Evidence(
        evidence._keys.of(model._schema, set(evidence), set()),
        longer(evidence._indices, -1),
        {name: longer(array, jnp.nan) for name, array in evidence._reals.items()},
        {name: longer(array, 0) for name, array in evidence._log_likelihood.items()},
        _lengths=jnp.full(evidence.batch_shape, length, jnp.int32),
    )


class _Summary(NamedTuple):
    found: Any
    sound: Array
    log_partition: Array
    ok: Array
    sizes: Array | None


def _possible(steps: Steps, log_partition: Array) -> tuple[Array, Array]:
    """The log-likelihoods, with -inf for invalid sequences, and which of them are finite."""
    log_partition = jnp.where(steps.valid, log_partition, -jnp.inf)
    return log_partition, jnp.isfinite(log_partition)


def _summarized(steps: Steps, result: Pass, shape: tuple[int, ...]) -> _Summary:
    log_partition, sound = _possible(steps, result.log_partition)
    sizes = result.effective_sample_size
    parts = result.found, sound, log_partition, sound & result.reliable
    found, sound, log_partition, ok = unflattened(parts, shape)
    return _Summary(
        found,
        sound,
        log_partition,
        ok,
        None if sizes is None else batch_first(jnp.where(steps.active, sizes, 0), shape),
    )


@jax.jit
def _log_partition(
    solver: SequenceSolver, model: DynamicNetwork, evidence: Evidence, key: Key
) -> Array:
    steps = steps_of(model._template, evidence)
    return _possible(steps, solver._score(model, steps, key))[0].reshape(evidence.batch_shape)


@jax.jit
def _infer(solver: SequenceSolver, model: DynamicNetwork, evidence: Evidence, key: Key) -> _Summary:
    steps = steps_of(model._template, evidence)
    return _summarized(steps, solver._smooth(model, steps, key), evidence.batch_shape)


@jax.jit
def _filter(
    solver: SequenceSolver,
    model: DynamicNetwork,
    evidence: Evidence,
    state: FilterState | None,
    key: Key,
) -> tuple[_Summary, FilterState]:
    template, shape = model._template, evidence.batch_shape
    start = flattened(state, len(shape))
    steps = steps_of(template, evidence, start and start._last)
    steps = dataclasses.replace(steps, valid=steps.valid & (start._ok if start else True))
    result = solver._forward(model, steps, start and start._belief, key)
    summary = _summarized(steps, result, shape)
    last = {
        v.name: steps.at_end(laid_out(evidence, v), start and start._last[v.name])
        for v in template.carried
    }
    started = summary.sound & (steps.active[0] | (start is not None))
    unanswered = jnp.zeros_like(started)  # `reported` sets it, once it knows the reason.
    end = FilterState(template, solver._kind, result.end, last, started, unanswered)
    return summary, unflattened(end, shape)


@functools.partial(jax.jit, static_argnums=3)
def _mode(solver: SequenceSolver, model: DynamicNetwork, evidence: Evidence, over: Query) -> Mode:
    steps, shape = steps_of(model._template, evidence), evidence.batch_shape
    values, score = solver._best(model, steps, over)
    score, ok = _possible(steps, score)
    assignment = _as_evidence(model, evidence, steps, values, ok)
    return Mode(assignment, score.reshape(shape), ok.reshape(shape))


@functools.partial(jax.jit, static_argnums=4)
def _sample(
    solver: SequenceSolver | None,
    model: DynamicNetwork,
    evidence: Evidence,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
) -> tuple[Evidence, Array]:
    """The draws, and the log-likelihood that came with each."""
    steps, (common, key) = steps_of(model._template, evidence), jax.random.split(key)

    def one(key: PRNGKeyArray) -> tuple[Evidence, Array]:
        if solver is None:
            draw = Draw(completed(model, steps, key), jnp.zeros(steps.valid.shape))
        else:
            draw = solver._draw(model, steps, common, key)
        score, ok = _possible(steps, draw.log_partition)
        drawn = _as_evidence(model, evidence, steps, draw.values, ok)
        ok &= draw.diverse | (math.prod(shape) == 1)
        return dataclasses.replace(drawn, _ok=ok.reshape(evidence.batch_shape)), score

    draws = jax.vmap(one)(jax.random.split(key, math.prod(shape)))
    return unflattened(draws, shape)


def _as_evidence(
    model: DynamicNetwork, evidence: Evidence, steps: Steps, values: Values, ok: Array
) -> Evidence:
    schema, shape = model._schema, evidence.batch_shape

    def column(variable: Variable) -> Array:
        if variable in model.inputs:
            return evidence[variable]
        value = values.get(variable.name, steps.values[variable.name])
        return batch_first(masked(steps.active & ok, value, blank(variable, ())), shape)

    columns = [column(variable)[..., None] for variable in schema.discrete]
    return Evidence(
        all_keys(schema),
        jnp.concatenate([evidence._indices[..., :0], *columns], -1),
        {variable.name: column(variable) for variable in schema.reals},
        _ok=ok.reshape(shape),
        _lengths=evidence._lengths,
    )
