"""Distributions of proportions."""

from collections.abc import Collection
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import digamma
from jaxtyping import Array, PRNGKeyArray

from pgm_jax._src.numerics.arrays import as_float
from pgm_jax._src.numerics.families.base import Family, Shape, Values
from pgm_jax._src.numerics.families.log_moments import LogMoments
from pgm_jax._src.numerics.families.newton import match_mean
from pgm_jax._src.numerics.families.special import (
    gamma_divergence,
    gamma_entropy,
    log_beta,
    log_minus_digamma,
    log_poisson,
    stirling_error,
    weighted_logs,
)
from pgm_jax._src.numerics.gaussian.factors import LOG_2PI, epsilon
from pgm_jax._src.numerics.leaves import LogLeaf, built, positive_leaf

_SUM_TOLERANCE = 1e-4

_CONCENTRATED = 100
"""Above this total concentration, differences of digammas lose too many digits."""


class Proportions(Family):
    """What Beta and Dirichlet share: the first is the second with two categories."""

    @property
    def _concentration(self) -> Array:
        raise NotImplementedError

    @classmethod
    def from_logs(cls, log_concentration: Array) -> Self:
        raise NotImplementedError

    @property
    def batch_shape(self) -> Shape:
        return self._concentration.shape[:-1]

    @property
    def natural_parameters(self) -> Array:
        return self._concentration - 1

    @property
    def mean_parameters(self) -> Array:
        return digamma(self._concentration) - digamma(self._concentration.sum(-1, keepdims=True))

    @classmethod
    def from_natural(cls, natural: Values) -> Self:
        return cls.from_logs(jnp.log1p(as_float(natural)))

    @classmethod
    def from_mean(cls, mean: Values) -> Self:
        return cls.from_logs(jnp.log(_matched(as_float(mean))))

    def log_normalizer(self, natural: Values) -> Array:
        return _log_normalizer(as_float(natural) + 1)

    def _entropy(self) -> Array:
        parts, total = self._concentration, self._concentration.sum(-1)
        each = gamma_entropy(parts).sum(-1) - gamma_entropy(total)
        return each - (parts.shape[-1] - 1) * digamma(total)

    def _kl(self, other: Self) -> Array:
        """That of the gamma variables whose shares these are, less that of their sum."""
        mine, theirs = self._concentration, other._concentration
        total = theirs.sum(-1)
        each = gamma_divergence(mine, theirs, self._shares()[0] * total[..., None])
        return each.sum(-1) - gamma_divergence(mine.sum(-1), total, total)

    def _density(self, x: Array) -> Array:
        """Gamma densities over that of their sum, which unlike log-gammas do not cancel."""
        parts, total = self._concentration, self._concentration.sum(-1)
        scaled = jnp.maximum(total[..., None] * self._as_vector(x), jnp.finfo(x.dtype).tiny)
        each = log_poisson(parts, scaled) + jnp.log(parts) - self.sufficient_statistic(x)
        return each.sum(-1) + stirling_error(total) + (LOG_2PI - jnp.log(total)) / 2

    def _density_at_logs(self, logs: Array) -> Array:
        inner = weighted_logs(self.natural_parameters, logs).sum(-1)
        return inner - log_beta(self._concentration)

    def _inside(self, x: Array) -> Array:
        return jnp.full((), 0.5)

    def _as_vector(self, x: Array) -> Array:
        return x if self._event_rank else jnp.stack([x, 1 - x], -1)

    def _summarize(self, x: Array, weights: Array) -> LogMoments:
        safe, valid, missing = self._screened(x)
        return LogMoments.of(self._as_vector(safe), weights, valid, missing)

    def _shares(self) -> tuple[Array, Array]:
        """The mean proportions, and the sum of the concentrations plus one."""
        total = self._concentration.sum(-1, keepdims=True)
        return self._concentration / total, total + 1

    def _peak(self) -> Array:
        excess = self.natural_parameters
        return jnp.where(
            (excess > 0).all(-1, keepdims=True), excess / excess.sum(-1, keepdims=True), jnp.nan
        )

    def _maximize(
        self, summary: LogMoments, prior: None, frozen: Collection[str]
    ) -> tuple[Self, Array]:
        mean, gap = summary.averages()
        free = jnp.array([part not in frozen for part in self._parts]) if frozen else True
        found = _matched(jnp.log(mean) - gap, free, self._concentration)
        if not frozen:
            found = _concentrated(mean, gap, found)
        return self.from_logs(jnp.log(found)), summary.count > 0


