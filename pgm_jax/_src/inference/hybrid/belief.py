"""A posterior over Discrete and Real variables."""

import functools
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.data.variables import Variable
from pgm_jax._src.inference.hybrid.mixtures import Mixture, mixture
from pgm_jax._src.inference.marginals import Marginals
from pgm_jax._src.inference.results import Belief
from pgm_jax._src.inference.solver import Query
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.lowering import Lowering
from pgm_jax._src.model.rows import Rows
from pgm_jax._src.numerics.families.normal import Gaussian
from pgm_jax._src.numerics.gaussian import quadrature
from pgm_jax._src.numerics.gaussian.factors import semidefinite_cholesky
from pgm_jax._src.wording import listed


@final
class Mixed(Belief):
    """Tables of the Discrete variables, and the means and variances within Gaussian blocks.

    Whatever else is asked is worked out then, from the network and the evidence. It could be far
    larger than they are: a vector of 7,000 counts has 49 million covariances in each row.
    """

    plan: Lowering = eqx.field(static=True)
    query: Query = eqx.field(static=True)
    wanted: tuple[str, ...] = eqx.field(static=True)
    marginals: Marginals
    moments: tuple[tuple[Array, Array], ...]
    ok: Bool[Array, " *batch"]
    network: BayesianNetwork
    evidence: Evidence

    @property
    def variables(self) -> tuple[Variable, ...]:
        schema = self.marginals.layout.schema
        return schema.variables if self.query is None else tuple(schema[n] for n in self.query)

    def probs(self, names: tuple[str, ...]) -> Array:
        return self.marginals.probs(self._discrete(names))

    def log_probs(self, names: tuple[str, ...]) -> Array:
        return self.marginals.log_probs(self._discrete(names))

    def mean(self, name: str) -> Array:
        if not self._reals((name,)):
            return self.marginals.mean(name)
        if (held := self._held(name, 0)) is not None:
            return held
        return _mean(self, name).reshape(self.ok.shape + self.plan.arrangement.reals[name].shape)

    def cov(self, name: str, *others: str) -> Array:
        names, reals = (name, *others), self.plan.arrangement.reals
        if not self._reals(names) and not others:
            return self.marginals.cov(name)
        if others and self._reals(names) != names:
            raise ValueError(f"A joint covariance is of Real variables, not {listed(names)}.")
        scalar = not others and not reals[name].shape
        if scalar and (held := self._held(name, 1)) is not None:
            return held
        return _cov(self, names)[..., 0, 0] if scalar else _cov(self, names)

    def expectation(self, f: Callable[..., Any], names: tuple[str, ...]) -> Any:
        if not self._reals(names):
            return self.marginals.expectation(f, names)
        return self._over_rows(lambda belief, rows: _expectation(belief, rows, f, names))

    def _discrete(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if reals := [name for name in names if name in self.plan.arrangement.reals]:
            raise ValueError(f"{listed(reals)} is Real, so has no table. Ask for its mean or cov.")
        return names

    def _reals(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The Real variables among these, once it is checked that they were asked for."""
        schema, reals = self.marginals.layout.schema, self.plan.arrangement.reals
        found = tuple(name for name in names if schema[name].name in reals)
        if len(set(names)) < len(names):
            raise ValueError(f"A joint needs distinct variables, not {listed(names)}.")
        if absent := [name for name in found if name not in self.wanted]:
            raise ValueError(f"{listed(absent)} was not asked for. Pass query={absent} to infer.")
        return found

    def _held(self, name: str, which: int) -> Array | None:
        if name in self.plan.arrangement.promised:
            return None
        for blocks, moments in zip(self.plan.blocks, self.moments, strict=True):
            if name in blocks.places:
                return _where_ok(self.ok, blocks.member(moments[which], name))
        return None

    def _over_rows(self, f: Callable[["Mixed", Rows], Any]) -> Any:
        """`f` gives arrays that lead with the rows. Axes that `vmap` put first are mapped again."""
        if self.network._table_array.ndim > 1:
            return jax.vmap(lambda belief: belief._over_rows(f))(self)
        rows = Rows(self.network, self.evidence)
        return jax.tree.map(lambda x: _where_ok(self.ok, x), rows.unflattened(f(self, rows)))

    def _mixture(self, rows: Rows, names: tuple[str, ...], *, covs: bool = True) -> Mixture:
        return mixture(self.plan, rows, self.marginals, names, covs=covs)


def _where_ok(ok: Array, values: Array) -> Array:
    return jnp.where(jnp.expand_dims(ok, range(ok.ndim, values.ndim)), values, jnp.nan)


@functools.partial(jax.jit, static_argnums=1)
def _mean(belief: Mixed, name: str) -> Array:
    return belief._over_rows(lambda each, rows: each._mixture(rows, (name,), covs=False).mean())


@functools.partial(jax.jit, static_argnums=1)
def _cov(belief: Mixed, names: tuple[str, ...]) -> Array:
    return belief._over_rows(lambda each, rows: each._mixture(rows, names).cov())


def _expectation(belief: Mixed, rows: Rows, f: Callable[..., Any], names: tuple[str, ...]) -> Any:
    """Quadrature within each component of the mixture."""
    arrangement, found = belief.plan.arrangement, belief._mixture(rows, names)
    reals = [arrangement.reals[name] for name in names if name in arrangement.reals]
    gaussian = {v.name: _is_gaussian(belief, v.name) for v in reals}
    for name in gaussian.keys() - arrangement.given:
        if not gaussian[name]:
            raise ValueError(
                f"{name!r} is hidden and not Gaussian, so there is no quadrature for it. Take its "
                "mean or cov, or average f over pgm.sample(...)."
            )
    sizes = [variable.size for variable in reals]
    uncertain = np.repeat([gaussian[v.name] for v in reals], sizes)
    places, leading = np.flatnonzero(uncertain), found.weights.shape
    given = rows.coordinates(v.name for v in reals)[:, None]
    states = {
        name: found.states[found.scope.index(name)] if name in found.scope else rows[name][:, None]
        for name in names
        if name not in arrangement.reals
    }

    def at(point: Array, known: tuple[Array, dict[str, Array]]) -> Any:
        pieces = jnp.split(known[0].at[places].set(point), np.cumsum(sizes)[:-1])
        values = {v.name: piece.reshape(v.shape) for v, piece in zip(reals, pieces, strict=True)}
        return f(*((values | known[1])[name] for name in names))

    covs = found.covs[..., places[:, None], places]
    known = (
        jnp.broadcast_to(given, found.means.shape),
        {name: jnp.broadcast_to(each, leading) for name, each in states.items()},
    )
    roots = semidefinite_cholesky(covs) if len(places) else covs
    mixtures = quadrature.Mixtures(found.weights, found.means[..., places], roots, known)
    return quadrature.expectation(at, mixtures)


def _is_gaussian(belief: Mixed, name: str) -> bool:
    """Whether the variable may be missing, and is then Gaussian given its parents."""
    arrangement = belief.plan.arrangement
    cpd = arrangement.structure.templates.get(name)
    if cpd is None or name in arrangement.promised:
        return False
    return cpd._is_linear or issubclass(getattr(cpd, "family", object), Gaussian)
