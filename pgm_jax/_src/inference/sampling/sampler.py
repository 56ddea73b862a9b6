"""What the solvers that draw samples have in common: all but how one row is drawn."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pgm_jax._src.data.encoding import all_keys
from pgm_jax._src.data.evidence import Evidence, Keys
from pgm_jax._src.data.variables import names_of
from pgm_jax._src.errors import IntractableError
from pgm_jax._src.inference.hybrid.route import promised
from pgm_jax._src.inference.obstacles import Obstacle, gaps
from pgm_jax._src.inference.results import Mode, Posterior
from pgm_jax._src.inference.sampling import averages, chunks
from pgm_jax._src.inference.sampling.averages import Cloud, Source
from pgm_jax._src.inference.sampling.belief import Sampled
from pgm_jax._src.inference.sampling.draws import EXACT, finished, with_values
from pgm_jax._src.inference.solver import Joint, Key, Query, Solver
from pgm_jax._src.model.base import FactorModel
from pgm_jax._src.model.supports import support_of
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.wording import listed

_MOST_CONFIGURATIONS = 2**12


class Report(NamedTuple):
    """The fields of one row's `Posterior`.

    `inflation` multiplies the variance that a mean would have if the draws were independent.
    """

    log_partition: Float[Array, ""]
    ok: Array
    fields: dict[str, Array]
    inflation: Array | float = 1.0


class Sampler(Solver):
    """A solver whose posterior is weighted draws, which it makes again whenever they are needed.

    The hooks below take one row. Their `found` is what `_run` gave for it.
    """

    _stochastic: ClassVar[bool] = True
    _collapsed: ClassVar[bool] = True
    """Whether the draws are of some variables only, and the exact engine supplies the rest."""

    @abc.abstractmethod
    def _count(self, rows: int | None = None) -> int:
        """The draws behind a posterior or, given the number of rows, behind `log_partition`."""

    def _members(self) -> int:
        """The weighted rows of a `Cloud` that each draw takes."""
        return 1

    def _check(self, model: Any, evidence: Evidence) -> None:
        """Refuse a question that the options do not suit."""

    def _is_exact(self, model: Any) -> bool:
        """Whether there is nothing to draw, so that the exact engine answers alone."""
        return self._collapsed and not model._schema.reals

    def _run(self, model: Any, row: Evidence, key: PRNGKeyArray) -> Any:
        """The work that is done once and kept, such as running chains. It has no derivative."""
        return None

    @abc.abstractmethod
    def _cloud(self, source: Source, numbers: Int[Array, " draws"]) -> Cloud:
        """The draws of these numbers."""

    @abc.abstractmethod
    def _report(self, found: Any, scores: Float[Array, " draws"]) -> Report:
        """What the `Cloud.scores` of all the draws say."""

    @abc.abstractmethod
    def _unweighted(self, source: Source, count: int) -> Evidence:
        """Draws of equal weight."""

    @abc.abstractmethod
    def _peak(self, source: Source, over: Query) -> tuple[Evidence, Array, Array]:
        """The best values of all the variables or of some Real ones, their score, and `ok`."""

    def _closed_form(
        self, sources: Source, names: tuple[str, ...], order: int
    ) -> Callable[[Source], Array] | None:
        """What gives the mean (order 1) or the covariance (2) without draws, if anything does."""
        return None

    def _draws_gaps(self, model: Any, name: str) -> bool:
        """Whether it can fill the gaps of this Real parent. Gradients cannot move a count."""
        return not self._collapsed or support_of(model._structure, name) is not None

    def _obstacles(self, model: Any, evidence: Evidence, state: Any) -> Iterator[Obstacle]:
        yield from super()._obstacles(model, evidence, state)
        if evidence._reals:
            parents = {parent for parent, _ in model.edges} - set(names_of(model.inputs))
            undrawn = [
                n for n in evidence._reals if n in parents and not self._draws_gaps(model, n)
            ]
            message = (
                f"{{name}} is missing{{where}}, and {type(self).__name__} can neither draw it nor "
                "sum it out. Pass solver=ImportanceSampling(), or Variational(guide) with {name} "
                "in the guide"
            )
            yield from gaps(evidence, map(model.variable, undrawn), message)

    def _log_partition(self, model: Any, evidence: Evidence, key: Key) -> Array:
        if self._answers_exactly(model):
            return EXACT._log_partition(model, evidence, key)
        return self._asked(_log_partition, model, evidence, key)

    def _infer(
        self, model: Any, evidence: Evidence, query: Query, joint: Joint, key: Key
    ) -> Posterior:
        if self._answers_exactly(model):
            exact = EXACT._infer(model, evidence, query, joint, key)
            zero = jnp.zeros_like(exact.log_partition)
            return dataclasses.replace(exact, standard_error=zero, log_partition_error=zero)
        return self._asked(_infer, model, evidence, key, query, joint)

    def _mode(self, model: Any, evidence: Evidence, over: Query, key: Key) -> Mode:
        if self._answers_exactly(model):
            return EXACT._mode(model, evidence, over, key)
        schema = model._schema
        wanted = {*(schema.by_name if over is None else over), *evidence}
        if over is None or wanted >= set(schema.by_name):
            found = self._asked(_mode, model, evidence, key, None)
        elif all(name in schema.columns for name in over):
            found = self._marginal_mode(model, evidence, over, key)
        else:
            found = self._asked(_mode, model, evidence, key, over)
        keys, values = Keys.of(schema, wanted, set()), found.assignment
        assignment = finished(values, keys, found.log_score > -jnp.inf, found.ok)
        return Mode(assignment, found.log_score, found.ok)

    def _sample(
        self,
        model: Any,
        evidence: Evidence | None,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        length: int | None,
    ) -> Evidence:
        inputs = {variable.name for variable in getattr(model, "inputs", ())}
        prior = evidence is None or not (set(evidence) - inputs or evidence._log_likelihood)
        if self._answers_exactly(model) or (prior and model._normalized) or length is not None:
            return EXACT._sample(model, evidence, key, shape, length)
        return self._asked(_sample, model, model.encode(evidence), key, shape)

    def _answers_exactly(self, model: Any) -> bool:
        if not isinstance(model, FactorModel):
            raise ValueError(
                f"{type(self).__name__} cannot solve a {type(model).__name__}. Use "
                "ParticleFilter(), or model.unroll(length)."
            )
        return self._is_exact(model)

    def _asked(
        self, verb: Callable[..., Any], model: Any, evidence: Evidence, key: Key, *options: Any
    ) -> Any:
        """Every verb shares the compiled `_run`, which is most of the code."""
        if key is None:
            name = type(self).__name__
            raise ValueError(f"{name} draws random numbers. Pass key=jax.random.key(0).")
        inputs = [variable.name for variable in getattr(model, "inputs", ())]
        if absent := [name for name in inputs if name not in evidence]:
            raise ValueError(f"{listed(absent)} is an input, so the evidence must give its values.")
        self._check(model, evidence)

        def ask(evidence: Evidence) -> Any:
            return verb(_started(self, model, evidence, key), evidence.batch_shape, *options)

        evidence = self._keyed(model, dataclasses.replace(evidence, _ok=None))
        try:
            return ask(evidence)
        except IntractableError:
            if (whole := promised(evidence, evidence.keys()))._keys == evidence._keys:
                raise
        return ask(whole)

    def _keyed(self, model: Any, evidence: Evidence) -> Evidence:
        """With the promises that save the most: gaps in an array take much code and memory."""
        reals = [variable for variable in model._schema.reals if variable.name in evidence]
        names = {v.name for v in reals if v.size * v._count > 1}
        if self._collapsed and reals:
            # A parent that might be missing would be one more thing to draw.
            names |= {parent for parent, _ in model.edges} & {v.name for v in reals}
        return promised(evidence, names) if names else evidence

    def _marginal_mode(
        self, model: Any, evidence: Evidence, over: tuple[str, ...], key: Key
    ) -> Mode:
        variables = [model.variable(name) for name in over]
        shape = tuple(variable.cardinality for variable in variables)
        if math.prod(shape) > _MOST_CONFIGURATIONS or any(v._plates for v in variables):
            raise ValueError(
                f"{type(self).__name__} finds a marginal mode in the joint table of the variables "
                f"over=, and that of {listed(over)} is too large. Name fewer, or leave over= out."
            )
        posterior = self._infer(model, evidence, (), (over,) if over else (), key)
        if not over:
            return Mode(evidence, posterior.log_partition, posterior.ok)
        table = posterior.probs(*over).reshape(*evidence.batch_shape, math.prod(shape))
        states = dict(zip(over, jnp.unravel_index(table.argmax(-1), shape), strict=True))
        share = jnp.where(posterior.log_partition > -jnp.inf, table.max(-1), 1)
        score = posterior.log_partition + jnp.log(share)
        return Mode(with_values(evidence, states), score, posterior.ok)


def _started(solver: Sampler, model: Any, evidence: Evidence, key: PRNGKeyArray) -> Source:
    rows, first, second = _flattened(evidence, key)
    fixed = jax.tree.map(_constant, (solver, model, rows))
    return Source(solver, model, rows, _found(*fixed, first), second)


def _constant(leaf: Any) -> Any:
    return lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf


@jax.jit
def _flattened(evidence: Evidence, key: PRNGKeyArray) -> tuple[Evidence, Array, Array]:
    """The rows along one axis, and two keys for each."""
    rank, count = len(evidence.batch_shape), math.prod(evidence.batch_shape)
    rows = jax.tree.map(lambda array: array.reshape(count, *array.shape[rank:]), evidence)
    first, second = jax.random.split(key, (2, count))
    return rows, first, second


@jax.jit
def _found(solver: Sampler, model: Any, rows: Evidence, keys: Array) -> Any:
    run = functools.partial(solver._run, model)
    return chunks.over_rows(run, model._schema, solver._count(), rows, keys)


def _reshaped(tree: Any, batch: Iterable[int]) -> Any:
    return jax.tree.map(lambda array: array.reshape((*batch, *array.shape[1:])), tree)


@functools.partial(jax.jit, static_argnums=1)
def _log_partition(sources: Source, batch: tuple[int, ...]) -> Array:
    count = sources.solver._count(math.prod(batch))
    return sources.each(lambda source: source.report(count).log_partition, count).reshape(batch)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _infer(sources: Source, batch: tuple[int, ...], query: Query, joint: Joint) -> Posterior:
    def one(source: Source) -> tuple[averages.Summary, Array, Array, dict[str, Array]]:
        summary, scores = averages.summarized(source, query, joint)
        report = source.solver._report(source.found, scores)
        possible = summary.possible & (report.log_partition != -jnp.inf)
        error = summary.error * jnp.sqrt(report.inflation)
        known = summary._replace(error=error, possible=None)
        known = jax.tree.map(lambda array: masked(possible, array, jnp.nan), known)
        return known._replace(possible=possible), report.log_partition, report.ok, report.fields

    summary, total, ok, fields = _reshaped(sources.each(one), batch)
    belief = Sampled(query, batch, summary, sources)
    return Posterior(belief, total, ok & summary.possible, standard_error=summary.error, **fields)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _mode(sources: Source, batch: tuple[int, ...], over: Query) -> Mode:
    values, score, ok = _reshaped(sources.each(lambda s: s.solver._peak(s, over)), batch)
    return Mode(values, score, ok & (score > -jnp.inf))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _sample(sources: Source, batch: tuple[int, ...], shape: tuple[int, ...]) -> Evidence:
    count, keys = math.prod(shape), all_keys(sources.model._schema)

    def one(source: Source) -> Evidence:
        draws = source.completed(source.solver._unweighted(source, max(count, 1)), 0)
        report = source.report(source.solver._count(math.prod(batch)))
        return finished(draws, keys, draws.ok & (report.log_partition != -jnp.inf), report.ok)

    draws = jax.tree.map(lambda array: array.swapaxes(0, 1)[:count], sources.each(one))
    return jax.tree.map(lambda array: array.reshape(shape + batch + array.shape[2:]), draws)
