"""The learner for each kind of model, and the statistics of a whole data set that it gives."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pgm_jax._src.data.evidence import Evidence
from pgm_jax._src.inference.sampling.sampler import Sampler
from pgm_jax._src.inference.solver import Solver
from pgm_jax._src.inference.verbs import log_partition, sample
from pgm_jax._src.learning.counts import weighted_sum
from pgm_jax._src.learning.dataset import Dataset
from pgm_jax._src.learning.learner import Learner, NetworkLearner
from pgm_jax._src.learning.network_statistics import NetworkStatistics, counted
from pgm_jax._src.learning.plates import FieldLearner, TemplateLearner
from pgm_jax._src.learning.temporal import SequenceLearner
from pgm_jax._src.lowering.query import Key
from pgm_jax._src.model.base import FactorModel, Model
from pgm_jax._src.model.bayesian_network import BayesianNetwork
from pgm_jax._src.model.dynamic.network import DynamicNetwork

_COMPLETIONS = 32


def counted_parts(data: Dataset, model: Model) -> tuple[NetworkStatistics, ...]:
    """The statistics of each network. A distribution skips the rows in which it has a gap."""

    def count(rows: Dataset, model: Model) -> tuple[NetworkStatistics, ...]:
        learner = learner_for(model)
        tables = learner.rows(model, rows.evidence, rows.weights)
        return tuple(
            counted(n, *own) for n, own in zip(learner.networks(model), tables, strict=True)
        )

    return data.summed(count, model)


def expected_parts(
    data: Dataset, model: Model, solver: Solver | None, key: Key
) -> tuple[tuple[NetworkStatistics, ...], Float[Array, ""]]:
    """The expected statistics of each network, and the weighted log-likelihood."""

    def expect(rows: Dataset, model: Model, solver: Solver | None, key: Key) -> Any:
        find = _sampled if isinstance(solver, Sampler) else learner_for(model).expected
        parts, each = find(model, rows.evidence, rows.weights, solver, key)
        return parts, weighted_sum(rows.weights, each)

    return data.summed(expect, model, solver, key)


def _sampled(
    model: Model, data: Evidence, weights: Array, solver: Any, key: Any
) -> tuple[tuple[NetworkStatistics, ...], Float[Array, " batch"]]:
    """The Monte Carlo E-step: a few completions of each row, counted as complete data."""
    draws = dataclasses.replace(sample(model, data, solver, key=key, shape=_COMPLETIONS), _ok=None)
    draws = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), draws)
    shares = jnp.tile(weights / _COMPLETIONS, _COMPLETIONS)
    parts = counted_parts(Dataset(draws, shares), model)
    return parts, log_partition(model, data, solver, key=key)


def learner_for(model: Model) -> Learner:
    """The learner of a kind of model."""
    if isinstance(model, DynamicNetwork):
        return SequenceLearner()
    if not isinstance(model, FactorModel):
        raise TypeError(f"Expected a model such as BayesianNetwork, not {type(model).__name__}.")
    if not model.schema.plated:
        return NetworkLearner()
    return TemplateLearner() if isinstance(model, BayesianNetwork) else FieldLearner()