def _log_normalizer(concentration: Array) -> Array:
    return jnp.where((concentration > 0).all(-1), log_beta(concentration), jnp.inf)


@jax.jit
def _matched(mean: Array, free: Array | bool = True, held: Array | float = 1.0) -> Array:
    """The concentrations under which the logs of the proportions have this mean."""
    geometric = jnp.exp(mean)
    # Identical values have no finite estimate. They get the largest that rounding can tell.
    spread = jnp.maximum(1 - geometric.sum(-1, keepdims=True), 8 * epsilon(mean))
    start = jnp.where(free, 0.5 + geometric * (mean.shape[-1] - 1) / (2 * spread), held)
    found, converged = match_mean(_log_normalizer, mean, start, free)
    usable = converged[..., None] & (spread > 8 * epsilon(mean))
    return jnp.where(usable, found, start)


@jax.jit
def _concentrated(mean: Array, gap: Array, otherwise: Array) -> Array:
    """The estimate from `LogMoments` where it is concentrated, and elsewhere `otherwise`.

    Write the concentrations as `total * mean * exp(shift)`, and `L` for `log - digamma`. They solve
    `shift = L(concentration) - L(total) - gap` and `sum(mean * expm1(shift)) = 0`, in which every
    term is small. Newton's method moves `shift` and `log(total)` together.
    """
    mean = mean / mean.sum(-1, keepdims=True)
    start = (mean.shape[-1] - 1) / (2 * jnp.sum(-mean * jnp.expm1(-gap), -1, keepdims=True))
    chosen = start > _CONCENTRATED

    def value_and_fall(logs: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda t: log_minus_digamma(jnp.exp(t)), (logs,), (-jnp.ones_like(logs),))

    def improve(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        shift, log_total = state
        each, fall = value_and_fall(log_total + jnp.log(mean) + shift)
        whole, whole_fall = value_and_fall(log_total)
        residual, coupling = shift - each + whole + gap, fall - whole_fall
        weight = mean * jnp.exp(shift) / (1 + fall)
        excess = jnp.sum(mean * jnp.expm1(shift) - weight * residual, -1, keepdims=True)
        step = (excess / jnp.sum(weight * coupling, -1, keepdims=True)).clip(-1, 1)
        shift -= ((residual + coupling * step) / (1 + fall)).clip(-1, 1)
        return (shift, log_total + step), None

    shift, log_total = lax.scan(improve, (jnp.zeros_like(gap), jnp.log(start)), length=16)[0]
    return jnp.where(chosen, mean * jnp.exp(log_total + shift), otherwise)


@final
class Beta(Proportions):
    """Numbers strictly between 0 and 1, with `T(x) = (log x, log(1 - x))` and `η = (a - 1, b - 1)`.

    >>> print(np.round(pgm.families.Beta(3.0, 1.0).mean.tolist(), 3))
    0.75
    """

    _log_a: Array
    _log_b: Array
    _parts: ClassVar = {"a": "_log_a", "b": "_log_b"}

    def __init__(self, a: Values, b: Values) -> None:
        leaves = positive_leaf(a, "Beta's a"), positive_leaf(b, "Beta's b")
        self._log_a, self._log_b = jnp.broadcast_arrays(*leaves)

    @property
    def a(self) -> Array:
        """The concentration on 1."""
        return jnp.exp(self._log_a)

    @property
    def b(self) -> Array:
        """The concentration on 0."""
        return jnp.exp(self._log_b)

    @property
    def mean(self) -> Array:
        return self._shares()[0][..., 0]

    @property
    def variance(self) -> Array:
        shares, total = self._shares()
        return shares.prod(-1) / total[..., 0]

    def sufficient_statistic(self, x: Values) -> Array:
        return jnp.stack([jnp.log(as_float(x)), jnp.log1p(-as_float(x))], -1)

    @property
    def _concentration(self) -> Array:
        return jnp.stack([self.a, self.b], -1)

    @classmethod
    def from_logs(cls, log_concentration: Array) -> Self:
        return built(cls, _log_a=log_concentration[..., 0], _log_b=log_concentration[..., 1])

    @classmethod
    def _default(cls, batch_shape: Shape, event_size: int = 1) -> Self:
        return cls.from_logs(jnp.zeros((*batch_shape, 2)))

    def _supports(self, x: Array) -> Array:
        return (x > 0) & (x < 1)

    def _draw(self, key: PRNGKeyArray, shape: Shape) -> Array:
        draws = jax.random.beta(key, self.a, self.b, shape)
        limits = jnp.finfo(draws.dtype)
        return draws.clip(limits.tiny, 1 - limits.epsneg)

    @property
    def _mode(self) -> Array:
        return self._peak()[..., 0]


@final
class Dirichlet(Proportions):
    """Positive vectors that sum to one, with `T(x) = log x` and `η = concentration - 1`.

    >>> print(np.round(pgm.families.Dirichlet([1.0, 1.0, 2.0]).mean.tolist(), 3))
    [0.25 0.25 0.5 ]
    """

    _log_concentration: LogLeaf
    _event_rank: ClassVar = 1
    _parts: ClassVar = {"concentration": "_log_concentration"}

    def __init__(self, concentration: Values) -> None:
        logs = positive_leaf(concentration, "Dirichlet's concentration")
        self._log_concentration = LogLeaf.finite(logs)
        if not logs.ndim:
            raise ValueError("Dirichlet's concentration needs an entry for each category.")

    @property
    def concentration(self) -> Array:
        """One positive number for each category."""
        return jnp.exp(self._log_concentration.logs)

    @property
    def event_shape(self) -> Shape:
        return self._log_concentration.shape[-1:]

    @property
    def mean(self) -> Array:
        return self._shares()[0]

    @property
    def variance(self) -> Array:
        shares, total = self._shares()
        return shares * (1 - shares) / total

    def sufficient_statistic(self, x: Values) -> Array:
        return jnp.log(as_float(x))

    @property
    def _concentration(self) -> Array:
        return self.concentration

    @classmethod
    def from_logs(cls, log_concentration: Array) -> Self:
        return built(cls, _log_concentration=LogLeaf.of(log_concentration))

    @classmethod
    def _default(cls, batch_shape: Shape, event_size: int = 1) -> Self:
        return cls.from_logs(jnp.zeros((*batch_shape, event_size)))

    def _supports(self, x: Array) -> Array:
        return (x > 0).all(-1) & (abs(x.sum(-1) - 1) <= _SUM_TOLERANCE)

    def _draw(self, key: PRNGKeyArray, shape: Shape) -> Array:
        draws = jax.random.dirichlet(key, self.concentration, shape)
        return draws.clip(jnp.finfo(draws.dtype).tiny)

    @property
    def _mode(self) -> Array:
        return self._peak()

    @property
    def _cov(self) -> Array:
        shares, total = self._shares()
        return indicator_cov(shares) / total[..., None]


def indicator_cov(probs: Array) -> Array:
    """The covariance of a one-hot vector."""
    return probs[..., None] * (jnp.eye(probs.shape[-1]) - probs[..., None, :])
