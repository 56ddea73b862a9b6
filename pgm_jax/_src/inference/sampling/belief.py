"""A posterior held as a way to make weighted draws, and the averages most often wanted."""

import functools
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pgm_jax._src.data.plates import frame_of
from pgm_jax._src.data.variables import Real, Variable, event_of
from pgm_jax._src.inference.results import Belief
from pgm_jax._src.inference.sampling.averages import Source, Summary, average, moment
from pgm_jax._src.inference.solver import Query
from pgm_jax._src.numerics import wide_range
from pgm_jax._src.numerics.arrays import masked
from pgm_jax._src.numerics.weights import weighted_means
from pgm_jax._src.wording import listed


@final
class Sampled(Belief):
    """Covariance matrices and expectations make the same draws again, so none is stored."""

    query: Query = eqx.field(static=True)
    batch: tuple[int, ...] = eqx.field(static=True)
    summary: Summary
    sources: Source

    @property
    def variables(self) -> tuple[Variable, ...]:
        schema = self.sources.model._schema
        return schema.variables if self.query is None else tuple(schema[n] for n in self.query)

    def probs(self, names: tuple[str, ...]) -> Array:
        if reals := self._reals(names):
            raise ValueError(f"{listed(reals)} is Real, so has no table. Ask for its mean or cov.")
        return self.summary.marginals.probs(names)

    def log_probs(self, names: tuple[str, ...]) -> Array:
        return wide_range.to_logs(self.probs(names))

    def mean(self, name: str) -> Array:
        if not self._reals((name,)):
            return self.summary.marginals.mean(name)
        return _moment(self, (name,), 1)

    def cov(self, name: str, *others: str) -> Array:
        names = (name, *others)
        if not others and not self._reals(names):
            return self.summary.marginals.cov(name)
        if self._reals(names) != names:
            raise ValueError(f"A joint covariance is of Real variables, not {listed(names)}.")
        return _moment(self, names, 2)

    def expectation(self, f: Callable[..., Any], names: tuple[str, ...]) -> Any:
        if not self._reals(names):
            return self.summary.marginals.expectation(f, names)

        scope = [self.sources.model._schema[name] for name in names]
        frame = frame_of(scope)
        for _ in range(1 + len(frame.shape)):
            f = jax.vmap(f)

        def mean(weights: Array, *values: Array) -> Any:
            ranks = (len(event_of(variable)) for variable in scope)
            return weighted_means(weights, f(*map(frame.full, range(len(scope)), values, ranks)))

        return self._each(lambda source: average(source, names, mean))

    def _reals(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(names)) < len(names):
            raise ValueError(f"A joint needs distinct variables, not {listed(names)}.")
        schema = self.sources.model._schema
        return tuple(name for name in names if isinstance(schema[name], Real))

    def _each(self, f: Callable[[Source], Any]) -> Any:
        """`f` of each row. Axes that `vmap` put first are mapped again."""
        possible = self.summary.possible
        if possible.ndim > len(self.batch):
            return jax.vmap(lambda belief: belief._each(f))(self)

        def shaped(array: Array) -> Array:
            return masked(possible, array.reshape(self.batch + array.shape[1:]), jnp.nan)

        return jax.tree.map(shaped, self.sources.each(f))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _moment(belief: Sampled, names: tuple[str, ...], order: int) -> Array:
    schema = belief.sources.model._schema
    variables: list[Any] = [schema[name] for name in names]
    plates, scalar = variables[0]._plate_shape, len(names) == 1 and not variables[0].shape
    if any(variable._plate_shape != plates for variable in variables):
        raise ValueError(f"A joint covariance needs the same plates on each of {listed(names)}.")
    if closed_form := belief.sources.solver._closed_form(belief.sources, names, order):
        return belief._each(closed_form)
    if names[0] in belief.summary.means and (order == 1 or scalar):
        return (belief.summary.means if order == 1 else belief.summary.variances)[names[0]]
    return belief._each(functools.partial(moment, names, order))
